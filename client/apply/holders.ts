/** One claim to a set of marks. Releasing it is enough to void all of its entries. */
export interface Hold {
  readonly localSeq: number;
  released: boolean;
}

/** Who holds each mark, in `local_seq` order. A mark with one holder, the usual case, costs no array. */
export class Holders<T extends Hold> {
  readonly #map = new Map<string, T | T[]>();

  add(mark: string, hold: T): void {
    const held = this.#map.get(mark);
    if (held === undefined) {
      this.#map.set(mark, hold);
      return;
    }
    const list = Array.isArray(held) ? held : [held];
    let [low, high] = [0, list.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (list[middle].localSeq < hold.localSeq) low = middle + 1;
      else high = middle;
    }
    list.splice(low, list[low]?.localSeq === hold.localSeq ? 1 : 0, hold);
    this.#map.set(mark, list);
  }

  last(mark: string): T | undefined {
    const held = this.#map.get(mark);
    if (held === undefined) return undefined;
    if (Array.isArray(held)) while (held.at(-1)?.released) held.pop();
    const last = Array.isArray(held) ? held.at(-1) : held;
    if (last && !last.released) return last;
    this.#map.delete(mark);
    return undefined;
  }

  /** Frees the memory of released holds. Echoes release the oldest first, so those are cut off in bulk. */
  sweep(mark: string): void {
    const held = this.last(mark) && this.#map.get(mark);
    if (!Array.isArray(held) || !held[0].released || !held[held.length >> 1].released) return;
    held.splice(
      0,
      held.findIndex((hold) => !hold.released),
    );
  }
}
