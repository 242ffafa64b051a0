import { createHash } from 'node:crypto';

/** Small choices that follow from one number, so that fast-check can shrink an event without knowing the schema. */
export class Dice {
  #state;

  constructor(seed) {
    this.#state = seed;
  }

  /** From 0 to `count - 1`. */
  below(count) {
    this.#state = (this.#state + 0x9e3779b9) | 0;
    let mixed = Math.imul(this.#state ^ (this.#state >>> 16), 0x21f0aaad);
    mixed = Math.imul(mixed ^ (mixed >>> 15), 0x735a2d97);
    return ((mixed ^ (mixed >>> 15)) >>> 0) % count;
  }

  oneIn(count) {
    return this.below(count) === 0;
  }

  /** Undefined if there is nothing to pick. */
  pick(items) {
    return items[this.below(items.length || 1)];
  }
}

/** The client's `random` option. */
export function seededBytes(seed) {
  let calls = 0;
  return (outputLength) => createHash('shake256', { outputLength }).update(`${seed} ${calls++}`).digest();
}
