import { type Driver, inTransaction, openLike, type Statement } from './handle.ts';
import { tokenize } from './sql.ts';
import { RawText, type Value } from './value.ts';

const MAX_STATEMENTS = 2000;

/** How rows come: as objects, as arrays, or as arrays with every integer a bigint. */
type Mode = 'plain' | 'list' | 'exact';
type Parameters = readonly unknown[];

/** A connection of the engine's own, the same on both drivers, with its statements kept prepared. */
export class Connection {
  readonly driver: Driver;
  readonly path: string;
  readonly #statements: Record<Mode, Map<string, Statement>> = { plain: new Map(), list: new Map(), exact: new Map() };

  constructor(like: Driver, path: string, readOnly = false) {
    this.path = path;
    this.driver = openLike(like, path, readOnly);
    this.exec('PRAGMA busy_timeout = 0; PRAGMA foreign_keys = OFF');
  }

  get inTransaction(): boolean {
    return inTransaction(this.driver);
  }

  exec(sql: string): void {
    this.driver.exec(sql);
  }

  /** Returns the number of rows changed. */
  run(sql: string, values: Parameters = []): number {
    if (values.some(isRaw)) return this.run(...castRaw(sql, values));
    return Number(this.#prepared(sql, 'plain').run(...values).changes);
  }

  /** For Tidemark's own tables: rows are objects, and integers are numbers. */
  get<T>(sql: string, values: Parameters = []): T | undefined {
    return this.#prepared(sql, 'plain').get(...values) as T | undefined;
  }

  /** As {@link get}, as an array, which node:sqlite makes several times faster. */
  list<T extends unknown[]>(sql: string, values: Parameters = []): T | undefined {
    return this.#prepared(sql, 'list').get(...values) as T | undefined;
  }

  all<T>(sql: string, values: Parameters = []): T[] {
    return this.#prepared(sql, 'plain').all(...values) as T[];
  }

  pragma<T = number>(text: string): T {
    return Object.values(this.get(`PRAGMA ${text}`) as object)[0] as T;
  }

  /** For the application's values: the first row as an array, with every storage class and bit kept. */
  row(sql: string, values: Parameters = []): Value[] | undefined {
    if (values.some(isRaw)) return this.row(...castRaw(sql, values));
    const row = this.#prepared(sql, 'exact').get(...values) as Value[] | undefined;
    if (row?.some(mayBeRaw)) this.#recoverText(row, sql, values);
    return row;
  }

  /** As {@link row}, for many. `again` gives the query for one row alone, should its text need a second look. */
  *rows(
    sql: string,
    values: Parameters,
    again: (row: Value[], index: number) => [string, Parameters],
  ): Generator<Value[]> {
    let index = 0;
    for (const row of this.#prepared(sql, 'exact').iterate(...values) as Iterable<Value[]>) {
      if (row.some(mayBeRaw)) this.#recoverText(row, ...again(row, index));
      index++;
      yield row;
    }
  }

  /** Runs `work` in a transaction that `begin` opens. A trigger's RAISE(ROLLBACK) may have ended it already. */
  transaction<T>(begin: 'BEGIN' | 'BEGIN IMMEDIATE', work: () => T): T {
    this.run(begin);
    try {
      const result = work();
      this.run('COMMIT');
      return result;
    } finally {
      if (this.inTransaction) this.exec('ROLLBACK');
    }
  }

  close(): void {
    this.driver.close();
  }

  #prepared(sql: string, mode: Mode): Statement {
    const cache = this.#statements[mode];
    let statement = cache.get(sql);
    if (!statement) {
      statement = this.driver.prepare(sql);
      if (mode === 'exact') (statement.setReadBigInts ?? statement.safeIntegers)?.call(statement, true);
      if (mode !== 'plain') (statement.setReturnArrays ?? statement.raw)?.call(statement, true);
      if (cache.size >= MAX_STATEMENTS) cache.clear();
      cache.set(sql, statement);
    }
    return statement;
  }

  /** Both drivers turn invalid text into U+FFFD. Where that loses bytes, the row gets the bytes instead. */
  #recoverText(row: Value[], sql: string, values: Parameters): void {
    const names = row.map((_, i) => `c${i}`).join();
    row.forEach((value, i) => {
      if (!mayBeRaw(value)) return;
      const query = `WITH _tidemark_q(${names}) AS (${sql})
        SELECT CAST(c${i} AS BLOB) AS bytes, CAST(c${i} AS BLOB) = CAST(? AS BLOB) AS valid FROM _tidemark_q`;
      const found = this.get<{ bytes: Uint8Array; valid: number }>(query, [...values, value]);
      if (found && !found.valid) row[i] = new RawText(found.bytes);
    });
  }
}

function isRaw(value: unknown): boolean {
  return value instanceof RawText;
}

function mayBeRaw(value: Value): boolean {
  return typeof value === 'string' && value.includes('\ufffd');
}

/** Neither driver binds bytes as TEXT, so the statement casts them. */
function castRaw(sql: string, values: Parameters): [string, Parameters] {
  const slots = tokenize(sql).filter((token) => token.text === '?');
  const cast = slots.reduceRight(
    (text, { start, end }, i) => (isRaw(values[i]) ? `${text.slice(0, start)}CAST(? AS TEXT)${text.slice(end)}` : text),
    sql,
  );
  return [cast, values.map((value) => (value instanceof RawText ? value.bytes : value))];
}
