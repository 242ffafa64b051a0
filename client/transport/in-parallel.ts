import { Readable } from 'node:stream';

/** Enough to keep a link busy while chunks are encrypted, and few enough to bound the memory that they take. */
const CONCURRENCY = 3;

/** Runs `work` on a few items at a time, and yields the results in order. */
export function inParallel<T, R>(
  items: Iterable<T> | AsyncIterable<T>,
  work: (item: T) => Promise<R>,
): AsyncIterable<R> {
  return Readable.from(items, { highWaterMark: 1 }).map(work, { concurrency: CONCURRENCY });
}
