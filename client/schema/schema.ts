import { TidemarkError } from '../../protocol/errors.ts';
import type { Connection } from '../sqlite/connection.ts';
import { foldCase } from '../sqlite/value.ts';
import { isJournal } from './journal.ts';
import { isOurs, listObjects, type SchemaObject } from './objects.ts';
import { readTable } from './read-table.ts';
import { linkReferences } from './references.ts';
import { Listed, type Settings } from './settings.ts';
import type { Table } from './table.ts';
import { readTriggers, type Trigger } from './triggers.ts';

export const NEW_TABLE = 'new: it joins the store with the next sync';

export interface Schema {
  /** The synced tables. */
  tables: Table[];
  byId: Map<number, Table>;
  byName: Map<string, Table>;
  triggers: Trigger[];
  /** The application's objects, oldest first, without the tables that a virtual table makes for itself. */
  objects: SchemaObject[];
  /** The tables that do not sync, and why. */
  unsynced: { name: string; reason: string }[];
}

/** Reads the application's schema. `members` names the store's tables by id; without it, all that can sync do. `strict` refuses a setting that names nothing. */
export function readSchema(db: Connection, settings: Settings, members?: (string | null)[], strict = false): Schema {
  const ids = new Map(members?.map((name, id) => [foldCase(name ?? ''), id]));
  const kinds = new Map(
    db
      .all<{ name: string; type: string; wr: number }>(
        "SELECT name, type, wr FROM pragma_table_list WHERE schema = 'main'",
      )
      .map((kind) => [kind.name, kind]),
  );
  const objects = listObjects(db).filter((object) => !isOurs(object) && kinds.get(object.table)?.type !== 'shadow');
  const context = {
    db,
    objects: new Map(objects.filter(({ type }) => type !== 'trigger').map((object) => [foldCase(object.name), object])),
    counters: new Listed('counters', settings.counters),
    local: new Listed('local', settings.local),
  };

  const unsynced: Schema['unsynced'] = [];
  const synced: SchemaObject[] = [];
  for (const object of objects.filter(({ type }) => type === 'table')) {
    const { name } = object;
    if (context.local.find(name))
      unsynced.push({ name, reason: `declared local${looseEnds(db, name, context.local)}` });
    else if (kinds.get(name)?.type === 'virtual')
      unsynced.push({ name, reason: 'a virtual table: each replica keeps its own' });
    else if (isJournal(settings, name))
      unsynced.push({ name, reason: "a migration tool's journal: each replica keeps its own" });
    else if (members && !ids.has(foldCase(name))) unsynced.push({ name, reason: NEW_TABLE });
    else synced.push(object);
  }

  const tables = synced.map((object, i) =>
    readTable(context, ids.get(foldCase(object.name)) ?? i, object, kinds.get(object.name)?.wr === 1),
  );
  const byName = new Map(tables.map((table) => [foldCase(table.name), table]));
  if (strict) {
    context.local.refuseUnmatched();
    context.counters.refuseUnmatched();
  }
  // A new table may be an old one under another name, so links to it wait until the change is recorded.
  const local = unsynced.filter(({ reason }) => reason !== NEW_TABLE).map(({ name }) => foldCase(name));
  linkReferences(db, byName, new Set(local), settings, { strict, hasNew: local.length < unsynced.length });
  for (const table of tables) refuseBadCounters(table);
  const byId = new Map(tables.map((table) => [table.id, table]));
  return { tables, byId, byName, triggers: readTriggers(objects, byName), objects, unsynced };
}

/** A merge reads and writes no local table, so it cannot keep that table's foreign keys. */
function looseEnds(db: Connection, name: string, local: Listed): string {
  const parents = db
    .all<{ table: string }>('SELECT DISTINCT "table" FROM pragma_foreign_key_list(?, \'main\')', [name])
    .map(({ table }) => table)
    .filter((table) => !local.find(table));
  if (parents.length === 0) return '';
  return `; its foreign key to ${parents.join(' and ')} follows neither a renumbering nor another replica's delete`;
}

function refuseBadCounters(table: Table): void {
  table.columns.forEach(({ name, counter, numbers }, i) => {
    if (counter && (table.key.length === 0 || table.key.includes(i) || numbers)) {
      const why = table.key.length === 0 ? 'the table has no primary key' : 'it is part of a key';
      throw new TidemarkError('settings', `${table.name}.${name} cannot be a counter: ${why}.`);
    }
  });
}
