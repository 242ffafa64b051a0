// The running hashes of the entries that this process verified last. A segment signs the cursor that its author had, which
// is mostly a little behind the page that carries it; the trail lets that be compared across pages.
import type { Cursor } from '../../protocol/cursor.ts';

const MAX_LENGTH = 8192;

export class Trail {
  /** A ring, indexed by `seq`. */
  #cursors: Cursor[] = [];

  /** Forgets everything unless the trail passes through `cursor`: only then is all before it that cursor's past. */
  resumeAt(cursor: Cursor): void {
    if (this.hashAt(cursor.seq) !== cursor.hash) this.#cursors = [];
    this.add(cursor);
  }

  add(cursor: Cursor): void {
    this.#cursors[cursor.seq % MAX_LENGTH] = cursor;
  }

  hashAt(seq: number): string | undefined {
    const cursor = this.#cursors[seq % MAX_LENGTH];
    return cursor?.seq === seq ? cursor.hash : undefined;
  }
}
