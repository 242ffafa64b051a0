import { foldCase } from './value.ts';

export function quote(name: string): string {
  return `"${name.replaceAll('"', '""')}"`;
}

export function literal(text: string): string {
  return `'${text.replaceAll("'", "''")}'`;
}

/** Joins conditions as a balanced tree, since SQLite limits an expression's depth to 1,000. */
export function joined(conditions: string[], operator: 'AND' | 'OR'): string {
  if (conditions.length <= 8) return `(${conditions.join(` ${operator} `)})`;
  const half = conditions.length >> 1;
  return `(${joined(conditions.slice(0, half), operator)} ${operator} ${joined(conditions.slice(half), operator)})`;
}

export interface Token {
  /** As written, so a quoted name never equals a keyword. Case is folded. */
  text: string;
  /** What it names, if it is read as a name: unquoted, case folded. */
  name: string;
  start: number;
  end: number;
}

const TOKEN =
  /--[^\n]*|\/\*[\s\S]*?(?:\*\/|$)|'[^']*(?:''[^']*)*'|"[^"]*(?:""[^"]*)*"|`[^`]*(?:``[^`]*)*`|\[[^\]]*\]|[\w$\u0080-\uffff]+|\S/g;

/** Splits SQL that SQLite has already accepted. Comments are left out. */
export function tokenize(sql: string): Token[] {
  const tokens: Token[] = [];
  for (const match of sql.matchAll(TOKEN)) {
    const text = foldCase(match[0]);
    if (text.startsWith('--') || text.startsWith('/*')) continue;
    const mark = text[0];
    const name = `'"\`[`.includes(mark) ? text.slice(1, -1).replaceAll(mark === '[' ? ']]' : mark + mark, mark) : text;
    tokens.push({ text, name, start: match.index, end: match.index + text.length });
  }
  return tokens;
}

/** The comma-separated items in the parentheses that open at `open`, and the position of the closing one. */
export function listAt(tokens: Token[], open: number): { items: Token[][]; close: number } {
  const items: Token[][] = [[]];
  let depth = 0;
  let close = open + 1;
  for (; close < tokens.length; close++) {
    const { text } = tokens[close];
    if (text === '(') depth++;
    if (text === ')' && depth-- === 0) break;
    if (text === ',' && depth === 0) items.push([]);
    else items[items.length - 1].push(tokens[close]);
  }
  return { items, close };
}

/** What is in the parentheses after each use of the keyword. */
export function clauses(tokens: Token[], keyword: string): Token[][] {
  return tokens.flatMap(({ text }, i) =>
    text === keyword && tokens[i + 1]?.text === '(' ? [tokens.slice(i + 2, listAt(tokens, i + 1).close)] : [],
  );
}

/** The SQL that a run of tokens covers. */
export function source(sql: string, tokens: Token[]): string {
  return sql.slice(tokens[0].start, tokens[tokens.length - 1].end);
}
