import { setTimeout as sleep } from 'node:timers/promises';
import { TidemarkError } from '../../protocol/errors.ts';
import { explain, resultCode } from './failure.ts';
import { type Driver, inTransaction } from './handle.ts';

const LOCK_TIMEOUT_MS = 15_000;
const MAX_PAUSE_MS = 20;

/**
 * Runs `work` once the application's handle is between transactions and the file is free, without blocking the event
 * loop. A write beside the application's open transaction would fail that one with SQLITE_BUSY_SNAPSHOT, and waiting
 * inside SQLite would keep it from ever ending.
 */
export async function whenFree<T>(handle: Driver, path: string, work: () => T, signal?: AbortSignal): Promise<T> {
  for (let waitedMs = 0; ; ) {
    if (signal?.aborted) throw new TidemarkError('aborted', 'The call was aborted.', { cause: signal.reason });
    const lastTry = waitedMs >= LOCK_TIMEOUT_MS;
    if (!inTransaction(handle)) {
      try {
        return work();
      } catch (error) {
        if (lastTry || resultCode(error) !== 'BUSY') throw explain(error, path);
      }
    } else if (lastTry) {
      throw new TidemarkError('locked', `The application's handle on ${path} stayed inside a transaction.`);
    }
    const pauseMs = Math.min(MAX_PAUSE_MS, 1 + (waitedMs >> 3));
    await sleep(pauseMs);
    waitedMs += pauseMs;
  }
}
