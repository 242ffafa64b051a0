import { TidemarkError } from '../../protocol/errors.ts';
import type { SchemaObject } from '../schema/objects.ts';
import type { Settings } from '../schema/settings.ts';
import type { Connection } from '../sqlite/connection.ts';
import type { MemberRecord } from '../stream/index.ts';

/** The version of Tidemark's tables in a replica, and of a checkpoint. */
export const FORMAT = 1;

export const STATE_TABLES = {
  _tidemark_store: '(format INT, relay TEXT, storeId TEXT, deviceId TEXT, finished INT, definition TEXT)',
  _tidemark_state: `(revision INT, replica TEXT, seq INT, hash TEXT, head INT, localSeq INT, replicaSeq INT, lastHash TEXT,
    clock INT, sequencedClock INT, offsetMs, offsetAtMs)`,
  _tidemark_member: '(seq INTEGER PRIMARY KEY, bytes BLOB)',
  // Lets any process tell which tables a merge has written, whichever process ran it.
  _tidemark_changed: '(name TEXT PRIMARY KEY, revision INT) WITHOUT ROWID',
};

/** What every replica of a store agrees on. */
export interface Definition {
  settings: Settings;
  /** The synced tables, by id. */
  members: string[];
  objects: SchemaObject[];
}

export interface Enrolled {
  relay: string;
  storeId: string;
  deviceId: string;
  /** False until the store's first checkpoint is on the relay. */
  finished: boolean;
  definition: Definition;
}

/** The one row that every engine transaction reads and writes. */
export interface State {
  /** Rises with each engine transaction, so that a process can tell when its caches are stale. */
  revision: number;
  replica: string;
  /** The cursor. */
  seq: number;
  hash: string;
  /** The relay's newest `seq` when last heard of. */
  head: number;
  /** The last transaction and segment sealed, and that segment's hash. */
  localSeq: number;
  replicaSeq: number;
  lastHash: string;
  clock: number;
  /** The highest clock in the stream up to the cursor. */
  sequencedClock: number;
  offsetMs: number | null;
  offsetAtMs: number | null;
}

const FIELDS = [
  ...['revision', 'replica', 'seq', 'hash', 'head', 'localSeq', 'replicaSeq', 'lastHash', 'clock', 'sequencedClock'],
  ...['offsetMs', 'offsetAtMs'],
] as (keyof State)[];
const WRITE_STATE = `INSERT OR REPLACE INTO _tidemark_state(rowid, ${FIELDS.join(', ')}) VALUES (1${', ?'.repeat(FIELDS.length)})`;

export function readState(db: Connection): State {
  return db.get('SELECT * FROM _tidemark_state') as State;
}

export function writeState(db: Connection, state: State): void {
  db.run(
    WRITE_STATE,
    FIELDS.map((field) => state[field]),
  );
}

export function requireFormat(format: number, what: string): void {
  if (format > FORMAT)
    throw new TidemarkError('newer-format', `${what} has format ${format}; this release reads up to ${FORMAT}.`);
}

/** Undefined if the file is no replica. */
export function readEnrolled(db: Connection): Enrolled | undefined {
  if (!db.get("SELECT 1 FROM main.sqlite_master WHERE name = '_tidemark_store'")) return undefined;
  const row = db.get('SELECT * FROM _tidemark_store') as Omit<Enrolled, 'definition'> & {
    format: number;
    definition: string;
  };
  requireFormat(row.format, db.path);
  return { ...row, finished: Boolean(row.finished), definition: JSON.parse(row.definition) };
}

export function writeEnrolled(db: Connection, { relay, storeId, deviceId, finished, definition }: Enrolled): void {
  const sql =
    'INSERT OR REPLACE INTO _tidemark_store(rowid, format, relay, storeId, deviceId, finished, definition) VALUES (1, ?, ?, ?, ?, ?, ?)';
  db.run(sql, [FORMAT, relay, storeId, deviceId, Number(finished), JSON.stringify(definition)]);
}

export function readMembers(db: Connection, afterSeq = 0): MemberRecord[] {
  return db.all('SELECT seq, bytes FROM _tidemark_member WHERE seq > ? ORDER BY seq', [afterSeq]);
}

export function addMembers(db: Connection, records: MemberRecord[]): void {
  for (const { seq, bytes } of records) db.run('INSERT OR IGNORE INTO _tidemark_member VALUES (?, ?)', [seq, bytes]);
}

export function lastMemberSeq(db: Connection): number {
  return db.get<{ seq: number | null }>('SELECT max(seq) AS seq FROM _tidemark_member')?.seq ?? 0;
}

export function noteChanged(db: Connection, table: string, revision: number): void {
  db.run('INSERT OR REPLACE INTO _tidemark_changed VALUES (?, ?)', [table, revision]);
}

export function changedSince(db: Connection, revision: number): string[] {
  return db
    .all<{ name: string }>('SELECT name FROM _tidemark_changed WHERE revision > ?', [revision])
    .map(({ name }) => name);
}
