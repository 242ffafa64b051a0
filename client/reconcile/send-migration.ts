import { ZERO_HASH } from '../../protocol/ids.ts';
import type { Writer } from '../apply/writer.ts';
import type { Migration } from '../migrate/migration.ts';
import type { Session } from '../replica/session.ts';
import { type Rename, renamed, reversed } from '../schema/definition.ts';
import { Names } from '../schema/names.ts';
import { isLoose } from '../schema/table.ts';
import { clockMs, tick } from '../seal/clock.ts';
import { type Body, decodeBody, encodeBody } from '../seal/codec.ts';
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
  const replica = session.newId();
  const segments: Uint8Array[] = [];
  let prevHash = ZERO_HASH;
  for (let more = true; more; ) {
    const body = freshened(session, mirror, replicaSeq + segments.length);
    const [{ localSeq, changes }] = body.transactions;
    const range = { firstLocalSeq: localSeq, lastLocalSeq: localSeq, maxClockMs: clockMs(changes.at(-1)?.clock ?? 0) };
    const { bytes, hash } = member.pack(
      { replica, replicaSeq: segments.length + 1, prevHash, cursor, basis: cursor.seq, ...range },
      encodeBody({ ...body, replica }),
    );
    segments.push(bytes);
    prevHash = hash;
    more = body.transactions[0].more ?? false;
  }
  return async () => {
    for (const bytes of segments) {
      const { refusal } = await link.transport.append([bytes], { signal: link.signal });
      if (refusal) throw refusal;
    }
    await then();
  };
}

/** One segment of the migration, with the changes that still hold. */
function freshened(session: Session, mirror: Mirror, replicaSeq: number): Body {
  const body = decodeBody(session.outbox.unpack(replicaSeq).plaintext, null);
  const [transaction] = body.transactions;
  const { renames, ordinary } = transaction.migration as Migration;
  const firstLocalSeq = transaction.localSeq - (transaction.part ?? 0);
  const stale = mirror.replica.write(({ schema, store, writer }) => {
    // The mirror's tables still have the names that they had before the migration.
    const back = { ...store, lineage: [{ layout: body.layout, renames: reversed(renames) }] };
    const outbox = new Outbox(session.db, new Names(schema, back, back), () => mirror.member);
    return outbox
      .open(replicaSeq)
      .transactions[0].changes.map((change) => staleColumns(change, writer, renames, firstLocalSeq));
  });
  // Ordinary changes are reissued afterwards, which must not find an insert or a counter's change already made.
  const repeats = ({ before, table }: Change) =>
    !before || before.filter((cell) => cell !== undefined).length > table.key.length;
  // It may have been sealed while the device's clock was ahead, and the relay would refuse that.
  const relayNow = tick(0, session.nowMs + (session.state.offsetMs ?? 0));
  const changes = transaction.changes.flatMap((change, i) => {
    const columns = stale[i];
    if (!columns || (ordinary && repeats(change)) || (!change.after && columns.length > 0)) return [];
    const after = change.after?.map((cell, column) =>
      columns.includes(change.table.columns[column].name) ? undefined : cell,
    );
    return { ...change, after: after ?? null, clock: Math.min(change.clock, relayNow) };
  });
  return { ...body, transactions: [{ ...transaction, follows: [], changes }] };
}

/** By their new names, the columns that no longer hold what the change found there. Null if its row cannot be found. */
function staleColumns(change: Change, writer: Writer, renames: Rename[], firstLocalSeq: number): string[] | null {
  const { table, before, old, after } = change;
  const isUnsent = (cell: unknown) => cell instanceof Birth && cell.localSeq < firstLocalSeq;
  if (before?.some(isUnsent) || after?.some(isUnsent)) return null;
  if (!hasPlace(change) || !before || isLoose(table, before)) return [];
  const [found, was] = [writer.rows(table).read(withoutBirths(before)), withoutBirths(old ?? before)];
  if (!found) return null;
  return table.columns
    .filter(({ counter }, i) => was[i] !== undefined && !(counter && after) && !same(was[i], found[i]))
    .map(({ name }) => renamed(renames, table.name, name));
}
