/**
 * SQLite keeps no record of a rename, and tools often rename by copying into a new table. So renames are told from the
 * data: something that is gone, and something new that holds the same values.
 */
import { type Rename, renamed } from '../schema/definition.ts';
import { isOurs } from '../schema/objects.ts';
import type { Settings } from '../schema/settings.ts';
import type { Connection } from '../sqlite/connection.ts';
import { quote } from '../sqlite/sql.ts';
import { foldCase } from '../sqlite/value.ts';

interface Column {
  name: string;
  type: string;
  pk: number;
}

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

const among = (names: Iterable<string>, name: string) => [...names].find((other) => foldCase(other) === foldCase(name));
const namesOf = (columns: Column[]) => columns.map(({ name }) => name);

/** `db` has the old schema as `main`, and the new one as `live`. */
export function findRenames(db: Connection, settings: Settings): Rename[] {
  const [before, after] = [tablesOf(db, 'main'), tablesOf(db, 'live')];
  const exists = (sql: string) => db.row(`SELECT 1 FROM (${sql}) LIMIT 1`) !== undefined;
  const select = (database: string, table: string, columns: string[]) =>
    `SELECT ${columns.map(quote)} FROM ${database}.${quote(table)}`;
  const added = new Set(after.keys().filter((name) => !among(before.keys(), name)));
  const renames: Rename[] = [];
  for (const [table, columns] of before) {
    const successor =
      among(after.keys(), table) ??
      [...added].find((other) => {
        const shared = namesOf(columns).filter((name) => among(namesOf(after.get(other) ?? []), name));
        const alike = shared.length === columns.length;
        // Local data has no rows to go by on other replicas, and must not start to sync under a new name.
        if (among(settings.local, table) || !exists(select('main', table, namesOf(columns)))) return alike;
        const key = namesOf(columns.filter(({ name, pk }) => pk && shared.includes(name)));
        const named = key.length > 0 ? key : shared;
        return (
          shared.length * 2 >= columns.length &&
          exists(`${select('main', table, named)} INTERSECT ${select('live', other, named)}`)
        );
      });
    if (successor === undefined) continue;
    if (added.delete(successor)) renames.push({ table, to: successor });

    const now = after.get(successor) ?? [];
    const fresh = new Set(now.filter(({ name }) => !among(namesOf(columns), name)));
    const key = namesOf(columns.filter(({ name, pk }) => pk && among(namesOf(now), name)));
    columns.forEach(({ name, type }, position) => {
      if (among(namesOf(now), name)) return;
      const hasValues = exists(`${select('main', table, [name])} WHERE ${quote(name)} IS NOT NULL`);
      const match = [...fresh].find((other) => {
        if (!hasValues || among(settings.local, `${table}.${name}`))
          return other === now[position] && other.type === type;
        return !exists(
          `${select('main', table, [...key, name])} EXCEPT ${select('live', successor, [...key, other.name])}`,
        );
      });
      if (match && fresh.delete(match)) renames.push({ table, column: name, to: match.name });
    });
  }
  return renames;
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
