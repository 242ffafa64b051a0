import { childMark, opposite } from '../apply/footprint.ts';
import type { Pendings } from '../apply/pending.ts';
import { type Captured, changes } from '../capture/net.ts';
import { isLoose, isNumbered, numberName, type Table } from '../schema/table.ts';
import type { Row } from '../sqlite/value.ts';
import { Birth, type Cells, type Change, type Form, numberIn } from './transaction.ts';

export interface Description {
  changes: Change[];
  follows: number[];
  /** True if it names a row that has moved since its insert, so that its changes alone do not tell its effects. */
  displaced: boolean;
}

/**
 * Says what a transaction did in terms that hold on every replica: rows whose numbers may still change are named by
 * their births, and the unsequenced transactions that it builds on are listed. Clocks are left at 0.
 */
export function describe(captures: Captured[], localSeq: number, pendings: Pendings): Description {
  const follows = new Set<number>();
  const born = new Set(captures.filter((capture) => capture.assigned).map((capture) => capture.name));
  const supplied = new Set(captures.filter(({ before, assigned }) => !before && !assigned).map(({ name }) => name));
  let displaced = false;

  const follow = (mark: string | null) => {
    const holder = mark === null ? undefined : pendings.holderOf(mark);
    if (holder) follows.add(holder.localSeq);
  };
  const withBirths = (table: Table, row: Row, written: boolean, skip: number): Cells => {
    let cells: Cells = row;
    for (let column = 0; column < row.length; column++) {
      const root = table.columns[column].numbers;
      const number = root && column !== skip ? numberIn(row[column]) : undefined;
      if (!root || number === undefined) continue;
      const name = numberName(root, number);
      // A number that this transaction supplies no longer means an earlier row that SQLite gave it to.
      if (written && supplied.has(name)) continue;
      const inserter = written && born.has(name) ? { localSeq, written: number } : pendings.inserterOf(name);
      if (inserter?.written === undefined) continue;
      if (inserter.localSeq !== localSeq) follows.add(inserter.localSeq);
      displaced ||= inserter.written !== number;
      if (cells === row) cells = row.slice();
      cells[column] = new Birth(inserter.localSeq, inserter.written, typeof row[column] as Form);
    }
    return cells;
  };

  const described = captures.map((capture): Change => {
    const { table, name, before, after, assigned } = capture;
    const loose = isLoose(table, (before ?? after) as Row);
    if (before || !(assigned || loose)) follow(name);
    for (const reference of after ? table.references : []) {
      const mark =
        reference.childColumns.some((column) => changes(capture, column)) && childMark(reference, after as Row);
      if (mark) follow(opposite(mark));
    }
    const names = (column: number) =>
      table.key.includes(column) || (after && table.columns[column].counter && changes(capture, column));
    const named = before && (loose ? before : before.map((value, column) => (names(column) ? value : undefined)));
    const values =
      after && before ? after.map((value, column) => (changes(capture, column) ? value : undefined)) : after;
    const newKey = !before && isNumbered(table) ? table.key[0] : -1;
    return {
      table,
      clock: 0,
      before: named && withBirths(table, named, false, -1),
      after: values && withBirths(table, values, true, newKey),
      old: before && withBirths(table, before, false, -1),
      assigned,
      own: before ? pendings.inserterOf(name) !== undefined : capture.paired === true,
    };
  });
  return { changes: described, follows: [...follows], displaced };
}
