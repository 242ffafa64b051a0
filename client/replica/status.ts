import { type LedgerSize, ledgerSize } from '../apply/ledger.ts';
import { countLogged } from '../capture/log.ts';
import { type ConflictRow, openConflictIds, openConflicts } from '../conflicts/table.ts';
import { reportOn, type SchemaReport } from '../schema/report.ts';
import { shapeOf } from '../schema/shape.ts';
import { countOutbox, settledHere } from '../seal/outbox.ts';
import type { Connection } from '../sqlite/connection.ts';
import type { Replica } from './replica.ts';
import { enrolledOf, readState } from './state.ts';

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

export function countUnsent(db: Connection): number {
  return countLogged(db) + countOutbox(db).changes;
}

export function readStatus(db: Connection): Omit<FileStatus, 'unsynced'> {
  return db.transaction('BEGIN', () => {
    const { replica, seq, head, offsetMs } = readState(db);
    const settled = settledHere(db);
    return {
      replica,
      unsent: countUnsent(db),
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

/** What the file has that does not sync, and what the store has that the file does not yet. */
export function unsyncedParts({ db, schema }: Replica): FileStatus['unsynced'] {
  const { definition, store } = enrolledOf(db);
  const ours = shapeOf(definition);
  const lacking =
    readState(db).partialSeq === 0
      ? []
      : [...shapeOf(store)].flatMap(([table, { columns }]) => {
          const held = ours.get(table);
          return held
            ? [...columns.keys()].filter((column) => !held.columns.has(column)).map((column) => `${table}.${column}`)
            : table;
        });
  return [
    ...reportOn(schema).unsynced,
    ...lacking.map((name) => ({ name, reason: 'in the store, and not yet migrated to here' })),
  ];
}
