/**
 * Enters a scratch copy's unsent transactions in its history as they stand, without a merge. A merge would have to rewind
 * them, and nothing can be rewound across a migration.
 */
import { addChange } from '../apply/counter.ts';
import { Footprint } from '../apply/footprint.ts';
import type { Stamp } from '../apply/history.ts';
import { admit, findOrigin, type Origin, replicaOf } from '../apply/ledger.ts';
import { record, SETTLED_ALREADY } from '../apply/merge.ts';
import type { Pending } from '../apply/pending.ts';
import type { Loss, Step } from '../apply/plan.ts';
import { lossOf, raceColumns, raceDelete } from '../apply/races.ts';
import type { Arrival } from '../apply/rebase.ts';
import { Refusal } from '../apply/refusal.ts';
import { effectOf } from '../capture/net.ts';
import { addLosses, isSettled, settle } from '../conflicts/table.ts';
import { Counts } from '../migrate/counts.ts';
import type { Migration } from '../migrate/migration.ts';
import type { Session } from '../replica/session.ts';
import type { Definition } from '../schema/definition.ts';
import { generationOf } from '../schema/journal.ts';
import { isLoose, rowName } from '../schema/table.ts';
import { backfillClock } from '../seal/clock.ts';
import { decodeBody } from '../seal/codec.ts';
import { listOutbox } from '../seal/outbox.ts';
import { hasPlace } from '../seal/place.ts';
import { Birth, type Change, type Transaction, transactionId, withoutBirths } from '../seal/transaction.ts';
import { foldCase, type Row, same, type Value } from '../sqlite/value.ts';
import type { Places } from './gaps.ts';

/** The store's definition as a migration found it, and whether the store had all of that migration already. */
interface Judged {
  before: Definition;
  repeats: boolean;
}

export function recordUnsent(
  session: Session,
  lacked: Places,
  judge: (migration: Migration, changes: Iterable<Change>) => Judged,
): void {
  const { db, state, pendings, outbox } = session;
  const { replica } = state;
  let judged: Judged | undefined;
  for (const pending of pendings.values()) pendings.release(pending);
  for (const { replicaSeq, hash } of listOutbox(db)) {
    const { basis, transactions } = outbox.open(replicaSeq);
    const seq = ++state.seq;
    // The first parts of a large transaction stay in the outbox after their echoes.
    if (replicaSeq > (findOrigin(db, replica)?.replicaSeq ?? 0))
      admit(db, { ...outbox.unpack(replicaSeq).header, hash, seq }, { replica, transactions });
    const arrival = { replica, origin: (findOrigin(db, replica) as Origin).id, seq, basis };
    for (const transaction of transactions) {
      const pending = pendings.get(transaction.localSeq) as Pending;
      const { migration } = transaction;
      if (migration && !transaction.part) judged = judge(migration, changesFrom(outbox, replicaSeq));
      const steps = pendings.stepsOf(pending).filter(({ table }) => !migration?.replaced.includes(table.name));
      if (judged && migration?.ordinary === false) recordBackfill(session, transaction, steps, arrival, judged, lacked);
      else if (pending.state === 'aside') setAside(session, transaction, arrival);
      else recordWrites(session, transaction, steps, arrival, pending.state !== 'written');
      pendings.remove(pending);
    }
    outbox.remove(replicaSeq);
  }
  state.sequencedClock = state.clock;
}

/** The changes of the migration that starts with this segment, through all its parts. */
function* changesFrom(outbox: Session['outbox'], replicaSeq: number): Generator<Change> {
  const [{ changes, more }] = decodeBody(outbox.unpack(replicaSeq).plaintext, null).transactions;
  yield* changes;
  if (more) yield* changesFrom(outbox, replicaSeq + 1);
}

function setAside({ db, rebase }: Session, transaction: Transaction, arrival: Arrival): void {
  const { settles, aside = 'It did not fit the writes that had arrived before it.' } = transaction;
  rebase.apply(transaction, arrival, settles !== null && isSettled(db, settles) ? SETTLED_ALREADY : new Refusal(aside));
}

function recordWrites(
  session: Session,
  transaction: Transaction,
  steps: Step[],
  arrival: Arrival,
  merged: boolean,
): void {
  const { db, rebase, names, schema } = session;
  const { replica, origin, seq, basis } = arrival;
  const { changes, localSeq, settles } = transaction;
  const place = { id: transactionId(replica, localSeq), seq, origin, basis, layout: names.layout };
  const stands = ({ index, table, after }: Step, i: number) => {
    const cell = changes[index].after?.[i];
    return cell !== undefined && (table.columns[i].counter || cell instanceof Birth || same(cell, after?.[i]));
  };
  const written = steps.map((step) => ({
    ...step,
    // A keyless row keeps the name that it had before a column was added.
    name: !isLoose(step.table, (step.before ?? step.after) as Row)
      ? step.name
      : rowName(
          step.table,
          ((step.before ?? step.after) as Row).filter((value) => value !== undefined),
        ),
    won: [...step.table.columns.keys()].filter((i) => stands(step, i)),
  }));
  if (merged) addLosses(db, place, lossesOf(session, transaction, written, arrival));
  const stamp: Stamp = { seq, origin, contested: merged };
  record(rebase.history, transaction, written, new Footprint(steps, settles), stamp);
  for (const change of changes.filter((one) => !hasPlace(one) && !one.after)) {
    const table = schema.byName.get(foldCase(change.table.name));
    if (table)
      rebase.history.deleted(
        rowName({ ...change.table, id: table.id }, withoutBirths(change.before ?? [])),
        stamp,
        change.clock,
      );
  }
  if (settles !== null) settle(db, settles, seq);
}

/** What gave way when the transaction was last replayed: its own changes, or the writes that had arrived under it. */
function lossesOf({ db, rebase }: Session, { changes }: Transaction, steps: Step[], arrival: Arrival): Loss[] {
  const author = { ...arrival, replicaOf: (origin: number) => replicaOf(db, origin) };
  const byIndex = new Map(steps.map((step) => [step.index, step]));
  return changes.flatMap((change, index) => {
    const { table } = change;
    const step = byIndex.get(index);
    const [key, values] = [change.before, change.after].map((cells) => cells && withoutBirths(cells));
    if (!step && hasPlace(change) && (values || !isLoose(table, key as Row)))
      return lossOf(author, change, index, 0, key as Row, values, null);
    if (!step?.before || isLoose(table, step.before)) return [];
    const meeting = { change, index, current: step.before, history: rebase.history.get(step.name) };
    if (!values) return raceDelete(author, meeting, key as Row, true) ?? [];
    // A birth has become the number that the step has.
    const written = values.map((value, i) => (change.after?.[i] instanceof Birth ? step.after?.[i] : value));
    return raceColumns(author, meeting, written, key, step.won).losses;
  });
}

/**
 * A tool's updates leave no write in the history, where they would hide those that they worked on. What the store had
 * from another run already is taken out of the rows again.
 */
function recordBackfill(
  session: Session,
  { changes, migration, localSeq }: Transaction,
  steps: Step[],
  arrival: Arrival,
  { before: store, repeats }: Judged,
  lacked: Places,
): void {
  const { writer } = session;
  const { history } = session.rebase;
  const { to } = migration as Migration;
  const stamp = { seq: arrival.seq, origin: 0, contested: false };
  const clock = backfillClock(generationOf(to.journal));
  const counts = new Counts(session, migration as Migration, Infinity);
  for (const { table, name, before, after, index } of steps) {
    if (!after) continue;
    const rows = writer.rows(table);
    const current = rows.read(rows.withDefaults(after));
    const born = history.get(name);
    const isOwn = born?.bornOrigin === arrival.origin && born.bornSeq > (store.basis ?? 0);
    const isRepeat = (column?: string) => repeats && !isOwn && !lacked.has(table.name, column);
    if (!before && isRepeat()) {
      if (current) writer.write([effectOf(table, current, null)]);
      continue;
    }
    if (!before && !isLoose(table, after))
      history.inserted([[name, clock, changes[index].assigned ? localSeq : 0]], stamp);
    const mended = current?.map((value, i) => {
      const { name: column, counter } = table.columns[i];
      const [was, now] = [before ? before[i] : 0n, after[i]];
      if (now === undefined || same(was, now)) return value;
      if (!counter) return before && isRepeat(column) && same(value, now) ? was : value;
      const start = isRepeat(column) ? now : addChange(was ?? 0n, 0n, counts.made(name, column, was ?? 0n, now));
      counts.add({ ...arrival, origin: 0 }, name, column, start, now);
      const sum = addChange(value, start, was ?? 0n);
      return sum === undefined || sum === 'overflow' ? value : (sum as Value);
    });
    if (current && mended && !isLoose(table, current)) writer.write([effectOf(table, current, mended)]);
  }
}
