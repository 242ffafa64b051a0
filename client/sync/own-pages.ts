/**
 * A replica that has just sent a backlog need not download it again. Once the cursor is right before it, the
 * running hash after it can be worked out here, and a read from there has the relay confirm all of it.
 */
import { advance, type Cursor } from '../../protocol/cursor.ts';
import type { Page } from '../../protocol/frames.ts';
import { MAX_PAGE_ENTRIES, PAGE_BYTES } from '../../protocol/limits.ts';
import { readState } from '../replica/state.ts';
import { nextToSend } from '../seal/outbox.ts';
import type { Connection } from '../sqlite/connection.ts';
import { splitPacked } from '../transport/packed.ts';

const LONG_RUN_BYTES = 4 * PAGE_BYTES;

/** A segment that the relay has acknowledged. */
export interface Placed {
  seq: number;
  replicaSeq: number;
  hash: string;
  bytes: number;
}

/** The `seq` at which they begin to follow each other for several pages, or 0. It pays to stop a read there. */
export function startOfLongRun(placed: readonly Placed[]): number {
  let [start, bytes] = [0, 0];
  for (const [i, one] of placed.entries()) {
    if (one.seq !== placed[i - 1]?.seq + 1) [start, bytes] = [one.seq, 0];
    bytes += one.bytes;
    if (bytes > LONG_RUN_BYTES) return start;
  }
  return 0;
}

export class OwnPages {
  /** The cursor after them. */
  readonly end: Cursor;
  readonly #db: Connection;
  /** Only the unbroken run after the cursor, since the read confirms nothing beyond `end`. */
  readonly #bySeq = new Map<number, Placed>();

  constructor(db: Connection, placed: readonly Placed[]) {
    this.#db = db;
    this.end = this.#cursor();
    for (const one of placed) {
      if (one.seq !== this.end.seq + 1) continue;
      this.#bySeq.set(one.seq, one);
      this.end = advance(this.end, one.hash);
    }
  }

  /** The next page from the file's cursor on, with the rest of its fields from `like`. Undefined if there is no more. */
  next(like: Page): Page | undefined {
    const page: Page = { ...like, end: this.#cursor(), entries: [] };
    page.after = page.end.seq;
    let bytes = 0;
    for (const { replicaSeq, hash } of this.#after(page.end)) {
      const segment = nextToSend(this.#db, replicaSeq - 1);
      if (segment?.hash !== hash) break;
      page.end = advance(page.end, hash);
      const { entry } = splitPacked(segment.bytes);
      bytes += segment.bytes.length;
      if (page.entries.push(entry) === MAX_PAGE_ENTRIES || bytes >= PAGE_BYTES) break;
    }
    return page.entries.length > 0 ? page : undefined;
  }

  #cursor(): Cursor {
    const { seq, hash } = readState(this.#db);
    return { seq, hash };
  }

  *#after({ seq }: Cursor): Generator<Placed> {
    for (let one = this.#bySeq.get(seq + 1); one; one = this.#bySeq.get(one.seq + 1)) yield one;
  }
}
