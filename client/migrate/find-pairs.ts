/**
 * A row without a key is named by its values, so a change to it deletes it and inserts another. Taken apart, the insert
 * would bring back a row that another replica has deleted. So the author finds out which new row is made of which old
 * one, and the two travel side by side.
 */
import { type Captured, type Effect, effectOf } from '../capture/net.ts';
import { type View, ViewReader, viewOf } from '../reconcile/diff.ts';
import { isLoose, type Table } from '../schema/table.ts';
import type { Connection } from '../sqlite/connection.ts';
import { exactText, type Row, same } from '../sqlite/value.ts';
import { CANDIDATES, mostAlike } from './resemblance.ts';

export type Paired = Effect & Pick<Captured, 'paired'>;
export type IsOld = (table: Table, column: number) => boolean;

export function oldValues(table: Table, row: Row, isOld: IsOld): string {
  return exactText(row.map((value, i) => (isOld(table, i) ? (value ?? null) : null)));
}

/** Pairs the rows of one table that differ only in its new columns. */
export function* pairedByValues(effects: Iterable<Effect>, isOld: IsOld): Generator<Paired> {
  const deletes = new Map<string, Effect[]>();
  for (const effect of effects) {
    const { table, before, after } = effect;
    if (!isLoose(table, (before ?? after) as Row)) {
      yield effect;
      continue;
    }
    const values = oldValues(table, (before ?? after) as Row, isOld);
    const held = deletes.get(values) ?? [];
    if (before) {
      held.push(effect);
      deletes.set(values, held);
    } else yield* held.length > 0 ? [held.pop() as Effect, { ...effect, paired: true }] : [effect];
  }
  for (const held of deletes.values()) yield* held;
}

/** True if some rows are gone and others have come, by the values in these columns. */
export function hasNewValues(db: Connection, table: Table, earlier: View, columns: number[]): boolean {
  const select = (view: View, n: number) =>
    `SELECT ${columns.map((i) => `quote(${view.columns[i]?.('a')}) AS c${i}`)}, ${n} AS n FROM ${view.from} AS a`;
  const sums = `SELECT sum(n) AS n FROM (${select(earlier, -1)} UNION ALL ${select(viewOf('live', table), 1)})
    GROUP BY ${columns.map((i) => `c${i} COLLATE BINARY`)}`;
  return !!db.row(`SELECT min(n) < 0 AND max(n) > 0 FROM (${sums})`)?.[0];
}

/** True if rows have moved into the gaps between the old rowids, as they do when a table is filled anew. */
export function isRenumbered(db: Connection, table: Table, earlier: View): boolean {
  const { rowid } = table;
  return !!db.row(`SELECT 1 FROM ${viewOf('live', table).from} AS a
    WHERE a.${rowid} < (SELECT max(${rowid}) FROM ${earlier.from})
    AND NOT EXISTS (SELECT 1 FROM ${earlier.from} AS b WHERE b.${rowid} = a.${rowid}) LIMIT 1`);
}

/** Pairs the rows of a table that was changed in place, where each keeps its rowid. */
export function* pairedByRowid(db: Connection, table: Table, earlier: View): Generator<Paired> {
  const live = viewOf('live', table);
  const rows = (view: View, other: View, presence: string) =>
    inOrder(
      db,
      table,
      view,
      `${presence} (SELECT 1 FROM ${other.from} AS b WHERE b.${table.rowid} = a.${table.rowid})`,
    );
  for (const row of rows(earlier, live, 'NOT EXISTS')) yield effectOf(table, row, null);
  yield* sideBySide(table, rows(earlier, live, 'EXISTS'), rows(live, earlier, 'EXISTS'), 0);
  for (const row of rows(live, earlier, 'NOT EXISTS')) yield effectOf(table, null, row);
}

/** Pairs the rows of a table that was rebuilt, which keeps their order. */
export function pairedByOrder(db: Connection, table: Table, earlier: View): Generator<Paired> {
  const live = viewOf('live', table);
  const [was, now] = [earlier, live].map(({ from }) => Number(db.row(`SELECT count(*) FROM ${from}`)?.[0]));
  return sideBySide(table, inOrder(db, table, earlier), inOrder(db, table, live), Math.max(0, was - now));
}

function inOrder(db: Connection, table: Table, view: View, condition = '1'): Generator<Row> {
  return new ViewReader(db, table, view).rows(`${condition} ORDER BY a.${table.rowid}`);
}

/** `left` of the old rows have no new one. Which they are is judged by how the rows look. */
function* sideBySide(table: Table, olds: Generator<Row>, news: Iterable<Row>, left: number): Generator<Paired> {
  const ahead: Row[] = [];
  try {
    for (const row of news) {
      while (ahead.length <= Math.min(left, CANDIDATES)) {
        const { value, done } = olds.next();
        if (done) break;
        ahead.push(value);
      }
      const skipped = ahead.splice(0, ahead.length > 1 ? mostAlike(row, ahead) : 0);
      left -= skipped.length;
      for (const old of skipped) yield effectOf(table, old, null);
      const old = ahead.shift();
      if (old?.every((value, i) => same(value, row[i]))) continue;
      if (old) yield effectOf(table, old, null);
      yield { ...effectOf(table, null, row), paired: old !== undefined };
    }
    for (const rest of [ahead, olds]) for (const old of rest) yield effectOf(table, old, null);
  } finally {
    olds.return(undefined);
  }
}
