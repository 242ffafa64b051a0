import { ZERO_HASH } from '../../protocol/ids.ts';
import type { Writer } from '../apply/writer.ts';
import type { Migration } from '../migrate/migration.ts';
import type { Session } from '../replica/session.ts';
import { type Rename, renamed, reversed } from '../schema/definition.ts';
import { Names } from '../schema/names.ts';
import { isLoose } from '../schema/table.ts';
import { clockMs } from '../seal/clock.ts';
import { decodeBody, encodeBody } from '../seal/codec.ts';
import { Outbox } from '../seal/outbox.ts';
import { hasPlace } from '../seal/place.ts';
import { Birth, type Change, withoutBirths } from '../seal/transaction.ts';
import { same } from '../sqlite/value.ts';
import type { Mirror } from './mirror.ts';

/**
 * The outbox holds a migration that the store lacks, but the replica's chain cannot carry it any more. It goes out by
 * itself under a new id, less what it writes over values that have changed since the tool found them.
 */
export function sendMigration(
  session: Session,
  mirror: Mirror,
  replicaSeq: number,
  then: () => Promise<void>,
): () => Promise<void> {
  const { member, link, cursor } = mirror;
  const body = decodeBody(session.outbox.unpack(replicaSeq).plaintext, null);
  const [transaction] = body.transactions;
  const { renames, ordinary } = transaction.migration as Migration;
  const stale = mirror.replica.write(({ schema, store, writer }) => {
    // The mirror's tables still have the names that they had before the migration.
    const back = { ...store, lineage: [{ layout: body.layout, renames: reversed(renames) }] };
    const outbox = new Outbox(session.db, new Names(schema, back, back), () => member);
    return outbox.open(replicaSeq).transactions[0].changes.map((change) => staleColumns(change, writer, renames));
  });
  // Ordinary changes are reissued afterwards, which must not find an insert or a counter's change already made.
  const repeats = ({ before, table }: Change) =>
    !before || before.filter((cell) => cell !== undefined).length > table.key.length;
  const changes = transaction.changes.flatMap((change, i) => {
    const columns = stale[i];
    if (!columns || (ordinary && repeats(change)) || (!change.after && columns.length > 0)) return [];
    const after = change.after?.map((cell, column) =>
      columns.includes(change.table.columns[column].name) ? undefined : cell,
    );
    return { ...change, after: after ?? null };
  });
  const replica = session.newId();
  const { localSeq } = transaction;
  const fields = {
    replica,
    replicaSeq: 1,
    prevHash: ZERO_HASH,
    firstLocalSeq: localSeq,
    lastLocalSeq: localSeq,
    cursor,
  };
  const plaintext = encodeBody({ ...body, replica, transactions: [{ ...transaction, follows: [], changes }] });
  const { bytes } = member.pack(
    { ...fields, basis: cursor.seq, maxClockMs: clockMs(changes.at(-1)?.clock ?? 0) },
    plaintext,
  );
  return async () => {
    const { refusal } = await link.transport.append([bytes], { signal: link.signal });
    if (refusal) throw refusal;
    await then();
  };
}

/** By their new names, the columns that no longer hold what the change found there. Null if its row cannot be found. */
function staleColumns(change: Change, writer: Writer, renames: Rename[]): string[] | null {
  const { table, before, old, after } = change;
  if ([...(before ?? []), ...(after ?? [])].some((cell) => cell instanceof Birth)) return null;
  if (!hasPlace(change) || !before || isLoose(table, before)) return [];
  const [found, was] = [writer.rows(table).read(withoutBirths(before)), withoutBirths(old ?? before)];
  if (!found) return null;
  return table.columns
    .filter(({ counter }, i) => was[i] !== undefined && !(counter && after) && !same(was[i], found[i]))
    .map(({ name }) => renamed(renames, table.name, name));
}
