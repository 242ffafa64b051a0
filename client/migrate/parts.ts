/**
 * Cuts a large patch into parts, so that memory stays bounded. A transaction's captures come in an order in which they
 * could be written, but a patch's come from a comparison. So a change that takes a unique value before another frees it,
 * or names a new row before that is inserted, waits for the last part, within which order does not matter.
 */
import { Footprint } from '../apply/footprint.ts';
import { type Hold, Holders, hashOf } from '../apply/holders.ts';
import type { Pendings } from '../apply/pending.ts';
import { type Captured, changes } from '../capture/net.ts';
import { isLoose, numberName, type Table } from '../schema/table.ts';
import { numberIn, type Rare } from '../seal/transaction.ts';
import { weigh } from '../sqlite/value.ts';
import type { TablePatch } from './patch.ts';

/** With larger parts, V8 takes their rows for long-lived, and the heap doubles. */
const PART_CAPTURES = 1000;
const PART_BYTES = 1 << 18;
/** Each part with rows that have no key costs a pass over their table, so those fill it more slowly. */
const LOOSE_SHARE = 0.2;

export interface Part extends Pick<Rare, 'part' | 'more' | 'moves'> {
  captures: Captured[];
}

class Batch {
  readonly captures: Captured[] = [];
  readonly born = new Set<string>();
  #count = 0;
  #bytes = 0;

  /** Returns whether it is full now. */
  add(unit: Captured[]): boolean {
    for (const capture of unit) {
      const { table, name, before, after, assigned } = capture;
      const share = isLoose(table, before ?? after ?? []) ? LOOSE_SHARE : 1;
      if (assigned) this.born.add(name);
      this.#count += share;
      this.#bytes += share * (weigh(before ?? []) + weigh(after ?? []));
      this.captures.push(capture);
    }
    return this.#count >= PART_CAPTURES || this.#bytes >= PART_BYTES;
  }
}

/** Each part must be sealed before the next is asked for. `lastLocalSeq` is that of the transaction before the first. */
export function* partsOf(patches: TablePatch[], pendings: Pendings, lastLocalSeq: number): Generator<Part> {
  const byTable = new Map(patches.map((patch) => [patch.table, patch]));
  const mayMove = (capture: Captured) => {
    const patch = byTable.get(capture.table) as TablePatch;
    // A replica that has never written has nothing of its own to move.
    return patch.mayShift || (lastLocalSeq > 0 && patch.mayMove(capture));
  };
  const whole = new Batch();
  if (!patches.some((patch) => unitsOf(patch).some((unit) => whole.add(unit)))) {
    yield { captures: whole.captures, moves: whole.captures.some(mayMove) };
    return;
  }

  const waiting: Captured[] = [];
  let [batch, part, moves] = [new Batch(), 0, false];
  const namesUnborn = (capture: Captured) =>
    capture.after?.some((value, i) => {
      const { table } = capture;
      const [root, number] = [table.columns[i].numbers, numberIn(value)];
      if (!root || number === undefined || !changes(capture, i)) return false;
      const name = numberName(root, number);
      if (name === capture.name || batch.born.has(name)) return false;
      return (pendings.inserterOf(name)?.localSeq ?? 0) <= lastLocalSeq && byTable.get(root)?.isNew(number);
    });
  for (const patch of parentsFirst(byTable)) {
    const freed = lastFreed(patch);
    let position = 0;
    for (const unit of unitsOf(patch)) {
      const marks = freed ? uniqueMarks(unit).map(([mark]) => mark) : [];
      position++;
      moves ||= unit.some(mayMove);
      if (unit.some(namesUnborn) || marks.some((mark) => (freed?.last(hashOf(mark))?.localSeq ?? 0) > position)) {
        waiting.push(...unit);
        for (const mark of marks) freed?.add(hashOf(mark), AT_THE_END);
      } else if (batch.add(unit)) {
        yield { captures: batch.captures, part: part++, more: true };
        batch = new Batch();
      }
    }
  }
  yield { captures: [...batch.captures, ...waiting], moves, ...(part > 0 && { part, more: false }) };
}

/** Each capture by itself, but for the two of a pair. */
function* unitsOf({ captures }: TablePatch): Generator<Captured[]> {
  let unit: Captured[] = [];
  for (const capture of captures()) {
    if (unit.length > 0 && !capture.paired) {
      yield unit;
      unit = [];
    }
    unit.push(capture);
  }
  if (unit.length > 0) yield unit;
}

const AT_THE_END: Hold = { localSeq: Infinity, released: false };

/** The marks of the unique values that captures touch, each with whether they free the value. */
function uniqueMarks(unit: Captured[]): [string, boolean][] {
  return [...new Footprint(unit).others].filter(([mark]) => mark.startsWith('u'));
}

/** For each unique value, the position of the last capture that frees it, in the place of a `local_seq`. */
function lastFreed(patch: TablePatch): Holders<Hold> | undefined {
  if (patch.table.uniques.every(({ primary }) => primary)) return undefined;
  const freed = new Holders<Hold>();
  let position = 0;
  for (const unit of unitsOf(patch)) {
    const hold = { localSeq: ++position, released: false };
    for (const [mark, frees] of uniqueMarks(unit)) if (frees) freed.add(hashOf(mark), hold);
  }
  return freed;
}

function parentsFirst(byTable: Map<Table, TablePatch>): TablePatch[] {
  const seen = new Set<Table>();
  const visit = (table: Table | null): TablePatch[] => {
    if (!table || seen.has(table)) return [];
    seen.add(table);
    return [...table.columns.flatMap(({ numbers }) => visit(numbers)), byTable.get(table) ?? []].flat();
  };
  return [...byTable.keys()].flatMap(visit);
}
