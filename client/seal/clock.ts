import { TidemarkError } from '../../protocol/errors.ts';
import { MAX_DRIFT_MS } from '../../protocol/limits.ts';

/** A clock is one number: milliseconds times this, plus a counter. So a full counter carries into the milliseconds. */
const TICKS_PER_MS = 1024;
/** Leaves room to count on below 2^53. It falls in the year 2239. */
const MAX_WALL_MS = 8.5e12;
const RECORD_LIFE_MS = 24 * 3_600_000;

/** How far the relay's clock was ahead of this device's, and this device's time then. */
export interface OffsetRecord {
  offsetMs: number;
  atMs: number;
}

export function tick(last: number, wallMs: number): number {
  return Math.max(last + 1, Math.min(Math.floor(wallMs), MAX_WALL_MS) * TICKS_PER_MS);
}

/** Below every real clock. */
const BACKFILL_CLOCKS = 2 ** 32;

/** What a migration tool writes gives way to every write of the application's, and to what later migrations write. */
export function backfillClock(generation: number): number {
  return 1 + Math.min(Math.max(generation, 0), BACKFILL_CLOCKS - 1);
}

export function isBackfill(clock: number): boolean {
  return clock > 0 && clock <= BACKFILL_CLOCKS;
}

export function clockMs(clock: number): number {
  return Math.floor(clock / TICKS_PER_MS);
}

/** The latest time that a seal may stamp. Without a valid, recent record, there is no ceiling. */
export function ceilingMs(record: OffsetRecord | null, nowMs: number): number {
  if (!record || !Number.isFinite(record.offsetMs) || !Number.isFinite(record.atMs)) return Infinity;
  return Math.abs(nowMs - record.atMs) > RECORD_LIFE_MS ? Infinity : nowMs + record.offsetMs + MAX_DRIFT_MS;
}

/** Why push must pause, if it must. */
export function pauseFor({ offsetMs }: OffsetRecord): TidemarkError | null {
  if (-offsetMs <= MAX_DRIFT_MS) return null;
  const seconds = Math.round(-offsetMs / 1000);
  return new TidemarkError(
    'clock-ahead',
    `This device's clock is ${seconds} s ahead of the relay's, so push is paused.`,
  );
}
