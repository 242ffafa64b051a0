import type { Schema } from './schema.ts';
import { isNumbered, type Table } from './table.ts';

export interface TableReport {
  name: string;
  /** The primary key's columns. A table with none syncs as a multiset of rows. */
  key: string[];
  /** True if SQLite assigns the key, so that a row can be renumbered. */
  renumbered: boolean;
  counters: string[];
  localColumns: string[];
  /** What can set a concurrent transaction aside. */
  constraints: string[];
  /** Numeric columns whose names suggest that concurrent changes should add up. */
  possibleCounters: string[];
}

/** What syncs and what does not. */
export interface SchemaReport {
  tables: TableReport[];
  unsynced: { name: string; reason: string }[];
}

const COUNTER_NAME =
  /(^|_|[a-z](?=[A-Z]))(count|qty|quantity|stock|balance|votes|likes|views|hits|points|credits|score)(_|$)/i;

export function reportOn(schema: Schema): SchemaReport {
  const tables = schema.tables.map((table): TableReport => {
    const names = (chosen: Table['columns']) => chosen.map((column) => column.name);
    const guards = schema.triggers.filter((trigger) => trigger.on === table && trigger.judges);
    return {
      name: table.name,
      key: names(table.key.map((column) => table.columns[column])),
      renumbered: isNumbered(table),
      counters: names(table.columns.filter((column) => column.counter)),
      localColumns: table.localColumns,
      constraints: [
        ...table.uniques
          .filter((unique) => !unique.primary)
          .map(({ terms }) => `UNIQUE (${terms.map((term) => term.sql).join(', ')})`),
        ...table.references
          .filter((reference) => reference.enforced)
          .map(({ parent }) => `FOREIGN KEY to ${parent.name}`),
        ...table.referencedBy
          .filter((reference) => reference.enforced)
          .map(({ child }) => `FOREIGN KEY from ${child.name}`),
        ...(/\bCHECK\s*\(/i.test(table.sql) ? ['CHECK'] : []),
        ...guards.map(({ name }) => `trigger ${name}`),
      ],
      possibleCounters: names(
        table.columns.filter(
          ({ name, counter, numeric, watched }) => numeric && !counter && !watched && COUNTER_NAME.test(name),
        ),
      ).filter(() => table.key.length > 0),
    };
  });
  const mute = schema.triggers.filter(({ on, raises, judges }) => on && raises.length > 0 && !judges);
  const reason = 'a guard trigger that reads the time, chance or unsynced data: it checks local writes, but no merge';
  return { tables, unsynced: [...schema.unsynced, ...mute.map(({ name }) => ({ name, reason }))] };
}
