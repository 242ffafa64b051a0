/**
 * SQLite gives a deleted row's number to the next new row, so a number does not say which row a write means. The row's
 * birth does, and an open conflict or an unsent write can outlive the history that holds it. So a birth is kept for as
 * long as its row lives. No merge reads what is kept, and releases up to 0.2.0 pass over it in a checkpoint.
 */
import { numberName, numberNamed, type Table } from '../schema/table.ts';
import type { Connection } from '../sqlite/connection.ts';

export const BIRTH_TABLES = {
  _tidemark_born: `(mark TEXT PRIMARY KEY, bornSeq INT, bornOrigin INT, bornClock INT, birth INT, diedSeq INT) WITHOUT ROWID`,
};

/** The insert of a row that SQLite numbered. The fields are those of a row's history. */
export interface Born {
  bornSeq: number;
  bornOrigin: number;
  bornClock: number;
  birth: number;
  /** When the number's previous row was deleted; 0 if the history had forgotten that by then. */
  diedSeq: number;
}

/** The entry whose `bornSeq` is {@link birthsSince}. */
const SINCE = '*';
const FIELDS = 'mark, bornSeq, bornOrigin, bornClock, birth, diedSeq';
const IS_SUPERSEDED =
  'EXISTS (SELECT 1 FROM _tidemark_history WHERE mark = _tidemark_born.mark AND (bornSeq OR diedSeq))';
const among = (marks: string) => `SELECT ${FIELDS} FROM _tidemark_history WHERE ${marks} AND birth
  UNION ALL SELECT ${FIELDS} FROM _tidemark_born WHERE ${marks} AND NOT ${IS_SUPERSEDED}`;
const ONE = among('mark = ?');
const RANGE = among(
  'mark > ? AND mark < ? AND bornOrigin = coalesce(?, bornOrigin) AND bornSeq = coalesce(?, bornSeq)',
);

/** Of the row that has this number in the stream. Undefined if there is none, or if SQLite did not number it there. */
export function birthOf(db: Connection, table: Table, number: bigint): Born | undefined {
  const name = numberName(table, number);
  return db.get(ONE, [name, name]);
}

/** All of a table's, or those from one origin or one segment, by the rows' numbers. */
export function birthsIn(
  db: Connection,
  { id }: Table,
  only: { origin?: number; seq?: number } = {},
): Map<bigint, Born> {
  const range = [`${id}:`, `${id};`, only.origin ?? null, only.seq ?? null];
  const rows = db.all<Born & { mark: string }>(RANGE, [...range, ...range]);
  return new Map(rows.map((born) => [numberNamed(born.mark), born]));
}

/** Takes over the births of the history's rows that match `pruned`, and lets go of those whose rows or tables are gone. */
export function keepBirths(db: Connection, pruned: string, values: unknown[]): void {
  // CROSS JOIN fixes the order, so that a horizon costs by the history and not by the live rows.
  db.run(`DELETE FROM _tidemark_born WHERE mark IN (
    SELECT mark FROM _tidemark_history AS later CROSS JOIN _tidemark_born USING (mark) WHERE later.bornSeq OR later.diedSeq
    UNION ALL SELECT mark FROM _tidemark_store, json_each(store, '$.members') CROSS JOIN _tidemark_born
      WHERE value IS NULL AND mark > key || ':' AND mark < key || ';')`);
  db.run(`INSERT INTO _tidemark_born SELECT ${FIELDS} FROM _tidemark_history WHERE birth AND ${pruned}`, values);
}

/** The births up to this `seq` may be missing, because an earlier release has pruned them. Undefined in its files. */
export function birthsSince(db: Connection, database = 'main'): number | undefined {
  if (!db.get(`SELECT 1 FROM ${database}.sqlite_master WHERE name = '_tidemark_born'`)) return undefined;
  return db.get<Born>(`SELECT bornSeq FROM ${database}._tidemark_born WHERE mark = ?`, [SINCE])?.bornSeq;
}

export function setBirthsSince(db: Connection, seq: number): void {
  db.run(`CREATE TABLE IF NOT EXISTS _tidemark_born${BIRTH_TABLES._tidemark_born}`);
  db.run('INSERT OR REPLACE INTO _tidemark_born VALUES (?, ?, 0, 0, 0, 0)', [SINCE, seq]);
}
