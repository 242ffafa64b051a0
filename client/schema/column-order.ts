/**
 * A layout ignores the order of columns, so replicas can differ in it. But a row without a key is named by its values in
 * some order, and the history goes by those names. So every file takes that order from the store's definition.
 */
import { foldCase } from '../sqlite/value.ts';
import type { Definition } from './definition.ts';
import { columnIndex } from './read-table.ts';
import type { Schema } from './schema.ts';
import { hasKey, shapeOf, tableParts } from './shape.ts';
import type { Table } from './table.ts';

/** Gives each table that has its columns in another order than the store its {@link Table.storeOrder}. */
export function inOrderOf(schema: Schema, { objects, orders }: Definition): Schema {
  const statements = new Map(
    objects.flatMap(({ type, name, sql }) => (type === 'table' ? [[foldCase(name), sql]] : [])),
  );
  for (const [name, table] of schema.byName) {
    const [sql = table.sql, kept] = [statements.get(name), orders?.find(([other]) => other === name)?.[1]];
    const columns = kept ?? (sql === table.sql ? [] : tableParts(sql).columns.map(([first]) => first.name));
    const order = columns.map((column) => columnIndex(table, column)).filter((i) => i >= 0);
    const differs = order.length === table.columns.length && order.some((column, i) => column !== i);
    table.storeOrder = differs ? order : undefined;
  }
  return schema;
}

/** An additive migration brings its author's statements, and leaves the rows their names. This is its {@link Definition.orders}. */
export function keptOrders(current: Definition, next: Definition): Definition['orders'] {
  const [held, shape] = [new Map(current.orders), shapeOf(next)];
  const orders = [...shapeOf(current)].flatMap(([name, table]): [string, string[]][] => {
    const [was, now] = [held.get(name) ?? [...table.columns.keys()], shape.get(name)?.columns.keys() ?? []];
    return hasKey(table) || `${was}` === `${[...now]}` ? [] : [[name, was]];
  });
  return orders.length > 0 ? orders : undefined;
}

/** A table without a key as it would be with the store's order, for reading its rows by their columns' names. */
export function asInStore(table: Table): Table {
  const { key, columns, storeOrder } = table;
  if (key.length > 0 || !storeOrder) return table;
  return { ...table, columns: storeOrder.map((i) => columns[i]), storeOrder: undefined };
}
