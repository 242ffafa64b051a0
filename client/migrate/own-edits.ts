import { type CellWrite, cellsOf, type RowHistory } from '../apply/history.ts';
import type { Arrival } from '../apply/rebase.ts';
import { isBackfill } from '../seal/clock.ts';
import type { Cells, Change } from '../seal/transaction.ts';
import type { ColumnSet } from './column-set.ts';
import { isUnseen } from './unseen-writes.ts';

/** The cells of a row that an origin's application has written after `seenUpto`. */
export function ownWrites(history: RowHistory | undefined, origin: number, seenUpto: number): CellWrite[] {
  return cellsOf(history).filter(([, clock, by, seq]) => !isBackfill(clock) && by === origin && seq > seenUpto);
}

/**
 * What counts of a void migration's update, if its author had edited the row after `seenUpto`, which is as far as the
 * migration that took effect had seen. What the tool made of the edited values stands in their place, with their clock. So
 * do the row's new columns, if nothing says that they are made of stale values. `old` has the columns that are not new.
 */
export function overOwnEdit(
  change: Change,
  history: RowHistory | undefined,
  { origin, basis }: Arrival,
  seenUpto: number,
  old: ColumnSet,
): Change | undefined {
  const own = ownWrites(history, origin, seenUpto);
  if (own.length === 0) return undefined;
  const { table, before, after } = change as Change & Record<'before' | 'after', Cells>;
  const written = table.columns.filter(({ counter }, i) => !counter && after[i] !== undefined);
  const edited = written.filter(({ name }) => own.some(([column]) => column === name));
  const others = written.filter((column) => !edited.includes(column));
  const isFresh =
    !cellsOf(history).some((write) => isUnseen(write, { origin, basis })) &&
    !others.some(({ name }) => old.has(table.name, name));
  // Other rows may name the store's value of a unique column or a foreign key, which the tool can have drawn at random.
  const taken = [...edited, ...others.filter(({ watched }) => isFresh && !watched)];
  if (taken.length === 0) return undefined;
  return {
    ...change,
    clock: Math.max(...own.map(([, clock]) => clock)),
    before: before.map((cell, i) => (table.key.includes(i) ? cell : undefined)),
    after: after.map((cell, i) => (taken.includes(table.columns[i]) ? cell : undefined)),
    stray: undefined,
  };
}
