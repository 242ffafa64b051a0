import { isDeepStrictEqual } from 'node:util';
import { foldCase } from '../sqlite/value.ts';
import { type Definition, keepsLocal, type Rename, renamed } from './definition.ts';
import type { Schema } from './schema.ts';
import { canRefuse, type Shape, shapeOf } from './shape.ts';
import { type Table, unlinked } from './table.ts';

/** A table that is known only by its names, as changes that were written under another layout give them. */
export function outline(name: string, columns: string[], key: string[]): Table {
  const positions = key.map((column) => columns.indexOf(column));
  return {
    id: -1,
    name,
    sql: '',
    columns: columns.map((column) => ({
      name: column,
      type: '',
      defaultSql: null,
      untyped: true,
      numeric: false,
      fallback: null,
      volatile: false,
      counter: false,
      watched: false,
      numbers: null,
    })),
    localColumns: [],
    generatedColumns: [],
    key: positions,
    keyCollations: positions.map(() => 'BINARY'),
    integerKey: false,
    rowid: null,
    uniques: [],
    ...unlinked(),
  };
}

/** Finds this file's tables and columns by the names that they had under any of the store's layouts. */
export class Names {
  readonly schema: Schema;
  /** This file's own. */
  readonly layout: string;
  readonly #own: Definition;
  readonly #store: Definition;
  readonly #lineage: Definition['lineage'];
  #shape: Shape | undefined;

  constructor(schema: Schema, own: Definition, store: Definition) {
    this.schema = schema;
    this.layout = own.layout;
    this.#own = own;
    // A file that has migrated ahead of the store reads its older segments through its own renames.
    const ahead =
      own.layout === store.layout
        ? []
        : own.lineage.filter((step) => !store.lineage.some((other) => isDeepStrictEqual(step, other)));
    this.#lineage = [...store.lineage, ...ahead];
    this.#store = store;
  }

  /** True if the store has tables or columns that this file has not yet migrated to. */
  get partial(): boolean {
    return this.layout !== this.#store.layout;
  }

  /** The same file, once the store has this definition. */
  under(store: Definition): Names {
    return new Names(this.schema, this.#own, store);
  }

  /** The names now of a table and its columns. */
  follow(layout: string, table: string, columns: string[]): { table: string; columns: string[] } {
    return this.#stepsFrom(layout).reduce(
      (names, { renames }) => ({
        table: renamed(renames, names.table),
        columns: names.columns.map((column) => renamed(renames, names.table, column)),
      }),
      { table, columns },
    );
  }

  /** True if the store has this table or column, whether or not this file does, or leaves it to each file. */
  storeHas(table: string, column?: string): boolean {
    if (this.isLocal(table, column)) return true;
    const shape = this.#tableShape(table);
    return shape !== undefined && (column === undefined || shape.columns.has(foldCase(column)));
  }

  isLocal(table: string, column?: string): boolean {
    return keepsLocal(this.#store, table, column);
  }

  canRefuse(table: string): boolean {
    const shape = this.#tableShape(table);
    return shape !== undefined && canRefuse(shape);
  }

  #stepsFrom(layout: string, detours = this.#store.detours ?? []): { renames: Rename[] }[] {
    if (layout === this.layout) return [];
    const start = this.#lineage.findLastIndex((step) => step.layout === layout);
    if (start >= 0) return this.#lineage.slice(start);
    const index = layout === this.#store.layout ? -1 : detours.findIndex((step) => step.layout === layout);
    return index < 0 ? [] : [detours[index], ...this.#stepsFrom(detours[index].from, detours.slice(0, index))];
  }

  #tableShape(table: string) {
    this.#shape ??= shapeOf(this.#store);
    return this.#shape.get(foldCase(table));
  }
}
