/**
 * A row without a key is named by its values, so a change to it deletes it and inserts another. Taken apart, the insert
 * would bring back a row that another replica has deleted. So the author finds out which new row is made of which old
 * one, and the two travel side by side.
 */
import { kindFor, Logged } from '../capture/log.ts';
import { type Captured, type Effect, effectOf } from '../capture/net.ts';
import { isCaptureTrigger } from '../capture/triggers.ts';
import { type View, ViewReader, viewOf } from '../reconcile/diff.ts';
import { isLoose, type Table } from '../schema/table.ts';
import type { Connection } from '../sqlite/connection.ts';
import { exactText, type Row, same } from '../sqlite/value.ts';
import { CANDIDATES, mostAlike, resemblance } from './resemblance.ts';

export type Paired = Effect & Pick<Captured, 'paired'>;
export interface Comparison {
  effects(): IteratorObject<Paired>;
  /** False if a pair may be of two different rows. */
  isSure: boolean;
}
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

/** How a table was changed: by updates, as capture has seen; on its old page with its old rowids; or by a rebuild. */
function mannerOf(db: Connection, old: Table, table: Table, earlier: View): 'updated' | 'in place' | 'rebuilt' {
  const page = (database: string, { name }: Table) =>
    db.row(`SELECT rootpage FROM ${database}.sqlite_master WHERE type = 'table' AND name = ?`, [name])?.[0];
  // A rebuilt table can land on its old page.
  if (page('main', old) !== page('live', table) || isRenumbered(db, table, earlier)) return 'rebuilt';
  // The tool's captures are still in the log as it is committed. An update is a delete with an insert right after it.
  const [deleted, inserted] = [Logged.delete, Logged.insert].map((logged) => kindFor(old, logged));
  const onlyUpdates = `SELECT sum(a.kind = ${deleted} AND b.kind IS ${inserted}) = nullif(min(sum(a.kind = ${deleted}), sum(a.kind = ${inserted})), 0)
    FROM live._tidemark_log AS a LEFT JOIN live._tidemark_log AS b ON b.id = a.id + 1`;
  const isWatched = db
    .all<{ name: string }>("SELECT name FROM live.sqlite_master WHERE type = 'trigger' AND tbl_name = ?", [table.name])
    .some(isCaptureTrigger);
  return isWatched && db.row(onlyUpdates)?.[0] ? 'updated' : 'in place';
}

/** True if rows have moved into the gaps between the old rowids, as they do when a table is filled anew. */
function isRenumbered(db: Connection, table: Table, earlier: View): boolean {
  const { rowid } = table;
  return !!db.row(`SELECT 1 FROM ${viewOf('live', table).from} AS a
    WHERE a.${rowid} < (SELECT max(${rowid}) FROM ${earlier.from})
    AND NOT EXISTS (SELECT 1 FROM ${earlier.from} AS b WHERE b.${rowid} = a.${rowid}) LIMIT 1`);
}

/**
 * Pairs the rows of a table whose values in the `shared` columns have changed. A tool that fills a table anew may put its
 * rows in another order, so their places count only if their values bear them out. Failing that, both sides are sorted.
 */
export function pairRows(db: Connection, old: Table, table: Table, earlier: View, shared: number[]): Comparison {
  const manner = mannerOf(db, old, table, earlier);
  const byPlace = () =>
    manner === 'rebuilt' ? pairedByOrder(db, table, earlier, []) : pairedByRowid(db, table, earlier);
  if (manner === 'updated' || isBorneOut(db, earlier, shared, byPlace())) return { effects: byPlace, isSure: true };
  const { steady = [], changed = [] } = Object.groupBy(shared, (i) =>
    hasNewValues(db, table, earlier, [i]) ? 'changed' : 'steady',
  );
  const byValues = () => pairedByOrder(db, table, earlier, [...steady, ...changed]);
  if (!isBorneOut(db, earlier, shared, byValues())) return { effects: byPlace, isSure: false };
  // In place, an update may as well have passed the steady values from row to row.
  return { effects: byValues, isSure: manner === 'rebuilt' };
}

/** True if the columns in which every pair is alike are enough to tell the old rows apart. */
function isBorneOut(db: Connection, earlier: View, shared: number[], effects: Iterable<Paired>): boolean {
  let [alike, old] = [shared, [] as Row];
  for (const { before, after, paired } of effects) {
    old = before ?? old;
    if (paired) alike = alike.filter((i) => old[i] === null || resemblance([old[i]], [after?.[i]]) > 0);
  }
  const kinds = (columns: number[]) => {
    const values = columns.map((i) => `quote(${earlier.columns[i]?.('a')})`);
    return db.row(`SELECT count(*) FROM (SELECT DISTINCT ${['1', ...values]} FROM ${earlier.from} AS a)`)?.[0];
  };
  return alike.length === shared.length || kinds(alike) === kinds(shared);
}

/** Pairs the rows of a table that was changed in place, where each keeps its rowid. */
function* pairedByRowid(db: Connection, table: Table, earlier: View): Generator<Paired> {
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

/** Pairs the rows as they come, sorted by these columns and then by rowid. */
function pairedByOrder(db: Connection, table: Table, earlier: View, sorted: number[]): Generator<Paired> {
  const live = viewOf('live', table);
  const [was, now] = [earlier, live].map(({ from }) => Number(db.row(`SELECT count(*) FROM ${from}`)?.[0]));
  const [olds, news] = [earlier, live].map((view) => inOrder(db, table, view, '1', sorted));
  return sideBySide(table, olds, news, Math.max(0, was - now));
}

function inOrder(db: Connection, table: Table, view: View, condition: string, sorted: number[] = []): Generator<Row> {
  const terms = [...sorted.map((i) => `${view.columns[i]?.('a')} COLLATE NOCASE`), `a.${table.rowid}`];
  return new ViewReader(db, table, view).rows(`${condition} ORDER BY ${terms}`);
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
