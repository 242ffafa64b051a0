import { isLoose, isNumbered, numberName, type Table } from '../schema/table.ts';
import { type Transaction, transactionId } from '../seal/transaction.ts';
import type { Row } from '../sqlite/value.ts';
import { Footprint, opposite } from './footprint.ts';
import { checkForeignKeys } from './foreign-keys.ts';
import { cellsOf, type History, type Stamp, touchedSince } from './history.ts';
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
    (unsequenced !== undefined &&
      (unsequenced.isContested(transaction.localSeq) || footprint.rows.some(unsequenced.hasMark))) ||
    (!calm &&
      (footprint.others.keys().some((mark) => isNew(opposite(mark))) || transaction.follows.some(wasContested)));
  const judge = () => {
    // A child whose own delete or move has lost is as unexpected to the author as one that it never saw.
    const lost = new Footprint(plan.shadows).others;
    return checkForeignKeys(writer, plan.steps, (mark) => lost.has(mark) || isNew(mark));
  };
  const refusal = verdict ?? plan.refusal ?? writer.write(plan.steps, contested ? judge : undefined);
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
    for (const mark of [...footprint.rows, outcomeMark(origin, localSeq)]) history.touch(mark, stamp);
  }
  for (const [mark, lasting] of footprint.others) if (lasting || contested) history.touch(mark, stamp);

  for (const { table, name, before, after, index, won } of steps) {
    const change = changes[index];
    if (isLoose(table, (before ?? after) as Row)) {
      if (before) history.touch(name, stamp);
    } else if (!after) {
      history.deleted(name, stamp);
    } else if (before) {
      const columns = won ?? table.columns.flatMap((_, i) => (change.after?.[i] === undefined ? [] : [i]));
      // A counter keeps every origin's write, since none replaces another.
      const cells = cellsOf(history.get(name)).filter(
        ([column, , other]) => !columns.includes(column) || (table.columns[column].counter && other !== origin),
      );
      for (const column of columns) cells.push([column, change.clock, origin, seq]);
      history.edited(name, stamp, cells);
    } else {
      history.inserted(name, stamp, change.clock, change.assigned ? localSeq : 0);
      if (!isNumbered(table)) continue;
      const [written, number] = [change.after?.[table.key[0]] as bigint, after[table.key[0]] as bigint];
      history.raiseTop(table, number);
      if (number !== written) history.setFinalNumber(origin, localSeq, table, written, number, seq);
    }
  }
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
