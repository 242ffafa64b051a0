import type { OffsetRecord } from '../seal/clock.ts';

/** The wall clock may slip this far against the monotonic one before a record is stale. */
const JUMP_MS = 2000;
/** A connection can stay quiet for longer than a record gives a ceiling. */
const FRESH_MS = 3_600_000;

/** What this process knows of the relay's clock. */
export class RelayTime {
  readonly #now: () => number;
  #record: OffsetRecord | null = null;
  #monotonicMs = 0;
  #current = false;

  constructor(now: () => number) {
    this.#now = now;
  }

  get record(): OffsetRecord | null {
    return this.#record;
  }

  /** True if the record is recent, from this round or connection, and the wall clock has not jumped since. */
  get isFresh(): boolean {
    if (!this.#record || !this.#current) return false;
    const ageMs = performance.now() - this.#monotonicMs;
    return ageMs <= FRESH_MS && Math.abs(this.#now() - this.#record.atMs - ageMs) <= JUMP_MS;
  }

  readonly take = (relayMs: number): void => {
    const atMs = this.#now();
    this.#record = { offsetMs: relayMs - atMs, atMs };
    this.#monotonicMs = performance.now();
    this.#current = true;
  };

  /** A new round or connection begins. */
  expire(): void {
    this.#current = false;
  }
}
