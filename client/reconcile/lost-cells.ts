/** Merges the columns of a row that both a file and a reseeded stream have. */
import { addChange, amountOf } from '../apply/counter.ts';
import type { CellWrite } from '../apply/history.ts';
import { isNumbered, type Table } from '../schema/table.ts';
import { isBackfill } from '../seal/clock.ts';

import { type Row, same, type Value } from '../sqlite/value.ts';
import type { Blanks } from './blanks.ts';
import type { Places } from './gaps.ts';
import { changeOf } from './reissuer.ts';
import { isReal, type Side } from './side.ts';

/** Why a difference is a conflict. A `stray` one is a tool's, and matters only if the file has lost writes too. */
export type Doubt = 'raced' | 'split' | 'miscounted' | 'forgotten' | 'migrated' | 'stray';

/** Stands for pruned writes. It loses every race, so that what it wrote is kept as a conflict. */
export const UNKNOWN: CellWrite = ['', 0, 0, 0];

export interface Forks {
  /** The file, and the stream. */
  ours: Side;
  theirs: Side;
  blanks: Blanks;
  /** The stream's. */
  gaps: Places;
}

/** What the two forks know of one row. */
export interface Pair {
  table: Table;
  defaults: Row;
  writes: CellWrite[];
  theirWrites: CellWrite[];
  /** Those of the stream's that the file never had. */
  raced: CellWrite[];
  /** True if the file has seen an earlier row under this key go. */
  sawDeath: boolean;
}

interface Verdict {
  /** What the stream gets, and the writes that this brings back. */
  value?: Value;
  taken?: CellWrite[];
  /** What becomes a conflict. */
  beaten?: Value;
  doubt?: Doubt;
}

export function mergeCells(forks: Forks, pair: Pair, current: Row, row: Row) {
  const { table } = pair;
  const judge = new CellJudge(forks, pair, current, row);
  const verdicts = row.map((value, i) => (value === undefined ? {} : judge.judge(i)));
  const merged = current.map((value, i) => (verdicts[i].value === undefined ? value : verdicts[i].value));
  const taken = verdicts.flatMap((verdict) => verdict.taken ?? []);
  const doubts = [...new Set(verdicts.flatMap(({ doubt }) => doubt ?? []))].map((doubt) => {
    const after = verdicts.map((verdict) => (verdict.doubt === doubt ? verdict.beaten : undefined));
    const change = changeOf(
      table,
      merged,
      merged.map((value, i) => (after[i] === undefined ? value : after[i])),
    );
    if (doubt !== 'miscounted') return { change, doubt };
    // Nobody knows by how much the counter is off, so a retry adds nothing.
    const before = after.map((value, i) => (table.key.includes(i) ? merged[i] : value));
    return { change: { ...change, before, after }, doubt };
  });
  // The stream learns whose write a value is even if it has that value, or a later race against it would go unseen.
  const matters = taken.length > 0 || merged.some((value, i) => !same(value, current[i]));
  return { change: matters ? changeOf(table, current, merged) : undefined, taken, doubts };
}

class CellJudge {
  readonly #forks: Forks;
  readonly #pair: Pair;
  readonly #current: Row;
  readonly #row: Row;
  /** True if the stream's row is another under the same key, which the file never saw. */
  readonly #replaced: boolean;

  constructor(forks: Forks, pair: Pair, current: Row, row: Row) {
    this.#forks = forks;
    this.#pair = pair;
    this.#current = current;
    this.#row = row;
    const { ours, theirs } = forks;
    const [[birth], [occupant]] = [pair.writes, pair.theirWrites];
    // Where the stream has forgotten a birth, only the values can tell that a number has gone to another row.
    const seemsOther = () =>
      row.some(
        (value, i) =>
          value !== undefined &&
          !same(value, current[i]) &&
          ![...pair.writes, ...pair.theirWrites].some(([column]) => column === pair.table.columns[i].name),
      );
    this.#replaced = theirs.isNew(occupant)
      ? !ours.isNew(birth) || (!!occupant[4] && ours.standing(birth) === 'lost')
      : theirs.forgetful && isNumbered(pair.table) && seemsOther();
  }

  judge(i: number): Verdict {
    const { ours, blanks, gaps } = this.#forks;
    const { table, writes, raced, sawDeath } = this.#pair;
    const { name, counter } = table.columns[i];
    const [mine, held] = [this.#row[i] as Value, this.#current[i] as Value];
    const [birth] = writes;
    const own = writes.filter(([column]) => column === name);
    const lacked = blanks.lacked.has(table.name, name);
    const all = own.length > 0 || lacked ? own : [birth];
    const lost = all.filter((write) => ours.standing(write) === 'lost' || this.#fillsGap(name, write));
    const doubtful = all.filter((write) => ours.standing(write) === 'doubtful');
    const differs = !same(mine, held);
    const doubt = (why: Doubt): Verdict => (differs ? { beaten: mine, doubt: why } : {});
    if (this.#replaced && lost.length + doubtful.length > 0) return doubt('raced');

    const news = [...lost, ...doubtful];
    if (
      counter &&
      ours.standing(birth) !== 'lost' &&
      news.length > 0 &&
      news.every((write) => write[0] && write[4] !== undefined)
    )
      return this.#count(i, lost, doubtful);
    if (doubtful.length > 0 && lost.length === 0) return doubt('split');
    const rival = raced.findLast(([column]) => column === name) ?? raced.find(([column]) => column === '');
    if (lost.length > 0) {
      // The file never had the stream's row, even if its insert was pruned before the reseed.
      const against = rival ?? (ours.isNew(birth) && !sawDeath ? UNKNOWN : undefined);
      if (against && lost[lost.length - 1][1] <= against[1]) return doubt('raced');
      const named = lost.flatMap(([column, clock, origin, seq, total]): CellWrite[] =>
        column
          ? [[name, clock, origin, seq, total]]
          : differs && gaps.has(table.name, name)
            ? [[name, clock, origin, seq]]
            : [],
      );
      return { value: mine, taken: named, ...(against && differs && { beaten: held, doubt: 'raced' }) };
    }

    // No write that the file knows of explains the difference.
    if (!differs) return {};
    const isOvertaken = this.#replaced || all.some(ours.isNew);
    const isUnwritten = same(mine, this.#pair.defaults[i]);
    if (blanks.uncaptured.has(table.name, name) && !(blanks.added.has(table.name, name) && isUnwritten))
      return rival || isOvertaken ? doubt('raced') : { value: mine };
    if (isOvertaken || lacked) return {};
    if (own.some((write) => ours.mayHide(write)) && !counter) return doubt('migrated');
    const isExplained = rival !== undefined && rival !== UNKNOWN;
    if (ours.forgetful && (counter ? !isExplained : !own.some(isReal))) return doubt('forgotten');
    if (blanks.unwatched.has(table.name, name) && !isExplained && !isUnwritten) return doubt('migrated');
    // The file's tool has worked on a write that the stream's never saw.
    if (isExplained || counter || !writes.some(ours.isNew) || isUnwritten) return {};
    return raced.length > 0 || writes.some((write) => ours.standing(write) !== 'lost' && ours.isNew(write))
      ? doubt('migrated')
      : { value: mine };
  }

  /** True for a write that the stream's ledger claims, though no file that has given it rows had the column. */
  #fillsGap(name: string, write: CellWrite): boolean {
    const { ours, theirs, gaps, blanks } = this.#forks;
    const { table, theirWrites, defaults } = this.#pair;
    if (!gaps.has(table.name, name) || ours.isNew(write) || this.#replaced) return false;
    const known = theirWrites.filter((other) => other[0] === name && isReal(other));
    if (write[0] && write[4] !== undefined)
      return (
        isReal(write) &&
        !known.some((other) => theirs.replicaOf(other) === ours.replicaOf(write) && other[1] >= write[1])
      );
    if (write[0] && isReal(write)) return known.every(([, clock]) => clock < write[1]);
    const i = table.columns.findIndex((column) => column.name === name);
    return (
      known.length === 0 &&
      !blanks.lacked.has(table.name, name) &&
      same(this.#current[i], defaults[i]) &&
      !same(this.#row[i], defaults[i])
    );
  }

  /** Each origin's total tells what is missing of a counter, unless its two branches have both changed it. */
  #count(i: number, lost: CellWrite[], doubtful: CellWrite[]): Verdict {
    const { ours, theirs } = this.#forks;
    const knownOf = (write: CellWrite) =>
      this.#pair.theirWrites.find(
        (other) => other[0] === write[0] && theirs.replicaOf(other) === ours.replicaOf(write),
      );
    const sum = (start: Value, writes: CellWrite[]) =>
      writes.reduce((value, write) => {
        const next = addChange(value, amountOf(knownOf(write)?.[4]), amountOf(write[4]));
        return next === undefined || next === 'overflow' ? value : next;
      }, start);
    const value = sum(this.#current[i] as Value, lost);
    const open = doubtful.filter((write) => {
      const known = knownOf(write);
      return known?.[4] !== write[4] || (known?.[1] !== write[1] && !isBackfill(write[1]));
    });
    if (open.length === 0) return { value, taken: lost };
    const isOff = open.map(knownOf).some((known) => known && theirs.isNew(known));
    return isOff
      ? { value, taken: lost, beaten: this.#row[i], doubt: 'miscounted' }
      : { value, taken: lost, beaten: sum(value, open), doubt: 'split' };
  }
}
