/**
 * SQLite keeps no record of a rename, and tools often rename by copying into a new table. The best evidence is the tool's
 * statements, and the capture triggers, which SQLite rewrites. Failing those, a rename is something that is gone and
 * something new that holds the same values, or stands in the same place.
 */
import type { Definition } from '../schema/definition.ts';
import { PREFIX } from '../schema/objects.ts';
import { lists } from '../schema/settings.ts';
import type { Connection } from '../sqlite/connection.ts';
import { quote, tokenize } from '../sqlite/sql.ts';
import { foldCase } from '../sqlite/value.ts';
import { type Alteration, fateOf } from './statements.ts';

export interface Column {
  name: string;
  type: string;
  pk: number;
}

export const among = (names: Iterable<string>, name: string) =>
  [...names].find((other) => foldCase(other) === foldCase(name));
export const namesOf = (columns: Column[]) => columns.map(({ name }) => name);

/** Its connection has the old schema as `main`, and the new one as `live`. */
export class Evidence {
  readonly #db: Connection;
  readonly #from: Definition;
  readonly #alterations: Alteration[];

  constructor(db: Connection, from: Definition, alterations: Alteration[]) {
    this.#db = db;
    this.#from = from;
    this.#alterations = alterations;
  }

  isLocal(name: string): boolean {
    return lists(this.#from.settings.local, name);
  }

  /** Its name now, by the triggers or the statements. */
  tableName(table: string): string {
    return this.#trigger(table, '*')?.table ?? fateOf(this.#alterations, table) ?? table;
  }

  columnName(table: string, columns: Column[], column: string): string {
    const tokens = tokenize(this.#trigger(table, 'insert')?.sql ?? '');
    const logged = tokens.filter((_, i) => tokens[i - 1]?.text === '.' && tokens[i - 2].text === 'new');
    const synced = namesOf(columns).filter((name) => !this.isLocal(`${table}.${name}`));
    const byTrigger = logged.length === synced.length ? logged[synced.indexOf(column)]?.name : undefined;
    return byTrigger ?? fateOf(this.#alterations, table, column) ?? column;
  }

  /** True if a new table seems to carry on one that is gone. */
  isCopy(table: string, columns: Column[], other: string, theirs: Column[]): boolean {
    const shared = namesOf(columns).filter((name) => among(namesOf(theirs), name));
    const types = (some: Column[]) => `${some.map(({ type }) => type)}`;
    // Local data must not start to sync under a new name, so less is proof enough.
    if (this.isLocal(table) && fateOf(this.#alterations, table) !== null)
      return shared.length * 2 >= columns.length || types(theirs).startsWith(types(columns));
    if (!this.#exists(select('main', table, namesOf(columns)))) return shared.length === columns.length;
    const key = namesOf(columns.filter(({ name, pk }) => pk && shared.includes(name)));
    const named = key.length > 0 ? key : shared;
    return (
      shared.length * 2 >= columns.length &&
      this.#exists(`${select('main', table, named)} INTERSECT ${select('live', other, named)}`)
    );
  }

  /** The one among the `fresh` columns that seems to carry on the column at `position`, which is gone. */
  heirOf(
    table: string,
    columns: Column[],
    position: number,
    successor: string,
    now: Column[],
    fresh: Set<string>,
  ): string | undefined {
    const { name, type } = columns[position];
    const key = namesOf(columns.filter((column) => column.pk && among(namesOf(now), column.name)));
    const hasValues = this.#exists(`${select('main', table, [name])} WHERE ${quote(name)} IS NOT NULL`);
    const holdsValues = (other: string) =>
      !this.#exists(`${select('main', table, [...key, name])} EXCEPT ${select('live', successor, [...key, other])}`);
    const copy = hasValues ? [...fresh].find(holdsValues) : undefined;
    if (copy !== undefined || fateOf(this.#alterations, table, name) === null) return copy;

    // Its place is the first new column after the last one that was before it and is still there.
    const isThere = (column: Column) => among(namesOf(now), column.name);
    const previous = columns.slice(0, position).findLast(isThere);
    const next = now.slice(previous ? namesOf(now).indexOf(isThere(previous) as string) + 1 : 0);
    const placed = next.find((column) => fresh.has(column.name) || among(namesOf(columns), column.name));
    if (!placed || !fresh.has(placed.name) || placed.type !== type) return undefined;
    // ALTER TABLE adds only at the end, so in a table that was not rebuilt a new name further up is a rename.
    const page = (database: string, owner: string) =>
      this.#db.row(`SELECT rootpage FROM ${database}.sqlite_master WHERE name = ?`, [owner])?.[0];
    const inPlace = columns.slice(position).some(isThere) && page('main', table) === page('live', successor);
    return !hasValues || inPlace || this.isLocal(`${table}.${name}`) ? placed.name : undefined;
  }

  #trigger(table: string, role: string): { table: string; sql: string } | undefined {
    const id = this.#from.members.findIndex((name) => foldCase(name ?? '') === foldCase(table));
    const sql = `SELECT tbl_name AS "table", sql FROM live.sqlite_master WHERE type = 'trigger' AND name GLOB ?`;
    return this.#db.get(sql, [`${PREFIX}${id}_${role}`]);
  }

  #exists(sql: string): boolean {
    return this.#db.row(`SELECT 1 FROM (${sql}) LIMIT 1`) !== undefined;
  }
}

function select(database: string, table: string, columns: string[]): string {
  return `SELECT ${columns.map(quote)} FROM ${database}.${quote(table)}`;
}
