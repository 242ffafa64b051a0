/** What is left of a void run: its work on rows and values that only its author had, and what may be another program's. */
import { Footprint, opposite } from '../apply/footprint.ts';
import type { Loss } from '../apply/plan.ts';
import { effectOf } from '../capture/net.ts';
import type { LostChange } from '../conflicts/table.ts';
import type { Session } from '../replica/session.ts';
import { rowName, type Table } from '../schema/table.ts';
import { hasPlace } from '../seal/place.ts';
import type { Cells, Change } from '../seal/transaction.ts';
import { type Row, same } from '../sqlite/value.ts';
import { ColumnSet } from './column-set.ts';
import { lacking, sideBySide, within } from './doubts.ts';
import { overOwnEdit } from './own-edits.ts';
import type { Repeats } from './repeats.ts';
import type { RunView } from './run-view.ts';
import { seedOf } from './seeds.ts';

/** The conflicts of the part at hand: those that stand alone, and those that join the run's one for all that is in doubt. */
export interface Leavings {
  losses: Loss[];
  unaccounted: LostChange[];
}

export class VoidRun {
  readonly #session: Session;
  readonly #run: RunView;
  readonly #seenUpto: number;
  readonly #leavings: Leavings;

  constructor(session: Session, run: RunView, leavings: Leavings) {
    this.#session = session;
    this.#run = run;
    this.#seenUpto = run.seenUpto as number;
    this.#leavings = leavings;
  }

  /** Ordinary writes count though void, but the store has the rows of a replaced table already. What differs is a conflict. */
  withoutCopies(written: Change[], repeats: Repeats): Change[] {
    const { names, rebase, writer } = this.#session;
    const { migration, numbering, resolve } = this.#run;
    const tables = new ColumnSet(
      names,
      migration.to.layout,
      migration.replaced.map((table) => [table, []]),
    );
    rebase.unsequenced.rewindAll();
    return written.flatMap((change) => {
      const { table } = change;
      const [rest] = tables.hasTable(table.name) ? repeats.rest(change) : [change];
      if (rest === change || !rest?.before) return rest ?? [];
      const held = writer.rows(table).read(resolve(table, rest.before)) as Row;
      const after = (rest.after as Cells).map((cell, i) => (same(cell, held[i]) ? undefined : cell));
      this.#leavings.unaccounted.push(...lacking(this.#session, numbering, { ...rest, before: held, after }));
      return [];
    });
  }

  /** True for an update of a row that its author inserted, and that the migration which took effect had not seen. */
  isAuthorsAlone(change: Change): boolean {
    const history = this.#historyOf(change);
    return history?.bornOrigin === this.#run.arrival.origin && history.bornSeq > this.#seenUpto;
  }

  /** True for a delete of a row that its author's earlier run inserted, and that nobody has had a use for since. */
  deletesOwnSeed(change: Change): boolean {
    const { table, before, after } = change;
    const { traces, resolve, arrival } = this.#run;
    if (!traces || after || !hasPlace(change)) return false;
    const row = resolve(table, before as Cells);
    const seed = seedOf(this.#session, table, row);
    if (seed?.bornOrigin !== arrival.origin || seed.bornSeq <= this.#seenUpto) return false;
    return this.#session.rebase.history.get(rowName(table, row))?.seq === seed.bornSeq;
  }

  /** For a delete that stands. */
  contestDelete({ table, before }: Change): void {
    const held = this.#session.writer.rows(table).read(this.#run.resolve(table, before as Cells));
    this.#contest(table, held ?? [], opposite);
  }

  /** For a number that stands for a row which the store lacks. */
  contestMissing(table: Table, number: bigint): void {
    const key = table.columns.map((_, i) => (i === table.key[0] ? number : null));
    this.#contest(table, key, (mark) => mark);
  }

  /** What counts of a change that does not stand as it is. */
  rest(change: Change, index: number): Change[] {
    const run = this.#run;
    for (const count of run.countsOf(change)) run.counts.split(run.arrival, ...count);
    if (run.traces && !change.before && !change.assigned && hasPlace(change))
      this.#contest(change.table, change.after as Cells, (mark) => mark);
    const redone = run.migration.format
      ? overOwnEdit(change, this.#historyOf(change), run.arrival, this.#seenUpto, run.old)
      : undefined;
    const after = change.after?.map((cell, i) => (redone?.after?.[i] === undefined ? cell : undefined)) ?? null;
    for (const rest of sideBySide({ ...change, after })) {
      const doubted = hasPlace(rest) && run.doubted.hasTable(rest.table.name);
      // Another process is known to have written, so an insert is more likely its than the tool's.
      if (doubted && !rest.before) return [change];
      if (doubted) this.#salvage(rest, index);
      const unsure = within(run.unsure, rest).flatMap((one) => (doubted ? this.#undoubted(one) : one));
      for (const one of unsure) this.#leavings.unaccounted.push(...lacking(this.#session, run.numbering, one));
    }
    return redone ? [redone] : [];
  }

  /**
   * A void run leaves its author wrong about a row: one that it inserts is missing, and one that it deletes keeps its
   * children. These marks have the foreign keys checked, of the author's later children and of the delete.
   */
  #contest(table: Table, cells: Cells, side: (mark: string) => string): void {
    if (table.referencedBy.length === 0) return;
    const { resolve, arrival } = this.#run;
    for (const mark of new Footprint([effectOf(table, resolve(table, cells), null)]).others.keys())
      this.#session.rebase.history.touch(side(mark), { ...arrival, contested: true });
  }

  /** What the store lacks of a doubted update or delete is a conflict of its own. */
  #salvage(change: Change, index: number): void {
    const { table, clock } = change;
    const { arrival, doubted, numbering, resolve } = this.#run;
    const loss = { kind: 'no-place', index, loser: { origin: arrival.origin, clock }, winnerOrigin: 0 } as const;
    for (const part of change.after ? within(doubted, change) : [change]) {
      for (const lost of lacking(this.#session, numbering, part)) {
        const [before, after] = [lost.before, lost.after].map((cells) => cells && resolve(table, cells));
        this.#leavings.losses.push({ ...loss, table, before, after, kept: null });
      }
    }
  }

  /** What {@link #salvage} leaves out. */
  #undoubted(change: Change): Change[] {
    const { table, after } = change;
    if (!after) return [];
    const rest = after.map((cell, i) => (this.#run.doubted.has(table.name, table.columns[i].name) ? undefined : cell));
    return [{ ...change, after: rest }];
  }

  /** The history of the row that an update is of. */
  #historyOf(change: Change) {
    const { table, before, after } = change;
    if (!before || !after || !hasPlace(change)) return undefined;
    return this.#session.rebase.history.get(rowName(table, this.#run.resolve(table, before)));
  }
}
