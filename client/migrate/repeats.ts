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
import { isPaired } from './pairs.ts';
import { Redrawn } from './redrawn.ts';
import type { RunView } from './run-view.ts';
import { dateSeed, editedColumns, Seeds } from './seeds.ts';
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
  readonly #traced: RunView | undefined;
  readonly #redrawn: Redrawn | undefined;
  readonly #all: () => Iterable<Change>;
  /** By table: the earlier runs' rows, and the names of the rows that this run makes others of. */
  readonly #seeds = new Map<Table, { seeds: Seeds; paired: Set<string> }>();
  /** The inserts that were taken for a row which no migration is known to have made. Whoever reads them empties it. */
  readonly lookalikes: Change[] = [];
  /** As `lookalikes`: the earlier runs' rows that an insert has taken the place of, and that may have been other rows. */
  readonly displaced: Change[] = [];
  /** As `lookalikes`: the names of the rows that inserts were taken for. */
  readonly matched: string[] = [];

  /** `earlier` is the store's definition after the earlier runs, and `all` gives this run's changes. `traced` is a run in the third format. */
  constructor(
    session: Session,
    earlier: Definition,
    counts: Counts,
    numbering: Numbering,
    all: () => Iterable<Change>,
    traced?: RunView,
  ) {
    this.#session = session;
    this.#counts = counts;
    this.#numbering = numbering;
    this.#all = all;
    this.#twins = new Twins(session, earlier, all, traced !== undefined);
    this.#traced = traced;
    this.#redrawn = traced && new Redrawn(session, traced, this.#twins, all, this.displaced);
  }

  /** What is left of a change: an insert with a twin is an update, and no count is made again. In a traced run, a seed can be its twin. */
  rest(change: Change): Change[] {
    const { table, before, after, assigned } = change;
    if (!hasPlace(change) || !after) return [change];
    this.#redrawn?.settle(after);
    if (before) return this.#uncounted(change);
    const run = this.#traced?.isTools(change) ? this.#traced : undefined;
    const row = this.#numbering.resolve(table, after);
    const equal = this.#twins.find(table, row, assigned);
    const loose = isLoose(table, row);
    const earlier = !equal && run && (assigned || loose) ? this.#seedsOf(table, run) : undefined;
    const twin = equal ?? earlier?.seeds.take(row);
    if (!twin) return [change];
    const name = rowName(table, twin);
    const history = this.#session.rebase.history.get(name);
    this.matched.push(name);
    if (this.#traced) dateSeed(this.#session, table, twin, this.#traced.clock);
    if (earlier && !earlier.seeds.isCertain(twin)) {
      const key = assigned ? table.key[0] : -1;
      this.displaced.push({ ...change, after: twin.map((value, i) => (i === key ? after[i] : value)) });
    }
    if ((assigned || loose) && !isBackfill(history?.bornClock ?? 0)) this.lookalikes.push(change);
    if (loose) return earlier && !earlier.paired.has(name) ? [{ ...change, before: twin, after: null }, change] : [];
    // What its author has written since names the row by this birth.
    if (assigned) this.#numbering.equate(table, row[table.key[0]] as bigint, twin[table.key[0]] as bigint);
    const edited = earlier || this.#redrawn?.moved.has(name) ? editedColumns(history) : [];
    const isNews = (i: number) =>
      !table.key.includes(i) &&
      !table.columns[i].volatile &&
      !edited.includes(table.columns[i].name) &&
      !same(row[i], twin[i]);
    return this.#uncounted({
      ...change,
      assigned: false,
      before: twin.map((value, i) => (table.columns[i].counter ? 0n : value)),
      after: after.map((cell, i) => (table.columns[i].counter || isNews(i) ? cell : undefined)),
    });
  }

  /** A file that has pulled an earlier run has its rows too, and its own tool may delete or change them. */
  #seedsOf(table: Table, run: RunView) {
    const known = this.#seeds.get(table);
    if (known) return known;
    const [deleted, paired] = [new Set<string>(), new Set<string>()];
    let last = '';
    for (const change of this.#all()) {
      if (change.table !== table) continue;
      if (isPaired(change)) paired.add(last);
      if (change.after) continue;
      last = rowName(table, this.#numbering.resolve(table, change.before as Cells));
      deleted.add(last);
    }
    const stays = (name: string) => paired.has(name) || !deleted.has(name);
    const rows = this.#twins.unmatched(table).filter((row) => stays(rowName(table, row)));
    const found = { seeds: new Seeds(this.#session, table, run, rows), paired };
    this.#seeds.set(table, found);
    return found;
  }

  /** An update whose counters start from what its migrations have added already; none if that leaves nothing to do. */
  #uncounted(change: Change): Change[] {
    const { table, stray } = change;
    const [before, after] = [change.before, change.after].map((cells) => [...(cells as Cells)]);
    const key = this.#numbering.resolve(table, before);
    const row = rowName(table, key);
    table.columns.forEach(({ counter, name }, i) => {
      if (counter && this.#counts.isPlain(change, i)) {
        before[i] = undefined;
        if (same(after[i], this.#session.writer.rows(table).read(key)?.[i])) after[i] = undefined;
      } else if (counter && after[i] !== undefined) {
        const made = this.#counts.made(row, name, before[i] ?? 0n, after[i]);
        if (made) before[i] = addChange(before[i] ?? 0n, 0n, made);
        if (same(before[i], after[i])) after[i] = undefined;
      }
      if (!table.key.includes(i) && !(counter && after[i] !== undefined)) before[i] = undefined;
    });
    return stray || after.some((cell) => cell !== undefined) ? [{ ...change, before, after }] : [];
  }
}
