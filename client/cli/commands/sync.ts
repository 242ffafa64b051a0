import type { Command } from 'commander';
import type { Connection, Refused, Store } from '../../index.ts';
import { errorOf } from '../../sync/round.ts';
import { type Context, define, stopped } from '../context.ts';
import { withStore } from '../database.ts';
import { withProgress } from '../progress.ts';
import { count, duration } from '../text.ts';

const explained = ({ kind, message, hint }: Refused) => `(${kind}): ${message} ${hint}`;

async function syncOnce(store: Store, context: Context): Promise<void> {
  const { out } = context;
  const { push, pull, upkeep } = await withProgress(context, (options) => store.sync(options));
  const { conflicts, unsent, cursor } = store.status();
  const report = { push, pull, upkeep, conflicts, unsent, cursor };
  const moved = `Sent ${count(push.segments, 'segment')}, received ${count(pull.transactions, 'transaction')}.`;
  const [refused, alsoRefused] = [push, pull].filter((step) => step.status === 'refused');
  if (upkeep) out.note(`Checkpoints were not kept up ${explained(upkeep)}`);
  if (!refused) {
    const advice = conflicts > 0 ? [`${count(conflicts, 'open conflict')}: see \`tidemark conflicts\`.`] : [];
    return out.result(report, () => [moved, ...advice]);
  }
  if (push.segments + pull.transactions > 0) out.note(moved);
  out.failure(errorOf(refused), report);
  if (alsoRefused && alsoRefused.kind !== refused.kind) out.note(`The pull failed too ${explained(alsoRefused)}`);
}

function describe(connection: Connection): string | undefined {
  if (connection.state === 'connected')
    return connection.paused ? `Paused ${explained(connection.paused)}` : 'Connected.';
  if (connection.state !== 'waiting') return undefined;
  return `Not connected ${explained(connection.error)} Next try in ${duration(connection.retryInMs)}.`;
}

export async function watch(store: Store, { out, signal }: Context): Promise<void> {
  const tell = (event: string, fields: object, text: string | undefined) => {
    if (out.isJson || text)
      out.result({ event, ...fields }, () => [`${new Date().toTimeString().slice(0, 8)}  ${text}`]);
  };
  const failed = Promise.withResolvers<void>();
  store.on('status', (connection) => {
    if (connection.state === 'stopped') failed.reject(errorOf(connection.error));
    else tell('status', connection, describe(connection));
  });
  store.on('change', (change) => tell('change', change, `Changed: ${change.tables.join(', ')}`));
  store.on('conflict', (conflict) => tell('conflict', conflict, `Conflict ${conflict.id}: ${conflict.reason}`));
  store.on('renumber', (move) => tell('renumber', move, `Row ${move.from} of ${move.table} is now row ${move.to}.`));
  store.live();
  await Promise.race([stopped(signal), failed.promise]);
  // The last writes go out if the relay is at hand. Otherwise they wait in the file, and Ctrl-C does not.
  const { connection, unsent } = store.status();
  await store.close({ flush: unsent > 0 && connection.state === 'connected' && !connection.paused });
}

export function addSync(program: Command, context: Context): void {
  const examples = ['tidemark sync app.db', 'tidemark sync app.db --watch'];
  define(program, 'sync <db>', "send this replica's writes, and take the others'", ...examples)
    .option('--watch', 'stay connected until Ctrl-C; with --json, print one line for each event')
    .action((path, flags) => withStore(path, flags, (store) => (flags.watch ? watch : syncOnce)(store, context)));
}
