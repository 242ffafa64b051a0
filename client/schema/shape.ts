import { tokenize } from '../sqlite/sql.ts';
import { foldCase } from '../sqlite/value.ts';
import type { SchemaObject } from './objects.ts';

/** Equal for two statements that differ only in spacing, comments, quoting and the case of names. */
export function canonical(sql: string): string {
  return tokenize(sql)
    .map(({ text, name, start, end }) => (text[0] === "'" ? sql.slice(start, end) : name))
    .join(' ');
}

/** The objects that can change a merge's verdict: the synced tables, with their unique indexes and triggers. */
export function shapeOf(objects: SchemaObject[], members: string[]): Map<string, string> {
  const synced = new Set(members.map(foldCase));
  return new Map(
    objects
      .filter(
        ({ type, table, sql }) => synced.has(foldCase(table)) && (type !== 'index' || /^CREATE UNIQUE/i.test(sql)),
      )
      .map(({ type, name, sql }) => [`${type} ${foldCase(name)}`, canonical(sql)]),
  );
}

/** How `ours` differs from `theirs`, one phrase for each object. */
export function differences(ours: Map<string, string>, theirs: Map<string, string>): string[] {
  return [...new Set([...theirs.keys(), ...ours.keys()])].flatMap((name) => {
    if (ours.get(name) === theirs.get(name)) return [];
    if (!ours.has(name)) return [`the ${name} is missing`];
    return theirs.has(name)
      ? [`the ${name} is "${ours.get(name)}" here and "${theirs.get(name)}" in the store`]
      : [`the ${name} is new`];
  });
}
