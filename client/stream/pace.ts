import { setImmediate } from 'node:timers/promises';
import { abortedBy } from '../transport/backoff.ts';

const TURN_MS = 8;

/** Lets the application's timers and I/O run. After I/O, a single immediate would come before both. */
export async function giveTurn(): Promise<void> {
  await setImmediate();
  await setImmediate();
}

/** Returns a call for a long job to await between its steps. Every few milliseconds, it gives the application a turn. */
export function pacer(signal?: AbortSignal): () => Promise<void> {
  let sinceMs = performance.now();
  return async () => {
    if (performance.now() - sinceMs < TURN_MS) return;
    await giveTurn();
    if (signal?.aborted) throw abortedBy(signal);
    sinceMs = performance.now();
  };
}
