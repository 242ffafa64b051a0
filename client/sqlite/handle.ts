import { TidemarkError } from '../../protocol/errors.ts';
import { explain, resultCode } from './failure.ts';

/** A `DatabaseSync` of node:sqlite, or a `Database` of better-sqlite3. */
export interface Handle {
  exec(sql: string): unknown;
  prepare(sql: string): unknown;
  close(): unknown;
}

/** What the two drivers offer beyond {@link Handle}. Optional members belong to one of them. */
export interface Driver extends Handle {
  prepare(sql: string): Statement;
  function(name: string, body: (...values: never[]) => unknown): unknown;
  isTransaction?: boolean;
  inTransaction?: boolean;
  isOpen?: boolean;
  open?: unknown;
}

export interface Statement {
  run(...values: unknown[]): { changes: number | bigint };
  get(...values: unknown[]): unknown;
  all(...values: unknown[]): unknown[];
  iterate(...values: unknown[]): Iterable<unknown>;
  setReadBigInts?(on: boolean): void;
  setReturnArrays?(on: boolean): void;
  safeIntegers?(on: boolean): void;
  raw?(on: boolean): void;
}

const DEFAULT_BUSY_TIMEOUT_MS = 5000;

export function isOpen(handle: Driver): boolean {
  return handle.isOpen ?? handle.open === true;
}

export function inTransaction(handle: Driver): boolean {
  return isOpen(handle) && (handle.isTransaction ?? handle.inTransaction === true);
}

/** The application chooses whether rows come as objects or arrays, so this reads by position. */
function pragma(handle: Driver, name: string): unknown[] {
  return Object.values(handle.prepare(`PRAGMA ${name}`).get() as object);
}

/** The path of the handle's file. */
export function locate(handle: Driver): string {
  if (typeof handle?.prepare !== 'function' || typeof handle.function !== 'function') {
    throw new TidemarkError('usage', 'The database must be a handle of node:sqlite or better-sqlite3.', {
      hint: "Pass new DatabaseSync('app.db') or new Database('app.db').",
    });
  }
  if (!isOpen(handle)) throw new TidemarkError('closed', 'The database handle is closed.');
  let path: unknown;
  try {
    path = pragma(handle, 'database_list')[2];
  } catch (error) {
    throw explain(error, 'The file');
  }
  if (!path) throw new TidemarkError('in-memory', 'The database is in memory or temporary, so it cannot be a replica.');
  return String(path);
}

/** Refuses a handle that cannot write, and gives one with no busy timeout a timeout. */
export function prepareForWriting(handle: Driver, path: string): void {
  const timeoutMs = Number(pragma(handle, 'busy_timeout')[0]) || DEFAULT_BUSY_TIMEOUT_MS;
  handle.exec('PRAGMA busy_timeout = 0');
  try {
    // BEGIN IMMEDIATE succeeds on a read-only handle. This asks for the write lock and changes no content.
    if (!inTransaction(handle)) handle.exec('PRAGMA main.incremental_vacuum(1)');
  } catch (error) {
    if (resultCode(error) !== 'BUSY') throw explain(error, path);
  } finally {
    handle.exec(`PRAGMA busy_timeout = ${timeoutMs}`);
  }
}

/**
 * Opens a file with the handle's own SQLite library. Two libraries in one process do not see each other's POSIX
 * locks, and would both get the write lock.
 */
export function openLike(handle: Driver, path: string, readOnly: boolean): Driver {
  let base = Object.getPrototypeOf(handle);
  while (!Object.hasOwn(base, 'function')) base = Object.getPrototypeOf(base);
  const options =
    'isOpen' in handle
      ? { readOnly, allowExtension: true, enableDoubleQuotedStringLiterals: true }
      : { readonly: readOnly };
  return new base.constructor(path, options);
}
