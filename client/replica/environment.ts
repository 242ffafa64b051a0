import { randomBytes } from 'node:crypto';
import { TidemarkError } from '../../protocol/errors.ts';
import { Connection } from '../sqlite/connection.ts';
import { explain } from '../sqlite/failure.ts';
import { type Driver, type Handle, locate, prepareForWriting } from '../sqlite/handle.ts';
import { whenFree } from '../sqlite/patience.ts';
import type { Fetch, MemberOptions, Random } from '../stream/index.ts';
import { RelayTime } from '../sync/relay-time.ts';
import { fileIdentity } from './install.ts';

const CACHE_KIB = 16 * 1024;

export interface OpenOptions<H extends Handle = Handle> {
  /** Registers the functions and extensions that the schema needs, on each connection that Tidemark opens. */
  setup?: (connection: H) => void;
  /** The folder of this device's keys: by default TIDEMARK_HOME, or else the system's place for application data. */
  keys?: string;
  /** Makes the HTTP requests, in place of Node's own client. The socket of `live()` does not use it. */
  fetch?: Fetch;
  /** How long the relay may stay silent; 20 seconds by default. */
  timeoutMs?: number;
  /** The wall clock and the source of random bytes, for tests. */
  now?: () => number;
  random?: Random;
}

/** The application's handle, the engine's own connection beside it, and all else that is handed in. */
export interface Environment {
  handle: Driver;
  db: Connection;
  /** The identity of the file that they have open. */
  file: string;
  time: RelayTime;
  member: MemberOptions;
  now(): number;
  random: Random;
  /** Opens another file with the same library and the application's `setup`. */
  connect(path: string): Connection;
  whenFree<T>(work: () => T, signal?: AbortSignal): Promise<T>;
  /** WAL mode lets the engine read while the application writes. */
  useWal(): Promise<void>;
}

/** Runs `work` with a new environment, whose connection stays open unless `work` fails. */
export async function withEnvironment<H extends Handle, T>(
  given: H,
  options: OpenOptions<H>,
  work: (environment: Environment) => Promise<T>,
): Promise<T> {
  const { setup, keys, fetch, timeoutMs, now = () => Date.now(), random = randomBytes } = options;
  const handle = given as Handle as Driver;
  const path = locate(handle);
  const connect = (file: string) => {
    const connection = new Connection(handle, file);
    try {
      setup?.(connection.driver as Handle as H);
      connection.exec('PRAGMA busy_timeout = 0; PRAGMA foreign_keys = OFF; PRAGMA recursive_triggers = OFF');
      return connection;
    } catch (error) {
      connection.close();
      throw error;
    }
  };
  let db: Connection | undefined;
  try {
    prepareForWriting(handle, path);
    const patiently = <R>(job: () => R, signal?: AbortSignal) => whenFree(handle, path, job, signal);
    const connection = await patiently(() => connect(path));
    db = connection;
    // A segment must be on disk before it is sent, or its number could be used again after a power cut.
    await patiently(() => connection.exec('PRAGMA synchronous = FULL'));
    // Random keys touch a page per row, in the table's index and in the history. node:sqlite keeps only 2 MB of them.
    await patiently(() => connection.exec(`PRAGMA cache_size = -${CACHE_KIB}`));
    const time = new RelayTime(now);
    const member = { keys, fetch, timeoutMs, now, random, onTime: time.take };
    const useWal = async () => {
      if ((await patiently(() => connection.pragma<string>('journal_mode = WAL'))) === 'wal') return;
      throw new TidemarkError('database', `${path} cannot be put in WAL mode.`, { hint: 'Keep it on a local disk.' });
    };
    return await work({
      handle,
      db,
      file: fileIdentity(path),
      time,
      member,
      now,
      random,
      connect,
      whenFree: patiently,
      useWal,
    });
  } catch (error) {
    db?.close();
    throw explain(error, path);
  }
}
