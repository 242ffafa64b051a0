import { DatabaseSync } from 'node:sqlite';
import BetterSqlite3 from 'better-sqlite3';

export const DRIVERS = ['node:sqlite', 'better-sqlite3'] as const;
export type Driver = (typeof DRIVERS)[number];

/** The benchmarks use only what both drivers have. */
export type Database = DatabaseSync;

/** Opens a file with the durability that every contender is held to. */
export function openDatabase(path: string, driver: Driver = 'node:sqlite'): Database {
  const db = driver === 'node:sqlite' ? new DatabaseSync(path) : (new BetterSqlite3(path) as unknown as Database);
  db.exec('PRAGMA busy_timeout = 60000; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL');
  return db;
}

/** Runs the statement once for each list of values, in one transaction. */
export function batchWriter(db: Database, sql: string): (batch: unknown[][]) => void {
  const statement = db.prepare(sql);
  const [begin, commit] = [db.prepare('BEGIN IMMEDIATE'), db.prepare('COMMIT')];
  return (batch) => {
    begin.run();
    for (const values of batch) statement.run(...(values as []));
    commit.run();
  };
}
