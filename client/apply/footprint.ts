/**
 * A footprint lists, as marks, all that a transaction's outcome can depend on or change. Two transactions clash when
 * one has a mark whose opposite the other has. This one test decides whether a transaction is contested, which local
 * transactions an arrival rewinds, and whether an echo is free, so an author and its receivers cannot disagree.
 *
 * | mark        | the transaction                       | opposite |
 * | ----------- | ------------------------------------- | -------- |
 * | a row name  | changed the row                       | itself   |
 * | `u`         | took or freed a unique value          | itself   |
 * | `c`         | began or ceased to refer to a key     | `p`      |
 * | `p`         | made or removed a key that rows name  | `c`      |
 * | `r`         | has a guard that reads the table      | `w`      |
 * | `w`         | wrote a table that a guard reads      | `r`      |
 * | `s`         | settles the conflict                  | itself   |
 *
 * Marks may clash needlessly, never too seldom.
 */
import { hash } from 'node:crypto';
import { changes, type Effect } from '../capture/net.ts';
import type { Reference } from '../schema/table.ts';
import { identity, isKnownCollation, type Row } from '../sqlite/value.ts';

const OPPOSITES: Record<string, string> = { c: 'p', p: 'c', r: 'w', w: 'r' };
const MAX_PLAIN_MARK = 120;

export function opposite(mark: string): string {
  const side = OPPOSITES[mark[0]];
  return side ? side + mark.slice(1) : mark;
}

export class Footprint {
  readonly rows: string[] = [];
  /** The other marks. One is false if it only adds a value: a clash with that shows by itself, as a failed write. */
  readonly others = new Map<string, boolean>();

  constructor(effects: Effect[] = [], settles: string | null = null) {
    for (const effect of effects) this.add(effect);
    if (settles !== null) this.others.set(`s${settles}`, true);
  }

  get marks(): string[] {
    return this.others.size === 0 ? this.rows : [...this.rows, ...this.others.keys()];
  }

  add(effect: Effect): void {
    const { table, before, after } = effect;
    const touches = (columns: number[]) => columns.some((column) => changes(effect, column));
    this.rows.push(effect.name);
    for (const { name, primary, terms, reads } of table.uniques) {
      if (primary || !touches(reads)) continue;
      const columns = terms.map((term) => (isKnownCollation(term.collation) ? term.column : -1));
      // Only SQLite can work out an expression or an extension's collation, so all changes to such an index clash.
      const mark = (row: Row) => (columns.includes(-1) ? `u${name}` : valueMark(`u${name}`, row, columns));
      if (before) this.#put(mark(before), true);
      if (after) this.#put(mark(after), false);
    }
    for (const reference of table.references) {
      if (!touches(reference.childColumns)) continue;
      if (before) this.#put(childMark(reference, before), true);
      if (after) this.#put(childMark(reference, after), true);
    }
    for (const reference of table.referencedBy) {
      if (!touches(reference.parentColumns)) continue;
      if (before) this.#put(parentMark(reference, before), true);
      if (after) this.#put(parentMark(reference, after), false);
    }
    for (const read of table.guardReads) this.#put(`r${read.id}`, true);
    if (table.readByGuard) this.#put(`w${table.id}`, true);
  }

  #put(mark: string | null, lasting: boolean): void {
    if (mark !== null && (lasting || !this.others.has(mark))) this.others.set(mark, lasting);
  }
}

export function childMark({ target, childColumns }: Reference, row: Row): string | null {
  return valueMark(`c${target}`, row, childColumns);
}

function parentMark({ target, parentColumns }: Reference, row: Row): string | null {
  return valueMark(`p${target}`, row, parentColumns);
}

/** Equal for values that any built-in collation or affinity can make equal. NULL equals nothing, and has no mark. */
function valueMark(prefix: string, row: Row, columns: number[]): string | null {
  let text = '';
  for (const column of columns) {
    let value = row[column];
    if (value === null || value === undefined) return null;
    if (typeof value === 'string') {
      value = value.trim();
      if (/^[-+]?\d{1,19}$/.test(value)) value = BigInt(value);
      else if (Number.isFinite(Number(value))) value = Number(value);
    }
    text += `:${identity(value, 'NOCASE')}`;
  }
  return prefix + (text.length > MAX_PLAIN_MARK ? hash('sha256', text, 'base64') : text);
}
