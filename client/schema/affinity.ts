/** SQLite converts a value to its column's affinity as it stores it. CAST goes further: it makes 0 of any text. */
import type { Connection } from '../sqlite/connection.ts';
import type { Row } from '../sqlite/value.ts';
import { steadyDefault, type Table } from './table.ts';

const AFFINITIES = { integer: /int/i, text: /char|clob|text/i, blob: /blob|^$/i, real: /real|floa|doub/i };

export function affinityOf(type: string): string {
  return Object.entries(AFFINITIES).find(([, pattern]) => pattern.test(type))?.[0] ?? 'numeric';
}

/** SQL for what a column of this type stores of `value`. */
export function withAffinity(value: string, type: string): string {
  const affinity = /^any$/i.test(type) ? 'blob' : affinityOf(type);
  if (affinity === 'blob') return value;
  if (affinity === 'text') return `iif(typeof(${value}) = 'blob', ${value}, CAST(${value} AS TEXT))`;
  const number = `CAST(${value} AS NUMERIC)`;
  const whole = `CAST(${number} AS INTEGER)`;
  const stored = affinity === 'real' ? `CAST(${value} AS REAL)` : `iif(${whole} = ${number}, ${whole}, ${number})`;
  return `iif(${number} = ${value}, ${stored}, ${value})`;
}

/** The row that the table holds after an insert of this one. A default that would differ between replicas is NULL. */
export function asStored(db: Connection, { columns }: Table, row: Row): Row {
  const given = columns.map((column, i) => `${row[i] === undefined ? steadyDefault(column) : '?'} AS c${i}`);
  return db.row(
    `SELECT ${columns.map(({ type }, i) => withAffinity(`c${i}`, type))} FROM (SELECT ${given})`,
    row.filter((value) => value !== undefined),
  ) as Row;
}
