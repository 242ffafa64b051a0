import { addLosses, addSetAside, addSkipped, isKnownConflict, openConflict, settle } from '../conflicts/table.ts';
import { gatherDoubted } from '../migrate/doubts.ts';
import { followRows } from '../migrate/follow-rows.ts';
import { recordRecovery } from '../reconcile/recovery.ts';
import type { Definition } from '../schema/definition.ts';
import type { Names } from '../schema/names.ts';
import type { Table } from '../schema/table.ts';
import { decodeSteps, encodeSteps } from '../seal/outbox.ts';
import { type Birth, type Transaction, transactionId } from '../seal/transaction.ts';
import type { Connection } from '../sqlite/connection.ts';
import { FirstRows } from './first-rows.ts';
import { Footprint } from './footprint.ts';
import { checkForeignKeys, keysOnly } from './foreign-keys.ts';
import { heirMark, judgeRepeat } from './heirs.ts';
import { History } from './history.ts';
import { numberedIn, type Outcome, record, SETTLED_ALREADY } from './merge.ts';
import type { Pending, Pendings } from './pending.ts';
import type { Setting, Step } from './plan.ts';
import type { Refusal } from './refusal.ts';
import { strayLosses } from './strays.ts';
import { Unsequenced } from './unsequenced.ts';
import type { Writer } from './writer.ts';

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
  readonly unsequenced: Unsequenced;
  readonly #context: RebaseContext;
  readonly #db: Connection;
  readonly #writer: Writer;
  readonly #pendings: Pendings;
  readonly #heirs = new Map<string, boolean>();
  readonly #firstRows: FirstRows;

  constructor(context: RebaseContext) {
    this.history = new History(context.db);
    this.unsequenced = new Unsequenced(context, this);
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
      this.unsequenced.takeOff(pending, true);
      this.#pendings.release(pending);
      // It is applied right here, so its own rewind is no debt.
      this.unsequenced.owed = Math.max(
        1,
        this.unsequenced.owed - transaction.changes.length + (pending.kept?.size ?? 0) - 1,
      );
      const { steps, refusal } = this.apply(transaction, arrival);
      const landed = refusal === SETTLED_ALREADY ? this.#firstRows.of(this.history, transaction) : steps;
      this.unsequenced.land(pending, transaction, landed);
    }
    this.#pendings.remove(pending);
  }

  /** Applies the stream's next transaction, unless the caller has a verdict on it. */
  apply(written: Transaction, arrival: Arrival, given?: Refusal): Pick<Outcome, 'steps' | 'contested' | 'refusal'> {
    const { replica, origin, seq, basis, relaxed } = arrival;
    const { names, state } = this.#context;
    const db = this.#db;
    const { inherits } = written;
    const place = { id: transactionId(replica, written.localSeq), seq, origin, basis, layout: names.layout };
    // The file that an heir was copied from has its own echoes to reconsider.
    if (inherits?.[0] === state.replica) this.unsequenced.rewindAll();
    if (inherits) this.#heirs.set(inherits[0], true);
    const known =
      given ?? (inherits || this.#hasHeir(replica) ? judgeRepeat(db, this.history, written, arrival) : undefined);
    // In and beside a migration, a counter need not start from the stream's value, even if its author had seen it all.
    const migrating = written.migration || written.bystander;
    const calm = !known && !migrating && written.aside === undefined && this.history.isCalm(origin, basis);
    const setting = { ...this.unsequenced.setting({ replica, origin, basis, calm }, 0), relaxed };
    const { transaction, losses } = calm
      ? { transaction: written, losses: [] }
      : followRows(db, names.schema, written, setting);
    const aside = calm
      ? undefined
      : transaction.follows.find((other) => isKnownConflict(db, transactionId(replica, other)));
    const own = replica === state.replica ? this.#pendings.get(transaction.localSeq) : undefined;
    const outcome = this.unsequenced.merge(
      transaction,
      setting,
      known ?? this.unsequenced.verdict(transaction, replica, aside),
      own,
    );
    const { plan, steps, footprint, contested, refusal } = outcome;
    record(this.history, transaction, steps, footprint, { seq, origin, contested });
    if (refusal === SETTLED_ALREADY) {
      addSkipped(db, place);
    } else if (refusal) {
      const numberOf = (table: Table, birth: Birth) => setting.numberOf(table, birth)?.number;
      addSetAside(db, place, written, { reason: refusal.reason, plan, numberOf });
    } else {
      const all = [...plan.losses, ...losses, ...strayLosses(transaction, origin, names)];
      addLosses(db, place, gatherDoubted(db, place, replica, transaction, all));
    }
    this.#conclude(transaction, arrival, steps, contested);
    return outcome;
  }

  /** The last part of a large transaction has arrived. `parts` gives all of them in order, one in memory at a time. */
  applyRun(parts: () => Iterable<Transaction>, arrival: Arrival, { localSeq: last, part = 0 }: Transaction): void {
    const pendings = this.#pendings;
    const { names, state } = this.#context;
    const own = arrival.replica === state.replica;
    const run = own ? Array.from({ length: part + 1 }, (_, i) => pendings.get(last - i) as Pending) : [];
    if (own && run.every(({ state }) => state === 'written')) {
      for (const part of parts()) this.echo(part, arrival);
      return;
    }
    // A rollback would undo rewinds and lifted triggers too, so both are settled before the savepoint.
    this.unsequenced.rewindAll();
    this.history.flush();
    this.#writer.triggers.restore();
    this.#db.run('SAVEPOINT _tidemark_run');
    // Encoded, since a value would keep all of its part in memory.
    const keyed: Uint8Array[] = [];
    let contested = false;
    let refusal: Refusal | null = null;
    for (const part of parts()) {
      const outcome = this.apply(part, arrival);
      refusal = outcome.refusal;
      if (refusal) break;
      contested ||= outcome.contested;
      if (own) this.unsequenced.land(pendings.get(part.localSeq) as Pending, part, outcome.steps);
      if (!arrival.relaxed && !this.history.isCalm(arrival.origin, arrival.basis))
        keyed.push(encodeSteps(outcome.steps.flatMap(keysOnly), names.layout));
    }
    for (const bytes of contested ? keyed : [])
      refusal ??= checkForeignKeys(this.#writer, decodeSteps(bytes, names), () => false);
    if (refusal) {
      this.#db.run('ROLLBACK TO _tidemark_run');
      this.#writer.triggers.forget();
      this.history = new History(this.#db);
      for (const part of parts()) this.apply(part, arrival, refusal);
    }
    this.#db.run('RELEASE _tidemark_run');
    for (const pending of run) pendings.remove(pending);
  }

  /** Replays what was rewound. `moreToCome` says that the stream goes on beyond what has been applied. */
  finish(moreToCome: boolean): void {
    this.unsequenced.finish(moreToCome);
    this.history.flush();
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
}
