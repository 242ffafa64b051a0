import { type Command, Option } from 'commander';
import { TidemarkError } from '../../../protocol/errors.ts';
import type { Conflict, Store } from '../../index.ts';
import { type Context, define } from '../context.ts';
import { withStore } from '../database.ts';
import type { Block, Output } from '../output.ts';
import { compareRows, count, moment, nameRow } from '../text.ts';

const MAX_LISTED_CHANGES = 20;
const NEXT_SYNC = 'The next sync settles it for all replicas.';

function describe({ id, kind, reason, time, device, changes }: Conflict): Block[] {
  const absent = kind === 'no-place' ? '(no place)' : undefined;
  const rows = changes
    .slice(0, MAX_LISTED_CHANGES)
    .flatMap(({ table, operation, key, lost, kept }) =>
      compareRows(`${operation} ${nameRow(table, key)}`, key, lost, kept, absent),
    );
  const unlisted = changes.length - MAX_LISTED_CHANGES;
  return [
    `${id}  ${kind}${time ? `, written ${moment(Date.parse(time))}` : ''}${device ? ` by device ${device}` : ''}`,
    reason,
    { head: ['CHANGE', 'COLUMN', 'LOST', 'KEPT'], rows },
    ...(unlisted > 0 ? [`… and ${count(unlisted, 'more change')}, which --json lists.`] : []),
    '',
  ];
}

function list(store: Store, out: Output): void {
  const conflicts = store.conflicts();
  const advice = `${count(conflicts.length, 'conflict')}. --retry ID writes what was lost; --dismiss ID drops it.`;
  out.result(conflicts, () => (conflicts.length === 0 ? ['No conflicts.'] : [...conflicts.flatMap(describe), advice]));
}

export function addConflicts(program: Command, { out }: Context): void {
  const examples = ['tidemark conflicts app.db', 'tidemark conflicts app.db --retry 9c41d7e2a05b3f68:12'];
  define(program, 'conflicts <db>', 'list conflicts with their values, or settle one', ...examples)
    .option('--retry <id>', 'apply the lost changes now')
    .option('--partial', 'with --retry: apply all of it that fits, and drop the rest')
    .addOption(new Option('--dismiss <id>', 'drop the lost changes').conflicts('retry'))
    .action((path, { retry, partial, dismiss, ...flags }) => {
      if (partial && retry === undefined) {
        throw new TidemarkError('usage', '--partial needs --retry ID.', { hint: 'See `tidemark conflicts --help`.' });
      }
      return withStore(path, flags, async (store) => {
        if (retry !== undefined) {
          const retried = await store.retry(retry, { partial });
          out.result({ retried: retry, ...retried }, () => [
            ...retried.skipped.map(({ index, reason }) => `Dropped change ${index + 1}: ${reason}`),
            `Applied ${count(retried.applied, 'change')}. ${NEXT_SYNC}`,
          ]);
        } else if (dismiss !== undefined) {
          await store.dismiss(dismiss);
          out.result({ dismissed: dismiss }, () => [`Dismissed. ${NEXT_SYNC}`]);
        } else list(store, out);
      });
    });
}
