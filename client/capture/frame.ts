/**
 * Neither driver has a commit hook, and wrapping the handle's methods would miss statements that were prepared earlier.
 * Instead, each capture on the application's handle is stamped with the log's last committed id, as another connection
 * sees it. That id stands still while the handle holds the write lock, and has moved once it has committed.
 * `PRAGMA data_version` would not do: it also moves when a large transaction restarts the WAL.
 */
import { TidemarkError } from '../../protocol/errors.ts';
import type { Connection } from '../sqlite/connection.ts';
import { type Driver, isOpen } from '../sqlite/handle.ts';
import { Logged, lastLogId, valueColumns, WIDTH_SHIFT } from './log.ts';

const UNFRAME = 'DROP TRIGGER IF EXISTS temp._tidemark_stamp; DROP TRIGGER IF EXISTS temp._tidemark_stamp_wide';
const ID_BITS = 32n;
export const MAX_TAG = 2 ** 31 - 2;
/** What a migration tool writes has a tag of its own, so that any process can tell it after a crash. */
export const TOOL_TAG = MAX_TAG + 1;

/** The tag in a framed capture's stamp, which is negative; 0 for an unframed one, whose stamp is total_changes(). */
export function tagOf(stamp: bigint): number {
  return stamp < 0n ? Number(-stamp >> ID_BITS) : 0;
}

/** The lowest and the highest stamp with this tag. */
export function stampsOf(tag: number): [bigint, bigint] {
  return [1n - (BigInt(tag + 1) << ID_BITS), -(BigInt(tag) << ID_BITS)];
}

/** Frames the transactions of the application's handle. Make and close it only between transactions. */
export class Framer {
  readonly #handle: Driver;
  readonly #install: string;
  #tag: number;
  #advance = false;
  #tool = false;
  #closed = false;

  constructor(handle: Driver, observer: Connection, width: number, tag: number, onWrite: () => void) {
    this.#handle = handle;
    this.#tag = tag;
    let [committed, stampedTag, stamp] = [0n, 0, 0n];
    // This runs for every row that the application writes, so it makes a new stamp only when that has changed.
    handle.function('_tidemark_stamp', (endsUpdate: unknown) => {
      if (endsUpdate) return stamp;
      if (this.#advance) this.#nextTag();
      onWrite();
      let id = committed;
      try {
        if (!this.#closed) id = lastLogId(observer);
      } catch {
        // A write must not fail here. The old stamp can only join two transactions, never tear one.
      }
      const tag = this.#tool ? TOOL_TAG : this.#tag;
      if (id === committed && tag === stampedTag) return stamp;
      [committed, stampedTag] = [id, tag];
      stamp = -((BigInt(tag) << ID_BITS) | BigInt.asUintN(Number(ID_BITS), id));
      return stamp;
    });
    const stamped = `_tidemark_stamp(NEW.kind & 7 = ${Logged.new})`;
    // Stamping a row before it is written is cheaper, but cannot copy the columns that a later migration adds to the log.
    const values = valueColumns(width);
    // The read brings the handle's copy of the schema up to date, in which the log may have been narrower.
    this.#install = `
      SELECT 1 FROM main.sqlite_master LIMIT 1;
      ${UNFRAME};
      CREATE TEMP TRIGGER _tidemark_stamp BEFORE INSERT ON main._tidemark_log 
      WHEN NEW.stamp >= 0 AND NEW.kind >> ${WIDTH_SHIFT} <= ${width} BEGIN
        INSERT INTO _tidemark_log(kind, day, stamp, chance, ${values.join(', ')})
        VALUES (NEW.kind, NEW.day, ${stamped}, NEW.chance, ${values.map((value) => `NEW.${value}`).join(', ')});
        SELECT RAISE(IGNORE);
      END;
      CREATE TEMP TRIGGER _tidemark_stamp_wide AFTER INSERT ON main._tidemark_log WHEN NEW.stamp >= 0 BEGIN
        UPDATE _tidemark_log SET stamp = ${stamped} WHERE id = NEW.id;
      END`;
    handle.exec(this.#install);
  }

  /** The tag of the latest commits. Between transactions, the next ones get a new tag. */
  takeTag(betweenTransactions: boolean): number {
    this.#advance ||= betweenTransactions;
    const installed = "SELECT 1 FROM sqlite_temp_master WHERE name = '_tidemark_stamp'";
    if (!this.#closed && isOpen(this.#handle) && !this.#handle.prepare(installed).get()) {
      if (betweenTransactions) this.#handle.exec(this.#install);
      throw new TidemarkError(
        'usage',
        "The handle's TEMP objects were dropped, so its latest commits cannot be told from other programs'.",
        {
          hint: 'Set PRAGMA temp_store before the store is opened. The commits still sync; look for them in conflicts().',
        },
      );
    }
    return this.#tag;
  }

  /** Between transactions: says whether the next commits are a migration tool's. */
  markTool(tool: boolean): void {
    this.#tool = tool;
  }

  #nextTag(): void {
    this.#tag = (this.#tag % MAX_TAG) + 1;
    this.#advance = false;
  }

  close(): void {
    this.#closed = true;
    if (isOpen(this.#handle)) this.#handle.exec(UNFRAME);
  }
}
