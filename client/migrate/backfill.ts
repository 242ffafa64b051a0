/**
 * Which of a migration's changes count. Every replica's tool makes much the same ones, and each must count once: a
 * migration that takes effect repeats part of an earlier one if its author was further behind, and a void one repeats
 * all, except for the rows and values that only its author had. This reads nothing but what the stream decides.
 */
import type { Arrival } from '../apply/rebase.ts';
import { addLosses, doubtMark, isKnownConflict, type LostChange } from '../conflicts/table.ts';
import type { Session } from '../replica/session.ts';
import type { Definition } from '../schema/definition.ts';
import { generationOf } from '../schema/journal.ts';
import { isLoose, numberName, rowName } from '../schema/table.ts';
import { hasPlace } from '../seal/place.ts';
import { type Cells, type Change, isPart, type Transaction, transactionId } from '../seal/transaction.ts';
import { Alignment } from './alignment.ts';
import { Descent } from './descent.ts';
import { addUnaccounted, sideBySide, within } from './doubts.ts';
import { drawnKey } from './drawn-keys.ts';
import { Erasures } from './erasures.ts';
import type { Migration } from './migration.ts';
import { NumberTrail } from './number-trail.ts';
import { OwnWork } from './own-work.ts';
import { isLooseDelete, isPaired, judgeFills, judgePairs, type Pair, recordPairs } from './pairs.ts';
import { Repeats } from './repeats.ts';
import { authorOf } from './run-author.ts';
import { RunView } from './run-view.ts';
import { seedDoubtMark } from './seeds.ts';
import { Tracing } from './tracing.ts';
import { UNPLACED } from './unplaced.ts';
import { type Leavings, VoidRun } from './void-run.ts';

/** A migration's transaction. `parts` gives all of it in order, one part in memory at a time. */
export interface Run {
  last: Transaction;
  parts(): IteratorObject<Transaction>;
}

/** Applies a migration's changes. `before` is the store's definition as the migration found it. */
export function applyBackfill(
  session: Session,
  sent: Run,
  arrival: Arrival,
  before: Definition,
  isVoid: boolean,
): void {
  const { ordinary, format, replaced } = sent.last.migration as Migration;
  const trail = () => new NumberTrail(session.rebase.history, arrival);
  const run = { last: sent.last, parts: () => sent.parts().map(trail().follow) };
  const asWritten = ordinary && !(isVoid && format && replaced.length > 0);
  const parts = asWritten ? run.parts : () => new Backfill(session, run, arrival, before, isVoid).parts();
  if (isPart(run.last)) session.rebase.applyRun(parts, arrival, run.last);
  else for (const whole of parts()) session.rebase.apply(whole, arrival);
}

class Backfill {
  readonly #session: Session;
  readonly #run: Run;
  readonly #view: RunView;
  readonly #void: VoidRun | undefined;
  readonly #ownWork: OwnWork | undefined;
  readonly #alignment: Alignment | undefined;
  readonly #repeats: Repeats | undefined;
  readonly #erasures: Erasures | undefined;
  readonly #leavings: Leavings = { losses: [], unaccounted: [] };
  /** Of the part at hand. */
  #pairs: Pair[] = [];

  constructor(session: Session, run: Run, arrival: Arrival, before: Definition, isVoid: boolean) {
    const view = new RunView(session, run.last, arrival, before, isVoid);
    const { migration, numbering, counts, traces } = view;
    this.#session = session;
    this.#view = view;
    if (isVoid) this.#void = new VoidRun(session, view, this.#leavings);
    const isRepeat = isVoid || generationOf(migration.from.journal) < generationOf(before.journal);
    if (isRepeat && traces && run.last.moves) {
      const author = authorOf(session, view, view.seenUpto ?? before.basis ?? 0);
      session.rebase.unsequenced.rewindAll();
      if (isVoid) this.#ownWork = OwnWork.find(session, author, run.parts);
      const trace = () => this.#ownWork?.tracing ?? Tracing.ofAny(session, author, run.parts);
      this.#alignment = new Alignment(session, view, before, run.parts, trace);
      this.#leavings.unaccounted = this.#alignment.displaced;
    }
    const renumber = isVoid ? undefined : this.#alignment?.renumber;
    this.#run = renumber ? { ...run, parts: () => run.parts().map(renumber) } : run;
    const all = () => {
      const trail = numbering.trail();
      return this.#run
        .parts()
        .flatMap((part) => (this.#ownWork?.split(part).left ?? part.changes).map((one) => trail.change(one)));
    };
    if (isRepeat) this.#repeats = new Repeats(session, before, counts, numbering, all, traces ? view : undefined);
    if (traces && this.#repeats) this.#erasures = new Erasures(session, view);
  }

  /** Each part as it is to be applied. What follows from that is noted when the next is asked for. */
  *parts(): Generator<Transaction> {
    const { db, names } = this.#session;
    const { arrival, migration, numbering } = this.#view;
    const { seq, origin, basis, replica } = arrival;
    const { ordinary } = migration;
    const { losses, unaccounted } = this.#leavings;
    const place = { seq, origin, basis, layout: names.layout };
    for (const transaction of this.#run.parts()) {
      const { localSeq, part } = transaction;
      numbering.localSeq = localSeq;
      const changes = ordinary
        ? (this.#void as VoidRun).withoutCopies(transaction.changes, this.#repeats as Repeats)
        : this.#chooseWithOwnWork(transaction);
      // A backfill stands or falls by itself, whatever has become of the writes that its author made before it.
      yield { ...transaction, follows: ordinary ? transaction.follows : [], changes };
      if (!ordinary && !isKnownConflict(db, transactionId(replica, localSeq))) this.#record(changes);
      this.#erasures?.note(transaction.changes);
      for (const erasure of (!transaction.more && this.#erasures?.find()) || []) unaccounted.push(erasure);
      addLosses(db, { ...place, id: part ? `backfill-${seq}-${part}` : `backfill-${seq}` }, losses.splice(0));
      addUnaccounted(db, place, replica, transaction, numbering.settle(unaccounted.splice(0)));
    }
    const { last } = this.#run;
    const unplaced = this.#ownWork?.unplaced(numbering.firstLocalSeq).flatMap((lost) => this.#unlisted(lost));
    if (unplaced) addUnaccounted(db, place, replica, last, unplaced, UNPLACED);
    this.#recordNumbers(!isKnownConflict(db, transactionId(replica, last.localSeq)));
  }

  #chooseWithOwnWork(part: Transaction): Change[] {
    if (!this.#ownWork) return this.#choose(part.changes);
    const { counted, left } = this.#ownWork.split(part);
    for (const change of counted) if (!change.after) this.#void?.contestDelete(change);
    const made = counted.map((change) => (change.before && change.after ? change : this.#standing(change, undefined)));
    return this.#ownWork.join(this.#choose(left), made);
  }

  /** What may be another program's is in the run's conflict already. */
  #unlisted(lost: LostChange): LostChange[] {
    const [listed] = within(this.#view.unsure, lost);
    if (!listed) return [lost];
    const after = lost.after?.map((cell, i) => (listed.after?.[i] === undefined ? cell : undefined)) ?? null;
    return after?.some((cell) => cell !== undefined) ? [{ ...lost, after }] : [];
  }

  /** What its author has written since names the run's rows by the numbers that they have in its file. */
  #recordNumbers(stands: boolean): void {
    const { history } = this.#session.rebase;
    const { origin, seq } = this.#view.arrival;
    const trail = new NumberTrail(history, this.#view.arrival);
    const placings = this.#alignment?.placings;
    for (const { table, birth, written, number } of (stands && this.#ownWork?.numbered()) || []) {
      if (written === number || placings?.has(numberName(table, written))) continue;
      if (birth === undefined) trail.note(table, written, number, seq);
      else history.setFinalNumber(origin, birth, table, written, number, seq);
    }
    for (const { table, written, number } of placings?.values() ?? []) {
      if (written !== number) trail.note(table, written, number, seq);
      if (number < 0n) this.#void?.contestMissing(table, number);
    }
  }

  #choose(written: Change[]): Change[] {
    const [run, repeats, voided] = [this.#view, this.#repeats, this.#void];
    const { traces, unsure, migration, numbering } = run;
    const { unaccounted } = this.#leavings;
    const { usable = [], orphaned = [] } = Object.groupBy(written, (change) =>
      numbering.usesLostRow(change) ? 'orphaned' : 'usable',
    );
    if (repeats || (migration.format && usable.some(isLooseDelete))) this.#session.rebase.unsequenced.rewindAll();
    this.#pairs = traces
      ? judgePairs(this.#session, usable, run)
      : judgeFills(this.#session.writer, migration.format ? usable : [], run);
    const pairs = new Map(this.#pairs.flatMap((pair) => [pair.first, pair.second].map((change) => [change, pair])));
    const left = usable.flatMap((change) => {
      const pair = pairs.get(change);
      if (pair?.stands) return change;
      if (pair?.lacking && !change.before && (unsure.hasTable(change.table.name) || !(pair.alike || voided)))
        unaccounted.push({ ...change, own: false, kept: null });
      if (pair && (traces || change.before || !voided)) return [];
      return repeats?.rest(change) ?? change;
    });
    for (const change of [...orphaned, ...(repeats?.lookalikes.splice(0) ?? [])].flatMap(sideBySide))
      for (const one of within(unsure, change)) unaccounted.push({ ...one, kept: null });
    for (const change of repeats?.displaced.splice(0) ?? []) if (!voided) unaccounted.push({ ...change, kept: null });
    const asWritten = new Set(usable);
    return left.flatMap((change, index) => {
      const pair = pairs.get(change);
      if (voided && !pair?.stands && !voided.isAuthorsAlone(change)) {
        if (!asWritten.has(change) || !voided.deletesOwnSeed(change)) return voided.rest(change, index);
        voided.contestDelete(change);
      }
      return this.#standing(change, pair);
    });
  }

  #standing(change: Change, pair: Pair | undefined): Change {
    const { table, before, after, assigned } = change;
    const { arrival, migration, traces, old, doubted, unsure, clock, resolve } = this.#view;
    if (!hasPlace(change) || doubted.hasTable(table.name)) return change;
    // If it may be another program's write, or a row of its own, it must not give way to a concurrent one in silence.
    const isUnsure =
      traces && pair
        ? !before && (!pair.alike || unsure.hasTable(table.name))
        : !assigned && within(unsure, change).some((one) => traces || within(old, one).length > 0);
    if (isUnsure) {
      const mark = doubtMark(arrival.origin, table, resolve(table, (before ?? after) as Cells));
      this.#session.rebase.history.touch(mark, { ...arrival, contested: false });
    }
    return { ...change, clock, derived: !!migration.format && !isUnsure };
  }

  /** Enters in the history what later runs need to know of a part that has been applied. */
  #record(changes: Change[]): void {
    const run = this.#view;
    for (const change of changes) for (const count of run.countsOf(change)) run.counts.add(run.arrival, ...count);
    const matched = this.#repeats?.matched.splice(0) ?? [];
    if (!run.traces) return;
    const { history } = this.#session.rebase;
    const stamp = { ...run.arrival, contested: false };
    recordPairs(this.#session, this.#pairs, run);
    for (const name of this.#void ? [] : matched) history.touch(name, stamp);
    for (const change of changes) {
      const { table, before, after, assigned } = change;
      if (before || !hasPlace(change) || isPaired(change)) continue;
      const loose = isLoose(table, after as Cells);
      if (loose) new Descent(history).noteSeed(rowName(table, run.resolve(table, after as Cells)), run.clock, stamp);
      if ((loose || assigned || drawnKey(table, after as Cells)) && within(run.unsure, change).length > 0)
        history.touch(seedDoubtMark(stamp.origin, table), stamp);
    }
  }
}
