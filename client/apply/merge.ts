import { isNumbered, numberName, type Table } from '../schema/table.ts';
import { type Change, isPart, type Transaction, transactionId } from '../seal/transaction.ts';
import { addToTotal } from './counter.ts';
import { Footprint, opposite } from './footprint.ts';
import { checkForeignKeys } from './foreign-keys.ts';
import { type CellWrite, cellsOf, type History, type Insertion, type Stamp, touchedSince } from './history.ts';
import { Plan, type Setting, type Step } from './plan.ts';
import { Refusal } from './refusal.ts';

/** What became of a transaction. */
export interface Outcome {
  plan: Plan;
  /** What is now in the tables; nothing if it was refused. */
  steps: Step[];
  footprint: Footprint;
  contested: boolean;
  refusal: Refusal | null;
}

/** The mark that a contested transaction leaves for those that follow it. */
function outcomeMark(origin: number, localSeq: number): string {
  return `t${origin}:${localSeq}`;
}

/** Plans a transaction and writes it, unless it is refused. `verdict` is a refusal that the caller already knows of. */
export function merge(transaction: Transaction, setting: Setting, verdict: Refusal | null): Outcome {
  const { history, writer, origin, basis, calm, unsequenced } = setting;
  const plan = new Plan(transaction, setting);
  const footprint = new Footprint(
    plan.shadows.length > 0 ? [...plan.steps, ...plan.shadows] : plan.steps,
    transaction.settles,
  );
  setting.clear([...footprint.others.keys()]);

  const isNew = (mark: string) => unsequenced?.hasMark(mark) || touchedSince(history.get(mark), origin, basis);
  const wasContested = (localSeq: number) => unsequenced?.isContested(localSeq) || isNew(outcomeMark(origin, localSeq));
  const contested =
    plan.contested ||
    // Its author has not seen the constraints that a migration has brought.
    (!calm && basis < setting.rebuiltSeq) ||
    (unsequenced !== undefined &&
      (unsequenced.isContested(transaction.localSeq) || footprint.rows.some(unsequenced.hasMark))) ||
    (!calm &&
      (footprint.others.keys().some((mark) => isNew(opposite(mark))) || transaction.follows.some(wasContested)));
  const judge = () => {
    // A run's foreign keys are checked after its last part, and a rebuilding migration's once its tables are whole again.
    if (isPart(transaction) || setting.relaxed) return null;
    // A child whose own delete or move has lost is as unexpected to the author as one that it never saw.
    const lost = new Footprint(plan.shadows).others;
    return checkForeignKeys(writer, plan.steps, (mark) => lost.has(mark) || isNew(mark));
  };
  const refusal = verdict ?? plan.refusal ?? writer.write(plan.steps, contested ? judge : undefined, calm);
  return { plan, steps: refusal ? [] : plan.steps, footprint, contested: contested || refusal !== null, refusal };
}

export const SETTLED_ALREADY = new Refusal('Its conflict was settled already.');

export function followsAside(replica: string, localSeq: number): Refusal {
  return new Refusal(`It builds on ${transactionId(replica, localSeq)}, which was set aside.`);
}

/** Enters a sequenced transaction in the history. An echo that went as written comes here without a merge. */
export function record(
  history: History,
  transaction: Transaction,
  steps: Step[],
  footprint: Footprint,
  stamp: Stamp,
): void {
  const { seq, origin, contested } = stamp;
  const { localSeq, changes } = transaction;
  if (contested) {
    const written = new Set(steps.map(({ name }) => name));
    for (const mark of [...footprint.rows, outcomeMark(origin, localSeq)])
      if (!written.has(mark)) history.touch(mark, stamp);
  }
  for (const [mark, lasting] of footprint.others) if (lasting || contested) history.touch(mark, stamp);

  const insertions: Insertion[] = [];
  for (const { table, name, before, after, index, won, cells } of steps) {
    const change = changes[index];
    if (!after) {
      history.deleted(name, stamp, change.clock);
    } else if (before) {
      history.edited(name, stamp, withWrites(cells ?? cellsOf(history.get(name)), change, won, stamp));
    } else {
      // No literal, for the reason that step.ts gives.
      insertions.push(Array.of<unknown>(name, change.clock, change.assigned ? localSeq : 0) as Insertion);
      if (!isNumbered(table)) continue;
      const [written, number] = [change.after?.[table.key[0]] as bigint, after[table.key[0]] as bigint];
      history.raiseTop(table, number);
      if (number !== written) history.setFinalNumber(origin, localSeq, table, written, number, seq);
    }
  }
  history.inserted(insertions, stamp);
}

/** A row's latest writes, after a change that has won these columns. */
function withWrites(
  cells: CellWrite[],
  change: Change,
  won: number[] | undefined,
  { origin, seq }: Stamp,
): CellWrite[] {
  const { table, clock, before, after, stray } = change;
  const put = (write: CellWrite, at: number) => cells.splice(at < 0 ? cells.length : at, 1, write);
  table.columns.forEach(({ name, counter }, column) => {
    if (won ? !won.includes(column) : after?.[column] === undefined) return;
    // A counter keeps every origin's write, since none replaces another.
    const at = cells.findIndex((cell) => cell[0] === name && (!counter || cell[2] === origin));
    const total = counter ? addToTotal(cells[at]?.[4], before ? before[column] : 0n, after?.[column]) : undefined;
    put(total === undefined ? [name, clock, origin, seq] : [name, clock, origin, seq, total], at);
  });
  // A column that this file lacks still counts when a delete meets an edit.
  stray?.table.columns.forEach(({ name }, column) => {
    const at = cells.findIndex((cell) => cell[0] === name);
    if (stray.after?.[column] !== undefined && clock > (cells[at]?.[1] ?? 0)) put([name, clock, origin, seq], at);
  });
  return cells;
}

/** A row that a transaction inserts under a number that SQLite assigned. */
export interface Numbered {
  table: Table;
  index: number;
  /** Its name as first inserted. */
  birthName: string;
  written: bigint;
  name: string;
  number: bigint;
}

export function numberedIn({ changes }: Transaction, steps: Step[]): Numbered[] {
  return steps
    .filter(({ index }) => changes[index].assigned)
    .map(({ table, index, name, after }) => {
      const written = changes[index].after?.[table.key[0]] as bigint;
      return {
        table,
        index,
        birthName: numberName(table, written),
        written,
        name,
        number: after?.[table.key[0]] as bigint,
      };
    });
}
