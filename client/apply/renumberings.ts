import type { Connection } from '../sqlite/connection.ts';

export const RENUMBERING_TABLES = {
  _tidemark_renumbering:
    '(id INTEGER PRIMARY KEY, tableName TEXT, old INT, new INT, localSeq INT, written INT, atMs INT)',
};

export const RENUMBERING_INDEXES = [
  'CREATE INDEX _tidemark_renumbering_old ON _tidemark_renumbering(tableName, old)',
  'CREATE INDEX _tidemark_renumbering_row ON _tidemark_renumbering(localSeq, written)',
];

/** A row that this replica inserted has moved, because another replica's row took its number first. */
export interface Renumbering {
  table: string;
  from: number | bigint;
  to: number | bigint;
}

export function addRenumbering(
  db: Connection,
  { table, from, to }: Renumbering,
  localSeq: number,
  written: bigint,
  atMs: number,
): void {
  db.run('INSERT INTO _tidemark_renumbering VALUES (NULL, ?, ?, ?, ?, ?, ?)', [
    table,
    from,
    to,
    localSeq,
    written,
    atMs,
  ]);
}

export function lastRenumberingId(db: Connection): number {
  return db.get<{ id: number | null }>('SELECT max(id) AS id FROM _tidemark_renumbering')?.id ?? 0;
}

/** Oldest first. */
export function listRenumberings(db: Connection, afterId = 0): Renumbering[] {
  const sql = 'SELECT tableName, old, new FROM _tidemark_renumbering WHERE id > ? ORDER BY id';
  return Array.from(
    db.rows(sql, [afterId], () => [sql, [afterId]]),
    ([table, from, to]) => ({ table: table as string, from: narrow(from as bigint), to: narrow(to as bigint) }),
  );
}

/** The number now of the row that last moved away from `from`, through all its moves. */
export function currentNumber(db: Connection, table: string, from: bigint): number | bigint | undefined {
  const row = db.row(
    `SELECT later.new FROM (SELECT * FROM _tidemark_renumbering WHERE tableName = ? AND old = ? ORDER BY id DESC LIMIT 1)
     JOIN _tidemark_renumbering AS later USING (localSeq, written, tableName) ORDER BY later.id DESC LIMIT 1`,
    [table, from],
  );
  return row && narrow(row[0] as bigint);
}

/** As the drivers give integers by default, where that loses nothing. */
export function narrow(integer: bigint): number | bigint {
  return Number.isSafeInteger(Number(integer)) ? Number(integer) : integer;
}

export function pruneRenumberings(db: Connection, beforeMs: number): void {
  // The newest stays, so that ids keep rising.
  db.run('DELETE FROM _tidemark_renumbering WHERE atMs < ? AND id < ?', [beforeMs, lastRenumberingId(db)]);
}
