import { numberName, rowName, type Table } from '../schema/table.ts';
import type { Row } from '../sqlite/value.ts';
import { FIRST_VALUE, Logged, type LogRow } from './log.ts';

export function kindOf(row: LogRow): number {
  return Number(row[1]) & 7;
}

export function imageOf(table: Table, row: LogRow): Row {
  return row.slice(FIRST_VALUE, FIRST_VALUE + table.columns.length);
}

export function nameOf(table: Table, row: LogRow): string {
  return kindOf(row) === Logged.supplied
    ? numberName(table, row[FIRST_VALUE] as bigint)
    : rowName(table, imageOf(table, row));
}

export function endsAWrite(row: LogRow): boolean {
  const kind = kindOf(row);
  return kind === Logged.insert || kind === Logged.delete || kind === Logged.new;
}
