/**
 * SQLite copies the WAL into the file as part of the commit that fills it. After a slice of scattered rows that takes as
 * long as the slice itself, so the engine does the two in separate turns of the event loop.
 */
import type { Connection } from './connection.ts';

/** Runs `work`, whose commits leave the copying to {@link drainWal}. */
export function withoutDraining<T>(db: Connection, work: () => T): T {
  const frames = db.pragma('wal_autocheckpoint');
  db.exec('PRAGMA wal_autocheckpoint = 0');
  try {
    return work();
  } finally {
    db.exec(`PRAGMA wal_autocheckpoint = ${frames}`);
  }
}

/** Does what a commit would have done. SQLite before 3.51 takes NOOP for PASSIVE, and so copies every time. */
export function drainWal(db: Connection): void {
  try {
    const frames = db.pragma('wal_autocheckpoint');
    const [, written = 0] = (frames > 0 && db.list<number[]>('PRAGMA main.wal_checkpoint(NOOP)')) || [];
    if (written > frames) db.exec('PRAGMA main.wal_checkpoint(PASSIVE)');
  } catch {
    // A commit does not fail for this either: the rows are safe in the WAL.
  }
}
