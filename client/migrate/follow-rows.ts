/**
 * A write to a table without a key names its row by the values that its author saw. If a migration has changed them
 * since, the write follows the row, as one under an older layout follows a rename. So does one that names a random key.
 */
import { NOWHERE } from '../apply/keep.ts';
import type { Loss, Setting } from '../apply/plan.ts';
import { asStored } from '../schema/affinity.ts';
import { outline } from '../schema/names.ts';
import { columnIndex } from '../schema/read-table.ts';
import type { Schema } from '../schema/schema.ts';
import { isLoose, rowName, type Table } from '../schema/table.ts';
import { hasPlace } from '../seal/place.ts';
import { Birth, type Cells, type Change, type Transaction } from '../seal/transaction.ts';
import type { Connection } from '../sqlite/connection.ts';
import { foldCase, type Row } from '../sqlite/value.ts';
import { Descent } from './descent.ts';
import { KeyTrail } from './drawn-keys.ts';
import { NumberTrail } from './number-trail.ts';

export interface Viewpoint extends Pick<Setting, 'history' | 'writer' | 'origin' | 'basis' | 'clear'> {
  numberOf(table: Table, birth: Birth): { number: bigint } | undefined;
  /** The clock of the last backfill that the author had made itself, where the history cannot tell. */
  ran?: number;
  /** The tables that a migration may have changed, though the history no longer says so. */
  forgotten?: Set<Table>;
}

interface Stored {
  table: Table;
  row: Row;
}

/** The row of an insert or a delete, as today's table would hold it. Undefined if it has a key, or no place. */
export function looseRowOf(
  db: Connection,
  schema: Schema,
  change: Change,
  numberOf: Viewpoint['numberOf'],
): Stored | undefined {
  const table = looseTableOf(schema, change);
  if (!table) return undefined;
  const cells = (change.before ?? change.after) as Cells;
  const row: Row = [];
  for (const { name, numbers } of table.columns) {
    const cell = cells[columnIndex(change.table, name)];
    if (cell instanceof Birth) {
      const number = numbers ? numberOf(numbers, cell)?.number : undefined;
      if (number === undefined) return undefined;
      row.push(cell.valueFor(number));
    } else row.push(cell);
  }
  return { table, row: asStored(db, table, row) };
}

export function looseTableOf(schema: Schema, change: Change): Table | undefined {
  if (!isLoose(change.table, (change.before ?? change.after) as Cells)) return undefined;
  const table = schema.byName.get(foldCase(change.table.name));
  return table && (hasPlace(change) || (change.before && table.key.length === 0)) ? table : undefined;
}

/** The transaction with such rows as they are now, and the migrations' values that its deletes take with them. */
export function followRows(
  db: Connection,
  schema: Schema,
  written: Transaction,
  view: Viewpoint,
): { transaction: Transaction; losses: Loss[] } {
  const { migration, recovery, aside } = written;
  const trail = new KeyTrail(view, view.history);
  const isFollowed = !migration && !recovery && aside === undefined;
  // A migration's numbers are followed before its changes are chosen.
  const numbered = isFollowed ? new NumberTrail(view.history, view).follow(written) : written;
  const transaction =
    trail.isEmpty || recovery || aside !== undefined
      ? numbered
      : { ...numbered, changes: numbered.changes.map((change) => trail.change(change)) };
  const losses: Loss[] = [];
  if (!isFollowed || !transaction.changes.some((change) => looseTableOf(schema, change)))
    return { transaction, losses };
  const descent = new Descent(view.history);
  const changes = [...transaction.changes];
  for (const [table, indexes] of Map.groupBy(changes.keys(), (i) => looseTableOf(schema, changes[i]))) {
    if (!table || !(descent.renamedAt(table) > view.basis || view.forgotten?.has(table))) continue;
    const deletes = new Map<number, Row>();
    for (const index of indexes) {
      const { before, after } = changes[index];
      // A row that is born in this transaction has no number yet, and an insert keeps its births anyway.
      const numberOf: Viewpoint['numberOf'] = before ? view.numberOf : (_, birth) => birth;
      const row = looseRowOf(db, schema, changes[index], numberOf)?.row;
      if (row && before) deletes.set(index, row);
      else if (row)
        changes[index] = {
          ...changes[index],
          after: row.map((value, i) => (after?.[i] instanceof Birth ? after[i] : value)),
        };
    }
    const search = new Search(table, [...deletes.values()], view);
    for (const [index, row] of deletes) {
      const change = changes[index];
      const found = search.take(row);
      const name = rowName(table, row);
      const isGone = () => descent.heirs(name).length > 0 || (hasPlace(change) && view.history.get(name) !== undefined);
      if (found) changes[index] = { ...change, table, before: found.row, old: found.row };
      else if (isGone()) changes[index] = { ...change, table: NOWHERE };
      else
        changes[index] = {
          ...change,
          table: outline(
            table.name,
            change.table.columns.map((column) => column.name),
            [],
          ),
        };
      if (!found?.maker) continue;
      const lost = { before: null, after: found.row, kept: null };
      losses.push({ kind: 'row-deleted', index, loser: found.maker, winnerOrigin: view.origin, table, ...lost });
    }
  }
  return { transaction: { ...transaction, changes }, losses };
}

/** Finds a copy for each of some rows, among those that stand for them now. */
class Search {
  readonly #table: Table;
  readonly #descent: Descent;
  readonly #basis: number;
  readonly #ran: number;
  readonly #copies = new Map<string, Row[]>();

  constructor(table: Table, rows: Row[], { history, writer, origin, basis, clear, ran }: Viewpoint) {
    this.#table = table;
    this.#descent = new Descent(history);
    this.#basis = basis;
    this.#ran = ran ?? this.#descent.ranBy(table, origin, basis);
    const names = new Set(rows.map((row) => rowName(table, row)));
    const visit = (name: string, clock: number) => {
      this.#copies.set(name, []);
      for (const [heir, next] of this.#heirs(name, clock)) visit(heir, next);
    };
    for (const name of names) visit(name, this.#ran);
    clear([...this.#copies.keys()]);
    const [row] = rows;
    // SQLite finds one row by its values much faster than a pass can by its name.
    if (rows.length === 1 && this.#copies.size === 1) {
      if (writer.rows(table).read(row)) this.#copies.set(rowName(table, row), [row]);
    } else if (rows.length > 0) {
      for (const held of writer.rows(table).scan()) {
        held.pop();
        this.#copies.get(rowName(table, held))?.push(held);
      }
    }
  }

  take(row: Row): { row: Row; maker?: Loss['loser'] } | undefined {
    return this.#take(rowName(this.#table, row), this.#ran);
  }

  #take(name: string, clock: number): { row: Row; maker?: Loss['loser'] } | undefined {
    const [copies, heirs] = [this.#copies.get(name) as Row[], this.#heirs(name, clock)];
    // A backfill that moved this row on may have given its values to another.
    const others = heirs.length > 0 ? (this.#descent.made(name, (at, seq) => at > clock && seq > this.#basis) ?? 0) : 0;
    if (copies.length > others) return { row: copies.pop() as Row };
    for (const [heir, next, origin] of heirs) {
      const found = this.#take(heir, next);
      if (found) return { maker: { origin, clock: next }, ...found };
    }
    return undefined;
  }

  #heirs(name: string, clock: number) {
    return this.#descent.heirs(name).filter(([, at, , seq]) => at > clock && seq > this.#basis);
  }
}
