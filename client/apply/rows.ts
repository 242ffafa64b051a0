import { isLoose, rowName, steadyDefault, type Table } from '../schema/table.ts';
import type { Connection } from '../sqlite/connection.ts';
import { joined, quote, tokenize } from '../sqlite/sql.ts';
import type { Row, Value } from '../sqlite/value.ts';

/** Reads and writes single rows of one synced table. Each write is one statement on one row. */
export class Rows {
  readonly #db: Connection;
  readonly #table: Table;
  readonly #target: string;
  readonly #names: string[];
  readonly #locals: string[];
  readonly #where: string;
  /** A table's own ON CONFLICT clauses must not decide a merge. Elsewhere a clause would override its triggers'. */
  readonly #onConflict: string;
  readonly #select: string;
  readonly #insert: string;
  readonly #delete: string;
  readonly #updates = new Map<string, string>();

  constructor(db: Connection, table: Table, database = 'main') {
    this.#db = db;
    this.#table = table;
    this.#target = `${database}.${quote(table.name)}`;
    this.#names = table.columns.map((column) => quote(column.name));
    this.#locals = table.localColumns.map(quote);
    const matches = table.key.map((column, i) => `${this.#names[column]} = ? COLLATE ${quote(table.keyCollations[i])}`);
    this.#where = `WHERE ${matches.join(' AND ')}`;
    const resolves = tokenize(table.sql).some((token, i, all) => token.text === 'conflict' && all[i - 1].text === 'on');
    this.#onConflict = resolves ? 'OR ABORT' : '';
    this.#select = `SELECT ${this.#names.join(', ')} FROM ${this.#target} ${this.#where}`;
    this.#insert = this.#insertInto(this.#names);
    this.#delete = `DELETE FROM ${this.#target} ${this.#where}`;
  }

  /** The row that `named` names: by its key, or by all its values if it has none. */
  read(named: Row): Row | undefined {
    if (isLoose(this.#table, named)) return this.findLoose(named) === undefined ? undefined : named;
    return this.#db.row(this.#select, this.#key(named));
  }

  /** A row without a key cannot be read back, so it needs the columns that were added since it was written. */
  withDefaults(row: Row): Row {
    if (!row.includes(undefined) || !isLoose(this.#table, row)) return row;
    const defaults = this.defaults();
    return row.map((value, i) => (value === undefined ? defaults[i] : value));
  }

  defaults(): Row {
    const terms = this.#table.columns.map(steadyDefault);
    return this.#db.row(`SELECT ${terms.join(', ')}`) as Row;
  }

  insert(row: Row): void {
    if (!row.includes(undefined)) {
      this.#db.run(this.#insert, row);
      return;
    }
    // A column that the writer did not know gets its default, unless that would differ between replicas.
    const given = row.map((value, i) => (value === undefined && this.#table.columns[i].volatile ? null : value));
    const carried = (_: unknown, i: number) => given[i] !== undefined;
    this.#db.run(this.#insertInto(this.#names.filter(carried)), given.filter(carried));
  }

  update(named: Row, columns: number[], row: Row): void {
    const shape = columns.join();
    let sql = this.#updates.get(shape);
    if (!sql) {
      sql = this.#updateOf(columns.map((column) => this.#names[column]));
      this.#updates.set(shape, sql);
    }
    this.#db.run(sql, [...columns.map((column) => row[column]), ...this.#key(named)]);
  }

  delete(named: Row): void {
    this.#db.run(this.#delete, this.#key(named));
  }

  deleteLoose(rowid: Value): void {
    this.#db.run(`DELETE FROM ${this.#target} WHERE ${this.#table.rowid} = ?`, [rowid]);
  }

  /** The rowid of some row with exactly these values. */
  findLoose(row: Row): Value | undefined {
    // The first comparison can use an index; the others make it exact.
    const exact = this.#names.map(
      (name) => `${name} IS ? AND ${name} IS ? COLLATE BINARY AND typeof(${name}) = typeof(?)`,
    );
    const sql = `SELECT ${this.#table.rowid} FROM ${this.#target} WHERE ${joined(exact, 'AND')} LIMIT 1`;
    return this.#db.row(
      sql,
      row.flatMap((value) => [value, value, value]),
    )?.[0];
  }

  /** The rowids of the rows with these names, in one pass over the table. */
  findAllLoose(names: Set<string>): Map<string, Value[]> {
    const found = new Map<string, Value[]>([...names].map((name) => [name, []]));
    for (const row of this.scan()) {
      const rowid = row.pop() as Value;
      found.get(rowName(this.#table, row))?.push(rowid);
    }
    return found;
  }

  /** As {@link findAllLoose}, with one rowid for each time that a name is given. It ends soon if the rows are new, as in a rewind. */
  findNewestLoose(names: string[]): Map<string, Value[]> {
    const wanted = Map.groupBy(names, (name) => name);
    const found = new Map<string, Value[]>(wanted.keys().map((name) => [name, []]));
    let missing = names.length;
    for (const row of this.scan(true)) {
      const rowid = row.pop() as Value;
      const name = wanted.get(rowName(this.#table, row))?.pop();
      if (name === undefined) continue;
      found.get(name)?.push(rowid);
      if (--missing === 0) break;
    }
    for (const rowids of found.values()) rowids.reverse();
    return found;
  }

  /** Every row, followed by its rowid or, in a table without, by NULL. */
  scan(newestFirst = false): Iterable<Value[]> {
    const { rowid } = this.#table;
    const sql = `SELECT ${this.#names.join(', ')}, ${rowid ?? 'NULL'} FROM ${this.#target}`;
    // Text that the driver has mangled cannot find its own row, so a table without rowids is counted through.
    return this.#db.rows(newestFirst && rowid ? `${sql} ORDER BY ${rowid} DESC` : sql, [], (row, i) =>
      rowid ? [`${sql} WHERE ${rowid} = ?`, row.slice(-1)] : [`${sql} LIMIT 1 OFFSET ${i}`, []],
    );
  }

  readLocals(named: Row): Row | undefined {
    if (this.#locals.length === 0 || isLoose(this.#table, named)) return undefined;
    return this.#db.row(`SELECT ${this.#locals.join(', ')} FROM ${this.#target} ${this.#where}`, this.#key(named));
  }

  writeLocals(named: Row, locals: Row): void {
    this.#db.run(this.#updateOf(this.#locals), [...locals, ...this.#key(named)]);
  }

  /** True if some row has these values in these columns. */
  has(columns: number[], collations: string[], values: Row): boolean {
    return this.#db.row(`SELECT 1 ${this.#matching(columns, collations)} LIMIT 1`, values) !== undefined;
  }

  hasNumber(number: bigint | null): boolean {
    return this.has(this.#table.key, this.#table.keyCollations, [number]);
  }

  count(columns: number[], collations: string[], values: Row): number {
    return Number(this.#db.row(`SELECT count(*) ${this.#matching(columns, collations)}`, values)?.[0]);
  }

  /** The highest integer key in the table. */
  highest(): bigint {
    return (this.#db.row(`SELECT max(${this.#table.rowid}) FROM ${this.#target}`)?.[0] as bigint | null) ?? 0n;
  }

  #matching(columns: number[], collations: string[]): string {
    const matches = columns.map((column, i) => `${this.#names[column]} = ? COLLATE ${quote(collations[i])}`);
    return `FROM ${this.#target} WHERE ${matches.join(' AND ')}`;
  }

  #key(row: Row): Row {
    return this.#table.key.map((column) => row[column]);
  }

  #insertInto(names: string[]): string {
    return `INSERT ${this.#onConflict} INTO ${this.#target}(${names.join(', ')}) VALUES (${names.map(() => '?').join(', ')})`;
  }

  #updateOf(names: string[]): string {
    return `UPDATE ${this.#onConflict} ${this.#target} SET ${names.map((name) => `${name} = ?`).join(', ')} ${this.#where}`;
  }
}
