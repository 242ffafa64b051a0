/**
 * Which of a migration's changes count. Every replica's tool makes much the same ones, and each must count once: a
 * migration that takes effect repeats part of an earlier one if its author was further behind, and a void one repeats
 * all, except for the rows that only its author had. This reads nothing but what the stream decides.
 */
import { addChange } from '../apply/counter.ts';
import type { Loss } from '../apply/plan.ts';
import type { Arrival } from '../apply/rebase.ts';
import { addLosses, isKnownConflict } from '../conflicts/table.ts';
import type { Session } from '../replica/session.ts';
import type { Definition } from '../schema/definition.ts';
import { generationOf } from '../schema/journal.ts';
import { isLoose, rowName, type Table } from '../schema/table.ts';
import { backfillClock } from '../seal/clock.ts';
import { hasPlace } from '../seal/place.ts';
import { Birth, type Cells, type Change, type Transaction, transactionId } from '../seal/transaction.ts';
import { type Row, same } from '../sqlite/value.ts';
import { Counts } from './counts.ts';
import type { Migration } from './migration.ts';
import { Twins } from './twins.ts';

/** Applies a migration's changes. `before` is the store's definition as the migration found it. */
export function applyBackfill(
  session: Session,
  transaction: Transaction,
  arrival: Arrival,
  before: Definition,
  isVoid: boolean,
): void {
  if (transaction.migration?.ordinary) session.rebase.apply(transaction, arrival);
  // It stands or falls by itself, whatever has become of the writes that its author made before it.
  else new Backfill(session, { ...transaction, follows: [] }, arrival, before).apply(isVoid);
}

class Backfill {
  readonly #session: Session;
  readonly #transaction: Transaction;
  readonly #migration: Migration;
  readonly #arrival: Arrival;
  readonly #before: Definition;
  readonly #counts: Counts;
  readonly #losses: Loss[] = [];

  constructor(session: Session, transaction: Transaction, arrival: Arrival, before: Definition) {
    this.#session = session;
    this.#transaction = transaction;
    this.#migration = transaction.migration as Migration;
    this.#arrival = arrival;
    this.#before = before;
    const { from, to } = this.#migration;
    this.#counts = new Counts(session.rebase.history, arrival, generationOf(from.journal), generationOf(to.journal));
  }

  apply(isVoid: boolean): void {
    const { db, rebase, names } = this.#session;
    const { seq, origin, basis } = this.#arrival;
    const { from, to, doubted } = this.#migration;
    const all = this.#transaction.changes.filter((change) => !this.#usesLostRow(change));
    const repeats = isVoid || generationOf(from.journal) < generationOf(this.#before.journal);
    const clock = backfillClock(generationOf(to.journal));
    const changes = (repeats ? this.#withoutRepeats(all) : all).flatMap((change, index) => {
      if (!hasPlace(change)) return isVoid ? [] : change;
      const columns = Object.hasOwn(doubted, change.table.name) ? doubted[change.table.name] : undefined;
      if (!isVoid || this.#isAuthorsAlone(change)) return columns ? change : { ...change, clock };
      this.#eachCount(change, (...count) => this.#counts.split(...count));
      return columns ? this.#salvage(change, columns, index) : [];
    });
    if (!rebase.apply({ ...this.#transaction, changes }, this.#arrival).refusal)
      for (const change of changes) this.#eachCount(change, (...count) => this.#counts.add(...count));
    addLosses(db, { id: `backfill-${seq}`, seq, origin, basis, layout: names.layout }, this.#losses);
  }

  #usesLostRow({ before, after }: Change): boolean {
    const isLost = (cell: Cells[number]) =>
      cell instanceof Birth && isKnownConflict(this.#session.db, transactionId(this.#arrival.replica, cell.localSeq));
    return !!(before?.some(isLost) || after?.some(isLost));
  }

  /** The changes, less what earlier runs have done: an insert with a twin is an update, and no count is made again. */
  #withoutRepeats(changes: Change[]): Change[] {
    const { rebase } = this.#session;
    const { localSeq } = this.#transaction;
    const { origin, seq } = this.#arrival;
    rebase.rewindAll();
    const twins = new Twins(this.#session, this.#before);
    return changes.flatMap((change) => {
      const { table, before, after, assigned } = change;
      if (!hasPlace(change) || !after) return change;
      if (before) return this.#uncounted(change);
      const row = this.#resolve(table, after);
      const twin = twins.find(table, row, assigned);
      if (!twin) return change;
      if (isLoose(table, twin)) return [];
      // What its author has written since names the row by this birth.
      const [written, number] = [row, twin].map((one) => one[table.key[0]] as bigint);
      if (assigned) rebase.history.setFinalNumber(origin, localSeq, table, written, number, seq);
      const isNews = (i: number) => !table.key.includes(i) && !table.columns[i].volatile && !same(row[i], twin[i]);
      return this.#uncounted({
        ...change,
        assigned: false,
        before: twin.map((value, i) => (table.columns[i].counter ? 0n : value)),
        after: after.map((cell, i) => (table.columns[i].counter || isNews(i) ? cell : undefined)),
      });
    });
  }

  /** An update whose counters start from what its migrations have added already; none if that leaves nothing to do. */
  #uncounted(change: Change): Change[] {
    const { table, stray } = change;
    const [before, after] = [change.before, change.after].map((cells) => [...(cells as Cells)]);
    const row = rowName(table, this.#resolve(table, before));
    table.columns.forEach(({ counter, name }, i) => {
      if (counter && after[i] !== undefined) {
        const made = this.#counts.made(row, name);
        if (made) before[i] = addChange(before[i] ?? 0n, 0n, made);
        if (same(before[i], after[i])) after[i] = undefined;
      }
      if (!table.key.includes(i) && !(counter && after[i] !== undefined)) before[i] = undefined;
    });
    return stray || after.some((cell) => cell !== undefined) ? [{ ...change, before, after }] : [];
  }

  /** True for an update of a row that its author inserted, and that the migration which took effect had not seen. */
  #isAuthorsAlone({ table, before, after }: Change): boolean {
    if (!before || !after) return false;
    const history = this.#session.rebase.history.get(rowName(table, this.#resolve(table, before)));
    return history?.bornOrigin === this.#arrival.origin && history.bornSeq > (this.#before.basis ?? 0);
  }

  /** A void change that may be another process's write. An insert stands, and what else the store lacks is a conflict. */
  #salvage(change: Change, columns: string[], index: number): Change[] {
    const { table, clock } = change;
    if (!change.before) return [change];
    const before = this.#resolve(table, change.before);
    const rows = this.#session.writer.rows(table);
    const loose = isLoose(table, before);
    const current = loose ? (rows.findLoose(before) === undefined ? undefined : before) : rows.read(before);
    const after =
      change.after &&
      this.#resolve(table, change.after).map((value, i) => {
        const { counter, name } = table.columns[i];
        return columns.includes(name) && (counter || !same(value, current?.[i])) ? value : undefined;
      });
    const loser = { origin: this.#arrival.origin, clock };
    if (after ? after.some((value) => value !== undefined) : current)
      this.#losses.push({ kind: 'no-place', index, loser, winnerOrigin: 0, table, before, after, kept: null });
    return [];
  }

  #eachCount(change: Change, use: (row: string, column: string, was: unknown, now: unknown) => void): void {
    const { table, before, after, assigned } = change;
    if (!after || !hasPlace(change)) return;
    const key = table.key[0];
    const born = assigned && after.with(key, new Birth(this.#transaction.localSeq, after[key] as bigint, 'bigint'));
    table.columns.forEach(({ counter, name }, i) => {
      if (counter && after[i] !== undefined)
        use(rowName(table, this.#resolve(table, before ?? (born || after))), name, before?.[i] ?? 0n, after[i]);
    });
  }

  #resolve(table: Table, cells: Cells): Row {
    const { history } = this.#session.rebase;
    return cells.map((cell, i) => {
      if (!(cell instanceof Birth)) return cell;
      const root = table.columns[i].numbers as Table;
      return cell.valueFor(
        history.finalNumber(this.#arrival.origin, cell.localSeq, root, cell.number)?.number ?? cell.number,
      );
    });
  }
}
