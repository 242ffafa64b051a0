import type { Schema } from '../schema/schema.ts';
import { isNumbered, type Table } from '../schema/table.ts';
import type { Connection } from '../sqlite/connection.ts';
import { literal, quote } from '../sqlite/sql.ts';
import { keepBirths } from './births.ts';
import type { Total } from './counter.ts';

/** Who last had a mark, and when anyone else did. An origin is a replica's number in the ledger. */
export interface Touch {
  seq: number;
  origin: number;
  otherSeq: number;
}

/** A write to one column. A counter has one for each origin, with the sum of that origin's changes. */
export type CellWrite = [column: string, clock: number, origin: number, seq: number, total?: Total];

export interface RowHistory extends Touch {
  /** The insert that made the row; 0 for one older than the history. For a row that is gone, 0 and then the delete's. */
  bornSeq: number;
  bornOrigin: number;
  bornClock: number;
  /** The `local_seq` of that insert, if SQLite assigned the key. */
  birth: number;
  /** When a row of this name was last deleted. */
  diedSeq: number;
  /** The writes since the insert, as JSON. */
  cells: string | null;
}

/** One transaction's place in the stream. A contested one counts as someone else's, even to its author's later ones. */
export interface Stamp {
  seq: number;
  origin: number;
  contested: boolean;
}

export type Insertion = [name: string, clock: number, birth: number];

export const HISTORY_TABLES = {
  _tidemark_history: `(mark TEXT PRIMARY KEY, seq INT, origin INT, otherSeq INT, bornSeq INT DEFAULT 0,
    bornOrigin INT DEFAULT 0, bornClock INT DEFAULT 0, birth INT DEFAULT 0, diedSeq INT DEFAULT 0, cells TEXT) WITHOUT ROWID`,
  _tidemark_birth: `(origin INT, localSeq INT, tableId INT, number INT, final INT, seq INT,
    PRIMARY KEY (origin, localSeq, tableId, number)) WITHOUT ROWID`,
  _tidemark_top: '(tableId INTEGER PRIMARY KEY, number INT)',
};

/** The mark that every transaction has. */
const ANYTHING = '*';
const MAX_OLD_TOTALS = 64;

const BORN = ['bornSeq', 'bornOrigin', 'bornClock', 'birth'];

function upsert(columns: string[]): string {
  return `INSERT INTO _tidemark_history(mark, seq, origin, otherSeq${columns.map((name) => `, ${name}`).join('')})
    VALUES (?, ?, ?, ?${', ?'.repeat(columns.length)})
    ON CONFLICT DO UPDATE SET otherSeq = max(excluded.otherSeq, iif(origin = excluded.origin, otherSeq, seq))
    ${['seq', 'origin', ...columns].map((name) => `, ${name} = excluded.${name}`).join('')}`;
}

/**
 * Binding values is most of the cost of a small row, so new marks go many to a statement and share what they can. As an
 * upsert, that statement could abort, and SQLite would copy each page that it touches to a temporary file.
 */
const AT_ONCE = 25;
const NEW_MARKS = `INSERT OR IGNORE INTO _tidemark_history(mark, seq, origin, otherSeq, ${BORN})
  SELECT column1, ?, ?, ?, ?, ?, column2, column3 FROM (VALUES ${Array(AT_ONCE).fill('(?, ?, ?)')})`;
export const HISTORY_OF_MARK = `SELECT seq, origin, otherSeq, bornSeq, bornOrigin, bornClock, birth, diedSeq, cells
  FROM _tidemark_history WHERE mark = ?`;
const TOUCH = upsert([]);
const EDITED = upsert(['cells']);
const INSERTED = upsert([...BORN, 'cells']);
const DELETED = upsert([...BORN, 'cells', 'diedSeq']);

/** Raises each table's top to the rows in the database `source`, and to the numbers that AUTOINCREMENT has used. */
export function seedTops(db: Connection, schema: Schema, source = 'main'): void {
  const hasSequences = db.get(`SELECT 1 FROM ${source}.sqlite_master WHERE name = 'sqlite_sequence'`);
  for (const { id, name, rowid } of schema.tables.filter(isNumbered)) {
    const used = hasSequences ? `SELECT seq FROM ${source}.sqlite_sequence WHERE name = ${literal(name)}` : 'SELECT 0';
    db.exec(`INSERT INTO main._tidemark_top
      SELECT ${id}, max(coalesce(max(${rowid}), 0), coalesce((${used}), 0)) FROM ${source}.${quote(name)} WHERE 1
      ON CONFLICT DO UPDATE SET number = max(number, excluded.number)`);
  }
}

/** Forgets what no transaction can still have missed, and returns how many rows that was. */
export function pruneHistory(db: Connection, horizon: number): number {
  // A reseed needs a counter's totals however old they are, unless a crowd of short-lived replicas has piled them up.
  db.run(
    `UPDATE _tidemark_history SET cells = (SELECT nullif(json_group_array(json(value)), '[]') FROM json_each(cells)
     WHERE value ->> 3 > ? OR (value ->> 4 NOT NULL AND json_array_length(cells) <= ${MAX_OLD_TOTALS})) WHERE cells NOT NULL`,
    [horizon],
  );
  // The marks of heirs.ts stay, since the file that an heir was copied from can come back at any time.
  const pruned = "seq <= ? AND cells IS NULL AND mark NOT GLOB '[hij]*'";
  keepBirths(db, pruned, [horizon]);
  const count = db.run(`DELETE FROM _tidemark_history WHERE ${pruned}`, [horizon]);
  db.run(
    `DELETE FROM _tidemark_birth WHERE seq <= ?
     AND origin NOT IN (SELECT origin FROM _tidemark_conflict WHERE settledSeq IS NULL AND kind = 'set-aside')`,
    [horizon],
  );
  return count;
}

export function touchedSince(touch: Touch | undefined, origin: number, basis: number): boolean {
  return touch !== undefined && (touch.origin === origin ? touch.otherSeq : touch.seq) > basis;
}

export function cellsOf(history: RowHistory | undefined): CellWrite[] {
  return history?.cells ? JSON.parse(history.cells) : [];
}

/**
 * What the stream has done to each row and mark. It never holds an unsequenced write, so a rewind leaves it alone.
 * It caches, so it lives for one database transaction and ends with {@link flush}.
 */
export class History {
  readonly #db: Connection;
  readonly #tops = new Map<Table, bigint>();
  readonly #raised = new Set<Table>();
  #anything: Touch | undefined;

  constructor(db: Connection) {
    this.#db = db;
  }

  get(mark: string): RowHistory | undefined {
    const row = this.#db.list<[number, number, number, number, number, number, number, number, string | null]>(
      HISTORY_OF_MARK,
      [mark],
    );
    if (!row) return undefined;
    const [seq, origin, otherSeq, bornSeq, bornOrigin, bornClock, birth, diedSeq, cells] = row;
    return { seq, origin, otherSeq, bornSeq, bornOrigin, bornClock, birth, diedSeq, cells };
  }

  /** True if its author had seen the whole stream, so that nothing needs looking up to apply the transaction. */
  isCalm(origin: number, basis: number): boolean {
    this.#anything ??= this.get(ANYTHING) ?? { seq: 0, origin, otherSeq: 0 };
    return !touchedSince(this.#anything, origin, basis);
  }

  /** Notes that a transaction has taken its place. */
  pass({ seq, origin }: Stamp, basis: number): void {
    const calm = this.isCalm(origin, basis);
    const last = this.#anything as Touch;
    this.#anything = { seq, origin, otherSeq: calm ? (last.origin === origin ? last.otherSeq : last.seq) : seq };
  }

  touch(mark: string, { seq, origin, contested }: Stamp): void {
    this.#db.run(TOUCH, [mark, seq, origin, contested ? seq : 0]);
  }

  inserted(rows: Insertion[], { seq, origin, contested }: Stamp): void {
    const otherSeq = contested ? seq : 0;
    for (let start = 0; start < rows.length; start += AT_ONCE) {
      const some = rows.slice(start, start + AT_ONCE);
      const values: unknown[] = [seq, origin, otherSeq, seq, origin];
      for (const row of some) values.push(row[0], row[1], row[2]);
      if (some.length === AT_ONCE && this.#db.run(NEW_MARKS, values) === AT_ONCE) continue;
      for (const [name, clock, birth] of some)
        this.#db.run(INSERTED, [name, seq, origin, otherSeq, seq, origin, clock, birth, null]);
    }
  }

  edited(name: string, { seq, origin, contested }: Stamp, cells: CellWrite[]): void {
    this.#db.run(EDITED, [name, seq, origin, contested ? seq : 0, JSON.stringify(cells)]);
  }

  deleted(name: string, { seq, origin, contested }: Stamp, clock: number): void {
    this.#db.run(DELETED, [name, seq, origin, contested ? seq : 0, 0, origin, clock, 0, null, seq]);
  }

  /** The number that a birth ended up with, and where in the stream, if it did not keep its own. */
  finalNumber(
    origin: number,
    localSeq: number,
    table: Table,
    number: bigint,
  ): { number: bigint; seq: number } | undefined {
    const sql =
      'SELECT final, seq FROM _tidemark_birth WHERE origin = ? AND localSeq = ? AND tableId = ? AND number = ?';
    const row = this.#db.row(sql, [origin, localSeq, table.id, number]);
    return row && { number: row[0] as bigint, seq: Number(row[1]) };
  }

  setFinalNumber(origin: number, localSeq: number, table: Table, number: bigint, final: bigint, seq: number): void {
    const sql = 'INSERT OR REPLACE INTO _tidemark_birth VALUES (?, ?, ?, ?, ?, ?)';
    this.#db.run(sql, [origin, localSeq, table.id, number, final, seq]);
  }

  /** The highest integer key that the stream has ever held in the table. */
  top(table: Table): bigint {
    let top = this.#tops.get(table);
    if (top === undefined) {
      top = (this.#db.row('SELECT number FROM _tidemark_top WHERE tableId = ?', [table.id])?.[0] as bigint) ?? 0n;
      this.#tops.set(table, top);
    }
    return top;
  }

  raiseTop(table: Table, number: bigint): void {
    if (number <= this.top(table)) return;
    this.#tops.set(table, number);
    this.#raised.add(table);
  }

  flush(): void {
    for (const table of this.#raised) {
      this.#db.run('INSERT OR REPLACE INTO _tidemark_top VALUES (?, ?)', [table.id, this.top(table)]);
    }
    this.#raised.clear();
    if (!this.#anything) return;
    const { seq, origin, otherSeq } = this.#anything;
    const sql = 'INSERT OR REPLACE INTO _tidemark_history(mark, seq, origin, otherSeq) VALUES (?, ?, ?, ?)';
    this.#db.run(sql, [ANYTHING, seq, origin, otherSeq]);
  }
}
