import { TidemarkError } from '../../protocol/errors.ts';
import type { Connection } from '../sqlite/connection.ts';
import { clauses, listAt, quote, source, type Token, tokenize } from '../sqlite/sql.ts';
import { foldCase, isKnownCollation } from '../sqlite/value.ts';
import type { SchemaObject } from './objects.ts';
import type { Listed } from './settings.ts';
import { hasConstantDefault } from './shape.ts';
import { type Table, type Unique, unlinked } from './table.ts';

/** SQLite allows 2,000 columns, and the log needs a few of its own. */
const MAX_COLUMNS = 1900;

interface ColumnInfo {
  name: string;
  type: string;
  notnull: number;
  dflt_value: string | null;
  pk: number;
  hidden: number;
}

interface Context {
  db: Connection;
  objects: Map<string, SchemaObject>;
  counters: Listed;
  local: Listed;
}

export function refuseLocal(table: string, column: string, why: string): never {
  throw new TidemarkError('settings', `${table}.${column} cannot stay local: ${why}.`);
}

/** Reads one table's columns, key and unique indexes. References and guards are linked in afterwards. */
export function readTable(context: Context, id: number, { name, sql }: SchemaObject, withoutRowid: boolean): Table {
  const infos = context.db.all<ColumnInfo>("SELECT * FROM pragma_table_xinfo(?, 'main')", [name]);
  const stored = infos.filter((info) => !info.hidden);
  const local = stored.filter((info) => context.local.find(name, info.name));
  const synced = stored.filter((info) => !local.includes(info));
  const taken = new Set(infos.map((info) => foldCase(info.name)));
  const rowid = withoutRowid ? null : ['rowid', '_rowid_', 'oid'].find((alias) => !taken.has(alias));
  if (synced.length > MAX_COLUMNS || rowid === undefined) {
    const why = rowid === undefined ? 'columns named rowid, _rowid_ and oid' : `over ${MAX_COLUMNS} columns`;
    throw new TidemarkError('settings', `${name} cannot sync: it has ${why}.`, { hint: 'Declare the table local.' });
  }
  const table: Table = {
    id,
    name,
    sql,
    columns: synced.map((info) => ({
      name: info.name,
      type: info.type,
      defaultSql: info.dflt_value,
      untyped: /^$|BLOB|ANY/i.test(info.type),
      numeric: /INT|REAL|FLOA|DOUB|NUM|DEC/i.test(info.type),
      fallback: info.notnull ? info.dflt_value : null,
      volatile: !hasConstantDefault(info.dflt_value),
      counter: context.counters.find(name, info.name) !== undefined,
      watched: false,
      numbers: null,
    })),
    localColumns: local.map((info) => info.name),
    generatedColumns: infos.filter((info) => info.hidden).map((info) => info.name),
    key: [],
    keyCollations: [],
    integerKey: false,
    rowid,
    uniques: [],
    ...unlinked(),
  };
  for (const info of local) {
    if (info.pk) refuseLocal(name, info.name, 'it is part of the primary key');
    if (info.notnull && info.dflt_value === null) refuseLocal(name, info.name, 'it is NOT NULL and has no default');
    if (!infos.some(({ pk }) => pk)) refuseLocal(name, info.name, 'the table has no primary key');
  }
  refuseLocalInExpressions(table);

  table.uniques = readUniques(context, table);
  const primary = table.uniques.find((unique) => unique.primary);
  table.key = primary?.terms.map((term) => term.column) ?? synced.flatMap((info, i) => (info.pk ? [i] : []));
  table.keyCollations = primary?.terms.map((term) => term.collation) ?? ['BINARY'];
  requireKnownCollations(table, table.keyCollations, 'its primary key');
  // Every primary key has an index, except the one that is the rowid.
  table.integerKey = !primary && table.key.length === 1;
  for (const column of [...table.key, ...table.uniques.flatMap((unique) => unique.reads)]) {
    table.columns[column].watched = true;
  }
  return table;
}

/** Rows are named and matched by their keys outside SQLite, where only its own collations are known. */
export function requireKnownCollations({ name }: Table, collations: string[], what: string): void {
  const unknown = collations.find((collation) => !isKnownCollation(collation));
  if (unknown === undefined) return;
  throw new TidemarkError('settings', `${name} cannot sync: ${what} has the collation ${unknown}.`, {
    hint: 'Use BINARY, NOCASE or RTRIM there, or declare the table local.',
  });
}

export function columnIndex(table: Table, name: string): number {
  return table.columns.findIndex((column) => foldCase(column.name) === foldCase(name));
}

/** Refuses if the tokens name one of the table's local columns. */
export function refuseLocalIn(table: Table, tokens: Token[], why: string): void {
  const column = table.localColumns.find((name) => mentions(tokens, name));
  if (column !== undefined) refuseLocal(table.name, column, why);
}

export function mentions(tokens: Token[], name: string): boolean {
  const folded = foldCase(name);
  return tokens.some((token) => token.name === folded && token.text[0] !== "'");
}

function refuseLocalInExpressions(table: Table): void {
  if (table.localColumns.length === 0) return;
  const tokens = tokenize(table.sql);
  refuseLocalIn(table, clauses(tokens, 'check').flat(), 'a CHECK constraint reads it');
  refuseLocalIn(table, clauses(tokens, 'as').flat(), 'a generated column reads it');
}

function readUniques({ db, objects }: Context, table: Table): Unique[] {
  const indexes = db.all<{ name: string; origin: string }>(
    `SELECT name, origin FROM pragma_index_list(?, 'main') WHERE "unique" ORDER BY name`,
    [table.name],
  );
  return indexes.map(({ name, origin }) => {
    const sql = objects.get(foldCase(name))?.sql ?? '';
    const tokens = tokenize(sql);
    const { items, close } = listAt(
      tokens,
      tokens.findIndex((token) => token.text === '('),
    );
    const where = tokens.slice(close + 2);
    const terms = db
      .all<{ name: string | null; coll: string }>("SELECT name, coll FROM pragma_index_xinfo(?, 'main') WHERE key", [
        name,
      ])
      .map((term, i) => ({
        sql: term.name === null ? source(sql, withoutOrder(items[i])) : quote(term.name),
        column: term.name === null ? -1 : columnIndex(table, term.name),
        collation: term.coll.toUpperCase(),
      }));
    const read = [...terms.flatMap((term) => tokenize(term.sql)), ...where];
    refuseLocalIn(table, read, `the unique index ${name} reads it`);
    const generated = table.generatedColumns.some((column) => mentions(read, column));
    return {
      name,
      primary: origin === 'pk',
      terms,
      where: where.length > 0 ? source(sql, where) : null,
      reads: table.columns.flatMap((column, i) => (generated || mentions(read, column.name) ? [i] : [])),
    };
  });
}

function withoutOrder(term: Token[]): Token[] {
  return ['asc', 'desc'].includes(term[term.length - 1].text) ? term.slice(0, -1) : term;
}
