/**
 * The log is not quite in the order of events: an application's trigger can fire before ours, and its nested update is
 * then logged before the write that caused it. So a transaction is netted without regard to order. Each capture takes
 * a column from one value to another; equal values cancel, and what is left is where the column began and ended.
 */
import { isLoose, rowName, type Table } from '../schema/table.ts';
import { type Row, same } from '../sqlite/value.ts';

/**
 * What happened to one row. An insert has no `before`, a delete no `after`; each has its other image whole. An update's
 * images carry the same columns: the changed ones and the watched ones.
 */
export interface Effect {
  table: Table;
  /** See {@link rowName}. */
  name: string;
  before: Row | null;
  after: Row | null;
}

export interface Captured extends Effect {
  /** True for an insert whose integer key SQLite assigned. */
  assigned: boolean;
  atMs: number;
  /** True for the delete of a displaced row, which alone is logged before it happens. */
  early?: boolean;
  /** True for a migration's insert of a row that it has made of the one which the capture before it deletes. */
  paired?: boolean;
}

export function effectOf(table: Table, before: Row | null, after: Row | null): Effect {
  return { table, name: rowName(table, (before ?? after) as Row), before, after };
}

export function changes({ before, after }: Pick<Effect, 'before' | 'after'>, column: number): boolean {
  return !before || !after || !same(before[column], after[column]);
}

/** One effect per row, in the order in which the rows were first touched. */
export function net(captures: Captured[]): Captured[] {
  if (captures.length === 1) return captures;
  const histories: Captured[][] = [];
  const open = new Map<string, Captured[]>();
  for (const capture of captures) {
    let history = open.get(capture.name);
    const reborn = history && capture.assigned ? partFrom(history, capture) : undefined;
    if (!history || reborn) {
      history = reborn ?? [];
      histories.push(history);
      open.set(capture.name, history);
    }
    if (capture.table.staleImages) appendFresh(history, capture);
    else history.push(capture);
  }
  return histories.length === captures.length ? captures : histories.flatMap(netRow);
}

/** True if the image agrees with the row in every column that it carries. */
function agrees(image: Row, row: Row): boolean {
  return image.every((value, i) => value === undefined || same(value, row[i]));
}

/** True if the update makes a row its own parent, as the cascade of a new key does. That is no displaced row's update. */
function closesLoop(update: Captured): boolean {
  const { table, after } = update;
  return table.references.some(
    ({ parent, childColumns, parentColumns }) =>
      parent === table &&
      childColumns.some((column) => changes(update, column)) &&
      childColumns.every((column, i) => same(after?.[column], after?.[parentColumns[i]])),
  );
}

/**
 * A write takes its row's old image, or that of a row that it will displace, before the application's BEFORE triggers
 * run. If they update that row, two captures start from one value, and would not cancel. This puts them end to end.
 */
function appendFresh(history: Captured[], capture: Captured): void {
  const last = history.at(-1);
  const following = (write: Captured, nested: Captured): Captured => ({
    ...write,
    before: (write.before as Row).map((value, i) =>
      changes(write, i) && changes(nested, i) && same(value, nested.before?.[i]) ? nested.after?.[i] : value,
    ),
  });
  if (!last?.before || !capture.before) history.push(capture);
  else if (last.after) history.push(following(capture, last));
  else if (last.early && capture.after && agrees(capture.before, last.before) && !closesLoop(capture))
    history.splice(-1, 1, capture, following(last, capture));
  else history.push(capture);
}

/**
 * If SQLite gave a deleted row's number to a different row, takes out of the history, and returns, what is already
 * logged of the new row. Otherwise it shortens the history, so that a queue that fills and empties nets in linear time.
 */
function partFrom(history: Captured[], insert: Captured): Captured[] | undefined {
  const startsFrom = (row: Row) => agrees(row, insert.after as Row);
  const next = history.findLastIndex(({ after }) => !after) + 1;
  if (next === 0) return undefined;
  const early = history.slice(next).some(({ before }) => before && startsFrom(before)) ? history.splice(next) : [];
  const sum = netRow(history);
  const deleted = sum[0]?.after === null;
  if (deleted && !startsFrom(sum[0].before as Row)) return early;
  if (deleted || sum.length === 0) history.splice(0, history.length, ...sum);
  history.push(...early);
  return undefined;
}

function netRow(history: Captured[]): Captured[] {
  const last = history[history.length - 1];
  const { table, name, atMs } = last;
  let balance = 0;
  for (const { before, after } of history) balance += (after ? 1 : 0) - (before ? 1 : 0);
  if (isLoose(table, (last.before ?? last.after) as Row)) {
    return history.filter((capture) => (balance > 0 ? capture.after : capture.before)).slice(0, Math.abs(balance));
  }

  const before: Row = [];
  const after: Row = [];
  let changed = balance !== 0;
  table.columns.forEach(({ watched }, column) => {
    const starts: Row = [];
    const ends: Row = [];
    for (const capture of history) {
      if (!changes(capture, column)) continue;
      if (capture.before) cancel(capture.before[column], ends, starts);
      if (capture.after) cancel(capture.after[column], starts, ends);
    }
    if (starts.length + ends.length > 0) {
      changed = true;
      before[column] = starts[0];
      after[column] = ends.at(-1);
    } else if (watched) {
      before[column] = after[column] = (last.after ?? last.before)?.[column];
    }
  });
  if (!changed) return [];
  const assigned = balance > 0 && (history.findLast((capture) => !capture.before)?.assigned ?? false);
  return [{ table, name, before: balance > 0 ? null : before, after: balance < 0 ? null : after, assigned, atMs }];
}

function cancel(value: Row[number], against: Row, otherwise: Row): void {
  const i = against.findIndex((other) => same(other, value));
  if (i < 0) otherwise.push(value);
  else against.splice(i, 1);
}
