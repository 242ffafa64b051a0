/** Changes travel by name. This finds their place in this file's tables, and keeps what has none. */
import { type Names, outline } from '../schema/names.ts';
import { columnIndex } from '../schema/read-table.ts';
import { isLoose, isNumbered, type Table } from '../schema/table.ts';
import { foldCase } from '../sqlite/value.ts';
import { Birth, type Cells, type Change } from './transaction.ts';

/** Where the columns of one table, as a segment names them, are in this file. */
export interface Placement {
  /** The table with just those columns, under today's names. */
  written: Table;
  table: Table | undefined;
  /** For each written column, its position in `table`, or -1. */
  positions: number[];
  /** For each written column, whether it is local in the store, so that its values go nowhere. */
  locals: boolean[];
}

export function placementOf(
  names: Names | null,
  layout: string,
  name: string,
  columns: string[],
  key: number[],
): Placement {
  const now = names?.follow(layout, name, columns) ?? { table: name, columns };
  const table = names?.schema.byName.get(foldCase(now.table));
  const written = outline(
    now.table,
    now.columns,
    key.map((i) => now.columns[i]),
  );
  const locals = now.columns.map((column) => !!names?.isLocal(now.table, column));
  return { written, table, locals, positions: now.columns.map((column) => (table ? columnIndex(table, column) : -1)) };
}

/** `change` is in terms of `written`. It stays so if it cannot be said in terms of the table. */
export function place(change: Change, { written, table, positions, locals }: Placement): Change {
  if (!table) return change;
  const move = (cells: Cells | null) => {
    if (!cells) return null;
    const moved: Cells = table.columns.map(() => undefined);
    positions.forEach((position, i) => {
      if (position >= 0) moved[position] = cells[i];
    });
    return moved;
  };
  const placed = { ...change, table, before: move(change.before), after: move(change.after) };
  if (!isWhole(placed)) return change;
  const rest = change.after?.map((cell, i) => (positions[i] < 0 && !locals[i] ? cell : undefined));
  if (!rest?.some((cell) => cell !== undefined)) return placed;
  const key = (change.before ?? change.after)?.map((cell, i) => (written.key.includes(i) ? cell : undefined)) ?? null;
  return { ...placed, stray: { ...change, before: key, after: rest, assigned: false } };
}

/** The change and its stray, side by side. An update of nothing but stray columns is just its stray. */
export function withStray<C extends Change>(change: C): (C | Change)[] {
  const { before, after, stray } = change;
  if (!stray) return [change];
  return before && after?.every((cell) => cell === undefined) ? [stray] : [change, stray];
}

/** What merging relies on in a change. */
export function isWhole({ table, before, after, assigned }: Change): boolean {
  const named = (before ?? after) as Cells;
  const { key, columns } = table;
  const number = named[key[0]];
  return (
    key.every((column) => named[column] !== undefined) &&
    (!table.integerKey || typeof number === 'bigint' || number instanceof Birth) &&
    (!assigned || (!before && isNumbered(table) && typeof number === 'bigint')) &&
    !(before && isLoose(table, before) && (after || before.includes(undefined))) &&
    columns.every(({ numbers }, i) => numbers || !(before?.[i] instanceof Birth || after?.[i] instanceof Birth))
  );
}

export function hasPlace({ table }: Pick<Change, 'table'>): boolean {
  return table.id >= 0;
}
