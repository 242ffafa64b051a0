/**
 * Keeps the invariant: the tables equal the stream up to the cursor, with the unsequenced transactions on top. An
 * arrival rewinds only the unsequenced transactions that it clashes with; the others commute with it and stay put.
 */
import { TidemarkError } from '../../protocol/errors.ts';
import { addLosses, addSetAside, addSkipped, isKnownConflict, openConflict, settle } from '../conflicts/table.ts';
import { numberName, type Table } from '../schema/table.ts';
import { type Birth, type Transaction, transactionId } from '../seal/transaction.ts';
import type { Connection } from '../sqlite/connection.ts';
import { highestOf, type Row } from '../sqlite/value.ts';
import { Footprint } from './footprint.ts';
import { History } from './history.ts';
import { findOrigin, originById } from './ledger.ts';
import { followsAside, merge, numberedIn, record, SETTLED_ALREADY } from './merge.ts';
import type { Pending, Pendings } from './pending.ts';
import type { Setting, Step } from './plan.ts';
import type { Refusal } from './refusal.ts';
import { addRenumbering } from './renumberings.ts';
import type { Writer } from './writer.ts';

/** While more is to come, a displaced row moves at least this far past the stream's numbers. */
const CLEARANCE = 1024n;

/** Who sent a transaction, and where it stands in the stream. */
export interface Arrival {
  replica: string;
  origin: number;
  seq: number;
  basis: number;
}

/** Applies arrivals within one database transaction. {@link finish} must end it. */
export class Rebase {
  readonly history: History;
  readonly #db: Connection;
  readonly #writer: Writer;
  readonly #pendings: Pendings;
  readonly #replica: string;
  readonly #nowMs: number;
  /** Each table's top when a write to it was first rewound, to tell how fast the arrivals number rows. */
  readonly #firstTops = new Map<Table, bigint>();
  /** How many row changes were rewound, and wait to be replayed. */
  owed = 0;

  constructor(db: Connection, writer: Writer, pendings: Pendings, replica: string, nowMs: number) {
    this.history = new History(db);
    this.#db = db;
    this.#writer = writer;
    this.#pendings = pendings;
    this.#replica = replica;
    this.#nowMs = nowMs;
  }

  /** One of this replica's own transactions has been sequenced. */
  echo(transaction: Transaction, arrival: Arrival): void {
    const pending = this.#pendings.get(transaction.localSeq) as Pending;
    if (pending.state === 'written') {
      const steps = this.#pendings.stepsOf(pending);
      const stamp = { seq: arrival.seq, origin: arrival.origin, contested: false };
      record(this.history, transaction, steps, new Footprint(steps, transaction.settles), stamp);
      this.#conclude(transaction, arrival, steps);
    } else {
      this.#pendings.release(pending);
      const marks = pending.state === 'rewound' ? [] : (pending.claim?.marks ?? []);
      this.#rewind([...this.#pendings.releaseClashing(marks, pending.localSeq), pending]);
      this.#land(pending, transaction, this.apply(transaction, arrival));
    }
    this.#pendings.remove(pending);
  }

  /** Applies the stream's next transaction, and returns its effects. */
  apply(transaction: Transaction, arrival: Arrival): Step[] {
    const { replica, origin, seq, basis } = arrival;
    const db = this.#db;
    const place = { id: transactionId(replica, transaction.localSeq), seq, origin, basis };
    const calm = this.history.isCalm(origin, basis);
    const setting = this.#setting({ replica, origin, basis, calm }, 0);
    const aside = calm
      ? undefined
      : transaction.follows.find((other) => isKnownConflict(db, transactionId(replica, other)));
    const verdict = this.#verdict(transaction, replica, aside);
    const { plan, steps, footprint, contested, refusal } = merge(transaction, setting, verdict);
    record(this.history, transaction, steps, footprint, { seq, origin, contested });
    if (refusal === SETTLED_ALREADY) {
      addSkipped(db, place);
    } else if (refusal) {
      const numberOf = (table: Table, birth: Birth) => setting.numberOf(table, birth)?.number;
      addSetAside(db, place, transaction, { reason: refusal.reason, plan, numberOf });
    } else {
      addLosses(db, place, plan.losses);
    }
    this.#conclude(transaction, arrival, steps, contested);
    return steps;
  }

  /** Takes every unsequenced transaction off, which leaves the stream's own state. */
  rewindAll(): void {
    const all = [...this.#pendings.values()].reverse();
    for (const pending of all) this.#pendings.release(pending);
    this.#rewind(all);
  }

  /** Replays what was rewound. `moreToCome` says that the stream goes on beyond what has been applied. */
  finish(moreToCome: boolean): void {
    if (this.owed > 0) {
      const origin = findOrigin(this.#db, this.#replica)?.id ?? -1;
      for (const pending of this.#pendings.values())
        if (pending.state === 'rewound') this.#replay(pending, origin, moreToCome);
      this.owed = 0;
    }
    this.history.flush();
  }

  /** The refusal that needs no look at the rows. `aside` is a transaction that it follows and that was set aside. */
  #verdict({ settles }: Transaction, replica: string, aside: number | undefined): Refusal | null {
    if (settles !== null && !openConflict(this.#db, settles)) return SETTLED_ALREADY;
    return aside === undefined ? null : followsAside(replica, aside);
  }

  #conclude(transaction: Transaction, { origin, seq, basis }: Arrival, steps: Step[], contested = false): void {
    const { settles, revives } = transaction;
    this.history.pass({ seq, origin, contested }, basis);
    const conflict = settles === null ? undefined : openConflict(this.#db, settles);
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
    const replica = this.#replica;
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
    const { steps, footprint, contested, refusal } = merge(transaction, setting, verdict);
    if (contested) pendings.contest(pending, footprint.marks);
    pendings.rebase(pending, refusal ? null : steps);
    this.#land(pending, transaction, steps);
    pendings.claim(pending, transaction, steps);
  }

  /** Gives the rows of a transaction that was rewound their local values back, and notes those that moved. */
  #land(pending: Pending, transaction: Transaction, steps: Step[]): void {
    for (const { table, after, index } of steps)
      if (after) this.#writer.writeLocals(table, after, pending.locals?.get(index));
    if (steps.length > 0) pending.locals = undefined;
    for (const { table, birthName, written, number } of numberedIn(transaction, steps)) {
      const from = pending.numbers?.get(birthName) ?? written;
      if (from !== number)
        addRenumbering(this.#db, { table: table.name, from, to: number }, pending.localSeq, written, this.#nowMs);
    }
  }

  /** `pendings` are released, and newest first. */
  #rewind(pendings: Pending[]): void {
    for (const pending of pendings) {
      const steps = this.#pendings.stepsOf(pending);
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
      pending.state = 'rewound';
      this.owed += steps.length + 1;
    }
  }

  /** The stream's view for one author. Only unsequenced transactions above `localSeq` make way. */
  #setting(author: Pick<Setting, 'replica' | 'origin' | 'basis' | 'calm'>, localSeq: number): Setting {
    const { replica, origin, calm } = author;
    return {
      ...author,
      history: this.history,
      writer: this.#writer,
      replicaOf: (other) => originById(this.#db, other)?.replica ?? '',
      clear: (marks) => {
        if (this.#pendings.size > 0) this.#rewind(this.#pendings.releaseClashing(marks, localSeq));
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
