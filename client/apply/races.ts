/** Decides between a change and the writes to its row that its author had not seen. The later clock wins. */
import { isBackfill } from '../seal/clock.ts';
import type { Change } from '../seal/transaction.ts';
import { type Row, same } from '../sqlite/value.ts';
import { addChange } from './counter.ts';
import { type CellWrite, cellsOf, type RowHistory } from './history.ts';
import type { Loss, Setting } from './plan.ts';
import { Refusal } from './refusal.ts';

export type Author = Pick<Setting, 'replica' | 'origin' | 'basis' | 'replicaOf'>;

/** A change, at `index` in its transaction, and the row that it finds. */
export interface Meeting {
  change: Change;
  index: number;
  current: Row;
  history: RowHistory | undefined;
}

export interface Merged {
  before: Row;
  after: Row;
  /** The columns whose latest write it becomes. */
  won: number[];
  /** The row's writes before it. */
  cells: CellWrite[];
  losses: Loss[];
  refusal?: Refusal;
}

/** The loss of a change that finds no row, or of a delete that gives way to `kept`. */
export function lossOf(
  { origin }: Author,
  { table, clock }: Change,
  index: number,
  winnerOrigin: number,
  before: Row,
  after: Row | null,
  kept: Row | null,
): Loss {
  return {
    kind: after ? 'row-deleted' : 'delete-lost',
    index,
    loser: { origin, clock },
    winnerOrigin,
    table,
    before,
    after,
    kept,
  };
}

/** What gives way when a delete meets an unseen write. `stands` is the outcome, where that is known already. */
export function raceDelete(
  author: Author,
  { change, index, current, history }: Meeting,
  key: Row,
  stands?: boolean,
): Loss | undefined {
  const writes = [...cellsOf(history), ...(history?.bornSeq ? [birthWrite(history)] : [])];
  const rival = latest(
    author,
    writes.filter((write) => isUnseen(author, write)),
  );
  if (!rival) return undefined;
  const [, clock, origin] = rival;
  if (!(stands ?? beats(author, change, rival))) return lossOf(author, change, index, origin, key, null, current);
  const { table } = change;
  return {
    kind: 'row-deleted',
    index,
    loser: { origin, clock },
    winnerOrigin: author.origin,
    table,
    before: null,
    after: current,
    kept: null,
  };
}

/**
 * Merges `values` into the row. `base` is the change's own `before`; it is null for an insert, whose author saw nothing of
 * the row that it meets. `standing` has the columns that it wins, where that is known already.
 */
export function raceColumns(
  author: Author,
  { change, index, current, history }: Meeting,
  values: Row,
  base: Row | null,
  standing?: number[],
): Merged {
  const { table } = change;
  let refusal: Refusal | undefined;
  const cells = cellsOf(history);
  const key = current.map((value, i) => (table.key.includes(i) ? value : undefined));
  const before = current.map((value, i) => (table.columns[i].watched || values[i] !== undefined ? value : undefined));
  const after = before.slice();
  const won: number[] = [];
  const races = new Map<string, Loss>();
  values.forEach((value, column) => {
    if (value === undefined) return;
    if (table.columns[column].counter) {
      const sum = addChange(current[column], base ? base[column] : 0n, value);
      if (sum === 'overflow')
        refusal ??= new Refusal(`The counter ${table.name}.${table.columns[column].name} would overflow.`);
      else if (sum !== undefined) {
        after[column] = sum;
        won.push(column);
        return;
      }
    }
    // A counter has a write for each origin, and an unseen one counts even behind a later one that was seen.
    const writes = cells.filter((cell) => cell[0] === table.columns[column].name);
    const rival =
      latest(
        author,
        writes.filter((write) => isUnseen(author, write)),
      ) ??
      latest(author, writes) ??
      birthWrite(history);
    const [, clock, origin] = rival;
    const racing = !base || isUnseen(author, rival) || standing?.includes(column) === false;
    const wins = standing?.includes(column) ?? (!racing || beats(author, change, rival));
    if (wins) {
      after[column] = value;
      // No concurrent write can meet the insert of a row that SQLite numbered.
      const isApplications = clock > 0 && !isBackfill(clock) && (writes.length > 0 || !history?.birth);
      if (!(change.derived && isApplications)) won.push(column);
    }
    if (!racing || same(value, current[column])) return;
    const id = `${wins} ${origin}`;
    const loss = races.get(id) ?? {
      kind: 'same-column',
      index,
      loser: wins ? { origin, clock } : { origin: author.origin, clock: change.clock },
      winnerOrigin: wins ? author.origin : origin,
      table,
      before: key,
      after: key.map(() => undefined),
      kept: key.map(() => undefined),
    };
    races.set(id, loss);
    (loss.after as Row)[column] = wins ? current[column] : value;
    (loss.kept as Row)[column] = after[column];
  });
  return { before, after, won, cells, losses: [...races.values()], refusal };
}

/** A column that nobody has written since was written by the row's insert. */
export function birthWrite(history: RowHistory | undefined): CellWrite {
  return history?.bornSeq ? ['', history.bornClock, history.bornOrigin, history.bornSeq] : ['', 0, 0, 0];
}

function isUnseen(author: Author, [, , origin, seq]: CellWrite): boolean {
  return origin !== author.origin && seq > author.basis;
}

function latest({ replicaOf }: Author, writes: CellWrite[]): CellWrite | undefined {
  if (writes.length < 2) return writes[0];
  return writes.reduce((a, b) => (isLater(b[1], replicaOf(b[2]), a[1], replicaOf(a[2])) ? b : a));
}

function beats({ replica, replicaOf }: Author, change: Change, [, clock, origin]: CellWrite): boolean {
  return isLater(change.clock, replica, clock, replicaOf(origin));
}

function isLater(clock: number, replica: string, otherClock: number, otherReplica: string): boolean {
  return clock === otherClock ? replica > otherReplica : clock > otherClock;
}
