/** Takes this replica's unsequenced transactions off the tables where they are in the way, and puts them back on top. */
import { TidemarkError } from '../../protocol/errors.ts';
import { isKnownConflict, isSettled } from '../conflicts/table.ts';
import { followRows } from '../migrate/follow-rows.ts';
import { numberName, type Table } from '../schema/table.ts';
import { isPart, type Transaction, transactionId } from '../seal/transaction.ts';
import type { Connection } from '../sqlite/connection.ts';
import { highestOf, type Row } from '../sqlite/value.ts';
import { checkForeignKeys } from './foreign-keys.ts';
import type { History } from './history.ts';
import { without } from './keep.ts';
import { findOrigin, replicaOf } from './ledger.ts';
import { followsAside, merge, numberedIn, type Outcome, SETTLED_ALREADY } from './merge.ts';
import { followerMark, type Pending, type Pendings, type Rewind, runMark } from './pending.ts';
import type { Setting, Step } from './plan.ts';
import type { RebaseContext } from './rebase.ts';
import { Refusal } from './refusal.ts';
import { addRenumbering } from './renumberings.ts';
import type { Writer } from './writer.ts';

/** While more is to come, a displaced row moves at least this far past the stream's numbers. */
const CLEARANCE = 1024n;

export class Unsequenced {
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
  readonly #stream: { history: History };

  constructor(context: RebaseContext, stream: { history: History }) {
    this.#context = context;
    this.#db = context.db;
    this.#writer = context.writer;
    this.#pendings = context.pendings;
    this.#stream = stream;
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
  }

  /** The refusal that needs no look at the rows. `followed` is a transaction that it follows and that was set aside. */
  verdict({ settles, aside }: Transaction, replica: string, followed: number | undefined): Refusal | null {
    if (settles !== null && isSettled(this.#db, settles)) return SETTLED_ALREADY;
    if (aside !== undefined) return new Refusal(aside);
    return followed === undefined ? null : followsAside(replica, followed);
  }

  #replay(pending: Pending, origin: number, moreToCome: boolean): void {
    const pendings = this.#pendings;
    const { replica } = this.#context.state;
    using _ = pendings.borrow(pending);
    const { transaction, basis } = pendings.transactionOf(pending);
    const stream = this.setting({ replica, origin, basis, calm: false }, pending.localSeq);
    const setting: Setting = {
      ...stream,
      unsequenced: {
        isContested: (localSeq) => pendings.get(localSeq)?.contested === true,
        hasMark: (mark) => pendings.contested.hasBefore(mark, pending.localSeq),
      },
      numberOf: (table, birth) => {
        const inserter = pendings.get(birth.localSeq);
        if (!inserter) return stream.numberOf(table, birth);
        const number = inserter.numbers?.get(numberName(table, birth.number)) ?? birth.number;
        return inserter.state === 'aside' ? undefined : { number, sequenced: false };
      },
      firstChoice: (table, number) => pending.numbers?.get(numberName(table, number)) ?? number,
      firstFree: (table) => {
        const top = this.#stream.history.top(table);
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
    const verdict = this.verdict(transaction, replica, aside);
    const followed = followRows(this.#db, this.#context.names.schema, transaction, setting).transaction;
    const { steps, footprint, contested, refusal } = this.merge(followed, setting, verdict, pending);
    pendings.rebase(pending, refusal ? null : steps, contested ? footprint.marks : undefined);
    this.land(pending, transaction, steps);
    pendings.release(pending);
    pendings.claim(pending, transaction, steps);
    if (refusal) this.#rewind(pendings.loosenClashing([followerMark(pending.localSeq)], pending.localSeq));
    const isOff = transaction.part && pendings.get(pending.localSeq - 1)?.state === 'aside';
    if (isPart(transaction) && !isOff) this.#holdRunTogether(pending, transaction);
  }

  /** If the part just replayed was refused, or ends a run that breaks a foreign key, the earlier parts go too. */
  #holdRunTogether(pending: Pending, transaction: Transaction): void {
    const pendings = this.#pendings;
    const { localSeq, part = 0, more } = transaction;
    if (pending.state !== 'aside' && more) return;
    const run = Array.from({ length: part + 1 }, (_, i) => pendings.get(localSeq - part + i) as Pending);
    const breaks = (one: Pending) => {
      using _ = pendings.borrow(one);
      return checkForeignKeys(this.#writer, pendings.stepsOf(one), () => false);
    };
    if (pending.state !== 'aside' && !run.some(breaks)) return;
    this.#rewind(pendings.loosenClashing([runMark(transaction)], 0));
    for (const one of run) {
      using _ = pendings.borrow(one);
      pendings.rebase(one, null);
      pendings.claim(one, pendings.transactionOf(one).transaction, []);
    }
  }

  /** Gives the rows of a transaction that was rewound their local values back, and notes those that moved. */
  land(pending: Pending, transaction: Transaction, steps: Step[]): void {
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
  takeOff(pending: Pending, keeps: boolean): void {
    const pendings = this.#pendings;
    const marks = [...pendings.marksOf(pending, pendings.stepsOf(pending)), followerMark(pending.localSeq)];
    this.#rewind([...pendings.loosenClashing(marks, pending.localSeq), pendings.loosen(pending, keeps)]);
  }

  /** `own` is the transaction's entry among the unsequenced ones. Its kept changes are in the tables already. */
  merge(transaction: Transaction, setting: Setting, verdict: Refusal | null, own: Pending | undefined): Outcome {
    if (own?.kept) {
      const outcome = verdict ? undefined : merge(without(transaction, own.kept), setting, null);
      if (outcome && !outcome.refusal) return { ...outcome, steps: [...outcome.steps, ...this.#pendings.stepsOf(own)] };
      this.takeOff(own, false);
    }
    return merge(transaction, setting, verdict);
  }

  /** Newest first. */
  #rewind(rewinds: Rewind[]): void {
    for (const rewind of rewinds) {
      const { pending } = rewind;
      using _ = this.#pendings.borrow(pending);
      const steps = rewind.steps();
      for (const { table, before, after, index } of steps) {
        if (!this.#firstTops.has(table)) this.#firstTops.set(table, this.#stream.history.top(table));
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
  setting(author: Pick<Setting, 'replica' | 'origin' | 'basis' | 'calm'>, localSeq: number): Setting {
    const { replica, origin, calm } = author;
    return {
      ...author,
      rebuiltSeq: this.#context.store.rebuiltSeq,
      history: this.#stream.history,
      writer: this.#writer,
      replicaOf: (other) => replicaOf(this.#db, other),
      clear: (marks) => {
        if (this.#pendings.size > 0) this.#rewind(this.#pendings.loosenClashing(marks, localSeq));
      },
      numberOf: (table, { localSeq, number }) => {
        if (calm) return { number, sequenced: true };
        if (isKnownConflict(this.#db, transactionId(replica, localSeq))) return undefined;
        return {
          number: this.#stream.history.finalNumber(origin, localSeq, table, number)?.number ?? number,
          sequenced: true,
        };
      },
      firstChoice: (_, number) => number,
      firstFree: (table) => this.#stream.history.top(table) + 1n,
    };
  }
}
