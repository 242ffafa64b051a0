import { type Definition, type Rename, renamed } from '../schema/definition.ts';
import { isOurs } from '../schema/objects.ts';
import { beyond, type Settings } from '../schema/settings.ts';
import type { Connection } from '../sqlite/connection.ts';
import { foldCase } from '../sqlite/value.ts';
import { among, type Column, Evidence, namesOf } from './evidence.ts';
import type { Alteration } from './statements.ts';

function tablesOf(db: Connection, database: string): Map<string, Column[]> {
  const tables = db.all<{ name: string }>(
    "SELECT name FROM pragma_table_list WHERE schema = ? AND type = 'table' AND name NOT LIKE 'sqlite\\_%' ESCAPE '\\'",
    [database],
  );
  return new Map(
    tables
      .filter((table) => !isOurs(table))
      .map(({ name }) => [
        name,
        db.all<Column>('SELECT name, type, pk FROM pragma_table_info(?, ?)', [name, database]),
      ]),
  );
}

export interface Renames {
  renames: Rename[];
  /** The new names of local tables and columns whose old names are in use again. */
  local: string[];
}

/** `db` has the old schema as `main`, and the new one as `live`. */
export function findRenames(db: Connection, from: Definition, alterations: Alteration[]): Renames {
  const [before, after] = [tablesOf(db, 'main'), tablesOf(db, 'live')];
  const evidence = new Evidence(db, from, alterations);
  const added = new Map([...after].filter(([name]) => !among(before.keys(), name)));
  const found: Renames = { renames: [], local: [] };
  const known = [...before].filter(([table]) => from.objects.some(({ name }) => foldCase(name) === foldCase(table)));
  // What was seen to be renamed has first call on the new names.
  const stated = new Map(known.map(([table]) => [table, among(added.keys(), evidence.tableName(table))]));
  for (const name of stated.values()) added.delete(name ?? '');
  for (const [table, columns] of known) {
    const [kept, moved] = [among(after.keys(), table), stated.get(table)];
    if (kept && moved && evidence.isLocal(table)) found.local.push(moved);
    const successor = kept ?? moved ?? [...added].find((other) => evidence.isCopy(table, columns, ...other))?.[0];
    if (successor === undefined) continue;
    added.delete(successor);
    if (!kept) found.renames.push({ table, to: successor });

    const now = after.get(successor) ?? [];
    const fresh = new Set(namesOf(now).filter((name) => !among(namesOf(columns), name)));
    const named = columns.map(({ name }) => among(fresh, evidence.columnName(table, columns, name)));
    for (const name of named) fresh.delete(name ?? '');
    // Local columns choose first, since a wrong guess would send their values.
    const rank = ([, { name }]: [number, Column]) => Number(!evidence.isLocal(`${table}.${name}`));
    for (const [position, { name }] of [...columns.entries()].sort((a, b) => rank(a) - rank(b))) {
      const stays = among(namesOf(now), name);
      if (stays && named[position] && evidence.isLocal(`${table}.${name}`))
        found.local.push(`${successor}.${named[position]}`);
      const to = stays
        ? undefined
        : (named[position] ?? evidence.heirOf(table, columns, position, successor, now, fresh));
      if (to === undefined) continue;
      fresh.delete(to);
      found.renames.push({ table, column: name, to });
    }
  }
  return found;
}

/** The settings, for the same tables and columns under their new names. */
export function renameSettings(settings: Settings, renames: Rename[]): Settings {
  const follow = (entry: string) => {
    const text = foldCase(entry.trim());
    const table = renames
      .map((rename) => rename.table)
      .find((name) => text === foldCase(name) || text.startsWith(`${foldCase(name)}.`));
    if (table === undefined) return entry;
    const column = entry.trim().slice(table.length + 1);
    return renamed(renames, table) + (column && `.${renamed(renames, table, column)}`);
  };
  const references = Object.fromEntries(
    Object.entries(settings.references).map(([from, to]) => [follow(from), follow(to)]),
  );
  return { ...settings, counters: settings.counters.map(follow), local: settings.local.map(follow), references };
}

/** The settings whose names no migration of the store's has changed. */
export function neverRenamed(settings: Settings, { lineage }: Definition): Settings {
  return lineage.reduce((left, { renames }) => beyond(left, beyond(left, renameSettings(left, renames))), settings);
}
