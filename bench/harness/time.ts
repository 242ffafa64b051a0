import { setTimeout as sleep } from 'node:timers/promises';

/** The system's monotonic clock, which all processes share, so a span can start in one and end in another. */
export function nowMs(): number {
  return Number(process.hrtime.bigint()) / 1e6;
}

/** How many milliseconds `work` takes. */
export async function timed(work: () => unknown): Promise<number> {
  const startMs = nowMs();
  await work();
  return nowMs() - startMs;
}

/** For waits whose end need not be exact. The actor's timeout bounds them. */
export async function poll(isDone: () => boolean, everyMs = 5): Promise<void> {
  while (!isDone()) await sleep(everyMs);
}

export function median(values: number[]): number {
  const sorted = values.toSorted((a, b) => a - b);
  const middle = (sorted.length - 1) / 2;
  return (sorted[Math.floor(middle)] + sorted[Math.ceil(middle)]) / 2;
}

/** The median of `count` results of `measure`, taken one after another. */
export async function medianOf(count: number, measure: (index: number) => Promise<number>): Promise<number> {
  const values: number[] = [];
  for (let index = 0; index < count; index++) values.push(await measure(index));
  return median(values);
}
