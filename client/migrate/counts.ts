/**
 * What migrations have added to each row's counters, by the journal's count at which they ended. A run that covers
 * several migrations has one sum for all of them, so this is the only way to take out the part that is counted already.
 */
import { addToTotal, amountOf, type Total } from '../apply/counter.ts';
import { type CellWrite, cellsOf, type History } from '../apply/history.ts';
import type { Arrival } from '../apply/rebase.ts';

/** Starts the history's mark for a row's counts. Each is a cell with a generation in place of its clock. */
export const COUNTED = 'm';

/** The counts as one run of a tool sees them. It took the journal from the generation `from` to `to`. */
export class Counts {
  readonly #history: History;
  readonly #arrival: Arrival;
  readonly #from: number;
  readonly #to: number;

  constructor(history: History, arrival: Arrival, from: number, to: number) {
    this.#history = history;
    this.#arrival = arrival;
    this.#from = from;
    this.#to = to;
  }

  /** What the migrations of this run have added already. */
  made(row: string, column: string): bigint | number {
    const within = this.#cells(row).filter(([name, end]) => name === column && end > this.#from && end <= this.#to);
    return amountOf(within.reduce<Total | undefined>((sum, cell) => addToTotal(sum, 0n, amountOf(cell[4])), undefined));
  }

  /** Notes that this run has changed a counter from `was` to `now`. */
  add(row: string, column: string, was: unknown, now: unknown, generation = this.#to): void {
    const { seq, origin } = this.#arrival;
    const total = addToTotal(undefined, was, now);
    if (total === undefined || Number(total) === 0) return;
    const cells: CellWrite[] = [...this.#cells(row), [column, generation, origin, seq, total]];
    this.#history.edited(COUNTED + row, { seq, origin, contested: false }, cells);
  }

  /** A void run adds nothing, but it tells how much of a longer run's sum belongs to its own migrations. */
  split(row: string, column: string, was: unknown, now: unknown): void {
    const ends = this.#cells(row).flatMap(([name, end]) => (name === column && end >= this.#to ? end : []));
    if (ends.length === 0 || ends.includes(this.#to)) return;
    this.add(row, column, was, now);
    this.add(row, column, now, was, Math.min(...ends));
  }

  #cells(row: string): CellWrite[] {
    return cellsOf(this.#history.get(COUNTED + row));
  }
}
