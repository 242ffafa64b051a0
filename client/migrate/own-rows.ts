/** The rows that a void run's author had written, and that the run which took effect had not seen. */
import type { Session } from '../replica/session.ts';
import { columnIndex } from '../schema/read-table.ts';
import { isLoose, rowName, type Table } from '../schema/table.ts';
import type { Cells, Change } from '../seal/transaction.ts';
import { exactText, type Row, same } from '../sqlite/value.ts';
import type { Numbering } from './repeats.ts';
import { type Sight, unseenWrites } from './unseen-writes.ts';

export interface Authorship {
  inserted: boolean;
  columns: string[];
  /** That of the latest of those writes. */
  clock: number;
}

/** What the stream knows of a run's author, or what a file that reissues its writes knows of itself. */
export interface Author extends Pick<Numbering, 'resolve'> {
  sight: Sight;
  /** True if the history may have dropped writes that the run had not seen. */
  isForgotten: boolean;
  wrote(table: Table, row: Row): Authorship | undefined;
  /** The cells as a change that counts must have them, where they name rows from before the run. */
  restate(table: Table, cells: Cells): Cells;
  /** True if the change is for other rules to judge. */
  ignores(change: Change): boolean;
}

/** A shorter text is part of too many others to show where it has gone. */
const MIN_QUOTED = 3;

/** What is left of a value when it is copied to a column of another type, trimmed, or put in another case. Blanks have none. */
export function gistOf(table: Table, column: number, value: Row[number]): string | undefined {
  if (value === null || value === undefined) return undefined;
  const root = table.columns[column].numbers;
  if (root) return `#${root.id}:${value}`;
  const text = typeof value === 'object' ? exactText([value]) : `${value}`.trim().toLowerCase();
  return text ? (typeof value === 'string' && !/^[\d.-]+$/.test(text) ? "'" : '=') + text : undefined;
}

export function gistsOf(table: Table, row: Row): string[] {
  return row.flatMap((value, i) => gistOf(table, i, value) ?? []);
}

/** True if one of `gists` is that value, or a text that quotes it. */
export function holds(gists: string[], value: string): boolean {
  const quoted = value[0] !== '#' && value.length > MIN_QUOTED ? value.slice(1) : undefined;
  return gists.some((gist) => gist === value || (!!quoted && gist[0] === "'" && gist.includes(quoted)));
}

/** As {@link holds}, where a chance match would hide a loss. */
export function shows(gists: string[], value: string): boolean {
  return (value[0] === '#' || value.length > MIN_QUOTED) && holds(gists, value);
}

export class OwnRow {
  readonly table: Table;
  /** As the store has it. */
  readonly held: Row;
  readonly authorship: Authorship;
  /** True if the run had seen every write to it. */
  readonly isFresh: boolean;
  /** The gists of the values that the author wrote. */
  readonly values: string[];
  /** Those of them that the run overwrites or deletes. */
  erased: string[] = [];
  isDeleted = false;
  #isErased = (_column: number) => false;

  constructor(table: Table, held: Row, authorship: Authorship, isFresh: boolean) {
    this.table = table;
    this.held = held;
    this.authorship = authorship;
    this.isFresh = isFresh;
    this.values = this.#gists(() => true);
  }

  /** True if the author wrote a column that the store has dropped. */
  get losesColumn(): boolean {
    return this.authorship.columns.some((name) => columnIndex(this.table, name) < 0);
  }

  wrote(column: number): boolean {
    return this.authorship.inserted || this.authorship.columns.includes(this.table.columns[column].name);
  }

  /** Notes what the run makes of the row. */
  becomes(after: Row | null): void {
    this.isDeleted = !after;
    this.#isErased = (i) => !after || (after[i] !== undefined && !same(after[i], this.held[i]));
    this.erased = this.erasedIn(() => true);
  }

  erasedIn(has: (column: number) => boolean): string[] {
    return this.#gists((i) => this.#isErased(i) && has(i));
  }

  #gists(has: (column: number) => boolean): string[] {
    const { table, held } = this;
    const isValue = (i: number) => this.wrote(i) && !table.columns[i].counter && !table.key.includes(i) && has(i);
    return held.flatMap((value, i) => (isValue(i) && gistOf(table, i, value)) || []);
  }
}

export class OwnRows {
  readonly #session: Session;
  readonly #author: Author;
  readonly #rows = new Map<string, OwnRow>();

  constructor(session: Session, author: Author) {
    this.#session = session;
    this.#author = author;
  }

  /** Those that have been found. */
  get all(): OwnRow[] {
    return [...this.#rows.values()];
  }

  find(table: Table, named: Row): OwnRow | undefined {
    const name = rowName(table, named);
    const authorship = this.#rows.has(name) ? undefined : this.#author.wrote(table, named);
    const held = authorship && (isLoose(table, named) ? named : this.#session.writer.rows(table).read(named));
    if (held)
      this.#rows.set(name, new OwnRow(table, held, authorship, authorship.inserted || this.isFresh(table, held)));
    return this.#rows.get(name);
  }

  /** The columns of any row that applications have written unseen by the run, with '' for its insert. */
  raced(table: Table, named: Row): string[] {
    const history = this.#session.rebase.history.get(rowName(table, named));
    return unseenWrites(history, this.#author.sight).map(([column]) => column);
  }

  isFresh(table: Table, named: Row): boolean {
    return !this.#author.isForgotten && this.raced(table, named).length === 0;
  }
}
