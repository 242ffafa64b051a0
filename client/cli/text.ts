// How names, values and quantities are shown to people.
import { toHex } from '../../protocol/codec.ts';
import type { Values } from '../index.ts';

/** What can move the cursor, recolour the terminal or reorder a line. Another device chose these names and values. */
const UNSAFE = /[\p{Cc}\p{Bidi_Control}\p{Zl}\p{Zp}]/gu;
const NAMED: Record<string, string> = { '\n': '\\n', '\r': '\\r', '\t': '\\t' };
const MAX_VALUE_LENGTH = 60;

/** The escapes are JSON's, so this also keeps a line of JSON valid. */
export function printable(text: string): string {
  return text.replace(UNSAFE, (char) => NAMED[char] ?? `\\u${char.charCodeAt(0).toString(16).padStart(4, '0')}`);
}

export function count(amount: number, noun: string): string {
  return `${amount.toLocaleString('en')} ${noun}${amount === 1 ? '' : 's'}`;
}

function scaled(amount: number, units: [name: string, size: number][]): string {
  const [name, size] = units.findLast(([, size]) => Math.abs(amount) >= size) ?? units[0];
  return `${Number((amount / size).toFixed(1))} ${name}`;
}

const BYTE_UNITS = ['B', 'KiB', 'MiB', 'GiB', 'TiB'].map((name, power): [string, number] => [name, 1024 ** power]);
export const TIME_UNITS = { ms: 1, s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };

export const size = (bytes: number): string => scaled(bytes, BYTE_UNITS);
export const duration = (ms: number): string => scaled(ms, Object.entries(TIME_UNITS)).replace(/ m$/, ' min');

/** Another device chose the time, so it may be beyond what a Date holds. */
export function moment(ms: number): string {
  return (new Date(ms).toJSON() ?? 'unknown').replace('T', ' ').replace(/\.\d+Z$/, ' UTC');
}

/** As SQL would write it. A long one is cut; `--json` has all of it. */
export function literal(value: Values[string]): string {
  if (value === null) return 'NULL';
  if (typeof value === 'number' || typeof value === 'bigint') return `${value}`;
  const isText = typeof value === 'string';
  const text = isText ? value.replaceAll("'", "''") : toHex(value.subarray(0, MAX_VALUE_LENGTH));
  const shown = `${isText ? '' : 'x'}'${text.slice(0, MAX_VALUE_LENGTH).toWellFormed()}`;
  return text.length > MAX_VALUE_LENGTH ? `${shown}…' (${size(Buffer.byteLength(value))})` : `${shown}'`;
}

export function nameRow(table: string, key: Values): string {
  return [table, ...Object.entries(key).map(([column, value]) => `${column} = ${literal(value)}`)].join(', ');
}

/** Two versions of a row side by side: a line for each column outside the key, under the row's name. */
export function compareRows(
  name: string,
  key: Values,
  left: Values | null,
  right: Values | null,
  absent = '(no row)',
): string[][] {
  const cell = (values: Values | null, column: string) => {
    if (!values) return absent;
    return Object.hasOwn(values, column) ? literal(values[column]) : '';
  };
  const columns = Object.keys(left ?? right ?? {}).filter((column) => !Object.hasOwn(key, column));
  const lines = columns.map((column) => [column, cell(left, column), cell(right, column)]);
  const whole = ['', left ? '(the row)' : absent, right ? '(the row)' : absent];
  return (lines.length > 0 ? lines : [whole]).map((line, i) => [i === 0 ? name : '', ...line]);
}
