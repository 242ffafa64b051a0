import type { Table } from '../schema/table.ts';
import type { Connection } from '../sqlite/connection.ts';
import type { Value } from '../sqlite/value.ts';

/** What a log row says. It is the low three bits of the `kind` column. */
export const Logged = {
  /** A commit is certain here. */
  cut: 0,
  insert: 1,
  delete: 2,
  /** An update is two rows. Both hold NULL for a column that is neither changed nor watched. */
  old: 3,
  new: 4,
  /** A row that REPLACE may be about to remove without firing a delete trigger. */
  threatened: 5,
  /** The application, not SQLite, chose this integer key. */
  supplied: 6,
} as const;

/** Above those bits come the table's id, and how many values the table's rows have. */
export const WIDTH_SHIFT = 20;
const ID_MASK = (1 << (WIDTH_SHIFT - 3)) - 1;

export function kindFor({ id, columns }: Table, logged: number): number {
  return (columns.length << WIDTH_SHIFT) | (id << 3) | logged;
}

export function tableIdIn(kind: number): number {
  return (kind >> 3) & ID_MASK;
}

/** A log row: id, kind, Julian day, stamp, a random number, then the values. */
export type LogRow = [id: bigint, kind: bigint, day: number, stamp: bigint, chance: bigint, ...values: Value[]];
export const FIRST_VALUE = 5;

/** How many values a log row holds. */
export function logWidth(db: Connection): number {
  return db.all("SELECT 1 FROM pragma_table_info('_tidemark_log', 'main')").length - FIRST_VALUE;
}

export function valueColumns(width: number): string[] {
  return Array.from({ length: width }, (_, i) => `v${i}`);
}

/**
 * The log has no constraint, because the outer statement's conflict clause would govern it, and its value columns
 * have no affinity, so they keep each storage class. The frame is a table that stays empty: a view would be simpler, but
 * drizzle-kit crashes on a view that it is told to skip.
 */
export function createLog(db: Connection, width: number): void {
  db.exec(`
    CREATE TABLE _tidemark_log(id INTEGER PRIMARY KEY, kind, day, stamp, chance, ${valueColumns(width).join(', ')});
    CREATE TABLE _tidemark_frame(edge);
    CREATE TRIGGER _tidemark_frame_edge BEFORE INSERT ON _tidemark_frame BEGIN
      INSERT INTO _tidemark_log(kind) VALUES (${Logged.cut});
      SELECT RAISE(IGNORE);
    END`);
}

/** The log is never made narrower, since a handle's framing trigger names its columns. */
export function widenLog(db: Connection, width: number): void {
  for (const column of valueColumns(width).slice(logWidth(db)))
    db.exec(`ALTER TABLE _tidemark_log ADD COLUMN ${column}`);
}

/** Drops the captures of one handle's transactions. */
export function dropStamped(db: Connection, from: bigint, to: bigint): void {
  db.run('DELETE FROM _tidemark_log WHERE stamp BETWEEN ? AND ?', [from, to]);
}

/** The ids of the tables that the log has rows of. */
export function loggedTables(db: Connection): number[] {
  return db
    .all<{ kind: number }>('SELECT DISTINCT kind FROM _tidemark_log WHERE kind')
    .map(({ kind }) => tableIdIn(kind));
}

/** Rows after `afterId`, oldest first, optionally only of some kinds. */
export function readLog(db: Connection, afterId: bigint, only?: number[]): Iterable<LogRow> {
  const filter = only ? `AND kind & 7 IN (${only.join()})` : '';
  return db.rows(`SELECT * FROM _tidemark_log WHERE id > ? ${filter} ORDER BY id`, [afterId], (row) => [
    'SELECT * FROM _tidemark_log WHERE id = ?',
    [row[0]],
  ]) as Iterable<LogRow>;
}

/** The newest row's id; 0 when the log is empty. */
export function lastLogId(db: Connection): bigint {
  return (db.row('SELECT max(id) FROM _tidemark_log')?.[0] as bigint | null) ?? 0n;
}

/** About how many rows the log has, without counting them. */
export function logLength(db: Connection): number {
  const first = db.row('SELECT min(id) FROM _tidemark_log')?.[0] as bigint | null;
  return first === null ? 0 : Number(lastLogId(db) - first) + 1;
}

export function hasLogged(db: Connection, kind: number): boolean {
  return db.get('SELECT 1 FROM _tidemark_log WHERE kind & 7 = ? LIMIT 1', [kind]) !== undefined;
}

export function dropLogged(db: Connection, uptoId: bigint): void {
  if (uptoId === lastLogId(db)) db.run('DELETE FROM _tidemark_log');
  else db.run('DELETE FROM _tidemark_log WHERE id <= ?', [uptoId]);
}

/** True if the log ends in an unframed run, which a later transaction of the same program would join. */
export function endsUnframed(db: Connection): boolean {
  return db.get<{ open: number }>('SELECT stamp >= 0 AS open FROM _tidemark_log ORDER BY id DESC LIMIT 1')?.open === 1;
}

/** Whoever holds the write lock knows that all before is committed. */
export function cutLog(db: Connection): void {
  if (endsUnframed(db)) db.run(`INSERT INTO _tidemark_log(kind) VALUES (${Logged.cut})`);
}

/** Row changes that wait to be sealed. */
export function countLogged(db: Connection): number {
  const kinds = [Logged.insert, Logged.delete, Logged.new].join();
  return db.get<{ n: number }>(`SELECT count(*) AS n FROM _tidemark_log WHERE kind & 7 IN (${kinds})`)?.n ?? 0;
}

/** True if an insert under this integer key waits to be sealed. */
export function hasLoggedInsert(db: Connection, table: Table, number: bigint): boolean {
  const sql = `SELECT 1 FROM _tidemark_log WHERE kind = ? AND v${table.key[0]} = ? LIMIT 1`;
  return db.get(sql, [kindFor(table, Logged.insert), number]) !== undefined;
}
