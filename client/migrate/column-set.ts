import type { Definition } from '../schema/definition.ts';
import type { Names } from '../schema/names.ts';
import { shapeOf } from '../schema/shape.ts';
import { foldCase } from '../sqlite/value.ts';

/** Columns that were listed under some layout, by their names now. */
export class ColumnSet {
  readonly #names = new Map<string, Set<string>>();

  constructor(names: Names, layout: string, listed: Iterable<[table: string, columns: Iterable<string>]>) {
    for (const [written, some] of listed) {
      const { table, columns } = names.follow(layout, written, [...some]);
      this.#names.set(
        foldCase(table),
        new Set([...(this.#names.get(foldCase(table)) ?? []), ...columns.map(foldCase)]),
      );
    }
  }

  /** All that a definition has. */
  static of(names: Names, definition: Definition): ColumnSet {
    const listed = [...shapeOf(definition)].map(([table, { columns }]): [string, Iterable<string>] => [
      table,
      columns.keys(),
    ]);
    return new ColumnSet(names, definition.layout, listed);
  }

  get isEmpty(): boolean {
    return this.#names.size === 0;
  }

  hasTable(table: string): boolean {
    return this.#names.has(foldCase(table));
  }

  has(table: string, column: string): boolean {
    return this.#names.get(foldCase(table))?.has(foldCase(column)) ?? false;
  }
}
