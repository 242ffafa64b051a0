/**
 * A shape is what can change a merge's verdict: the synced tables, with their synced columns, constraints, unique indexes
 * and triggers. It ignores spacing, comments, quoting, the case of names and the order of columns.
 */
import { listAt, type Token, tokenize } from '../sqlite/sql.ts';
import { foldCase } from '../sqlite/value.ts';
import type { Definition } from './definition.ts';

export interface TableShape {
  /** By name, each column's definition. */
  columns: Map<string, string>;
  /** The table's constraints and options, then its unique indexes and triggers. */
  rules: string[];
}

export type Shape = Map<string, TableShape>;

const CONSTRAINT_WORDS = ['constraint', 'primary', 'unique', 'check', 'foreign'];

function canonical(sql: string, tokens: Token[]): string {
  return tokens.map(({ text, name, start, end }) => (text[0] === "'" ? sql.slice(start, end) : name)).join(' ');
}

/** The parts of a CREATE TABLE statement. */
export function tableParts(sql: string): { columns: Token[][]; constraints: Token[][]; options: Token[] } {
  const tokens = tokenize(sql);
  const { items, close } = listAt(
    tokens,
    tokens.findIndex(({ text }) => text === '('),
  );
  const { columns = [], constraints = [] } = Object.groupBy(items, ([first]) =>
    CONSTRAINT_WORDS.includes(first.text) ? 'constraints' : 'columns',
  );
  return { columns, constraints, options: tokens.slice(close + 1) };
}

export function shapeOf({ objects, members, settings }: Pick<Definition, 'objects' | 'members' | 'settings'>): Shape {
  const byTable = Map.groupBy(objects, ({ table }) => foldCase(table));
  const folded = (names: string[]) => new Set(names.map((name) => foldCase(name.trim())));
  const [local, counters] = [folded(settings.local), folded(settings.counters)];
  const references = new Map(
    Object.entries(settings.references).map(([from, to]) => [foldCase(from.trim()), foldCase(to)]),
  );
  const shape: Shape = new Map();
  for (const name of members.flatMap((member) => (member === null ? [] : foldCase(member)))) {
    const {
      table: [table] = [],
      index = [],
      trigger = [],
    } = Object.groupBy(byTable.get(name) ?? [], ({ type }) => type);
    if (!table) continue;
    const { columns, constraints, options } = tableParts(table.sql);
    const synced = columns.flatMap(([first, ...rest]): [string, string][] => {
      const path = `${name}.${first.name}`;
      const notes = [
        counters.has(path) ? ' [counter]' : '',
        references.has(path) ? ` references ${references.get(path)}` : '',
      ];
      return local.has(path) ? [] : [[first.name, canonical(table.sql, rest) + notes.join('')]];
    });
    const attached = [...index.filter(({ sql }) => /^CREATE UNIQUE/i.test(sql)), ...trigger];
    const rules = [...constraints, options].filter((part) => part.length > 0).map((part) => canonical(table.sql, part));
    shape.set(name, {
      columns: new Map(synced),
      rules: [...rules, ...attached.map(({ sql }) => canonical(sql, tokenize(sql))).sort()],
    });
  }
  return shape;
}

export function hasConstantDefault(sql: string | null): boolean {
  return (
    sql === null || !tokenize(sql).some(({ text }, i, all) => text.startsWith('current_') || all[i + 1]?.text === '(')
  );
}

const words = (text: string) => tokenize(text).map((token) => token.text);

/** True for a column that can neither refuse a row that lacks it, nor differ in the value that such a row gets. */
function isHarmless(definition: string): boolean {
  const all = words(definition);
  const fallback = all.indexOf('default');
  if (all.some((word) => ['primary', 'unique', 'check', 'references', 'as'].includes(word))) return false;
  return fallback < 0 ? !all.includes('not') : hasConstantDefault(all.slice(fallback + 1).join(' '));
}

export function hasKey({ columns, rules }: TableShape): boolean {
  return [...columns.values(), ...rules].some((text) => words(text).includes('primary'));
}

/** The order of columns is no part of a layout, but it is of the name of a row without a key. */
export function reordersKeyless(from: Definition, to: Definition): boolean {
  const [before, after] = [from, to].map(shapeOf);
  return [...before].some(([name, table]) => {
    const next = after.get(name);
    return !!next && !hasKey(table) && `${[...table.columns.keys()]}` !== `${[...next.columns.keys()]}`;
  });
}

export function extendsTable(big: TableShape, small: TableShape): boolean {
  const added = [...big.columns].filter(([name]) => !small.columns.has(name));
  // A row without a key is named by all its values, so it cannot gain one unnoticed.
  const keyed = hasKey(small);
  return (
    `${big.rules}` === `${small.rules}` &&
    [...small.columns].every(([name, definition]) => big.columns.get(name) === definition) &&
    added.every(([, definition]) => keyed && isHarmless(definition))
  );
}

/** True if `big` is `small` with only additions that put no constraint or trigger on what `small` has. */
export function isAdditive(big: Shape, small: Shape): boolean {
  return [...new Set([...big.keys(), ...small.keys()])].every((name) => {
    const [table, old] = [big.get(name), small.get(name)];
    if (!table || old) return !!table && !!old && extendsTable(table, old);
    return [...table.columns.values(), ...table.rules].every((text) => {
      const all = words(text);
      const named = text.startsWith('create trigger')
        ? text
        : all.includes('references')
          ? text.slice(text.indexOf('references'))
          : '';
      return ![...small.keys()].some((other) => ` ${named} `.includes(` ${other} `));
    });
  });
}

/** True if a merge can refuse a write to this table. */
export function canRefuse({ columns, rules }: TableShape): boolean {
  return [...columns.values(), ...rules].some((text) =>
    words(text).some((word) => ['unique', 'check', 'references', 'trigger'].includes(word)),
  );
}

/** How `ours` differs from the store's, one phrase for each difference. */
export function differences(ours: Shape, theirs: Shape): string[] {
  const compare = <T>(
    a: Map<string, T>,
    b: Map<string, T>,
    label: (name: string) => string,
    both: (name: string, x: T, y: T) => string[],
  ) =>
    [...new Set([...b.keys(), ...a.keys()])].flatMap((name) => {
      const [x, y] = [a.get(name), b.get(name)];
      return x !== undefined && y !== undefined
        ? both(name, x, y)
        : [`${label(name)} is ${x === undefined ? 'missing here' : 'not in the store'}`];
    });
  const asMap = (rules: string[]) => new Map(rules.map((rule) => [rule, rule]));
  return compare(
    ours,
    theirs,
    (table) => `the table ${table}`,
    (table, x, y) => [
      ...compare(
        x.columns,
        y.columns,
        (column) => `the column ${table}.${column}`,
        (column, here, there) =>
          here === there ? [] : [`the column ${table}.${column} is "${here}" here and "${there}" in the store`],
      ),
      ...compare(
        asMap(x.rules),
        asMap(y.rules),
        (rule) => `"${rule}" on ${table}`,
        () => [],
      ),
    ],
  );
}
