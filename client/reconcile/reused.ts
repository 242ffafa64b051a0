/**
 * Releases up to 0.2.0 drop a row's birth at the horizon. For a file that returns from below such a horizon, only the rows
 * can tell whether a number may have gone to another: SQLite uses one again only if no higher one is in use.
 */
import { Rows } from '../apply/rows.ts';
import { changes } from '../capture/net.ts';
import type { Session } from '../replica/session.ts';
import { columnIndex } from '../schema/read-table.ts';
import { isAutoincrement, isNumbered, numberName, type Table } from '../schema/table.ts';
import { numberIn, type Transaction } from '../seal/transaction.ts';
import { quote } from '../sqlite/sql.ts';
import { foldCase, type Row, same } from '../sqlite/value.ts';
import type { Mirror } from './mirror.ts';

export const MAY_BE_REUSED = 'A row that it refers to has changed since, and may be another row under the same number.';

/** Call it before the file's rows are replaced. Returns the `local_seq` of those that edit such a row or give it a child. */
export function referringToReused(session: Session, mirror: Mirror, unsent: Transaction[]): Set<number> {
  if (unsent.length === 0) return new Set();
  const { pendings } = session;
  /** By a row's name, the columns that differ because the file has written them. */
  const edited = new Map<string, Set<number>>();
  for (const pending of pendings.values()) {
    for (const { table, name, before, after } of pendings.stepsOf(pending)) {
      if (!before || !after || !isNumbered(table)) continue;
      const columns = [...after.keys()].filter((column) => changes({ before, after }, column));
      edited.set(name, new Set([...(edited.get(name) ?? []), ...columns]));
    }
  }
  const tails = new Map<Table, Set<bigint>>();
  const isDoubtful = (parent: Table, number: bigint | undefined) => {
    if (!tails.has(parent)) tails.set(parent, changedTail(session, mirror, parent, edited));
    return number !== undefined && tails.get(parent)?.has(number);
  };
  const refers = (transaction: Transaction) =>
    transaction.changes.some(({ table, before, after }) =>
      table.columns.some(({ numbers }, column) => {
        const isNewKey = !before && numbers === table && table.key[0] === column;
        const cell = after && (table.key.includes(column) ? (before ?? after) : after)[column];
        return numbers && !isNewKey && isDoubtful(numbers, numberIn(cell));
      }),
    );
  return new Set(unsent.filter(refers).map(({ localSeq }) => localSeq));
}

/** The numbers of the rows that differ in the stream, above the highest that does not: that one has kept the rest in use. */
function changedTail(session: Session, mirror: Mirror, table: Table, edited: Map<string, Set<number>>): Set<bigint> {
  const { db, pendings, writer } = session;
  const changed = new Set<bigint>();
  const theirs = mirror.replica.schema.byName.get(foldCase(table.name));
  if (!theirs?.integerKey || isAutoincrement(table)) return changed;
  const streamRows = new Rows(mirror.db, theirs);
  const places = table.columns.map(({ name }) => columnIndex(theirs, name));
  const keyOf = ({ key }: Table, number: bigint): Row => Object.assign([], { [key[0]]: number });
  const numbers = `SELECT ${table.rowid} FROM main.${quote(table.name)} ORDER BY 1 DESC`;
  for (const [number] of db.rows(numbers, [], () => ['', []]) as Iterable<bigint[]>) {
    const name = numberName(table, number);
    const held = pendings.inserterOf(name) ? undefined : streamRows.read(keyOf(theirs, number));
    if (!held) continue;
    const row = writer.rows(table).read(keyOf(table, number)) as Row;
    if (row.every((value, i) => places[i] < 0 || edited.get(name)?.has(i) || same(value, held[places[i]]))) break;
    changed.add(number);
  }
  return changed;
}
