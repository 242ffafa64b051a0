import { hash } from 'node:crypto';
import type { Connection } from '../sqlite/connection.ts';
import { foldCase } from '../sqlite/value.ts';
import { type Journal, readJournal } from './journal.ts';
import type { SchemaObject } from './objects.ts';
import { readSchema, type Schema } from './schema.ts';
import { lists, onlyThose, type Settings, withSettings } from './settings.ts';
import { shapeOf, tableParts } from './shape.ts';

/** A table's new name, or with `column` a column's. `table` is the name that the table had before. */
export interface Rename {
  table: string;
  column?: string;
  to: string;
}

/** Where the runs of some migrations have written rows. A name is a `table` or a `table.column`, in folded case. */
export interface Rewrite {
  /** That of the last such run. */
  seq: number;
  /** The journal's count before and after. */
  from: number;
  to: number;
  /** The tables and columns that are new in them. */
  adds: string[];
  inserts: string[];
  updates: string[];
  deletes: string[];
}

/** One version of a store's schema, with all that replicas must agree on. */
export interface Definition {
  /** Equal for definitions under which merges go alike. Every segment says which layout it was written in. */
  layout: string;
  settings: Settings;
  /** The synced tables. A table's position is its id, which outlives a rename and is not used again. */
  members: (string | null)[];
  objects: SchemaObject[];
  journal: Journal;
  /** The layouts before this one, oldest first, each with the renames that lead to the next. */
  lineage: { layout: string; renames: Rename[] }[];
  /** The layouts that only void migrations led to, each with the renames that lead back to the layout `from`. */
  detours?: { layout: string; from: string; renames: Rename[] }[];
  /** The `seq` of the last migration that was not additive. */
  rebuiltSeq: number;
  /** The basis of the migration that led here. Its tool had seen no later row. */
  basis?: number;
  /** True once a migration has brought settings. From then on, none can take any away by leaving them out. */
  keepsSettings?: boolean;
  /** The counters that some run of a migration took for plain columns, so that nobody knows how much it added. */
  miscounted?: string[];
  /** The tables without a key whose rows are named by another order of columns than their statements have, in folded case. */
  orders?: [table: string, columns: string[]][];
  /** Decides which files must migrate before they go on, and no merge. */
  rewrites?: Rewrite[];
}

export function withLayout(definition: Omit<Definition, 'layout'>): Definition {
  const sorted = (map: Map<string, unknown>) => [...map].sort(([a], [b]) => (a < b ? -1 : 1));
  const text = JSON.stringify(sorted(shapeOf(definition)), (_, value) =>
    value instanceof Map ? sorted(value) : value,
  );
  return { ...definition, layout: hash('sha256', text, 'base64url').slice(0, 11) };
}

/** The same schema with more settings. */
export function underSettings(definition: Definition, more: Settings): Definition {
  const settings = withSettings(definition.settings, more);
  const members = definition.members.map((name) => (name === null || lists(settings.local, name) ? null : name));
  return withLayout({ ...definition, settings, members });
}

/** The settings that name something in the schema. */
export function inUse(settings: Settings, { objects }: Definition): Settings {
  const names = objects.flatMap(({ type, name, sql }) => {
    if (type !== 'table' || /^CREATE VIRTUAL/i.test(sql)) return [];
    return [name, ...tableParts(sql).columns.map(([first]) => `${name}.${first.name}`)];
  });
  return onlyThose(settings, (name) => lists(names, name));
}

/** True for a table or column that stays local although a replica that had not heard so has sent values for it. */
export function keepsLocal({ keepsSettings, settings }: Definition, table: string, column?: string): boolean {
  return !!keepsSettings && (lists(settings.local, table) || (!!column && lists(settings.local, `${table}.${column}`)));
}

/** The definition of the schema as the file has it now. Tables that `previous` knows keep their ids. */
export function define(
  db: Connection,
  settings: Settings,
  previous: Definition['members'] = [],
): { definition: Definition; schema: Schema } {
  const names = readSchema(db, settings).tables.map(({ name }) => name);
  const members = assignIds(names, previous);
  const schema = readSchema(db, settings, members);
  const journal = readJournal(db, schema.objects, settings);
  return {
    definition: withLayout({ settings, members, objects: schema.objects, journal, lineage: [], rebuiltSeq: 0 }),
    schema,
  };
}

export function assignIds(names: string[], previous: Definition['members']): Definition['members'] {
  const left = new Map(names.map((name) => [foldCase(name), name]));
  const kept = previous.map((old) => {
    const name = left.get(foldCase(old ?? '')) ?? null;
    left.delete(foldCase(old ?? ''));
    return name;
  });
  return [...kept, ...left.values()];
}

export function memberNames({ members }: Pick<Definition, 'members'>): string[] {
  return members.filter((name) => name !== null);
}

/** What a table, or one of its columns, is called after these renames. */
export function renamed(renames: Rename[], table: string, column?: string): string {
  const same = (a: string | undefined, b: string | undefined) => a === b || (!!a && !!b && foldCase(a) === foldCase(b));
  return renames.find((rename) => same(rename.table, table) && same(rename.column, column))?.to ?? column ?? table;
}

/** The renames that undo these. */
export function reversed(renames: Rename[]): Rename[] {
  return renames.map(({ table, column, to }) =>
    column === undefined ? { table: to, to: table } : { table: renamed(renames, table), column: to, to: column },
  );
}
