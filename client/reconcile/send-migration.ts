import { ZERO_HASH } from '../../protocol/ids.ts';
import type { Writer } from '../apply/writer.ts';
import { type Migration, NO_ROWS } from '../migrate/migration.ts';
import { isPaired } from '../migrate/pairs.ts';
import type { Session } from '../replica/session.ts';
import { type Rename, renamed, reversed } from '../schema/definition.ts';
import { generationOf } from '../schema/journal.ts';
import { Names } from '../schema/names.ts';
import { isLoose } from '../schema/table.ts';
import { clockMs, tick } from '../seal/clock.ts';
import { type Body, decodeBody, encodeBody } from '../seal/codec.ts';
import { Outbox } from '../seal/outbox.ts';
import { hasPlace } from '../seal/place.ts';
import { Birth, type Change, type Transaction, withoutBirths } from '../seal/transaction.ts';
import { same } from '../sqlite/value.ts';
import type { Mirror } from './mirror.ts';

/**
 * The outbox holds a migration that the store lacks, but the replica's chain cannot carry it any more. It goes out by
 * itself under a new id. If it starts in the middle of a run that the store has, the void runs before it go first.
 */
export function sendMigration(
  session: Session,
  mirror: Mirror,
  replicaSeq: number,
  then: () => Promise<void>,
): () => Promise<void> {
  const { from } = session.outbox.open(replicaSeq).transactions[0].migration as Migration;
  const shorter =
    generationOf(from.journal) < generationOf(mirror.store.journal) ? packShorterRuns(session, mirror) : [];
  return sending(mirror, [...shorter, ...pack(session, mirror, replicaSeq, false)], then);
}

/** The mirrors whose stream has been sent the file's shorter runs. */
const told = new WeakSet<Mirror>();

/** For a file that is about to give up its outbox. Undefined if it holds no void run that the store has a use for. */
export function sendShorterRuns(
  session: Session,
  mirror: Mirror,
  then: () => Promise<void>,
): (() => Promise<void>) | undefined {
  const segments = told.has(mirror) ? [] : packShorterRuns(session, mirror);
  told.add(mirror);
  return segments.length > 0 ? sending(mirror, segments, then) : undefined;
}

/** Only a void run that ends in the middle of another tells which of that one's rows and counts a later run does not repeat. */
function packShorterRuns(session: Session, mirror: Mirror): Uint8Array[] {
  const { pendings } = session;
  const generation = generationOf(mirror.store.journal);
  return [...pendings.values()].flatMap((pending) => {
    const { migration, part } = pendings.transactionOf(pending).transaction;
    const isShorter =
      !part && migration?.format === 3 && !migration.ordinary && generationOf(migration.to.journal) < generation;
    return isShorter ? pack(session, mirror, pending.replicaSeq, true) : [];
  });
}

function sending({ link }: Mirror, segments: Uint8Array[], then: () => Promise<void>): () => Promise<void> {
  return async () => {
    for (const bytes of segments) {
      const { refusal } = await link.transport.append([bytes], { signal: link.signal });
      if (refusal) throw refusal;
    }
    await then();
  };
}

/** The run that begins at `replicaSeq`, as the segments of a new replica. */
function pack(session: Session, mirror: Mirror, replicaSeq: number, isVoid: boolean): Uint8Array[] {
  const { member, cursor } = mirror;
  const replica = session.newId();
  // It may have been sealed while the device's clock was ahead, and the relay would refuse that.
  const relayNow = tick(0, session.nowMs + (session.state.offsetMs ?? 0));
  const segments: Uint8Array[] = [];
  let prevHash = ZERO_HASH;
  for (let more = true; more; ) {
    const at = replicaSeq + segments.length;
    const body = decodeBody(session.outbox.unpack(at).plaintext, null);
    const left = isVoid ? bared(body.transactions[0]) : freshened(session, mirror, at, body);
    const { localSeq } = left;
    const changes = left.changes.map((change) => ({ ...change, clock: Math.min(change.clock, relayNow) }));
    const range = {
      firstLocalSeq: localSeq,
      lastLocalSeq: localSeq,
      maxClockMs: clockMs(changes.at(-1)?.clock ?? 0),
    };
    const { bytes, hash } = member.pack(
      { replica, replicaSeq: segments.length + 1, prevHash, cursor, basis: cursor.seq, ...range },
      encodeBody({ ...body, replica, transactions: [{ ...left, follows: [], changes }] }),
    );
    segments.push(bytes);
    prevHash = hash;
    more = left.more ?? false;
  }
  return segments;
}

/** One part of a void run, with only its new rows and its counts. What may be another program's is reissued afterwards. */
function bared(transaction: Transaction): Transaction {
  const changes = transaction.changes.filter(
    (change) => change.after && addsUp(change) && !isPaired(change) && !namesUnsent(change, transaction),
  );
  return { ...transaction, changes, migration: { ...(transaction.migration as Migration), ...NO_ROWS, unwatched: {} } };
}

/** One part of a migration that the store lacks, less what it writes over values that have changed since the tool found them. */
function freshened(session: Session, mirror: Mirror, replicaSeq: number, body: Body): Transaction {
  const [transaction] = body.transactions;
  const { renames, ordinary } = transaction.migration as Migration;
  const stale = mirror.replica.write(({ schema, store, writer }) => {
    // The mirror's tables still have the names that they had before the migration.
    const back = { ...store, lineage: [{ layout: body.layout, renames: reversed(renames) }] };
    const outbox = new Outbox(session.db, new Names(schema, back, back), () => mirror.member);
    return outbox
      .open(replicaSeq)
      .transactions[0].changes.map((change) =>
        namesUnsent(change, transaction) ? null : staleColumns(change, writer, renames),
      );
  });
  const changes = transaction.changes.flatMap((change, i) => {
    const columns = stale[i];
    // Ordinary changes are reissued afterwards, which must not find an insert or a counter's change already made.
    if (!columns || (ordinary && addsUp(change)) || (!change.after && columns.length > 0)) return [];
    const after = change.after?.map((cell, column) =>
      columns.includes(change.table.columns[column].name) ? undefined : cell,
    );
    return { ...change, after: after ?? null };
  });
  return { ...transaction, changes };
}

/** True for a change that does more when it is made twice: an insert, a counter's, or the delete of a row without a key. */
function addsUp({ before, table }: Change): boolean {
  return !before || before.filter((cell) => cell !== undefined).length > table.key.length;
}

/** True if it names a row that its author inserted before the run, and that the store lacks. */
function namesUnsent({ before, after }: Change, { localSeq, part = 0 }: Transaction): boolean {
  return [before, after].some((cells) =>
    cells?.some((cell) => cell instanceof Birth && cell.localSeq < localSeq - part),
  );
}

/** By their new names, the columns that no longer hold what the change found there. Null if its row cannot be found. */
function staleColumns(change: Change, writer: Writer, renames: Rename[]): string[] | null {
  const { table, before, old, after } = change;
  if (!hasPlace(change) || !before || isLoose(table, before)) return [];
  const [found, was] = [writer.rows(table).read(withoutBirths(before)), withoutBirths(old ?? before)];
  if (!found) return null;
  return table.columns
    .filter(({ counter }, i) => was[i] !== undefined && !(counter && after) && !same(was[i], found[i]))
    .map(({ name }) => renamed(renames, table.name, name));
}
