/**
 * Who holds each mark. A million unsent rows have a million marks, and as strings in a Map those alone would take most
 * of the memory that a client may use. So a mark is known by a 53-bit hash, in typed arrays. Two marks that collide would
 * only rewind a transaction needlessly, or make one follow another; among a million, that is one chance in 18,000.
 */
import { discard } from '../memory.ts';

/** One claim to a set of marks. Releasing it is enough to void all of its entries. */
export interface Hold {
  readonly localSeq: number;
  released: boolean;
}

const FIRST_CAPACITY = 64;
const NONE = -1;

export function hashOf(mark: string): number {
  let [low, high] = [0x811c9dc5, 0x2f6b3a71];
  for (let i = 0; i < mark.length; i++) {
    const code = mark.charCodeAt(i);
    low = Math.imul(low ^ code, 0x9e3779b1);
    low ^= low >>> 15;
    high = Math.imul(high + code, 0x85ebca6b);
    high ^= high >>> 13;
  }
  return (Math.imul(high, 0xc2b2ae35) >>> 11) * 2 ** 32 + (low >>> 0);
}

/** A chained hash table. Each chain runs from the highest `local_seq` down, and sheds released entries as it is read. */
export class Holders<T extends Hold> {
  #buckets = new Int32Array(FIRST_CAPACITY).fill(NONE);
  #next = new Int32Array(FIRST_CAPACITY);
  #hashes = new Float64Array(FIRST_CAPACITY);
  /** For each entry, its hold's position. A hold adds its marks in a row, and so stands here only a few times. */
  #owners = new Int32Array(FIRST_CAPACITY);
  #holds: T[] = [];
  #size = 0;

  add(hash: number, hold: T): void {
    if (this.#size === this.#hashes.length) this.#rebuild();
    this.#link(hash, hold);
  }

  last(hash: number): T | undefined {
    const bucket = hash & (this.#buckets.length - 1);
    for (let previous = NONE, at = this.#buckets[bucket]; at !== NONE; at = this.#next[at]) {
      const hold = this.#holds[this.#owners[at]];
      if (!hold.released) {
        if (this.#hashes[at] === hash) return hold;
        previous = at;
      } else if (previous === NONE) this.#buckets[bucket] = this.#next[at];
      else this.#next[previous] = this.#next[at];
    }
    return undefined;
  }

  /** It reads the mark's whole chain, so it suits marks that few hold. */
  some(hash: number, test: (hold: T) => boolean): boolean {
    for (let at = this.#buckets[hash & (this.#buckets.length - 1)]; at !== NONE; at = this.#next[at]) {
      const hold = this.#holds[this.#owners[at]];
      if (this.#hashes[at] === hash && !hold.released && test(hold)) return true;
    }
    return false;
  }

  #link(hash: number, hold: T): void {
    const entry = this.#size++;
    if (this.#holds.at(-1) !== hold) this.#holds.push(hold);
    this.#owners[entry] = this.#holds.length - 1;
    const bucket = hash & (this.#buckets.length - 1);
    let [previous, at] = [NONE, this.#buckets[bucket]];
    while (at !== NONE && this.#holds[this.#owners[at]].localSeq > hold.localSeq) {
      previous = at;
      at = this.#next[at];
    }
    this.#hashes[entry] = hash;
    this.#next[entry] = at;
    if (previous === NONE) this.#buckets[bucket] = entry;
    else this.#next[previous] = entry;
  }

  /** Drops what is released, and leaves room for at least half as much again. */
  #rebuild(): void {
    const [holds, owners, hashes] = [this.#holds, this.#owners, this.#hashes];
    const live = owners.reduce((count, owner) => count + Number(!holds[owner].released), 0);
    discard(this.#buckets, this.#next);
    const capacity = Math.max(FIRST_CAPACITY, 2 ** Math.ceil(Math.log2(live * 1.5 + 1)));
    this.#buckets = new Int32Array(capacity).fill(NONE);
    this.#next = new Int32Array(capacity);
    this.#hashes = new Float64Array(capacity);
    this.#owners = new Int32Array(capacity);
    this.#holds = [];
    this.#size = 0;
    owners.forEach((owner, i) => {
      if (!holds[owner].released) this.#link(hashes[i], holds[owner]);
    });
    discard(owners, hashes);
  }
}
