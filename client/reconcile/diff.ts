import { type Effect, effectOf } from '../capture/net.ts';
import { columnIndex } from '../schema/read-table.ts';
import { isLoose, rowName, type Table } from '../schema/table.ts';
import type { Connection } from '../sqlite/connection.ts';
import { joined, quote } from '../sqlite/sql.ts';
import { RawText, type Row, type Value } from '../sqlite/value.ts';

/** A table in some attached database, seen with the columns of the table that it is compared as. */
export interface View {
  from: string;
  /** SQL for each column, given the alias of `from`. Undefined for one that this side lacks, and that is not compared. */
  columns: (((alias: string) => string) | undefined)[];
}

/** `actual` as `layout`, by name. */
export function viewOf(database: string, actual: Table, layout: Table = actual): View {
  return {
    from: `${database}.${quote(actual.name)}`,
    columns: layout.columns.map(({ name }) =>
      columnIndex(actual, name) < 0 ? undefined : (alias) => `${alias}.${quote(name)}`,
    ),
  };
}

/** Reads the rows of a view. */
export class ViewReader {
  readonly #db: Connection;
  readonly #table: Table;
  readonly #shared: number[];
  readonly #select: string;
  readonly #byKey: string;

  constructor(db: Connection, table: Table, view: View, shared = [...table.columns.keys()]) {
    this.#db = db;
    this.#table = table;
    this.#shared = shared;
    this.#select = `SELECT ${shared.map((i) => view.columns[i]?.('a'))} FROM ${view.from} AS a`;
    this.#byKey = `${this.#select} WHERE ${table.key.map((column, i) => `${view.columns[column]?.('a')} = ? COLLATE ${quote(table.keyCollations[i])}`).join(' AND ')}`;
  }

  /** By its key. */
  read(named: Row): Row | undefined {
    const values = this.#db.row(
      this.#byKey,
      this.#table.key.map((column) => named[column]),
    );
    return values && this.#spread(values);
  }

  *rows(condition = '1'): Generator<Row> {
    const sql = `${this.#select} WHERE ${condition}`;
    const again = (values: Value[], index: number): [string, unknown[]] => {
      const key = this.#table.key.map((column) => this.#spread(values)[column]);
      const usable =
        key.length > 0 &&
        key.every((value) => value !== null && !(value instanceof RawText) && !`${value}`.includes('\ufffd'));
      return usable ? [this.#byKey, key] : [`${sql} LIMIT 1 OFFSET ?`, [BigInt(index)]];
    };
    for (const values of this.#db.rows(sql, [], again)) yield this.#spread(values);
  }

  #spread(values: Value[]): Row {
    if (values.length === this.#table.columns.length) return values;
    const row: Row = this.#table.columns.map(() => undefined);
    for (const [i, column] of this.#shared.entries()) row[column] = values[i];
    return row;
  }
}

/**
 * The effects that turn the rows of one view into those of another, deletes and updates before inserts. Bytes and
 * storage classes count. Both images of an update are whole.
 */
export function* diff(db: Connection, table: Table, from: View, to: View): Generator<Effect> {
  const shared = [...table.columns.keys()].filter((i) => from.columns[i] && to.columns[i]);
  const [old, now] = [from, to].map((view) => new ViewReader(db, table, view, shared));
  const cell = (view: View, alias: string, column: number) => view.columns[column]?.(alias);
  const keyed = (view: View) =>
    table.key.length === 0
      ? '0'
      : joined(
          table.key.map((i) => `${cell(view, 'a', i)} IS NOT NULL`),
          'AND',
        );
  const unmatched = (a: View, b: View, compared: number[]) => {
    const sameKey = table.key.map(
      (column, i) => `${cell(b, 'b', column)} = ${cell(a, 'a', column)} COLLATE ${quote(table.keyCollations[i])}`,
    );
    const sameValue = compared.map(
      (i) =>
        `${cell(b, 'b', i)} IS ${cell(a, 'a', i)} COLLATE BINARY AND typeof(${cell(b, 'b', i)}) = typeof(${cell(a, 'a', i)})`,
    );
    return `${keyed(a)} AND NOT EXISTS (SELECT 1 FROM ${b.from} AS b WHERE ${[...sameKey, ...(compared.length > 0 ? [joined(sameValue, 'AND')] : [])].join(' AND ')})`;
  };

  // Rows without a key are a multiset: what counts is how many more of each the new side has.
  const surplus = new Map<string, number>();
  const hasLoose = !table.integerKey && table.rowid !== null;
  const loose = (reader: ViewReader, view: View) => (hasLoose ? reader.rows(`NOT ${keyed(view)}`) : []);
  const count = (row: Row, by: number) => {
    const name = rowName(
      table,
      row.map((value) => value ?? null),
    );
    const left = surplus.get(name) ?? 0;
    if (left + by === 0) surplus.delete(name);
    else if (by > 0 || left > 0) surplus.set(name, left + by);
    return left;
  };
  for (const row of loose(now, to)) count(row, 1);
  for (const row of loose(old, from)) if (count(row, -1) === 0) yield effectOf(table, row, null);
  if (table.key.length > 0) {
    for (const row of old.rows(unmatched(from, to, shared))) yield effectOf(table, row, now.read(row) ?? null);
    for (const row of now.rows(unmatched(to, from, []))) yield effectOf(table, null, row);
  }
  for (const row of surplus.size > 0 ? loose(now, to) : [])
    if (isLoose(table, row) && count(row, -1) > 0) yield effectOf(table, null, row);
}

/** Runs `work` with a database file attached as `live`. It sees what is committed there. */
export function withLive<T>(db: Connection, path: string, work: () => T): T {
  db.run('ATTACH ? AS live', [path]);
  try {
    return work();
  } finally {
    if (!db.inTransaction) db.exec('DETACH live');
  }
}
