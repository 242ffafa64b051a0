/**
 * What migrations have added to each row's counters, by the journal's count at which they ended. A run that covers
 * several migrations has one sum for all of them, so this is the only way to take out the part that is counted already.
 */
import { addToTotal, amountOf, type Total } from '../apply/counter.ts';
import { type CellWrite, cellsOf, type History } from '../apply/history.ts';
import type { Arrival } from '../apply/rebase.ts';
import type { Session } from '../replica/session.ts';
import { generationOf } from '../schema/journal.ts';
import { lists } from '../schema/settings.ts';
import type { Change } from '../seal/transaction.ts';
import type { Migration } from './migration.ts';
import { renameSettings } from './renames.ts';

/** Starts the history's mark for a row's counts. Each is a cell with a generation in place of its clock. */
export const COUNTED = 'm';

/** The counts as one run of a tool sees them. It took the journal from the generation `from` to `to`. */
export class Counts {
  readonly #history: History;
  readonly #from: number;
  readonly #to: number;
  /** Without a journal, only a count that came after this `seq` can be the same migration's. */
  readonly #basis: number;

  readonly #plain: string[] | undefined;

  constructor({ rebase: { history }, store }: Session, { from, to, renames, format }: Migration, basis: number) {
    const counted = store.miscounted ? renameSettings(from.settings, renames).counters : [];
    this.#plain = store.miscounted?.filter((name) => !lists(counted, name));
    this.#history = history;
    this.#from = generationOf(from.journal);
    this.#to = generationOf(to.journal);
    this.#basis = format ? basis : Infinity;
  }

  /** True if this run, or one that it may overlap, took the counter for a plain column. It then sets a value, and adds nothing. */
  isPlain({ table, before }: Change, column: number): boolean {
    if (!this.#plain) return false;
    return (
      (!!before && before[column] === undefined) || lists(this.#plain, `${table.name}.${table.columns[column].name}`)
    );
  }

  /** What the migrations of this run have added already, to a counter that it changes from `was` to `now`. */
  made(row: string, column: string, was: unknown, now: unknown): bigint | number {
    const cells = this.#cells(row).filter(([name]) => name === column);
    if (this.#from === this.#to) {
      const total = addToTotal(undefined, was, now);
      return amountOf(cells.find((cell) => cell[3] > this.#basis && cell[4] === total)?.[4]);
    }
    const within = cells.filter(([, end]) => end > this.#from && end <= this.#to);
    return amountOf(within.reduce<Total | undefined>((sum, cell) => addToTotal(sum, 0n, amountOf(cell[4])), undefined));
  }

  /** Notes that this run has changed a counter from `was` to `now`. */
  add({ seq, origin }: Arrival, row: string, column: string, was: unknown, now: unknown, generation = this.#to): void {
    const total = addToTotal(undefined, was, now);
    if (total === undefined || Number(total) === 0) return;
    const cells: CellWrite[] = [...this.#cells(row), [column, generation, origin, seq, total]];
    this.#history.edited(COUNTED + row, { seq, origin, contested: false }, cells);
  }

  /** A void run adds nothing, but it tells how much of a longer run's sum belongs to its own migrations. */
  split(arrival: Arrival, row: string, column: string, was: unknown, now: unknown): void {
    const ends = this.#cells(row).flatMap(([name, end]) => (name === column && end >= this.#to ? end : []));
    if (ends.length === 0 || ends.includes(this.#to)) return;
    this.add(arrival, row, column, was, now);
    this.add(arrival, row, column, now, was, Math.min(...ends));
  }

  #cells(row: string): CellWrite[] {
    return cellsOf(this.#history.get(COUNTED + row));
  }
}
