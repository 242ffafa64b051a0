// An actor: one database file, with or without Tidemark. Functions that do work return its milliseconds.
import { chmodSync, copyFileSync } from 'node:fs';
import { join as joinPath } from 'node:path';
import { monitorEventLoopDelay } from 'node:perf_hooks';
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import { digest } from '../../harness/digest.ts';
import { type Database, type Driver, openDatabase } from '../../harness/sqlite.ts';
import { inBatches } from '../../harness/tasks.ts';
import { medianOf, nowMs, poll, timed } from '../../harness/time.ts';
import { LockTimer } from './lock-timer.ts';
import { SHAPES, type ShapeName } from './shapes.ts';
import { Cli, Library, requireDone, runNode, type Syncer } from './syncer.ts';

export type Way = Driver | 'cli';

export interface Load {
  shape: ShapeName;
  count: number;
  perTransaction?: number;
  /** The index of the first row. */
  from?: number;
  /** Every so many writes, one goes to a row below `from` instead. */
  strayEvery?: number;
  mark?: number;
  /** What comes between transactions: nothing, a turn of the event loop, or the wait for the last one's echo. */
  pace?: 'turn' | 'echo';
}

const IDLE_CALLS = 11;

const lock = new LockTimer();
let db: Database;
let syncer: Syncer;

export function open(folder: string, way: Way, copyOf?: string): void {
  const [path, keys] = [joinPath(folder, 'app.db'), joinPath(folder, 'keys')];
  if (copyOf) {
    copyFileSync(copyOf, path);
    chmodSync(path, 0o600);
  }
  db = openDatabase(path, way === 'cli' ? undefined : way);
  syncer = way === 'cli' ? new Cli(path, keys) : new Library(db, { keys, setup: lock.watch });
}

export const loaded = () => {};
export const exec = (sql: string) => void db.exec(sql);
export const create = (relay: string, apiKey: string) => timed(() => syncer.create(relay, apiKey));
export const join = (code: string) => timed(() => syncer.join(code));
export const invite = () => syncer.invite();
export const sync = () => timed(() => syncer.sync());
export const status = () => syncer.status();
export const live = async () => void (await syncer.live());
export const close = () => syncer.close();
export const checkpoint = () => timed(() => syncer.checkpoint());
export const verify = () => timed(() => syncer.verify());
export const migrate = (sql: string) => timed(() => syncer.migrate(sql));
export const peakMegabytes = () => (syncer.peakKibibytes() * 1024) / 1e6;

/** Counts only the transactions, not the making of their values, which happens as it goes to keep memory flat. */
export async function write(load: Load): Promise<number> {
  const { shape, count, perTransaction = 100, from = 0, strayEvery, mark = 1, pace } = load;
  const { writer, values } = SHAPES[shape];
  const commit = writer(db);
  const row = (i: number) => values(strayEvery && i % strayEvery === 0 ? i : from + i, mark);
  let totalMs = 0;
  for (const batch of inBatches(count, perTransaction, row)) {
    const startMs = nowMs();
    commit(batch);
    totalMs += nowMs() - startMs;
    if (pace) await nextTurn();
    if (pace === 'echo') await poll(() => syncer.peek().unsent === 0, 0);
  }
  return totalMs;
}

/** For a live replica: resolves once all its writes are in the stream and it has read up to `cursor`. */
export async function settled(cursor = 0): Promise<number> {
  await poll(() => {
    const status = syncer.peek();
    return status.unsent === 0 && status.cursor >= cursor;
  }, 20);
  return syncer.peek().cursor;
}

/** Sends what is unsent, pulls next to nothing, and returns when the relay acknowledged the last of it. */
export async function push(): Promise<number> {
  const stop = new AbortController();
  let acknowledgedMs = Number.NaN;
  const onProgress = ({ phase }: { phase: string }) => {
    if (phase === 'push') acknowledgedMs = nowMs();
    else stop.abort();
  };
  await (syncer as Library).store
    .sync({ signal: stop.signal, onProgress })
    .then(requireDone, (error) => error.kind === 'aborted' || Promise.reject(error));
  return acknowledgedMs;
}

/** Syncs, and returns the longest stretches for which the application could not run and could not write. */
export async function syncWatched(): Promise<{ loopMs: number; lockMs: number }> {
  const delays = monitorEventLoopDelay({ resolution: 1 });
  Object.assign(lock, { longestMs: 0, holds: 0 });
  delays.enable();
  // The monitor records the gaps between its ticks, so it needs one before the work and one after.
  await sleep(5);
  await syncer.sync();
  await sleep(5);
  delays.disable();
  if (lock.holds === 0) throw new Error('the lock timer no longer sees how the engine begins its transactions');
  return { loopMs: delays.max / 1e6, lockMs: lock.longestMs };
}

/** The cost of doing nothing. The CLI's is counted beyond the start of a Node that has nothing to run. */
export async function idle(seconds: number): Promise<{ syncMs: number; statusMs: number; livePercent: number }> {
  const bare = () => (syncer instanceof Cli ? timed(() => runNode(['-e', ''])) : 0);
  const typical = (work: () => unknown) => medianOf(IDLE_CALLS, async () => (await timed(work)) - (await bare()));
  const syncMs = await typical(() => syncer.sync());
  const statusMs = await typical(() => syncer.status());
  const cpuUsage = await syncer.live();
  const usedMs = () => cpuUsage().then(({ user, system }) => (user + system) / 1000);
  await sleep(1000);
  const beforeMs = await usedMs();
  const spanMs = await timed(() => sleep(seconds * 1000));
  return { syncMs, statusMs, livePercent: (((await usedMs()) - beforeMs) / spanMs) * 100 };
}

/** A digest of every row in the application's tables. */
export function contents(): string {
  const sql = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT GLOB '_tidemark_*'";
  function* rows() {
    for (const { name } of db.prepare(sql).all())
      for (const row of db.prepare(`SELECT * FROM "${name}"`).iterate()) yield [name, ...Object.values(row)];
  }
  return digest(rows());
}
