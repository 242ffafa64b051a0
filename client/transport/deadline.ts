// Bounds each wait for the relay. One timer over a whole exchange would fail large transfers on slow links, and would
// count the time that the caller spends between pages.
import { TidemarkError } from '../../protocol/errors.ts';
import { abortedBy } from './backoff.ts';

export const DEFAULT_TIMEOUT_MS = 20_000;
/** An upload shows no progress, so it gets the time that a slow link needs. */
const SLOWEST_BYTES_PER_MS = 32;

export interface Patience {
  readonly timeoutMs: number;
  readonly signal?: AbortSignal | undefined;
  readonly sentBytes?: number | undefined;
}

/** Settles as `work` does, or rejects as `relay-slow` or `aborted`. The caller cancels the work. */
export function within<T>(work: Promise<T>, { timeoutMs, signal, sentBytes = 0 }: Patience): Promise<T> {
  const { promise, resolve, reject } = Promise.withResolvers<T>();
  const allowedMs = Math.round(timeoutMs + sentBytes / SLOWEST_BYTES_PER_MS);
  const expire = () => reject(new TidemarkError('relay-slow', `The relay did not answer within ${allowedMs} ms.`));
  // After the event loop was blocked, timers run before the answers that came meanwhile; an immediate runs after them.
  const timer = setTimeout(() => setImmediate(expire), allowedMs);
  const abort = () => signal && reject(abortedBy(signal));
  signal?.addEventListener('abort', abort);
  if (signal?.aborted) abort();
  work.then(resolve, reject);
  return promise.finally(() => {
    clearTimeout(timer);
    signal?.removeEventListener('abort', abort);
  });
}
