import { statSync } from 'node:fs';
import type { Cursor } from '../../protocol/cursor.ts';
import { decodeEntry } from '../../protocol/entry.ts';
import { ZERO_HASH } from '../../protocol/ids.ts';
import { BIRTH_TABLES, birthsSince, setBirthsSince } from '../apply/births.ts';
import { HISTORY_TABLES } from '../apply/history.ts';
import { LEDGER_TABLES } from '../apply/ledger.ts';
import { ensureLinks, LINK_TABLES } from '../apply/links.ts';
import { PENDING_TABLES } from '../apply/pending.ts';
import { RENUMBERING_INDEXES, RENUMBERING_TABLES } from '../apply/renumberings.ts';
import { STAGING_TABLES } from '../apply/staging.ts';
import { removeStandIns } from '../apply/trigger-control.ts';
import { createLog, widenLog } from '../capture/log.ts';
import { captureTriggers, isCaptureTrigger } from '../capture/triggers.ts';
import type { About } from '../checkpoint/file.ts';
import { RESEEDED } from '../conflicts/numbers.ts';
import { CONFLICT_INDEXES, CONFLICT_TABLES } from '../conflicts/table.ts';
import { isOurs, listObjects } from '../schema/objects.ts';
import type { Schema } from '../schema/schema.ts';
import type { Table } from '../schema/table.ts';
import { OUTBOX_TABLES } from '../seal/outbox.ts';
import type { Connection } from '../sqlite/connection.ts';
import { quote } from '../sqlite/sql.ts';
import type { Member } from '../stream/index.ts';
import {
  addMembers,
  enrolledOf,
  FORMAT,
  membershipOf,
  readMembers,
  STATE_TABLES,
  writeEnrolled,
  writeState,
} from './state.ts';

/** The tables that are a function of the stream, and so travel in checkpoints. */
export const STREAM_TABLES = {
  ...HISTORY_TABLES,
  ...BIRTH_TABLES,
  ...LEDGER_TABLES,
  ...LINK_TABLES,
  ...CONFLICT_TABLES,
  ...STAGING_TABLES,
};
const LOCAL_TABLES = { ...STATE_TABLES, ...OUTBOX_TABLES, ...PENDING_TABLES, ...RENUMBERING_TABLES };

/** Those of them that a replica or checkpoint has. One of an earlier release lacks the links or the births. */
export function streamTablesIn(db: Connection, database = 'main'): string[] {
  const has = (name: string) => db.get(`SELECT 1 FROM ${database}.sqlite_master WHERE name = ?`, [name]);
  return Object.keys(STREAM_TABLES).filter((name) => !(name in LINK_TABLES || name in BIRTH_TABLES) || has(name));
}

/** Adds what a file lacks that an earlier release has written, or that comes from such a checkpoint. */
export function upgradeBookkeeping(db: Connection): void {
  ensureLinks(db);
  if (birthsSince(db) !== undefined) return;
  const { storeId } = enrolledOf(db);
  // It has dropped births at each horizon, and passed over those that a reseeded stream starts with.
  const forgotten = readMembers(db)
    .map(({ bytes }) => decodeEntry(storeId, bytes))
    .map((entry) => (entry.type === 'horizon' ? entry.seq : entry.type === 'reseed' ? RESEEDED : 0));
  // Its reseed has not voided the numbers in the conflicts that it took over.
  const isReseeded = db.get('SELECT 1 FROM _tidemark_conflict WHERE settledSeq IS NULL AND seq = ?', [RESEEDED]);
  setBirthsSince(db, Math.max(isReseeded ? RESEEDED + 1 : 0, ...forgotten));
  db.run('UPDATE _tidemark_store SET format = ?', [FORMAT]);
}

function widthOf({ tables }: Schema): number {
  return Math.max(1, ...tables.map((table) => table.columns.length));
}

export function createBookkeeping(db: Connection, schema: Schema): void {
  for (const [name, columns] of Object.entries({ ...STREAM_TABLES, ...LOCAL_TABLES }))
    db.exec(`CREATE TABLE ${name}${columns}`);
  for (const index of [...CONFLICT_INDEXES, ...RENUMBERING_INDEXES]) db.exec(index);
  createLog(db, widthOf(schema));
}

/** Triggers fire newest first, so these come before the application's. */
export function startCapture(db: Connection, schema: Schema): void {
  stopCapture(db);
  widenLog(db, widthOf(schema));
  for (const table of schema.tables) for (const sql of captureTriggers(table).values()) db.exec(sql);
}

/** The tables that lack one of their capture triggers, so that writes to them can have gone unlogged. */
export function uncaptured(db: Connection, { tables }: Schema): Table[] {
  const installed = new Map(listObjects(db).map(({ name, table }) => [name, table]));
  return tables.filter((table) =>
    [...captureTriggers(table).keys()].some((name) => installed.get(name) !== table.name),
  );
}

/** Drops the capture triggers. */
export function stopCapture(db: Connection): void {
  for (const { name } of listObjects(db).filter(isCaptureTrigger)) db.exec(`DROP TRIGGER main.${name}`);
}

/** Names the file, not its path, so a move keeps it. It opens nothing, so SQLite's locks are safe. */
export function fileIdentity(path: string): string {
  return `${statSync(path, { bigint: true }).ino}`;
}

/** Makes a replica of a file that has its bookkeeping, and the stream's rows as of `cursor`. */
export function beginReplica(
  db: Connection,
  schema: Schema,
  { definition, clock }: About,
  member: Member,
  cursor: Cursor,
  replica: string,
): void {
  const { relay, storeId, deviceId } = member;
  startCapture(db, schema);
  writeEnrolled(db, { relay, storeId, deviceId, finished: true, definition, store: definition });
  addMembers(db, member.membership());
  upgradeBookkeeping(db);
  const counts = {
    revision: 0,
    localSeq: 0,
    replicaSeq: 0,
    part: 0,
    renew: 0,
    migrating: 0,
    backlog: 0,
    partialSeq: 0,
    rejectedSeq: 0,
  };
  const clocks = { clock, sequencedClock: clock, offsetMs: null, offsetAtMs: null };
  const position = { ...cursor, head: cursor.seq, checkpointSeq: cursor.seq, lastHash: ZERO_HASH };
  writeState(db, {
    ...counts,
    ...clocks,
    ...position,
    replica,
    file: fileIdentity(db.path),
    membership: membershipOf(member),
    retiring: null,
    schema: 'current',
  });
}

/** Removes every object of Tidemark's. */
export function uninstall(db: Connection): void {
  removeStandIns(db);
  for (const { type, name } of listObjects(db).filter(isOurs).reverse())
    db.exec(`DROP ${type} IF EXISTS main.${quote(name)}`);
}
