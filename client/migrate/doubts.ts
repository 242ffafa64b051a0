/**
 * Where capture was off, a migration's changes may include other programs' writes, and nothing tells them from the
 * tool's. Letting them all stand would do the tool's work twice. So those that the store lacks become one conflict.
 */
import type { Loss } from '../apply/plan.ts';
import { addToGroup, isDoubted, type LostChange, lostChangeOf, type Place } from '../conflicts/table.ts';
import type { Session } from '../replica/session.ts';
import { isLoose, numberName, type Table } from '../schema/table.ts';
import { hasPlace, withStray } from '../seal/place.ts';
import type { Change, Transaction } from '../seal/transaction.ts';
import { Birth, transactionId } from '../seal/transaction.ts';
import type { Connection } from '../sqlite/connection.ts';
import { same } from '../sqlite/value.ts';
import { ColumnSet } from './column-set.ts';
import { Counts } from './counts.ts';
import type { Migration } from './migration.ts';
import { type Numbering, Repeats } from './repeats.ts';

export const UNACCOUNTED =
  "These changes were made while a migration tool ran, and the store lacks them. Retry if another program made them; dismiss if they are the tool's own.";

/** Adds to the one conflict that a run has for all that is in doubt. `transaction` is any part of the run. */
export function addUnaccounted(
  db: Connection,
  place: Omit<Place, 'id'>,
  replica: string,
  { localSeq, part = 0 }: Transaction,
  lost: LostChange[],
  reason = UNACCOUNTED,
): void {
  const id = `${transactionId(replica, localSeq - part)}:unsure`;
  addToGroup(db, { ...place, id, basis: place.seq }, reason, lost);
}

/** A run can meet every row of an earlier one, so the doubted changes that lose join its one conflict. Returns the other losses. */
export function gatherDoubted(
  db: Connection,
  place: Omit<Place, 'id'>,
  replica: string,
  transaction: Transaction,
  losses: Loss[],
): Loss[] {
  if (transaction.migration?.format !== 3) return losses;
  const { doubted = [], others = [] } = Object.groupBy(losses, (loss) =>
    loss.kind !== 'no-place' && isDoubted(db, loss) ? 'doubted' : 'others',
  );
  addUnaccounted(db, place, replica, transaction, doubted.map(lostChangeOf));
  return others;
}

/** The part of a change that is to these columns. An insert or a delete is whole or nothing. */
export function within(columns: ColumnSet, change: Change): Change[] {
  const { table, before, after } = change;
  const has = (i: number) => columns.has(table.name, table.columns[i].name);
  if (!before || !after)
    return (table.key.length > 0 ? table.key : [table.storeOrder?.[0] ?? 0]).every(has) ? [change] : [];
  const kept = after.map((cell, i) => (has(i) ? cell : undefined));
  return kept.some((cell) => cell !== undefined) ? [{ ...change, after: kept }] : [];
}

/** What the store lacks of a change whose repeats are taken out, with what it holds instead. */
export function lacking(
  { writer, names }: Session,
  { resolve }: Pick<Numbering, 'resolve'>,
  change: Change,
): LostChange[] {
  const { table, before, after } = change;
  if (!hasPlace(change)) {
    // What the store has and this file lacks is for the replicas on the newer schema to judge.
    const isHomeless = (i: number) =>
      (after?.[i] ?? null) !== null && !names.storeHas(table.name, table.columns[i].name);
    return table.columns.some((_, i) => isHomeless(i)) ? [{ ...change, kept: null }] : [];
  }
  if (!before) return [{ ...change, kept: null }];
  const [rows, named] = [writer.rows(table), resolve(table, before)];
  const held = isLoose(table, named) ? (rows.findLoose(named) === undefined ? undefined : named) : rows.read(named);
  if (!after) return held ? [{ ...change, kept: held }] : [];
  const values = resolve(table, after);
  const lost = after.map((cell, i) => (table.columns[i].counter || !same(values[i], held?.[i]) ? cell : undefined));
  const kept = held?.map((value, i) => (lost[i] === undefined ? undefined : value)) ?? null;
  return lost.some((cell) => cell !== undefined) ? [{ ...change, after: lost, kept }] : [];
}

/** The change as it would be kept in a conflict: what has a place, and what has none. */
export function sideBySide(change: Change): Change[] {
  return withStray(change).map((one) => ({ ...one, stray: undefined }));
}

/**
 * For a migration that its replica's chain can no longer carry: the changes that may be other programs' writes, and that
 * the file lacks now that it has the store's rows. `numberOf` knows the births of the transactions before it.
 */
export function unaccounted(
  session: Session,
  { migration, changes, localSeq }: Transaction,
  basis: number,
  numberOf: (table: Table, birth: Birth) => bigint | undefined,
): Change[] {
  const { to, doubted, unwatched = {} } = migration as Migration;
  const columns = new ColumnSet(session.names, to.layout, [...Object.entries(doubted), ...Object.entries(unwatched)]);
  if (columns.isEmpty) return [];
  const equated = new Map<string, bigint>();
  const numbering: Numbering = {
    equate: (table, written, number) => equated.set(numberName(table, written), number),
    resolve: (table, cells) =>
      cells.map((cell, i) => {
        if (!(cell instanceof Birth)) return cell;
        const root = table.columns[i].numbers as Table;
        const number = cell.localSeq === localSeq ? equated.get(numberName(root, cell.number)) : numberOf(root, cell);
        return cell.valueFor(number ?? cell.number);
      }),
  };
  const counts = new Counts(session, migration as Migration, basis);
  const repeats = new Repeats(session, session.store, counts, numbering, () => changes);
  const lost = changes
    .flatMap((change) => repeats.rest(change))
    .flatMap(sideBySide)
    .flatMap((change) => lacking(session, numbering, change));
  return [...lost, ...repeats.lookalikes].flatMap((change) => within(columns, change));
}
