/**
 * Reads the statements that a migration tool runs on the application's handle. They are the only sure evidence of a
 * rename, and SQLite refuses to drop a column that a trigger names, so capture has to make way for that.
 */
import { isCaptureTrigger } from '../capture/triggers.ts';
import type { Rename } from '../schema/definition.ts';
import { listObjects } from '../schema/objects.ts';
import type { Connection } from '../sqlite/connection.ts';
import type { Driver } from '../sqlite/handle.ts';
import { type Token, tokenize } from '../sqlite/sql.ts';
import { foldCase } from '../sqlite/value.ts';

/** A table or column gets another name, or with `to` null is dropped. Names are case folded, and as of that statement. */
export interface Alteration extends Omit<Rename, 'to'> {
  to: string | null;
}

export function alterationsIn(sql: string): Alteration[] {
  if (!/\b(alter|drop)\b/i.test(sql)) return [];
  const tokens = tokenize(sql);
  return tokens.flatMap(({ text }, i) =>
    (text === 'alter' || text === 'drop') && tokens[i + 1]?.text === 'table'
      ? (alterationOf(text, tokens.slice(i + 2, i + 10)) ?? [])
      : [],
  );
}

function alterationOf(verb: string, rest: Token[]): Alteration | undefined {
  const skip = (word: string) => rest[0]?.text === word && rest.shift() !== undefined;
  const name = () => rest.shift()?.name ?? '';
  if (skip('if')) skip('exists');
  let table = name();
  if (skip('.')) table = name();
  if (verb === 'drop') return { table, to: null };
  const action = name();
  if (action === 'rename' && skip('to')) return { table, to: name() };
  skip('column');
  const column = name();
  if (action === 'drop') return { table, column, to: null };
  return action === 'rename' && skip('to') ? { table, column, to: name() } : undefined;
}

/** What the alterations make of a table or column: its last name, or null if they drop it. */
export function fateOf(alterations: Alteration[], table: string, column?: string): string | null {
  let [tableName, columnName] = [foldCase(table), column && foldCase(column)];
  for (const { table, column, to } of alterations) {
    if (table !== tableName || (column !== undefined && column !== columnName)) continue;
    // A table that is dropped may be made again, which says nothing about its columns.
    if (to === null) return column === undefined && columnName !== undefined ? columnName : null;
    if (column === undefined) tableName = to;
    else columnName = to;
  }
  return columnName ?? tableName;
}

/** Runs the tool, and adds to `alterations` what it asks of `handle`. `db` is the engine's connection. */
export async function watchStatements<T>(
  handle: Driver,
  db: Connection,
  alterations: Alteration[],
  run: () => T,
): Promise<Awaited<T>> {
  const { exec, prepare } = handle;
  // A read on the handle would make its transaction fail where it should wait, when another process is writing.
  const triggers = listObjects(db).filter(isCaptureTrigger);
  const observe = (sql: string) => {
    for (const alteration of alterationsIn(sql)) {
      if (alteration.column !== undefined && alteration.to === null) {
        for (const { name, table } of triggers)
          if (fateOf(alterations, table) === alteration.table) exec.call(handle, `DROP TRIGGER IF EXISTS main.${name}`);
      }
      alterations.push(alteration);
    }
  };
  const own = Object.getOwnPropertyDescriptors(handle);
  for (const [name, method] of Object.entries({ exec, prepare })) {
    const value = (sql: unknown, ...rest: unknown[]) => {
      if (typeof sql === 'string') observe(sql);
      return Reflect.apply(method, handle, [sql, ...rest]);
    };
    Object.defineProperty(handle, name, { value, configurable: true, writable: true });
  }
  try {
    return await run();
  } finally {
    for (const name of ['exec', 'prepare']) {
      if (own[name]) Object.defineProperty(handle, name, own[name]);
      else Reflect.deleteProperty(handle, name);
    }
  }
}
