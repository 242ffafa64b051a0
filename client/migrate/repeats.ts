/** Takes out of one run's changes what earlier runs of the same migrations have done. */
import { addChange } from '../apply/counter.ts';
import type { Session } from '../replica/session.ts';
import type { Definition } from '../schema/definition.ts';
import { isLoose, rowName, type Table } from '../schema/table.ts';
import { isBackfill } from '../seal/clock.ts';
import { hasPlace } from '../seal/place.ts';
import type { Cells, Change } from '../seal/transaction.ts';
import { type Row, same } from '../sqlite/value.ts';
import type { Counts } from './counts.ts';
import { Twins } from './twins.ts';

/** The numbers that the rows of a migration's author have in the store. */
export interface Numbering {
  resolve(table: Table, cells: Cells): Row;
  /** The row that the run inserted under `written` is the store's row `number`. */
  equate(table: Table, written: bigint, number: bigint): void;
}

export class Repeats {
  readonly #session: Session;
  readonly #counts: Counts;
  readonly #numbering: Numbering;
  readonly #twins: Twins;
  /** The inserts that were taken for a row which no migration is known to have made. Whoever reads them empties it. */
  readonly lookalikes: Change[] = [];

  /** `earlier` is the store's definition after the earlier runs, and `all` gives this run's changes. */
  constructor(
    session: Session,
    earlier: Definition,
    counts: Counts,
    numbering: Numbering,
    all: () => Iterable<Change>,
  ) {
    this.#session = session;
    this.#counts = counts;
    this.#numbering = numbering;
    this.#twins = new Twins(session, earlier, all);
  }

  /** What is left of a change: an insert with a twin is an update, and no count is made again. */
  rest(change: Change): Change[] {
    const { table, before, after, assigned } = change;
    if (!hasPlace(change) || !after) return [change];
    if (before) return this.#uncounted(change);
    const row = this.#numbering.resolve(table, after);
    const twin = this.#twins.find(table, row, assigned);
    if (!twin) return [change];
    const loose = isLoose(table, twin);
    if ((assigned || loose) && !isBackfill(this.#session.rebase.history.get(rowName(table, twin))?.bornClock ?? 0))
      this.lookalikes.push(change);
    if (loose) return [];
    // What its author has written since names the row by this birth.
    if (assigned) this.#numbering.equate(table, row[table.key[0]] as bigint, twin[table.key[0]] as bigint);
    const isNews = (i: number) => !table.key.includes(i) && !table.columns[i].volatile && !same(row[i], twin[i]);
    return this.#uncounted({
      ...change,
      assigned: false,
      before: twin.map((value, i) => (table.columns[i].counter ? 0n : value)),
      after: after.map((cell, i) => (table.columns[i].counter || isNews(i) ? cell : undefined)),
    });
  }

  /** An update whose counters start from what its migrations have added already; none if that leaves nothing to do. */
  #uncounted(change: Change): Change[] {
    const { table, stray } = change;
    const [before, after] = [change.before, change.after].map((cells) => [...(cells as Cells)]);
    const row = rowName(table, this.#numbering.resolve(table, before));
    table.columns.forEach(({ counter, name }, i) => {
      if (counter && after[i] !== undefined) {
        const made = this.#counts.made(row, name, before[i] ?? 0n, after[i]);
        if (made) before[i] = addChange(before[i] ?? 0n, 0n, made);
        if (same(before[i], after[i])) after[i] = undefined;
      }
      if (!table.key.includes(i) && !(counter && after[i] !== undefined)) before[i] = undefined;
    });
    return stray || after.some((cell) => cell !== undefined) ? [{ ...change, before, after }] : [];
  }
}
