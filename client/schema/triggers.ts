import { listAt, type Token, tokenize } from '../sqlite/sql.ts';
import { foldCase } from '../sqlite/value.ts';
import type { SchemaObject } from './objects.ts';
import { refuseLocalIn } from './read-table.ts';
import type { Table } from './table.ts';

/** One of the application's triggers, and what it can do to a merge. */
export interface Trigger extends SchemaObject {
  /** The synced table that it is on, if any. */
  on: Table | undefined;
  /** The synced tables that it writes. Those writes arrive as captures and must not happen twice. */
  writes: Table[];
  /** True if it writes something that is not synced, such as a full-text index. */
  keeps: boolean;
  /** Each RAISE that refuses a write. A trigger with one is a guard. */
  raises: { start: number; end: number; message: string | null }[];
  /** True for a guard that reads nothing but synced rows, so that all replicas get one verdict from it. */
  judges: boolean;
  /** Where the SQL goes on after the trigger's name. */
  afterName: number;
}

const VOLATILE_WORDS = new Set(["'now'", "'localtime'", "'utc'", 'current_time', 'current_date', 'current_timestamp']);
const VOLATILE_CALLS = new Set(['random', 'randomblob', 'changes', 'total_changes', 'last_insert_rowid']);
const TIME_CALLS = new Set(['date', 'time', 'datetime', 'julianday', 'unixepoch', 'strftime']);

/** Classifies the triggers, and notes on each table what its guards read. */
export function readTriggers(objects: SchemaObject[], tables: Map<string, Table>): Trigger[] {
  const relations = new Map(
    objects.filter(({ type }) => type === 'table' || type === 'view').map((object) => [foldCase(object.name), object]),
  );
  return objects
    .filter((object) => object.type === 'trigger')
    .map((object) => {
      const tokens = tokenize(object.sql);
      const on = tables.get(foldCase(object.table));
      const targets = targetsOf(tokens);
      const raises = raisesOf(object.sql, tokens);
      if (on && tokens[3].text !== 'after' && targets.some((name) => tables.has(name))) on.staleImages = true;
      let judges = false;
      if (on && raises.length > 0) {
        const { read, names } = expand(tokens, relations);
        judges =
          !read.some(isVolatile) && names.every((name) => tables.has(name) || relations.get(name)?.type === 'view');
        const reads = names.flatMap((name) => tables.get(name) ?? []);
        for (const table of [on, ...reads]) refuseLocalIn(table, read, `the guard trigger ${object.name} reads it`);
        for (const table of judges ? reads : []) {
          table.readByGuard = true;
          if (!on.guardReads.includes(table)) on.guardReads.push(table);
        }
      }
      return {
        ...object,
        on,
        writes: targets.flatMap((name) => tables.get(name) ?? []),
        keeps: targets.some((name) => !tables.has(name)),
        raises,
        judges,
        // sqlite_schema holds `CREATE TRIGGER name`, without TEMP, IF NOT EXISTS or a schema.
        afterName: tokens[2].end,
      };
    });
}

/** The table that each statement of the body writes. */
function targetsOf(tokens: Token[]): string[] {
  return tokens.flatMap(({ text }, i) => {
    if ((text !== 'begin' && text !== ';') || !['insert', 'replace', 'update', 'delete'].includes(tokens[i + 1]?.text))
      return [];
    const next = tokens[i + 2].text === 'or' ? i + 4 : i + 2;
    return [tokens[tokens[i + 1].text === 'update' ? next : next + 1].name];
  });
}

function raisesOf(sql: string, tokens: Token[]): Trigger['raises'] {
  return tokens.flatMap((token, i) => {
    if (token.text !== 'raise' || tokens[i + 1]?.text !== '(') return [];
    const { items, close } = listAt(tokens, i + 1);
    const [[action], message] = items;
    // After the write, RAISE(IGNORE) only ends the trigger.
    if (action.text === 'ignore' && tokens[3].text === 'after') return [];
    const text =
      message?.length === 1 ? sql.slice(message[0].start + 1, message[0].end - 1).replaceAll("''", "'") : null;
    return [{ start: token.start, end: tokens[close].end, message: text }];
  });
}

/** The relations that a trigger selects from, through any views, with all the tokens on the way. */
function expand(tokens: Token[], relations: Map<string, SchemaObject>): { read: Token[]; names: string[] } {
  const read = [...tokens];
  const names: string[] = [];
  for (let i = 1; i < read.length; i++) {
    const { name, text } = read[i];
    const before = read[i - 1].text;
    const selected = ['from', 'join', ',', 'in'].includes(before) || (before === '.' && read[i - 2].name === 'main');
    if (!selected || text[0] === "'" || read[i - 2]?.text === 'delete' || names.includes(name)) continue;
    const relation = relations.get(name);
    if (relation || name.startsWith('sqlite_') || name.startsWith('pragma_')) names.push(name);
    if (relation?.type === 'view') read.push(...tokenize(relation.sql));
  }
  return { read, names };
}

function isVolatile({ text }: Token, i: number, tokens: Token[]): boolean {
  if (tokens[i + 1]?.text !== '(') return VOLATILE_WORDS.has(text);
  if (!TIME_CALLS.has(text)) return VOLATILE_CALLS.has(text);
  // With no time given, these functions take the current one.
  const [time = []] = listAt(tokens, i + 1).items.slice(text === 'strftime' ? 1 : 0);
  return time.length === 0;
}
