/**
 * What migrations have made of rows without a key. Such a row is named by its values, so a backfill gives it another
 * name, and equal rows share one. The row's own history says neither what became of it nor who made which copy. A row
 * under a random key gets another name too, when a second run inserts it.
 */
import {
  type CellWrite,
  cellsOf,
  HISTORY_OF_MARK,
  type History,
  type RowHistory,
  type Stamp,
} from '../apply/history.ts';
import type { Table } from '../schema/table.ts';
import type { Connection } from '../sqlite/connection.ts';
import { identity } from '../sqlite/value.ts';
import { COUNTED } from './counts.ts';
import type { Key } from './drawn-keys.ts';

/** Starts all of these marks, and no other. */
export const DESCENT = 'k';
/** Each is followed by a row's name. */
const [HEIRS, COPIES, SEED] = ['f', 'c', 's'].map((kind) => DESCENT + kind);
/** Followed by a key's name, and by an origin if only that replica has had the key. */
const REKEYED = `${DESCENT}r`;

/** Says whether what a migration did at this clock and `seq` is meant. */
export type Span = (clock: number, seq: number) => boolean;

export class Descent {
  readonly #history: History;

  constructor(history: History) {
    this.#history = history;
  }

  /** The `seq` at which a migration last gave the table's rows other names; 0 if none is known. */
  renamedAt({ id }: Table): number {
    return this.#history.get(DESCENT + id)?.seq ?? 0;
  }

  noteRenamed({ id }: Table, stamp: Stamp): void {
    this.#history.touch(DESCENT + id, stamp);
  }

  /** The clock of the last backfill that a replica has made of its own rows of the table, if that was after `basis`. */
  ranBy({ id }: Table, origin: number, basis: number): number {
    const run = this.#history.get(`${DESCENT}${id}@${origin}`);
    return run && run.seq > basis ? run.bornClock : 0;
  }

  noteRun({ id }: Table, clock: number, stamp: Stamp): void {
    this.#history.inserted([[`${DESCENT}${id}@${stamp.origin}`, clock, 0]], stamp);
  }

  /** The rows that stand for this one, each as a cell with its name in place of a column's. */
  heirs(name: string): CellWrite[] {
    return cellsOf(this.#history.get(HEIRS + name));
  }

  addHeirs(name: string, heirs: Iterable<string>, clock: number, stamp: Stamp): void {
    const cells = Array.from(heirs, (heir): CellWrite => [heir, clock, stamp.origin, stamp.seq]);
    this.#history.edited(HEIRS + name, stamp, [...this.heirs(name), ...cells]);
  }

  /** How many copies of the row the backfills in `span` have made; undefined if none is on record. */
  made(name: string, span: Span): number | undefined {
    const [cell] = cellsOf(this.#history.get(COPIES + name));
    return cell && span(cell[1], cell[3]) ? Number(cell[0]) : undefined;
  }

  setMade(name: string, count: number, clock: number, stamp: Stamp): void {
    this.#history.edited(COPIES + name, stamp, [[`${count}`, clock, stamp.origin, stamp.seq]]);
  }

  /** The insert of the row, or of the one that it is made of, if a migration made that from no other row of the table. */
  seed(name: string): RowHistory | undefined {
    return this.#history.get(SEED + name);
  }

  noteSeed(name: string, clock: number, stamp: Stamp): void {
    this.#history.inserted([[SEED + name, clock, 0]], stamp);
  }

  /** The `seq` at which a random key last gave way to another; 0 if none is known. */
  rekeyedAt(): number {
    return this.#history.get(REKEYED)?.seq ?? 0;
  }

  /** The key that has taken this one's place after `since`. It is null if the store may have the row, but that is not sure. */
  nextKey(name: string, origin: number, since: number): { key: Key | null; seq: number } | undefined {
    const cells = [`${name}@${origin}`, name].flatMap((mark) => cellsOf(this.#history.get(REKEYED + mark)));
    const [text, , , seq = 0] = cells.find((cell) => cell[3] > since) ?? [];
    if (text === undefined) return undefined;
    return { key: text[0] === 'x' ? Buffer.from(text.slice(1), 'hex') : text.slice(1) || null, seq };
  }

  noteKey(name: string, key: Key | null, stamp: Stamp, isAuthorsAlone: boolean): void {
    const mark = REKEYED + (isAuthorsAlone ? `${name}@${stamp.origin}` : name);
    this.#history.edited(mark, stamp, [[identity(key, 'BINARY'), 0, stamp.origin, stamp.seq]]);
    this.#history.touch(REKEYED, stamp);
  }
}

/** Gives rows their history under the names that they have with other columns or keys. Of several that become one, the latest counts. */
export function carryHistory(db: Connection, names: Map<string, string>): void {
  const write = `INSERT OR REPLACE INTO _tidemark_history SELECT ?, ?, ?, ?, ?, ?, ?, ?, ?, ?
    WHERE ? > coalesce((SELECT seq FROM _tidemark_history WHERE mark = ?), -1)`;
  for (const kind of ['', COPIES, SEED, COUNTED]) {
    // One row's new name can be another's old one, so all are read before any is written.
    const entries = [...names.keys()]
      .sort()
      .map((was) => [kind + names.get(was), db.row(HISTORY_OF_MARK, [kind + was])] as const);
    for (const now of names.values())
      if (names.has(now)) db.run('DELETE FROM _tidemark_history WHERE mark = ?', [kind + now]);
    for (const [mark, entry] of entries) if (entry) db.run(write, [mark, ...entry, entry[0], mark]);
  }
}
