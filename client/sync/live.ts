import { type ErrorKind, TidemarkError } from '../../protocol/errors.ts';
import { readState } from '../replica/state.ts';
import { backoffMs, type LiveTransport, sleep, type Transport } from '../stream/index.ts';
import type { Link } from './link.ts';
import { Puller } from './pull.ts';
import { Pusher } from './push.ts';
import { type Refused, refused } from './round.ts';
import { Watcher } from './watcher.ts';

export type Connection =
  | { state: 'off' }
  | { state: 'connecting' }
  /** `paused` says why push or pull waits, while the other goes on. */
  | { state: 'connected'; paused?: Refused }
  | { state: 'waiting'; error: Refused; retryInMs: number }
  /** Trying again cannot help. */
  | { state: 'stopped'; error: Refused };

const FINAL: ErrorKind[] = [
  'revoked',
  'retired',
  'no-such-store',
  'newer-format',
  'relay-rolled-back',
  'closed',
  'not-synced',
];
/** A connection that lasted this long resets the backoff. */
const HEALTHY_MS = 5000;

export interface LiveHost {
  path: string;
  connect(signal: AbortSignal): Promise<LiveTransport>;
  link(transport: Transport, signal: AbortSignal): Link;
  /** Something may have been committed, by this process or another. */
  look(connected: boolean): void;
  report(connection: Connection): void;
}

/** Stays connected: pushes each commit, applies each page, and reconnects with jittered backoff. */
export class Live {
  readonly done: Promise<void>;
  readonly #host: LiveHost;
  readonly #stop = new AbortController();
  readonly #watcher: Watcher;
  #wakePush: (() => void) | undefined;

  constructor(host: LiveHost) {
    this.#host = host;
    this.#watcher = new Watcher(host.path, () => this.wake());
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
      this.#host.look(this.#wakePush !== undefined);
    } catch {
      // Timers call this, so a throw would end the process. Push and pull meet the same failure, and report it.
    }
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
      const error = await this.#stayConnected().catch(asFailure);
      if (signal.aborted) break;
      if (FINAL.includes(error.kind)) return this.#host.report({ state: 'stopped', error: refused(error) });
      if (performance.now() - startMs > HEALTHY_MS) failures = 1;
      const retryInMs = backoffMs(failures, error);
      this.#host.report({ state: 'waiting', error: refused(error), retryInMs });
      await sleep(retryInMs, signal).catch(() => {});
    }
    this.#host.report({ state: 'off' });
  }

  /** Resolves with what ended the connection. */
  async #stayConnected(): Promise<TidemarkError> {
    const ended = new AbortController();
    const signal = AbortSignal.any([this.#stop.signal, ended.signal]);
    const socket = await this.#host.connect(signal);
    const link = this.#host.link(socket, signal);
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
        if (signal.aborted || FINAL.includes(error.kind)) throw error;
        note(side, error);
        await sleep(backoffMs(failures, error), signal);
        link.time.expire();
      }
    };
    const pusher = new Pusher(link);
    const puller = new Puller(link);
    void socket.closed.then(() => ended.abort());
    this.#host.report({ state: 'connected' });
    const sides = [
      persist('pull', async () => {
        const { seq, hash } = readState(link.replica.db);
        for await (const page of socket.subscribe({ seq, hash }, { signal })) {
          await puller.take(page);
          note('pull');
          this.#wakePush?.();
        }
      }),
      persist('push', async () => {
        signal.throwIfAborted();
        if (pusher.hasWork) await pusher.push();
        else await this.#commit(signal);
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
    }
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
