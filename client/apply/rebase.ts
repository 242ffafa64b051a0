/**
 * Keeps the invariant: the tables equal the stream up to the cursor, with the unsequenced transactions on top. An
 * arrival rewinds only the unsequenced transactions that it clashes with; the others commute with it and stay put.
 */
import { TidemarkError } from '../../protocol/errors.ts';
import type { Effect } from '../capture/net.ts';
import {
  addLosses,
  addSetAside,
  addSkipped,
  isKnownConflict,
  isSettled,
  openConflict,
  settle,
} from '../conflicts/table.ts';
import { recordRecovery } from '../reconcile/recovery.ts';
import type { Definition } from '../schema/definition.ts';
import type { Names } from '../schema/names.ts';
import { numberName, type Table } from '../schema/table.ts';
import { type Birth, isPart, type Transaction, transactionId } from '../seal/transaction.ts';
import type { Connection } from '../sqlite/connection.ts';
import { highestOf, type Row } from '../sqlite/value.ts';
import { FirstRows } from './first-rows.ts';
import { Footprint } from './footprint.ts';
import { checkForeignKeys, keysOnly } from './foreign-keys.ts';
import { heirMark, judgeRepeat } from './heirs.ts';
import { History } from './history.ts';
import { without } from './keep.ts';
import { findOrigin, originById } from './ledger.ts';
import { followsAside, merge, numberedIn, type Outcome, record, SETTLED_ALREADY } from './merge.ts';
import { followerMark, type Pending, type Pendings, type Rewind, runMark } from './pending.ts';
import type { Setting, Step } from './plan.ts';
import { Refusal } from './refusal.ts';
import { addRenumbering } from './renumberings.ts';
import { strayLosses } from './strays.ts';
import type { Writer } from './writer.ts';

/** While more is to come, a displaced row moves at least this far past the stream's numbers. */
const CLEARANCE = 1024n;

/** Who sent a transaction, and where it stands in the stream. */
export interface Arrival {
  replica: string;
  origin: number;
  seq: number;
  basis: number;
  /** See {@link Setting.relaxed}. */
  relaxed?: boolean;
}

export interface RebaseContext {
  db: Connection;
  writer: Writer;
  pendings: Pendings;
  names: Names;
  store: Definition;
  state: { replica: string };
  nowMs: number;
}

/** Applies arrivals within one database transaction. {@link finish} must end it. */
export class Rebase {
  history: History;
  /** How many row changes were rewound, and wait to be replayed. */
  owed = 0;
  readonly #context: RebaseContext;
  readonly #db: Connection;
  readonly #writer: Writer;
  readonly #pendings: Pendings;
  /** Each table's top when a write to it was first rewound, to tell how fast the arrivals number rows. */
  readonly #firstTops = new Map<Table, bigint>();
  #firstRewound = Infinity;
  #lastRewound = 0;
  readonly #heirs = new Map<string, boolean>();
  readonly #firstRows: FirstRows;

  constructor(context: RebaseContext) {
    this.history = new History(context.db);
    this.#context = context;
    this.#db = context.db;
    this.#writer = context.writer;
    this.#pendings = context.pendings;
    this.#firstRows = new FirstRows(context.db, context.writer);
  }

  /** One of this replica's own transactions has been sequenced. */
  echo(transaction: Transaction, arrival: Arrival): void {
    const pending = this.#pendings.get(transaction.localSeq) as Pending;
    if (pending.state === 'written' && !transaction.inherits && !this.#hasHeir(arrival.replica)) {
      const steps = this.#pendings.stepsOf(pending);
      const stamp = { seq: arrival.seq, origin: arrival.origin, contested: false };
      record(this.history, transaction, steps, new Footprint(steps, transaction.settles), stamp);
      this.#conclude(transaction, arrival, steps);
    } else {
      this.#takeOff(pending, true);
      this.#pendings.release(pending);
      // It is applied right here, so its own rewind is no debt.
      this.owed = Math.max(1, this.owed - transaction.changes.length + (pending.kept?.size ?? 0) - 1);
      const { steps, refusal } = this.apply(transaction, arrival);
      const landed = refusal === SETTLED_ALREADY ? this.#firstRows.of(this.history, transaction) : steps;
      this.#land(pending, transaction, landed);
    }
    this.#pendings.remove(pending);
  }

  /** Applies the stream's next transaction, unless the caller has a verdict on it. */
  apply(transaction: Transaction, arrival: Arrival, given?: Refusal): Pick<Outcome, 'steps' | 'contested' | 'refusal'> {
    const { replica, origin, seq, basis, relaxed } = arrival;
    const { names, state } = this.#context;
    const db = this.#db;
    const { inherits } = transaction;
    const place = { id: transactionId(replica, transaction.localSeq), seq, origin, basis, layout: names.layout };
    // The file that an heir was copied from has its own echoes to reconsider.
    if (inherits?.[0] === state.replica) this.rewindAll();
    if (inherits) this.#heirs.set(inherits[0], true);
    const known =
      given ?? (inherits || this.#hasHeir(replica) ? judgeRepeat(db, this.history, transaction, arrival) : undefined);
    // In and beside a migration, a counter need not start from the stream's value, even if its author had seen it all.
    const migrating = transaction.migration || transaction.bystander;
    const calm = !known && !migrating && transaction.aside === undefined && this.history.isCalm(origin, basis);
    const setting = { ...this.#setting({ replica, origin, basis, calm }, 0), relaxed };
    const aside = calm
      ? undefined
      : transaction.follows.find((other) => isKnownConflict(db, transactionId(replica, other)));
    const own = replica === state.replica ? this.#pendings.get(transaction.localSeq) : undefined;
    const outcome = this.#merge(transaction, setting, known ?? this.#verdict(transaction, replica, aside), own);
    const { plan, steps, footprint, contested, refusal } = outcome;
    record(this.history, transaction, steps, footprint, { seq, origin, contested });
    if (refusal === SETTLED_ALREADY) {
      addSkipped(db, place);
    } else if (refusal) {
      const numberOf = (table: Table, birth: Birth) => setting.numberOf(table, birth)?.number;
      addSetAside(db, place, transaction, { reason: refusal.reason, plan, numberOf });
    } else {
      addLosses(db, place, [...plan.losses, ...strayLosses(transaction, origin, names)]);
    }
    this.#conclude(transaction, arrival, steps, contested);
    return outcome;
  }

  /** The last part of a large transaction has arrived. `parts` gives all of them in order, one in memory at a time. */
  applyRun(parts: () => Iterable<Transaction>, arrival: Arrival, { localSeq: last, part = 0 }: Transaction): void {
    const pendings = this.#pendings;
    const own = arrival.replica === this.#context.state.replica;
    const run = own ? Array.from({ length: part + 1 }, (_, i) => pendings.get(last - i) as Pending) : [];
    if (own && run.every(({ state }) => state === 'written')) {
      for (const part of parts()) this.echo(part, arrival);
      return;
    }
    // A rollback would undo rewinds and lifted triggers too, so both are settled before the savepoint.
    this.rewindAll();
    this.history.flush();
    this.#writer.triggers.restore();
    this.#db.run('SAVEPOINT _tidemark_run');
    const keyed: Effect[] = [];
    let contested = false;
    let refusal: Refusal | null = null;
    for (const part of parts()) {
      const outcome = this.apply(part, arrival);
      refusal = outcome.refusal;
      if (refusal) break;
      contested ||= outcome.contested;
      if (own) this.#land(pendings.get(part.localSeq) as Pending, part, outcome.steps);
      if (!arrival.relaxed && !this.history.isCalm(arrival.origin, arrival.basis))
        for (const step of outcome.steps) keyed.push(...keysOnly(step));
    }
    if (contested) refusal ??= checkForeignKeys(this.#writer, keyed, () => false);
    if (refusal) {
      this.#db.run('ROLLBACK TO _tidemark_run');
      this.#writer.triggers.forget();
      this.history = new History(this.#db);
      for (const part of parts()) this.apply(part, arrival, refusal);
    }
    this.#db.run('RELEASE _tidemark_run');
    for (const pending of run) pendings.remove(pending);
  }

  /** The tables have been replaced by the stream's state, without this transaction. It is replayed like a rewound one. */
  orphan(localSeq: number, locals: Map<number, Row>): void {
    const pending = this.#pendings.get(localSeq) as Pending;
    pending.locals = locals;
    this.#pendings.loosen(pending, false);
    this.#owe(pending, 1);
  }

  /** Takes every unsequenced transaction off, which leaves the stream's own state. */
  rewindAll(): void {
    for (const pending of [...this.#pendings.values()].reverse()) this.#rewind([this.#pendings.loosen(pending, false)]);
  }

  /** A part of a large transaction has been sealed as set aside, so the parts before it are taken off. */
  setRunAside(localSeq: number): void {
    const pending = this.#pendings.get(localSeq) as Pending;
    this.#holdRunTogether(pending, this.#pendings.transactionOf(pending).transaction);
  }

  /** Replays what was rewound. `moreToCome` says that the stream goes on beyond what has been applied. */
  finish(moreToCome: boolean): void {
    if (this.owed > 0) {
      const origin = findOrigin(this.#db, this.#context.state.replica)?.id ?? -1;
      // A replay can rewind later ones, so this goes by `local_seq` and not by a list.
      for (let localSeq = this.#firstRewound; localSeq <= this.#lastRewound; localSeq++) {
        const pending = this.#pendings.get(localSeq);
        if (pending?.state === 'rewound') this.#replay(pending, origin, moreToCome);
      }
      [this.#firstRewound, this.#lastRewound] = [Infinity, 0];
      this.owed = 0;
    }
    this.history.flush();
  }

  /** The refusal that needs no look at the rows. `followed` is a transaction that it follows and that was set aside. */
  #verdict({ settles, aside }: Transaction, replica: string, followed: number | undefined): Refusal | null {
    if (settles !== null && isSettled(this.#db, settles)) return SETTLED_ALREADY;
    if (aside !== undefined) return new Refusal(aside);
    return followed === undefined ? null : followsAside(replica, followed);
  }

  #hasHeir(replica: string): boolean {
    const known = this.#heirs.get(replica) ?? this.history.get(heirMark(replica)) !== undefined;
    this.#heirs.set(replica, known);
    return known;
  }

  #conclude(transaction: Transaction, { origin, seq, basis }: Arrival, steps: Step[], contested = false): void {
    const { settles, revives, migration, recovery } = transaction;
    const stamp = { seq, origin, contested };
    // What follows a migration or a refusal may rest on changes that did not happen, so it is never calm.
    this.history.pass(stamp, migration || contested ? -1 : basis);
    if (recovery) recordRecovery(this.#db, this.history, recovery, steps, stamp);
    const conflict = settles === null ? undefined : openConflict(this.#db, settles);
    // A horizon can drop the loser of a race while its retry is on the way. The first retry still counts, and no other.
    if (settles !== null && !conflict) addSkipped(this.#db, { id: settles, seq });
    if (!conflict) return;
    settle(this.#db, conflict.id, seq);
    // The transactions that were set aside with it name its rows by their first births.
    const numbered = new Map(numberedIn(transaction, steps).map((row) => [row.index, row]));
    for (const [index, localSeq, written] of revives) {
      const row = numbered.get(index);
      if (row) this.history.setFinalNumber(conflict.origin, localSeq, row.table, BigInt(written), row.number, seq);
    }
  }

  #replay(pending: Pending, origin: number, moreToCome: boolean): void {
    const pendings = this.#pendings;
    const { replica } = this.#context.state;
    const { transaction, basis } = pendings.transactionOf(pending);
    const stream = this.#setting({ replica, origin, basis, calm: false }, pending.localSeq);
    const setting: Setting = {
      ...stream,
      unsequenced: {
        isContested: (localSeq) => pendings.get(localSeq)?.contested !== undefined,
        hasMark: (mark) => pendings.isContestedBefore(mark, pending.localSeq),
      },
      numberOf: (table, birth) => {
        const inserter = pendings.get(birth.localSeq);
        if (!inserter) return stream.numberOf(table, birth);
        const number = inserter.numbers?.get(numberName(table, birth.number)) ?? birth.number;
        return inserter.state === 'aside' ? undefined : { number, sequenced: false };
      },
      firstChoice: (table, number) => pending.numbers?.get(numberName(table, number)) ?? number,
      firstFree: (table) => {
        const top = this.history.top(table);
        // Moving a row for every page would be quadratic, so it goes where the arrivals are unlikely to reach.
        const clear = moreToCome ? top + CLEARANCE + (top - (this.#firstTops.get(table) ?? top)) * 8n : 0n;
        return highestOf(top, [clear, pendings.highest(table), this.#writer.rows(table).highest()]) + 1n;
      },
    };
    const aside = transaction.follows.find((other) =>
      pendings.get(other)
        ? pendings.get(other)?.state === 'aside'
        : isKnownConflict(this.#db, transactionId(replica, other)),
    );
    const verdict = this.#verdict(transaction, replica, aside);
    const { steps, footprint, contested, refusal } = this.#merge(transaction, setting, verdict, pending);
    if (contested) pendings.contest(pending, footprint.marks);
    pendings.rebase(pending, refusal ? null : steps);
    this.#land(pending, transaction, steps);
    pendings.release(pending);
    pendings.claim(pending, transaction, steps);
    if (refusal) this.#rewind(pendings.loosenClashing([followerMark(pending.localSeq)], pending.localSeq));
    if (isPart(transaction) && aside === undefined) this.#holdRunTogether(pending, transaction);
  }

  /** If the part just replayed was refused, or ends a run that breaks a foreign key, the earlier parts go too. */
  #holdRunTogether(pending: Pending, transaction: Transaction): void {
    const pendings = this.#pendings;
    const { localSeq, part = 0, more } = transaction;
    const run = Array.from({ length: part + 1 }, (_, i) => pendings.get(localSeq - part + i) as Pending);
    const breaks = (one: Pending) => checkForeignKeys(this.#writer, pendings.stepsOf(one), () => false);
    if (pending.state !== 'aside' && (more || !run.some(breaks))) return;
    this.#rewind(pendings.loosenClashing([runMark(transaction)], 0));
    for (const one of run) {
      pendings.rebase(one, null);
      pendings.claim(one, pendings.transactionOf(one).transaction, []);
    }
  }

  /** Gives the rows of a transaction that was rewound their local values back, and notes those that moved. */
  #land(pending: Pending, transaction: Transaction, steps: Step[]): void {
    for (const { table, after, index } of steps)
      if (after) this.#writer.writeLocals(table, after, pending.locals?.get(index));
    if (steps.length > 0) pending.locals = undefined;
    for (const { table, birthName, written, number } of numberedIn(transaction, steps)) {
      const from = pending.numbers?.get(birthName) ?? written;
      if (from !== number)
        addRenumbering(
          this.#db,
          { table: table.name, from, to: number },
          pending.localSeq,
          written,
          this.#context.nowMs,
        );
    }
  }

  /** Rewinds it, and whatever later one follows it or clashes with any of it, kept or not. */
  #takeOff(pending: Pending, keeps: boolean): void {
    const pendings = this.#pendings;
    const marks = [...pendings.marksOf(pending, pendings.stepsOf(pending)), followerMark(pending.localSeq)];
    this.#rewind([...pendings.loosenClashing(marks, pending.localSeq), pendings.loosen(pending, keeps)]);
  }

  /** `own` is the transaction's entry among the unsequenced ones. Its kept changes are in the tables already. */
  #merge(transaction: Transaction, setting: Setting, verdict: Refusal | null, own: Pending | undefined): Outcome {
    if (own?.kept) {
      const outcome = verdict ? undefined : merge(without(transaction, own.kept), setting, null);
      if (outcome && !outcome.refusal) return { ...outcome, steps: [...outcome.steps, ...this.#pendings.stepsOf(own)] };
      this.#takeOff(own, false);
    }
    return merge(transaction, setting, verdict);
  }

  /** Newest first. */
  #rewind(rewinds: Rewind[]): void {
    for (const { pending, steps } of rewinds) {
      for (const { table, before, after, index } of steps) {
        if (!this.#firstTops.has(table)) this.#firstTops.set(table, this.history.top(table));
        const locals = before ? undefined : this.#writer.rows(table).readLocals(after as Row);
        if (locals) pending.locals = (pending.locals ?? new Map()).set(index, locals);
      }
      const refusal = this.#writer.write(
        steps.map((step) => ({ ...step, before: step.after, after: step.before })).reverse(),
      );
      if (refusal) {
        throw new TidemarkError('database', `A local write could not be rewound. ${refusal.reason}`, {
          hint: 'Rows were changed without being captured. Run `tidemark verify`.',
        });
      }
      this.#owe(pending, steps.length + 1);
    }
  }

  #owe(pending: Pending, work: number): void {
    this.owed += work;
    this.#firstRewound = Math.min(this.#firstRewound, pending.localSeq);
    this.#lastRewound = Math.max(this.#lastRewound, pending.localSeq);
  }

  /** The stream's view for one author. Only unsequenced transactions above `localSeq` make way. */
  #setting(author: Pick<Setting, 'replica' | 'origin' | 'basis' | 'calm'>, localSeq: number): Setting {
    const { replica, origin, calm } = author;
    return {
      ...author,
      rebuiltSeq: this.#context.store.rebuiltSeq,
      history: this.history,
      writer: this.#writer,
      replicaOf: (other) => originById(this.#db, other)?.replica ?? '',
      clear: (marks) => {
        if (this.#pendings.size > 0) this.#rewind(this.#pendings.loosenClashing(marks, localSeq));
      },
      numberOf: (table, { localSeq, number }) => {
        if (calm) return { number, sequenced: true };
        if (isKnownConflict(this.#db, transactionId(replica, localSeq))) return undefined;
        return { number: this.history.finalNumber(origin, localSeq, table, number)?.number ?? number, sequenced: true };
      },
      firstChoice: (_, number) => number,
      firstFree: (table) => this.history.top(table) + 1n,
    };
  }
}
