/** Releases up to 0.2.0 forget a row's birth at the horizon. After that, only its values can find the row. */
import { birthOf } from '../apply/births.ts';
import { columnIndex } from '../schema/read-table.ts';
import type { Table } from '../schema/table.ts';
import type { Connection } from '../sqlite/connection.ts';
import { exactText, type Row } from '../sqlite/value.ts';
import { ViewReader, viewOf } from './diff.ts';

/**
 * Looks up a row of the file's table `held` among those of the stream's `table` that have no birth and that `admits` lets in. It gives a number
 * only if one row alone has these values.
 */
export function lookalikesIn(
  db: Connection,
  table: Table,
  held: Table,
  admits: (number: bigint) => boolean,
): (row: Row | undefined) => bigint | undefined {
  const content = held.columns
    .map((column, mine) => ({ ...column, mine, theirs: columnIndex(table, column.name) }))
    .filter(({ numbers, volatile, counter, theirs }) => theirs >= 0 && !numbers && !volatile && !counter);
  const numbers = new Map<string, bigint | undefined>();
  for (const row of content.length > 0 ? new ViewReader(db, table, viewOf('main', table)).rows() : []) {
    const number = row[table.key[0]] as bigint;
    if (!admits(number) || birthOf(db, table, number)) continue;
    const text = exactText(content.map(({ theirs }) => row[theirs]));
    numbers.set(text, numbers.has(text) ? undefined : number);
  }
  return (row) => row && numbers.get(exactText(content.map(({ mine }) => row[mine])));
}
