import { TidemarkError } from '../../protocol/errors.ts';
import type { Definition } from '../schema/definition.ts';
import type { Connection } from '../sqlite/connection.ts';
import type { Member, MemberRecord } from '../stream/index.ts';

/** The version of Tidemark's tables in a replica. From 2 on it keeps births, which an earlier release would leave stale. */
export const FORMAT = 2;

export const STATE_TABLES = {
  _tidemark_store: '(format INT, relay TEXT, storeId TEXT, deviceId TEXT, finished INT, definition TEXT, store TEXT)',
  _tidemark_state: `(revision INT, replica TEXT, seq INT, hash TEXT, head INT, localSeq INT, replicaSeq INT, lastHash TEXT,
    clock INT, sequencedClock INT, offsetMs, offsetAtMs, part INT, file TEXT, renew INT, retiring TEXT,
    schema TEXT, migrating INT, checkpointSeq INT, backlog INT, partialSeq INT, rejectedSeq INT, membership TEXT)`,
  _tidemark_member: '(seq INTEGER PRIMARY KEY, bytes BLOB)',
  // Lets any process tell which tables a merge has written, whichever process ran it.
  _tidemark_changed: '(name TEXT PRIMARY KEY, revision INT) WITHOUT ROWID',
};

export interface Enrolled {
  relay: string;
  storeId: string;
  deviceId: string;
  /** False until the store's first checkpoint is on the relay. */
  finished: boolean;
  /** What this file's capture and outbox go by. */
  definition: Definition;
  /** The store's, at the cursor. It can have tables and columns that this file has not migrated to. */
  store: Definition;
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
  /** How many parts of the log's oldest transaction are sealed. */
  part: number;
  /** Tells this file from its copies, as far as the file system can. */
  file: string;
  /** 1 if another file has, or may have, this replica id. A new one is taken as soon as nothing is unsent. */
  renew: number;
  /** A former id that the relay has yet to hear of. */
  retiring: string | null;
  /**
   * `migrated`: the file has changed its schema, and must take the stream's state before it pulls again. `behind`: it has
   * tried, and the store has had a later migration. `confirmed`: `migrate` has run after a change made outside it, which is
   * yet to be recorded. `interrupted`: so is what the tool itself did, as after a crash.
   */
  schema: 'current' | 'migrated' | 'behind' | 'confirmed' | 'interrupted';
  /** 1 while `migrate` runs, in any process, and after one that was killed. */
  migrating: number;
  /** The relay's newest checkpoint, and about how many bytes have been applied since. */
  checkpointSeq: number;
  backlog: number;
  /** Since when the file has passed over tables or columns that it lacks; 0 if it has all. */
  partialSeq: number;
  /** The last checkpoint that this file found to be wrong. */
  rejectedSeq: number;
  /** See {@link membershipOf}. */
  membership: string;
}

const FIELDS = [
  ...['revision', 'replica', 'seq', 'hash', 'head', 'localSeq', 'replicaSeq', 'lastHash', 'clock', 'sequencedClock'],
  ...['offsetMs', 'offsetAtMs', 'part', 'file', 'renew', 'retiring', 'schema', 'migrating', 'checkpointSeq', 'backlog'],
  ...['partialSeq', 'rejectedSeq', 'membership'],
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

export function requireFormat(format: number, what: string, newest = FORMAT): void {
  if (format > newest)
    throw new TidemarkError('newer-format', `${what} has format ${format}; this release reads up to ${newest}.`);
}

/** Undefined if the file is no replica. */
export function readEnrolled(db: Connection): Enrolled | undefined {
  if (!db.get("SELECT 1 FROM main.sqlite_master WHERE name = '_tidemark_store'")) return undefined;
  const row = db.get('SELECT * FROM _tidemark_store') as Record<keyof Enrolled, string> & { format: number };
  requireFormat(row.format, db.path);
  return {
    ...row,
    finished: Boolean(row.finished),
    definition: JSON.parse(row.definition),
    store: JSON.parse(row.store),
  };
}

/** For a file that must be a replica. Another process may have detached it. */
export function enrolledOf(db: Connection): Enrolled {
  const enrolled = readEnrolled(db);
  if (!enrolled) throw new TidemarkError('not-synced', `${db.path} is no longer a replica.`);
  return enrolled;
}

export function writeEnrolled(
  db: Connection,
  { relay, storeId, deviceId, finished, definition, store }: Enrolled,
): void {
  db.run('DELETE FROM _tidemark_store');
  const values = [
    FORMAT,
    relay,
    storeId,
    deviceId,
    Number(finished),
    JSON.stringify(definition),
    JSON.stringify(store),
  ];
  db.run('INSERT INTO _tidemark_store VALUES (?, ?, ?, ?, ?, ?, ?)', values);
}

export function updateEnrolled(db: Connection, changes: Partial<Enrolled>): void {
  writeEnrolled(db, { ...enrolledOf(db), ...changes });
}

/** Changes when the stored members are replaced: the store was reseeded, or the file has become another device's. */
export function membershipOf({ deviceId, generation }: Member): string {
  return `${deviceId} ${generation}`;
}

export function readMembers(db: Connection, afterSeq = 0): MemberRecord[] {
  return db.all('SELECT seq, bytes FROM _tidemark_member WHERE seq > ? ORDER BY seq', [afterSeq]);
}

export function addMembers(db: Connection, records: MemberRecord[]): void {
  for (const { seq, bytes } of records) db.run('INSERT OR IGNORE INTO _tidemark_member VALUES (?, ?)', [seq, bytes]);
}

/** Drops the stored entries that `member` has seen and no longer needs. */
export function shrinkMembers(db: Connection, member: Member): void {
  db.run('DELETE FROM _tidemark_member WHERE seq <= ? AND seq NOT IN (SELECT value FROM json_each(?))', [
    member.membershipSeq,
    JSON.stringify(member.membership().map(({ seq }) => seq)),
  ]);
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

/** True if recording the file's schema takes the relay. */
export function isUnrecorded({ schema }: State): boolean {
  return schema === 'confirmed' || schema === 'interrupted';
}

export function notMigrated(difference: string): TidemarkError {
  return new TidemarkError('schema-ahead', `The store has migrated, and this file has not: ${difference}.`);
}

/** The next repair takes the stream's state from a mirror. */
export function catchingUp(): TidemarkError {
  return new TidemarkError('schema-changed', 'This file has migrated, and has yet to catch up.');
}

/** Why the file cannot pull as it is, if it has migrated. */
export function schemaAilment({ schema }: State): TidemarkError | undefined {
  if (schema === 'behind')
    return new TidemarkError('schema-ahead', 'The store has had a later migration than this file.');
  return schema === 'current' ? undefined : catchingUp();
}
