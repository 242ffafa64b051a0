import { PREFIX } from '../schema/objects.ts';
import { mentions } from '../schema/read-table.ts';
import { type Column, isNumbered, type Table, type Unique } from '../schema/table.ts';
import { clauses, joined, quote, source, tokenize } from '../sqlite/sql.ts';
import { foldCase } from '../sqlite/value.ts';
import { kindFor, Logged, valueColumns } from './log.ts';

/** These take any value. An expression made of them needs no guard, and a guard can hide a collision. */
const TOTAL_FUNCTIONS = new Set(
  'lower upper trim ltrim rtrim substr replace coalesce ifnull nullif iif cast date'.split(' '),
);

/** The capture triggers of one table, by name. They are plain SQL that any SQLite from 3.37 on can run. */
export function captureTriggers(table: Table): Map<string, string> {
  const { columns } = table;
  const into = (width: number) =>
    `INSERT INTO _tidemark_log(kind, day, stamp, chance, ${valueColumns(width).join(', ')})`;
  const head = (kind: number) => `${kindFor(table, kind)}, julianday(), total_changes(), random()`;
  const log = (kind: number, values: string[]) =>
    `${into(values.length)} VALUES (${head(kind)}, ${values.join(', ')});`;
  const whole = (image: string) => columns.map((column) => `${image}.${quote(column.name)}`);
  const sparse = (image: string) =>
    whole(image).map((value, i) => (columns[i].watched ? value : `CASE WHEN ${differs(columns[i])} THEN ${value} END`));
  const changed = (some: Column[]) => joined(some.map(differs), 'OR');

  const keyColumns = table.key.map((column) => columns[column]);
  // A row that gets another key, or has none, is another row afterwards.
  const keyless = table.integerKey ? [] : keyColumns.map((column) => `NEW.${quote(column.name)} IS NULL`);
  const rekeyed = keyColumns.length === 0 ? '1' : joined([changed(keyColumns), ...keyless], 'OR');

  const names = columns.map((column) => quote(column.name)).join(', ');
  const threatened = (others: string) =>
    collisions(table).map(
      (condition) =>
        `${into(columns.length)} SELECT ${head(Logged.threatened)}, ${names} FROM ${quote(table.name)} AS _tidemark_t WHERE ${condition}${others};`,
    );
  const watched = columns.filter((column) => column.watched).map(differs);
  if (table.rowid && !table.integerKey) watched.push(`NEW.${table.rowid} <> OLD.${table.rowid}`);

  const triggers = new Map<string, string>();
  const add = (role: string, event: string, when: string | null, body: string[]) => {
    const name = `${PREFIX}${table.id}_${role}`;
    const condition = when ? ` WHEN ${when}` : '';
    triggers.set(
      name,
      `CREATE TRIGGER ${name} ${event} ON ${quote(table.name)}${condition} BEGIN\n${body.join('\n')}\nEND`,
    );
  };
  add('insert', 'AFTER INSERT', null, [log(Logged.insert, whole('NEW'))]);
  add('delete', 'AFTER DELETE', null, [log(Logged.delete, whole('OLD'))]);
  add('rekey', 'AFTER UPDATE', `${rekeyed} AND ${changed(columns)}`, [
    log(Logged.delete, whole('OLD')),
    ...(isNumbered(table) ? [log(Logged.supplied, [`NEW.${table.rowid}`])] : []),
    log(Logged.insert, whole('NEW')),
  ]);
  if (keyColumns.length > 0) {
    add('update', 'AFTER UPDATE', `NOT ${rekeyed} AND ${changed(columns)}`, [
      log(Logged.old, sparse('OLD')),
      log(Logged.new, sparse('NEW')),
    ]);
  }
  const exists = collisions(table).map(
    (condition) => `EXISTS (SELECT 1 FROM ${quote(table.name)} AS _tidemark_t WHERE ${condition})`,
  );
  add('displace', 'BEFORE INSERT', joined(exists, 'OR'), threatened(''));
  // A row does not displace itself. One with no key could be taken for its twin, and one that a cascade edits ahead of
  // its insert would look replaced.
  const identity = table.rowid ? [table.rowid] : keyColumns.map((column) => quote(column.name));
  const itself = identity.map((name) => `${name} = OLD.${name} COLLATE BINARY`);
  add('displace_update', 'BEFORE UPDATE', joined(watched, 'OR'), threatened(` AND NOT (${joined(itself, 'AND')})`));
  if (isNumbered(table)) {
    // Before the insert, a rowid that SQLite has yet to assign reads as -1.
    add('supplied', 'BEFORE INSERT', `NEW.${table.rowid} <> -1`, [log(Logged.supplied, [`NEW.${table.rowid}`])]);
  }
  return triggers;
}

export function isCaptureTrigger({ name }: { name: string }): boolean {
  return /^_tidemark_\d+_\w+$/.test(name);
}

/** IS NOT alone would use the column's collation, and take 1 for 1.0. */
function differs({ name, untyped }: Column): string {
  const [before, after] = [`OLD.${quote(name)}`, `NEW.${quote(name)}`];
  const bytes = `${after} IS NOT ${before} COLLATE BINARY`;
  return untyped ? `(${bytes} OR typeof(${after}) <> typeof(${before}))` : bytes;
}

/** For each unique key, a condition that finds the row that NEW collides with. Finding too many is harmless. */
function collisions(table: Table): string[] {
  const conditions = table.uniques.map((unique) => collision(table, unique));
  if (table.rowid) {
    const match = `${table.rowid} = NEW.${table.rowid}`;
    conditions.push(table.integerKey ? match : `NEW.${table.rowid} <> -1 AND ${match}`);
  }
  return conditions;
}

function collision(table: Table, { terms, where }: Unique): string {
  const incoming = ({ name, fallback }: Pick<Column, 'name' | 'fallback'>) =>
    fallback === null ? `NEW.${quote(name)}` : `coalesce(NEW.${quote(name)}, ${fallback})`;
  const filter = where === null ? [] : [`(${unqualified(table, where)})`];
  const matches = terms.map(({ sql, column, collation }) => {
    if (column >= 0) return `${sql} = ${incoming(table.columns[column])} COLLATE ${quote(collation)}`;
    const row = [...table.columns, ...table.generatedColumns.map((name) => ({ name, fallback: null }))]
      .map((one) => `${incoming(one)} AS ${quote(one.name)}`)
      .join(', ');
    const guards = mayThrow(sql) ? guardsOf(table, where) : [];
    const guarded = guards.reduceRight((then, when) => `CASE WHEN ${when} THEN ${then} END`, sql);
    return `(${sql}) = (SELECT ${guarded} FROM (SELECT ${row})) COLLATE ${quote(collation)}`;
  });
  return [...filter, ...matches].join(' AND ');
}

function mayThrow(sql: string): boolean {
  return tokenize(sql).some(({ text }, i, tokens) => {
    const next = tokens[i + 1]?.text;
    return (text === '-' && next === '>') || (next === '(' && /^\w/.test(text) && !TOTAL_FUNCTIONS.has(text));
  });
}

/**
 * A BEFORE trigger sees rows that the index's filter, or a CHECK for valid JSON, keeps from the index's expression.
 * So it asks those first, unless they read an integer key, which has no value yet.
 */
function guardsOf(table: Table, where: string | null): string[] {
  const checks = clauses(tokenize(table.sql), 'check')
    .filter((check) => mentions(check, 'json_valid'))
    .map((check) => `(${source(table.sql, check)}) IS NOT 0`);
  const key = table.integerKey ? table.columns[table.key[0]].name : undefined;
  return [...checks, ...(where === null ? [] : [where])]
    .filter((guard) => key === undefined || !mentions(tokenize(guard), key))
    .map((guard) => unqualified(table, guard));
}

/** A partial index may name its table before a column; the trigger knows the table by an alias. */
function unqualified(table: Table, sql: string): string {
  return tokenize(sql).reduceRight((text, token, i, tokens) => {
    const qualifies = tokens[i + 1]?.text === '.' && [foldCase(table.name), 'main'].includes(token.name);
    return qualifies ? text.slice(0, token.start) + text.slice(tokens[i + 1].end) : text;
  }, sql);
}
