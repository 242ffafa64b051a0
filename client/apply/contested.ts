/**
 * The marks of the unsequenced transactions that a replay has found contested. They are what the history will say once
 * those are sequenced, so that a replay judges what the stream will judge.
 */
import { type Hold, Holders, hashOf } from './holders.ts';

export class ContestedMarks {
  readonly #byMark = new Map<string, Set<number>>();
  /** Parts have too many marks to keep as text. */
  #ofParts = new Holders<Hold>();
  readonly #parts = new Map<number, Hold>();

  /** `marks` are new to the transaction. */
  add(localSeq: number, marks: string[], isPart: boolean): void {
    if (isPart) {
      const hold = this.#parts.get(localSeq) ?? { localSeq, released: false };
      this.#parts.set(localSeq, hold);
      for (const mark of marks) this.#ofParts.add(hashOf(mark), hold);
    } else {
      for (const mark of marks) this.#byMark.set(mark, (this.#byMark.get(mark) ?? new Set<number>()).add(localSeq));
    }
  }

  /** `marks` gives all that it has. */
  remove(localSeq: number, marks: () => string[]): void {
    const hold = this.#parts.get(localSeq);
    if (hold) {
      hold.released = true;
      this.#parts.delete(localSeq);
      if (this.#parts.size === 0) this.#ofParts = new Holders();
      return;
    }
    for (const mark of marks()) {
      const holders = this.#byMark.get(mark);
      if (holders?.delete(localSeq) && holders.size === 0) this.#byMark.delete(mark);
    }
  }

  hasBefore(mark: string, localSeq: number): boolean {
    return (
      this.#byMark
        .get(mark)
        ?.values()
        .some((holder) => holder < localSeq) ||
      (this.#parts.size > 0 && this.#ofParts.some(hashOf(mark), (hold) => hold.localSeq < localSeq))
    );
  }
}
