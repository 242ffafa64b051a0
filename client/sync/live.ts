import { existsSync } from 'node:fs';
import { type ErrorKind, TidemarkError } from '../../protocol/errors.ts';
import { recordOutsideRuns } from '../migrate/outside-runs.ts';
import type { Engine } from '../replica/engine.ts';
import { fileIdentity } from '../replica/install.ts';
import { readState } from '../replica/state.ts';
import { backoffMs, sleep } from '../stream/index.ts';
import { Puller } from './pull.ts';
import { Pusher } from './push.ts';
import { findAilment, REPAIRABLE } from './repair.ts';
import { errorOf, type Refused, refused } from './round.ts';
import { keepUp, needsUpkeep, synchronize } from './synchronize.ts';
import { Watcher } from './watcher.ts';

export type Connection =
  | { state: 'off' }
  | { state: 'connecting' }
  /** `paused` says why push or pull waits, while the other goes on. */
  | { state: 'connected'; paused?: Refused }
  | { state: 'waiting'; error: Refused; retryInMs: number }
  /** Trying again cannot help. */
  | { state: 'stopped'; error: Refused };

const FINAL: ErrorKind[] = ['revoked', 'retired', 'no-such-store', 'newer-format', 'closed', 'not-synced'];
/** A connection that lasted this long resets the backoff. */
const HEALTHY_MS = 5000;
/** A relay that restarts drops all its replicas at once, so even their first wait is as wide as after this many failures. */
export const RECONNECT_FAILURES = 4;
const UPKEEP_DELAY_MS = 10_000;

export interface LiveHost {
  /** Runs `work` when no other call of the store is at work. */
  inTurn<T>(work: () => Promise<T>): Promise<T>;
  /** Tells of what other processes have merged. */
  announce(): void;
  report(connection: Connection): void;
}

/** Stays connected: pushes each commit, applies each page, and reconnects with jittered backoff. */
export class Live {
  readonly done: Promise<void>;
  readonly #engine: Engine;
  readonly #host: LiveHost;
  readonly #stop = new AbortController();
  readonly #watcher: Watcher;
  #wakePush: (() => void) | undefined;
  #waking = false;
  #upkeep: NodeJS.Timeout | undefined;

  constructor(engine: Engine, host: LiveHost) {
    this.#engine = engine;
    this.#host = host;
    this.#watcher = new Watcher(engine.db.path, () => this.wake());
    this.done = this.#run().finally(() => this.#watcher.close());
  }

  get isStopping(): boolean {
    return this.#stop.signal.aborted;
  }

  /** Looks for new commits now. */
  wake(): void {
    if (this.#stop.signal.aborted) return;
    this.#wakePush?.();
    try {
      this.#host.announce();
      if (!this.#wakePush) this.#engine.cutLog().catch(() => {});
    } catch {
      // Timers call this, so a throw would end the process. Push and pull meet the same failure, and report it.
    }
  }

  /** The handle is in the middle of a write. Its commit has usually happened by the next turn of the event loop. */
  wakeSoon(): void {
    if (this.#waking) return;
    this.#waking = true;
    setImmediate(() => {
      this.#waking = false;
      this.wake();
    });
  }

  stop(): Promise<void> {
    this.#stop.abort();
    return this.done;
  }

  async #run(): Promise<void> {
    const { signal } = this.#stop;
    for (let failures = 1; !signal.aborted; failures++) {
      this.#host.report({ state: 'connecting' });
      const startMs = performance.now();
      const cause = await this.#stayConnected().catch(asFailure);
      const error = REPAIRABLE.includes(cause.kind) ? await this.#repair(signal).catch(asFailure) : cause;
      if (signal.aborted) break;
      if (performance.now() - startMs > HEALTHY_MS) failures = 1;
      if (!error) {
        // A round that keeps finding nothing wrong must not make this spin.
        if (failures > 1) await sleep(backoffMs(failures - 1), signal).catch(() => {});
        continue;
      }
      if (FINAL.includes(error.kind)) return this.#host.report({ state: 'stopped', error: refused(error) });
      const retryInMs = backoffMs(Math.max(failures, RECONNECT_FAILURES), error);
      this.#host.report({ state: 'waiting', error: refused(error), retryInMs });
      await sleep(retryInMs, signal).catch(() => {});
    }
    this.#host.report({ state: 'off' });
  }

  /** Resolves with what ended the connection. */
  async #stayConnected(): Promise<TidemarkError> {
    const ended = new AbortController();
    const signal = AbortSignal.any([this.#stop.signal, ended.signal]);
    const engine = this.#engine;
    await recordOutsideRuns(engine, { signal });
    const socket = await engine.member.connect(readState(engine.db).replica, { signal });
    const link = engine.link(socket, { signal });
    link.time.expire();
    const paused = new Map<string, Refused>();
    const note = (side: string, error?: TidemarkError) => {
      if (error) paused.set(side, refused(error));
      else if (!paused.delete(side)) return;
      const [first] = paused.values();
      this.#host.report(first ? { state: 'connected', paused: first } : { state: 'connected' });
    };
    /** Repeats one side's work. A refusal makes that side wait, and the other go on. */
    const persist = async (side: string, work: () => Promise<void>): Promise<never> => {
      for (let failures = 1; ; failures = paused.has(side) ? failures + 1 : 1) {
        const error = await work().catch(asFailure);
        if (!error) continue;
        if (signal.aborted || FINAL.includes(error.kind) || REPAIRABLE.includes(error.kind)) throw error;
        note(side, error);
        // A full store sends no pages to set off upkeep, and only upkeep makes room.
        if (error.kind === 'quota' && !(await this.#repair(signal).catch(asFailure))) continue;
        await sleep(backoffMs(failures, error), signal);
        link.time.expire();
      }
    };
    const pusher = new Pusher(link);
    const puller = new Puller(link);
    let busy = false;
    let takenSeq = 0;
    void socket.closed.then(() => ended.abort());
    this.#host.report({ state: 'connected' });
    const sides = [
      persist('pull', async () => {
        const { seq, hash } = readState(link.replica.db);
        takenSeq = seq;
        for await (const page of socket.subscribe({ seq, hash }, { signal })) {
          // Taking a page seals the log, so each echo would cut a burst.
          await pusher.gather();
          await puller.take(page);
          takenSeq = page.end.seq;
          note('pull');
          this.#planUpkeep(puller, signal);
          this.#wakePush?.();
        }
      }),
      persist('push', async () => {
        signal.throwIfAborted();
        const ailment = findAilment(engine);
        if (ailment) throw ailment;
        if (readState(engine.db).seq < takenSeq)
          throw new TidemarkError('store-behind', 'The file has been restored from a backup.');
        // A write after a pause goes at once. Only writes that came during the last push wait for more.
        if (busy) await pusher.gather();
        busy = pusher.hasWork;
        if (busy) await pusher.push();
        else {
          // What the application has written to a file that is gone still goes out first.
          this.#requireSameFile();
          await this.#commit(signal);
        }
        note('push');
      }),
    ];
    try {
      return await Promise.race([socket.closed, ...sides]);
    } finally {
      ended.abort();
      socket.close();
      await Promise.allSettled(sides);
      this.#wakePush = undefined;
      clearTimeout(this.#upkeep);
      this.#upkeep = undefined;
    }
  }

  #requireSameFile(): void {
    const { db, environment } = this.#engine;
    if (!existsSync(db.path) || fileIdentity(db.path) !== environment.file) {
      throw new TidemarkError('closed', `${db.path} has been moved, replaced or deleted while it was open.`, {
        hint: 'Close the database, and open it again.',
      });
    }
  }

  /** A round over HTTP makes the repairs. Resolves with what still stands in the way. */
  async #repair(signal: AbortSignal): Promise<TidemarkError | undefined> {
    const { push, pull } = await this.#host.inTurn(() => synchronize(this.#engine, { signal }));
    const step = [pull, push].find((one) => one.status === 'refused');
    return step && errorOf(step);
  }

  /** Upkeep waits a little, since the file's own rows make a checkpoint only while nothing is unsent. */
  #planUpkeep(puller: Puller, signal: AbortSignal): void {
    const engine = this.#engine;
    this.#upkeep ??= setTimeout(async () => {
      await this.#host
        .inTurn(async () => {
          await recordOutsideRuns(engine, { signal });
          if (needsUpkeep(engine, puller)) await keepUp(engine, puller, { signal });
        })
        .catch(() => {});
      this.#upkeep = undefined;
    }, UPKEEP_DELAY_MS);
  }

  /** Resolves when there may be a new commit, or the connection ends. */
  async #commit(signal: AbortSignal): Promise<void> {
    const { promise, resolve } = Promise.withResolvers<void>();
    const wake = () => resolve();
    this.#wakePush = wake;
    signal.addEventListener('abort', wake);
    await promise;
    signal.removeEventListener('abort', wake);
  }
}

/** Nobody awaits a live store, so even an unexpected error has to become a state. */
function asFailure(error: unknown): TidemarkError {
  return error instanceof TidemarkError
    ? error
    : new TidemarkError('database', `Sync failed: ${error}`, { cause: error });
}
