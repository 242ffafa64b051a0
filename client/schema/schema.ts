import { TidemarkError } from '../../protocol/errors.ts';
import type { Connection } from '../sqlite/connection.ts';
import { foldCase } from '../sqlite/value.ts';
import { isOurs, listObjects, type SchemaObject } from './objects.ts';
import { readTable } from './read-table.ts';
import { linkReferences } from './references.ts';
import { Names, type Settings } from './settings.ts';
import type { Table } from './table.ts';
import { readTriggers, type Trigger } from './triggers.ts';

export interface Schema {
  /** The synced tables, by id. */
  tables: Table[];
  byName: Map<string, Table>;
  triggers: Trigger[];
  /** The application's objects, oldest first, without the tables that a virtual table makes for itself. */
  objects: SchemaObject[];
  /** The tables that do not sync, and why. */
  unsynced: { name: string; reason: string }[];
}

/** Reads the application's schema. `members` names the store's tables by id; without it, all that can sync do. */
export function readSchema(db: Connection, settings: Settings, members?: string[]): Schema {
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
    counters: new Names('counters', settings.counters),
    local: new Names('local', settings.local),
  };

  const unsynced: Schema['unsynced'] = [];
  const synced: SchemaObject[] = [];
  for (const object of objects.filter(({ type }) => type === 'table')) {
    const { name } = object;
    if (context.local.find(name))
      unsynced.push({ name, reason: `declared local${looseEnds(db, name, context.local)}` });
    else if (kinds.get(name)?.type === 'virtual')
      unsynced.push({ name, reason: 'a virtual table: each replica keeps its own' });
    else if (members && !members.includes(name)) unsynced.push({ name, reason: 'not part of the store' });
    else synced.push(object);
  }
  if (members) synced.sort((a, b) => members.indexOf(a.name) - members.indexOf(b.name));

  const tables = synced.map((object, id) => readTable(context, id, object, kinds.get(object.name)?.wr === 1));
  const byName = new Map(tables.map((table) => [foldCase(table.name), table]));
  if (!members) {
    context.local.refuseUnmatched();
    context.counters.refuseUnmatched();
  }
  linkReferences(db, byName, new Set(unsynced.map(({ name }) => foldCase(name))), settings);
  for (const table of tables) refuseBadCounters(table);
  return { tables, byName, triggers: readTriggers(objects, byName), objects, unsynced };
}

/** A merge reads and writes no local table, so it cannot keep that table's foreign keys. */
function looseEnds(db: Connection, name: string, local: Names): string {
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
