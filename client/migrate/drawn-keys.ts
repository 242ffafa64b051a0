/**
 * Each run of a tool draws its own random key for a row that it inserts, and the store keeps the row under one of them.
 * Such a value means that row wherever it stands, so it is followed in every column, with a foreign key or without.
 */
import type { History } from '../apply/history.ts';
import { outline } from '../schema/names.ts';
import type { Table } from '../schema/table.ts';
import { hasPlace } from '../seal/place.ts';
import type { Cells, Change } from '../seal/transaction.ts';
import { identity } from '../sqlite/value.ts';
import { Descent } from './descent.ts';

export type Key = string | Uint8Array;

/** True for a value that may be random. A fixed UUID passes too, and words do not. */
export function looksDrawn(value: unknown): value is Key {
  if (typeof value !== 'string') return value instanceof Uint8Array && value.length >= 8 && value.length <= 32;
  return /^[\w-]{16,64}$/.test(value) && !/^([a-z_-]+|[A-Z_-]+)$/.test(value);
}

/** The row's key, if that may be random and is not another row's. */
export function drawnKey({ key, references }: Table, cells: Cells): Key | undefined {
  const value = cells[key[0]];
  const isOwn = key.length === 1 && !references.some(({ childColumns }) => childColumns.includes(key[0]));
  return isOwn && looksDrawn(value) ? value : undefined;
}

/** A child can name a key in another case, if the key's collation allows. */
export function keyName(key: Key): string {
  return identity(key, 'NOCASE');
}

/** The keys that one author's rows have in the store. */
export class KeyTrail {
  readonly #descent: Descent;
  readonly #origin: number;
  readonly #basis: number;
  /** True if the author has seen every key that the store has settled on. */
  readonly isEmpty: boolean;

  constructor({ origin, basis }: { origin: number; basis: number }, history: History) {
    this.#descent = new Descent(history);
    this.#origin = origin;
    this.#basis = basis;
    this.isEmpty = this.#descent.rekeyedAt() <= basis;
  }

  /** The same array if it names no such key. */
  cells<T extends Cells>(cells: T): T {
    if (this.isEmpty) return cells;
    const followed = cells.map((cell) => (looksDrawn(cell) && this.#follow(cell, this.#basis)) || cell);
    return followed.some((cell, i) => cell !== cells[i]) ? (followed as T) : cells;
  }

  /** A delete of a row that the store may have under another key has no place, so that it is a conflict. */
  change(change: Change): Change {
    if (this.isEmpty || !hasPlace(change)) return change;
    const { table } = change;
    const key = change.after ? undefined : drawnKey(table, change.before as Cells);
    if (key && this.#follow(key, this.#basis) === null) {
      const names = table.columns.map(({ name }) => name);
      return { ...change, table: outline(table.name, names, [names[table.key[0]]]) };
    }
    const [before, after] = [change.before, change.after].map((cells) => cells && this.cells(cells));
    return before === change.before && after === change.after ? change : { ...change, before, after };
  }

  #follow(key: Key, since: number): Key | null {
    const next = this.#descent.nextKey(keyName(key), this.#origin, since);
    return next ? next.key && this.#follow(next.key, next.seq) : key;
  }
}
