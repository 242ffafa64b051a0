/**
 * One migration runs at a time, across processes. The lock is SQLite's own, on an empty file beside the database, so the
 * system releases it when its holder dies.
 */
import { Connection } from '../sqlite/connection.ts';
import { resultCode } from '../sqlite/failure.ts';
import { sleep } from '../stream/index.ts';

const POLL_MS = 20;

export function lockPath(databasePath: string): string {
  return `${databasePath}-tidemark-lock`;
}

/** The connection that holds the lock until it is closed; null if another has it. */
function tryLock(db: Connection): Connection | null {
  const lock = new Connection(db.driver, lockPath(db.path));
  try {
    lock.exec('PRAGMA journal_mode = MEMORY; BEGIN IMMEDIATE');
    return lock;
  } catch (error) {
    lock.close();
    if (resultCode(error) === 'BUSY') return null;
    throw error;
  }
}

export async function waitForLock(db: Connection, signal: AbortSignal): Promise<Connection> {
  for (;;) {
    const lock = tryLock(db);
    if (lock) return lock;
    await sleep(POLL_MS, signal);
  }
}

export function isMigrating(db: Connection): boolean {
  const lock = tryLock(db);
  lock?.close();
  return lock === null;
}
