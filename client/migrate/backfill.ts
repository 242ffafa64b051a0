/**
 * Which of a migration's changes count. Every replica's tool makes much the same ones, and each must count once: a
 * migration that takes effect repeats part of an earlier one if its author was further behind, and a void one repeats
 * all, except for the rows that only its author had. This reads nothing but what the stream decides.
 */
import { addChange, addToTotal, amountOf } from '../apply/counter.ts';
import { type CellWrite, cellsOf } from '../apply/history.ts';
import type { Loss } from '../apply/plan.ts';
import type { Arrival } from '../apply/rebase.ts';
import { addLosses, isKnownConflict } from '../conflicts/table.ts';
import { ViewReader, viewOf } from '../reconcile/diff.ts';
import type { Session } from '../replica/session.ts';
import type { Definition } from '../schema/definition.ts';
import { generationOf } from '../schema/journal.ts';
import { isLoose, numberName, rowName, type Table } from '../schema/table.ts';
import { backfillClock } from '../seal/clock.ts';
import { hasPlace } from '../seal/place.ts';
import { Birth, type Cells, type Change, type Transaction, transactionId } from '../seal/transaction.ts';
import { exactText, foldCase, type Row, same } from '../sqlite/value.ts';
import type { Migration } from './migration.ts';

/** Starts the history's mark under which a row keeps what each migration has added to its counters. */
export const BACKFILLED = 'm';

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
  /** The journal's count before and after the tool's run. */
  readonly #from: number;
  readonly #to: number;
  readonly #losses: Loss[] = [];
  /** By table, its rows by what they hold. */
  readonly #contents = new Map<Table, Map<string, Row[]>>();
  /** By the name that the tool inserted them under, the numbers of the rows that were there already. */
  readonly #twins = new Map<string, bigint>();

  constructor(session: Session, transaction: Transaction, arrival: Arrival, before: Definition) {
    this.#session = session;
    this.#transaction = transaction;
    this.#migration = transaction.migration as Migration;
    this.#arrival = arrival;
    this.#before = before;
    this.#from = generationOf(this.#migration.from.journal);
    this.#to = generationOf(this.#migration.to.journal);
  }

  apply(isVoid: boolean): void {
    const { db, rebase, names } = this.#session;
    const { seq, origin, basis } = this.#arrival;
    const repeats = isVoid || this.#from < generationOf(this.#before.journal);
    if (repeats) rebase.rewindAll();
    const all = this.#transaction.changes.filter((change) => !this.#usesLostRow(change));
    const twins = all.map((change) => (repeats ? this.#twinOf(change) : undefined));
    const changes = all.flatMap((given, index) => {
      if (!hasPlace(given)) return isVoid ? [] : given;
      const change = this.#remainder(this.#withTwins(given), twins[index]);
      const doubted = this.#migration.doubted[foldCase(given.table.name)];
      if (!change) return [];
      if (isVoid && !this.#isAuthorsAlone(change)) return (doubted && this.#salvage(change, doubted, index)) ?? [];
      return doubted ? change : { ...change, clock: backfillClock(this.#to) };
    });
    const { refusal } = rebase.apply({ ...this.#transaction, changes }, this.#arrival);
    if (!refusal) for (const change of changes) this.#noteCounts(change);
    addLosses(db, { id: `backfill-${seq}`, seq, origin, basis, layout: names.layout }, this.#losses);
  }

  #usesLostRow({ before, after }: Change): boolean {
    const isLost = (cell: Cells[number]) =>
      cell instanceof Birth && isKnownConflict(this.#session.db, transactionId(this.#arrival.replica, cell.localSeq));
    return !!(before?.some(isLost) || after?.some(isLost));
  }

  /** The row that an earlier run of the same migration has inserted in place of this one. */
  #twinOf(change: Change): Row | undefined {
    const { table, before, after, assigned } = change;
    if (before || !after || !hasPlace(change)) return undefined;
    const row = this.#resolve(table, this.#withTwins(change).after as Cells);
    if (!assigned && !isLoose(table, row)) return this.#session.writer.rows(table).read(row);
    const known = this.#migration.from.objects.find(({ name }) => foldCase(name) === foldCase(table.name))?.sql ?? '';
    // The two runs can differ in a row's number, in its counts, and in the columns that came later or tell the time.
    const compared = [...table.columns.entries()].filter(
      ([i, { counter, volatile, name }]) =>
        !(assigned && table.key.includes(i)) && !counter && !volatile && (!known || known.includes(name)),
    );
    const content = (one: Row) => exactText(compared.map(([i]) => one[i] ?? null));
    const held =
      this.#contents.get(table) ??
      Map.groupBy(new ViewReader(this.#session.db, table, viewOf('main', table)).rows(), content);
    this.#contents.set(table, held);
    const twin = held.get(content(row))?.pop();
    if (twin && assigned) this.#twins.set(rowName(table, row), twin[table.key[0]] as bigint);
    return twin;
  }

  #withTwins(change: Change): Change {
    if (this.#twins.size === 0) return change;
    const { columns } = change.table;
    const after = change.after?.map((cell, i) => {
      if (!(cell instanceof Birth) || cell.localSeq !== this.#transaction.localSeq) return cell;
      const number = this.#twins.get(numberName(columns[i].numbers as Table, cell.number));
      return number === undefined ? cell : cell.valueFor(number);
    });
    return { ...change, after: after ?? null };
  }

  /** The change, less what earlier runs have done: an insert with a twin is an update, and a count is not made again. */
  #remainder(change: Change, twin: Row | undefined): Change | undefined {
    const { table } = change;
    if (twin && isLoose(table, twin)) return undefined;
    const before = twin
      ? twin.map((value, i) => (table.key.includes(i) ? value : table.columns[i].counter ? 0n : undefined))
      : change.before?.slice();
    if (!before || !change.after) return change;
    const counted = table.columns.some(({ counter }) => counter) ? this.#countsOf(table, before) : [];
    const after = change.after.map((cell, i) => {
      const { counter, name, volatile } = table.columns[i];
      if (twin && (table.key.includes(i) || volatile || (!counter && same(cell, twin[i])))) return undefined;
      if (!counter || cell === undefined) return cell;
      for (const [column, generation, , , total] of counted)
        if (column === name && generation > this.#from) before[i] = addChange(before[i] ?? 0n, 0n, amountOf(total));
      return same(cell, before[i]) ? undefined : cell;
    });
    const bare = before.map((cell, i) => (table.key.includes(i) || after[i] !== undefined ? cell : undefined));
    if (after.every((cell) => cell === undefined)) return undefined;
    return { ...change, before: bare, after, assigned: false };
  }

  /** True for an update of a row that its author inserted, and that the migration which took effect had not seen. */
  #isAuthorsAlone({ table, before, after }: Change): boolean {
    if (!before || !after) return false;
    const history = this.#session.rebase.history.get(rowName(table, this.#resolve(table, before)));
    return history?.bornOrigin === this.#arrival.origin && history.bornSeq > (this.#before.basis ?? 0);
  }

  /** A void change that may be another process's write. An insert stands, and what else the store lacks is a conflict. */
  #salvage(change: Change, doubted: string[], index: number): Change | undefined {
    const { table, clock } = change;
    if (!change.before) return change;
    const before = this.#resolve(table, change.before);
    const rows = this.#session.writer.rows(table);
    const loose = isLoose(table, before);
    const current = loose ? (rows.findLoose(before) === undefined ? undefined : before) : rows.read(before);
    const after =
      change.after &&
      this.#resolve(table, change.after).map((value, i) => {
        const { counter, name } = table.columns[i];
        return doubted.includes(name) && (counter || !same(value, current?.[i])) ? value : undefined;
      });
    const loser = { origin: this.#arrival.origin, clock };
    if (after ? after.some((value) => value !== undefined) : current)
      this.#losses.push({ kind: 'no-place', index, loser, winnerOrigin: 0, table, before, after, kept: null });
    return undefined;
  }

  #countsOf(table: Table, named: Cells): CellWrite[] {
    return cellsOf(this.#session.rebase.history.get(BACKFILLED + rowName(table, this.#resolve(table, named))));
  }

  #noteCounts(change: Change): void {
    const { table, before, after } = change;
    if (!after || !hasPlace(change)) return;
    const { seq, origin } = this.#arrival;
    const added = table.columns.flatMap(({ counter, name }, i): CellWrite[] => {
      const total = counter ? addToTotal(undefined, before?.[i] ?? 0n, after[i]) : undefined;
      return total === undefined || Number(total) === 0 ? [] : [[name, this.#to, origin, seq, total]];
    });
    if (added.length === 0) return;
    const key = table.key[0];
    const named =
      before ??
      (change.assigned
        ? after.with(key, new Birth(this.#transaction.localSeq, after[key] as bigint, 'bigint'))
        : after);
    const cells = [...this.#countsOf(table, named), ...added];
    const mark = BACKFILLED + rowName(table, this.#resolve(table, named));
    this.#session.rebase.history.edited(mark, { seq, origin, contested: false }, cells);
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
