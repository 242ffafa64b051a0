import { type LedgerSize, ledgerSize } from '../apply/ledger.ts';
import { countLogged } from '../capture/log.ts';
import { type ConflictRow, openConflictIds, openConflicts } from '../conflicts/table.ts';
import type { SchemaReport } from '../schema/report.ts';
import { countOutbox, settledHere } from '../seal/outbox.ts';
import type { Connection } from '../sqlite/connection.ts';
import { readState } from './state.ts';

/** What the file alone can tell. */
export interface FileStatus {
  replica: string;
  /** Row changes that are not yet known to be in the stream. */
  unsent: number;
  cursor: number;
  /** How many entries the relay had beyond the cursor, when last heard from. */
  lag: number;
  /** How far the relay's clock was ahead of this device's; null before the first contact. */
  clockOffsetMs: number | null;
  conflicts: number;
  ledger: LedgerSize;
  unsynced: SchemaReport['unsynced'];
}

export function readStatus(db: Connection): Omit<FileStatus, 'unsynced'> {
  return db.transaction('BEGIN', () => {
    const { replica, seq, head, offsetMs } = readState(db);
    const settled = settledHere(db);
    return {
      replica,
      unsent: countLogged(db) + countOutbox(db).changes,
      cursor: seq,
      lag: Math.max(0, head - seq),
      clockOffsetMs: offsetMs,
      conflicts: openConflictIds(db).filter((id) => !settled.has(id)).length,
      ledger: ledgerSize(db),
    };
  });
}

/** The stream's open conflicts, less those that this replica has settled and not yet sent. */
export function unsettledConflicts(db: Connection, afterSeq = 0): ConflictRow[] {
  const conflicts = openConflicts(db, afterSeq);
  const settled = conflicts.length > 0 ? settledHere(db) : undefined;
  return conflicts.filter(({ id }) => !settled?.has(id));
}
