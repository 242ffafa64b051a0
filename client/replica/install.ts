import type { Cursor } from '../../protocol/cursor.ts';
import { ZERO_HASH } from '../../protocol/ids.ts';
import { HISTORY_TABLES } from '../apply/history.ts';
import { LEDGER_TABLES } from '../apply/ledger.ts';
import { PENDING_TABLES } from '../apply/pending.ts';
import { RENUMBERING_INDEXES, RENUMBERING_TABLES } from '../apply/renumberings.ts';
import { removeStandIns } from '../apply/trigger-control.ts';
import { createLog } from '../capture/log.ts';
import { captureTriggers } from '../capture/triggers.ts';
import { CONFLICT_INDEXES, CONFLICT_TABLES } from '../conflicts/table.ts';
import { isOurs, listObjects } from '../schema/objects.ts';
import type { Schema } from '../schema/schema.ts';
import { OUTBOX_TABLES } from '../seal/outbox.ts';
import type { Connection } from '../sqlite/connection.ts';
import { quote } from '../sqlite/sql.ts';
import { STATE_TABLES, type State } from './state.ts';

/** The tables that are a function of the stream, and so travel in checkpoints. */
export const STREAM_TABLES = { ...HISTORY_TABLES, ...LEDGER_TABLES, ...CONFLICT_TABLES };
const LOCAL_TABLES = { ...STATE_TABLES, ...OUTBOX_TABLES, ...PENDING_TABLES, ...RENUMBERING_TABLES };

export function createBookkeeping(db: Connection, schema: Schema): void {
  for (const [name, columns] of Object.entries({ ...STREAM_TABLES, ...LOCAL_TABLES }))
    db.exec(`CREATE TABLE ${name}${columns}`);
  for (const index of [...CONFLICT_INDEXES, ...RENUMBERING_INDEXES]) db.exec(index);
  createLog(db, schema.tables);
}

/** Triggers fire newest first, so these come before the application's. */
export function startCapture(db: Connection, schema: Schema): void {
  for (const table of schema.tables) for (const sql of captureTriggers(table).values()) db.exec(sql);
}

export function firstState(replica: string, { seq, hash }: Cursor, clock: number): State {
  return {
    revision: 0,
    replica,
    seq,
    hash,
    head: seq,
    localSeq: 0,
    replicaSeq: 0,
    lastHash: ZERO_HASH,
    clock,
    sequencedClock: clock,
    offsetMs: null,
    offsetAtMs: null,
  };
}

/** Removes every object of Tidemark's. */
export function uninstall(db: Connection): void {
  removeStandIns(db);
  for (const { type, name } of listObjects(db).filter(isOurs).reverse())
    db.exec(`DROP ${type} IF EXISTS main.${quote(name)}`);
}
