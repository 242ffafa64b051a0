/**
 * Which of a migration's changes count. Every replica's tool makes much the same ones, and each must count once: a
 * migration that takes effect repeats part of an earlier one if its author was further behind, and a void one repeats
 * all, except for the rows and values that only its author had. This reads nothing but what the stream decides.
 */
import { Footprint, opposite } from '../apply/footprint.ts';
import type { Loss } from '../apply/plan.ts';
import type { Arrival } from '../apply/rebase.ts';
import { effectOf } from '../capture/net.ts';
import { addLosses, doubtMark, isKnownConflict, type LostChange } from '../conflicts/table.ts';
import type { Session } from '../replica/session.ts';
import type { Definition } from '../schema/definition.ts';
import { generationOf } from '../schema/journal.ts';
import { isLoose, numberName, rowName, type Table } from '../schema/table.ts';
import { backfillClock, isBackfill } from '../seal/clock.ts';
import { hasPlace } from '../seal/place.ts';
import { Birth, type Cells, type Change, isPart, type Transaction, transactionId } from '../seal/transaction.ts';
import { type Row, same } from '../sqlite/value.ts';
import { ColumnSet } from './column-set.ts';
import { Counts } from './counts.ts';
import { Descent } from './descent.ts';
import { addUnaccounted, lacking, sideBySide, within } from './doubts.ts';
import { drawnKey, KeyTrail, looksDrawn } from './drawn-keys.ts';
import { Erasures } from './erasures.ts';
import type { Migration } from './migration.ts';
import { overOwnEdit } from './own-edits.ts';
import { isLooseDelete, isPaired, judgeFills, judgePairs, type Pair, type RunView, recordPairs } from './pairs.ts';
import { type Numbering, Repeats } from './repeats.ts';
import { seedDoubtMark, seedOf } from './seeds.ts';

/** A migration's transaction. `parts` gives all of it in order, one part in memory at a time. */
export interface Run {
  last: Transaction;
  parts(): IteratorObject<Transaction>;
}

/** Applies a migration's changes. `before` is the store's definition as the migration found it. */
export function applyBackfill(session: Session, run: Run, arrival: Arrival, before: Definition, isVoid: boolean): void {
  const { ordinary, format, replaced } = run.last.migration as Migration;
  const asWritten = ordinary && !(isVoid && format && replaced.length > 0);
  const parts = asWritten ? run.parts : () => new Backfill(session, run, arrival, before, isVoid).parts();
  if (isPart(run.last)) session.rebase.applyRun(parts, arrival, run.last);
  else for (const whole of parts()) session.rebase.apply(whole, arrival);
}

class Backfill implements Numbering {
  readonly #session: Session;
  readonly #run: Run;
  readonly #migration: Migration;
  readonly #arrival: Arrival;
  readonly #before: Definition;
  readonly #isVoid: boolean;
  readonly #firstLocalSeq: number;
  readonly #counts: Counts;
  readonly #repeats: Repeats | undefined;
  /** The columns that there were before the migration. */
  readonly #old: ColumnSet;
  readonly #doubted: ColumnSet;
  /** The doubted and the unwatched columns. */
  readonly #unsure: ColumnSet;
  readonly #view: RunView;
  /** True for a backfill in the third format. */
  readonly #traces: boolean;
  readonly #erasures: Erasures | undefined;
  /** Of the part at hand. */
  #localSeq = 0;
  #pairs: Pair[] = [];
  readonly #losses: Loss[] = [];
  readonly #unaccounted: LostChange[] = [];

  constructor(session: Session, run: Run, arrival: Arrival, before: Definition, isVoid: boolean) {
    const { names } = session;
    const migration = run.last.migration as Migration;
    const { from, to, format, doubted, unwatched = {} } = migration;
    this.#session = session;
    this.#run = run;
    this.#migration = migration;
    this.#arrival = arrival;
    this.#before = before;
    this.#isVoid = isVoid;
    this.#firstLocalSeq = run.last.localSeq - (run.last.part ?? 0);
    this.#counts = new Counts(session, migration, arrival.basis);
    this.#old = ColumnSet.of(names, from);
    this.#doubted = new ColumnSet(names, format ? to.layout : names.layout, Object.entries(doubted));
    this.#unsure = new ColumnSet(names, to.layout, format ? [doubted, unwatched].flatMap(Object.entries) : []);
    const [start, clock] = [from, to].map(({ journal }) => backfillClock(generationOf(journal)));
    this.#view = {
      arrival,
      clock,
      // Without a journal, only a backfill that its author had not seen can be the same migration's.
      covers: (at, seq) => isBackfill(at) && (start === clock ? seq > arrival.basis : at > start),
      seenUpto: isVoid ? (before.basis ?? 0) : undefined,
      resolve: this.resolve,
      isOld: (table, i) => this.#old.has(table.name, table.columns[i].name),
      isTools: (change) => !isVoid || within(this.#unsure, change).length === 0,
    };
    this.#traces = format === 3 && !migration.ordinary;
    const all = () => {
      const trail = this.#trail();
      return run.parts().flatMap(({ changes }) => changes.map((change) => trail.change(change)));
    };
    if (isVoid || generationOf(from.journal) < generationOf(before.journal))
      this.#repeats = new Repeats(session, before, this.#counts, this, all, this.#traces ? this.#view : undefined);
    if (this.#traces && this.#repeats) this.#erasures = new Erasures(session, this.#view, this.#unsure);
  }

  /** Each part as it is to be applied. What follows from that is noted when the next is asked for. */
  *parts(): Generator<Transaction> {
    const { db, names } = this.#session;
    const { seq, origin, basis, replica } = this.#arrival;
    const { ordinary } = this.#migration;
    const place = { seq, origin, basis, layout: names.layout };
    for (const transaction of this.#run.parts()) {
      const { localSeq, part } = transaction;
      this.#localSeq = localSeq;
      const changes = ordinary ? this.#withoutCopies(transaction.changes) : this.#choose(transaction.changes);
      // A backfill stands or falls by itself, whatever has become of the writes that its author made before it.
      yield { ...transaction, follows: ordinary ? transaction.follows : [], changes };
      if (!ordinary && !isKnownConflict(db, transactionId(replica, localSeq))) this.#record(changes);
      this.#erasures?.note(transaction.changes);
      for (const erasure of (!transaction.more && this.#erasures?.find()) || []) this.#unaccounted.push(erasure);
      addLosses(db, { ...place, id: part ? `backfill-${seq}-${part}` : `backfill-${seq}` }, this.#losses.splice(0));
      addUnaccounted(db, place, replica, transaction, this.#takeUnaccounted());
    }
  }

  resolve = (table: Table, cells: Cells): Row =>
    (cells.some(looksDrawn) ? this.#trail().cells(cells) : cells).map((cell, i) =>
      cell instanceof Birth ? cell.valueFor(this.#finalNumber(table, i, cell) ?? cell.number) : cell,
    );

  equate(table: Table, written: bigint, number: bigint): void {
    const { origin, seq } = this.#arrival;
    this.#session.rebase.history.setFinalNumber(origin, this.#localSeq, table, written, number, seq);
  }

  #trail(): KeyTrail {
    return new KeyTrail(this.#arrival, this.#session.rebase.history);
  }

  /** Enters in the history what later runs need to know of a part that has been applied. */
  #record(changes: Change[]): void {
    for (const change of changes) this.#eachCount(change, (...count) => this.#counts.add(this.#arrival, ...count));
    const matched = this.#repeats?.matched.splice(0) ?? [];
    if (!this.#traces) return;
    const { history } = this.#session.rebase;
    const stamp = { ...this.#arrival, contested: false };
    recordPairs(this.#session, this.#pairs, this.#view);
    for (const name of this.#isVoid ? [] : matched) history.touch(name, stamp);
    for (const change of changes) {
      const { table, before, after, assigned } = change;
      if (before || !hasPlace(change) || isPaired(change)) continue;
      const loose = isLoose(table, after as Cells);
      if (loose)
        new Descent(history).noteSeed(rowName(table, this.resolve(table, after as Cells)), this.#view.clock, stamp);
      if ((loose || assigned || drawnKey(table, after as Cells)) && within(this.#unsure, change).length > 0)
        history.touch(seedDoubtMark(stamp.origin, table), stamp);
    }
  }

  /** Ordinary writes count though void, but the store has the rows of a replaced table already. What differs is a conflict. */
  #withoutCopies(written: Change[]): Change[] {
    const { names, rebase, writer } = this.#session;
    const { to, replaced } = this.#migration;
    const tables = new ColumnSet(
      names,
      to.layout,
      replaced.map((table) => [table, []]),
    );
    rebase.unsequenced.rewindAll();
    return written.flatMap((change) => {
      const { table } = change;
      const [rest] = tables.hasTable(table.name) ? (this.#repeats as Repeats).rest(change) : [change];
      if (rest === change || !rest?.before) return rest ?? [];
      const held = writer.rows(table).read(this.resolve(table, rest.before)) as Row;
      const after = (rest.after as Cells).map((cell, i) => (same(cell, held[i]) ? undefined : cell));
      this.#unaccounted.push(...lacking(this.#session, this, { ...rest, before: held, after }));
      return [];
    });
  }

  #choose(written: Change[]): Change[] {
    const repeats = this.#repeats;
    const { usable = [], orphaned = [] } = Object.groupBy(written, (change) =>
      this.#usesLostRow(change) ? 'orphaned' : 'usable',
    );
    const { format } = this.#migration;
    if (repeats || (format && usable.some(isLooseDelete))) this.#session.rebase.unsequenced.rewindAll();
    const [run, traces] = [this.#view, this.#traces];
    this.#pairs = traces
      ? judgePairs(this.#session, usable, run)
      : judgeFills(this.#session.writer, format ? usable : [], run);
    const pairs = new Map(this.#pairs.flatMap((pair) => [pair.first, pair.second].map((change) => [change, pair])));
    const left = usable.flatMap((change) => {
      const pair = pairs.get(change);
      if (pair?.stands) return change;
      if (
        pair?.lacking &&
        !change.before &&
        (this.#unsure.hasTable(change.table.name) || !(pair.alike || this.#isVoid))
      )
        this.#unaccounted.push({ ...change, own: false, kept: null });
      if (pair && (traces || change.before || !this.#isVoid)) return [];
      return repeats?.rest(change) ?? change;
    });
    for (const change of [...orphaned, ...(repeats?.lookalikes.splice(0) ?? [])].flatMap(sideBySide))
      for (const unsure of within(this.#unsure, change)) this.#unaccounted.push({ ...unsure, kept: null });
    for (const change of repeats?.displaced.splice(0) ?? [])
      if (!this.#isVoid) this.#unaccounted.push({ ...change, kept: null });
    const asWritten = new Set(usable);
    return left.flatMap((change, index) =>
      !this.#isVoid ||
      pairs.get(change)?.stands ||
      this.#isAuthorsAlone(change) ||
      (asWritten.has(change) && this.#deletesOwnSeed(change))
        ? this.#standing(change, pairs.get(change))
        : this.#voided(change, index),
    );
  }

  #standing(change: Change, pair: Pair | undefined): Change {
    const { table, before, after, assigned } = change;
    if (this.#isVoid && !after && !pair && hasPlace(change))
      this.#contest(table, this.#session.writer.rows(table).read(this.resolve(table, before as Cells)) ?? [], opposite);
    if (!hasPlace(change) || this.#doubted.hasTable(table.name)) return change;
    // If it may be another program's write, or a row of its own, it must not give way to a concurrent one in silence.
    const isUnsure =
      this.#traces && pair
        ? !before && (!pair.alike || this.#unsure.hasTable(table.name))
        : !assigned &&
          within(this.#unsure, change).some((unsure) => this.#traces || within(this.#old, unsure).length > 0);
    if (isUnsure) {
      const mark = doubtMark(this.#arrival.origin, table, this.resolve(table, (before ?? after) as Cells));
      this.#session.rebase.history.touch(mark, { ...this.#arrival, contested: false });
    }
    return { ...change, clock: this.#view.clock, derived: !!this.#migration.format && !isUnsure };
  }

  /** What counts of a change although its migration is void. */
  #voided(change: Change, index: number): Change[] {
    this.#eachCount(change, (...count) => this.#counts.split(this.#arrival, ...count));
    if (this.#traces && !change.before && !change.assigned && hasPlace(change))
      this.#contest(change.table, change.after as Cells, (mark) => mark);
    const redone = this.#migration.format
      ? overOwnEdit(change, this.#historyOf(change), this.#arrival, this.#before.basis ?? 0, this.#old)
      : undefined;
    const after = change.after?.map((cell, i) => (redone?.after?.[i] === undefined ? cell : undefined)) ?? null;
    const standing = redone ? [redone] : [];
    for (const rest of sideBySide({ ...change, after })) {
      const doubted = hasPlace(rest) && this.#doubted.hasTable(rest.table.name);
      // Another process is known to have written, so an insert is more likely its than the tool's.
      if (doubted && !rest.before) return [change];
      if (doubted) this.#salvage(rest, index);
      const unsure = within(this.#unsure, rest).flatMap((one) => (doubted ? this.#undoubted(one) : one));
      for (const one of unsure) this.#unaccounted.push(...lacking(this.#session, this, one));
    }
    return standing;
  }

  /**
   * A void run leaves its author wrong about a row: one that it inserts is missing, and one that it deletes keeps its
   * children. These marks have the foreign keys checked, of the author's later children and of the delete.
   */
  #contest(table: Table, cells: Cells, side: (mark: string) => string): void {
    if (table.referencedBy.length === 0) return;
    for (const mark of new Footprint([effectOf(table, this.resolve(table, cells), null)]).others.keys())
      this.#session.rebase.history.touch(side(mark), { ...this.#arrival, contested: true });
  }

  /** What {@link #salvage} leaves out. */
  #undoubted(change: Change): Change[] {
    const { table, after } = change;
    if (!after) return [];
    const rest = after.map((cell, i) => (this.#doubted.has(table.name, table.columns[i].name) ? undefined : cell));
    return [{ ...change, after: rest }];
  }

  #usesLostRow({ before, after }: Change): boolean {
    const isLost = (cell: Cells[number]) =>
      cell instanceof Birth &&
      cell.localSeq < this.#firstLocalSeq &&
      isKnownConflict(this.#session.db, transactionId(this.#arrival.replica, cell.localSeq));
    return !!(before?.some(isLost) || after?.some(isLost));
  }

  /** The history of the row that an update is of. */
  #historyOf(change: Change) {
    const { table, before, after } = change;
    if (!before || !after || !hasPlace(change)) return undefined;
    return this.#session.rebase.history.get(rowName(table, this.resolve(table, before)));
  }

  /** True for an update of a row that its author inserted, and that the migration which took effect had not seen. */
  #isAuthorsAlone(change: Change): boolean {
    const history = this.#historyOf(change);
    return history?.bornOrigin === this.#arrival.origin && history.bornSeq > (this.#before.basis ?? 0);
  }

  /** True for a delete of a row that its author's earlier run inserted, and that nobody has had a use for since. */
  #deletesOwnSeed(change: Change): boolean {
    const { table, before, after } = change;
    if (!this.#traces || after || !hasPlace(change)) return false;
    const row = this.resolve(table, before as Cells);
    const seed = seedOf(this.#session, table, row);
    if (seed?.bornOrigin !== this.#arrival.origin || seed.bornSeq <= (this.#before.basis ?? 0)) return false;
    return this.#session.rebase.history.get(rowName(table, row))?.seq === seed.bornSeq;
  }

  /** What the store lacks of a doubted update or delete is a conflict of its own. */
  #salvage(change: Change, index: number): void {
    const { table, clock } = change;
    const loser = { origin: this.#arrival.origin, clock };
    for (const doubted of change.after ? within(this.#doubted, change) : [change]) {
      for (const lost of lacking(this.#session, this, doubted)) {
        const [before, after] = [lost.before, lost.after].map((cells) => cells && this.resolve(table, cells));
        this.#losses.push({ kind: 'no-place', index, loser, winnerOrigin: 0, table, before, after, kept: null });
      }
    }
  }

  /** Rows that are in the store get their numbers. The others keep their births, for a retry to number. */
  #takeUnaccounted(): LostChange[] {
    const { db, rebase } = this.#session;
    const lost = this.#unaccounted.splice(0);
    const settle = (table: Table, cells: Cells | null) =>
      cells?.map((cell, i) => {
        if (!(cell instanceof Birth)) return cell;
        const number = this.#finalNumber(table, i, cell);
        if (cell.localSeq >= this.#firstLocalSeq && (number === undefined || number === -cell.number))
          return new Birth(this.#firstLocalSeq, cell.number, cell.form);
        const isAside = isKnownConflict(db, transactionId(this.#arrival.replica, cell.localSeq));
        return isAside ? cell : cell.valueFor(number ?? cell.number);
      }) ?? null;
    for (const { table, after, assigned } of lost) {
      if (!assigned || !hasPlace({ table })) continue;
      // Its author's later edits would take another run's row of this number for it, so they get one that no row has.
      const written = after?.[table.key[0]] as bigint;
      if (isBackfill(rebase.history.get(numberName(table, written))?.bornClock ?? 0))
        this.equate(table, written, -written);
    }
    return lost.map((one) => ({ ...one, before: settle(one.table, one.before), after: settle(one.table, one.after) }));
  }

  #eachCount(change: Change, use: (row: string, column: string, was: unknown, now: unknown) => void): void {
    const { table, before, after, assigned } = change;
    if (!after || !hasPlace(change)) return;
    const key = table.key[0];
    const born = assigned && after.with(key, new Birth(this.#localSeq, after[key] as bigint, 'bigint'));
    table.columns.forEach(({ counter, name }, i) => {
      if (counter && after[i] !== undefined && !this.#counts.isPlain(change, i))
        use(rowName(table, this.resolve(table, before ?? (born || after))), name, before?.[i] ?? 0n, after[i]);
    });
  }

  #finalNumber(table: Table, column: number, { localSeq, number }: Birth): bigint | undefined {
    const root = table.columns[column].numbers;
    if (!root) return undefined;
    return this.#session.rebase.history.finalNumber(this.#arrival.origin, localSeq, root, number)?.number;
  }
}
