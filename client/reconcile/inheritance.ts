/** The file's unsent transactions, and what the stream knows of them, at the moment when it takes the stream's state. */
import { birthOf, birthsSince } from '../apply/births.ts';
import { findOrigin, type Origin } from '../apply/ledger.ts';
import { numberedIn } from '../apply/merge.ts';
import { covers } from '../capture/trail.ts';
import { GONE, mapNumbers, type Standpoint, tookNumber } from '../conflicts/numbers.ts';
import { isKnownConflict } from '../conflicts/table.ts';
import { UNACCOUNTED, unaccounted } from '../migrate/doubts.ts';
import { UnsentBackfill } from '../migrate/unsent-backfill.ts';
import type { Session } from '../replica/session.ts';
import { isLoose, isNumbered, numberName, type Table } from '../schema/table.ts';
import { isBackfill } from '../seal/clock.ts';
import { listOutbox, outboxHash } from '../seal/outbox.ts';
import { hasPlace } from '../seal/place.ts';
import type { Sealable } from '../seal/sealer.ts';
import { Birth, type Cells, type Change, type Form, type Transaction, transactionId } from '../seal/transaction.ts';
import { foldCase } from '../sqlite/value.ts';
import type { Mirror } from './mirror.ts';
import { Moves, type SentRow, sentRows } from './moves.ts';
import { type Earlier, type Keepsake, Reissuer } from './reissuer.ts';
import { Repeats } from './repeats.ts';
import { MAY_BE_REUSED, referringToReused } from './reused.ts';
import { remainder, type Twin, writtenAs } from './twin.ts';

/** What the mirror saw of this replica's id. */
export interface Evidence {
  replica: string;
  twin: Twin;
  /** The id's origin as of the mirror's checkpoint, if that is past the file's cursor: those segments are gone. */
  compacted: Origin | undefined;
  /** After a reseed: the transactions up to `sentUpto` have come back as a recovery, and some rows have other numbers. */
  recovered?: Recovered;
}

interface Recovered {
  sentUpto: number;
  moves: Moves;
}

interface Unsent extends Standpoint {
  transaction: Transaction;
  layout: string;
  replicaSeq: number;
  keepsakes?: Map<number, Keepsake>;
}

const UNDECIDED = 'A copy of its file may have sent it already.';

export class Inheritance {
  readonly origin: Origin | undefined;
  /** True if the stream holds nothing under this id that the file did not write. */
  readonly intact: boolean;
  /** The last segment that the stream is known to hold, with all of its run. */
  readonly deliveredUpto: number;
  readonly unsent: Unsent[] = [];
  /** The file's rows that have other numbers in the stream. */
  readonly moves: Moves;
  /** The names of its rows that only it has. */
  readonly unsentRows = new Set<string>();
  readonly #replica: string;
  readonly #evidence: Evidence;
  readonly #horizon: number;
  /** By `local_seq` and birth: the numbers of the rows of transactions that are in the stream. Null if it is not known. */
  readonly #numbers = new Map<string, bigint | null>();
  /** By the `local_seq` here, the transaction in the stream that stands for it. */
  readonly #sentAs = new Map<number, { ours: Transaction; sent: Transaction }>();

  /** The unsent transactions that may refer to another row than they meant. */
  readonly #doubtful: Set<number>;

  /** Call it after sealing, and before the rows are replaced. */
  constructor(session: Session, mirror: Mirror, evidence: Evidence) {
    const { db, state, pendings, outbox, writer, schema } = session;
    this.#replica = state.replica;
    this.#evidence = evidence;
    this.#horizon = mirror.member.horizon;
    const origin = findOrigin(mirror.db, state.replica);
    const echoed = findOrigin(db, state.replica);
    this.origin = origin;
    const holds = (head: Origin | undefined) =>
      head?.hash === echoed?.hash || (!!head && outboxHash(db, head.replicaSeq) === head.hash);
    this.intact = holds(origin);
    if (holds(evidence.compacted)) this.#evidence = { ...evidence, compacted: undefined };
    let deliveredUpto =
      (this.intact ? origin : holds(evidence.compacted) ? evidence.compacted : undefined)?.replicaSeq ?? 0;
    const first = listOutbox(db)[0]?.replicaSeq ?? Infinity;
    while (deliveredUpto >= first && outbox.open(deliveredUpto).transactions[0].more) deliveredUpto--;
    this.deliveredUpto = deliveredUpto;

    for (const [localSeq, tableId, number, final] of db.rows(
      'SELECT localSeq, tableId, number, final FROM _tidemark_birth WHERE origin = ?',
      [echoed?.id ?? -1],
      () => ['', []],
    )) {
      this.#numbers.set(`${localSeq}/${schema.byId.get(Number(tableId))?.name}/${number}`, final as bigint);
    }
    this.moves = evidence.recovered?.moves ?? new Moves();
    const sent: SentRow[] = [];
    const repeats = mirror.replica.write((stream) => new Repeats(stream));
    for (const pending of pendings.values()) {
      const { localSeq, replicaSeq, part } = pending;
      const { recovered } = evidence;
      const isSent = recovered ? localSeq <= recovered.sentUpto : replicaSeq <= deliveredUpto;
      if (isSent && part?.numbers === false) continue;
      const { transaction, basis } = pendings.transactionOf(pending);
      const steps = pendings.stepsOf(pending);
      const [twin] = evidence.twin.sentOf(transaction);
      const firsts = isSent || twin ? repeats.firstRows(transaction, twin) : [];
      if (pending.state === 'aside' && firsts.length > 0) this.moves.addDisplaced(pending, firsts);
      if (isSent) {
        for (const { table, written, number } of numberedIn(transaction, steps)) {
          const name = `${transaction.localSeq}/${table.name}/${written}`;
          if (recovered) this.#numbers.set(name, number);
          // The record of its number may have been pruned since.
          else if (basis < mirror.member.horizon) this.#numbers.set(name, null);
        }
        if (!recovered)
          for (const row of sentRows(session, pending, firsts, basis < mirror.member.horizon)) sent.push(row);
        continue;
      }
      for (const row of sentRows(session, pending, firsts)) {
        this.unsentRows.add(numberName(row.table, row.number));
        if (twin)
          sent.push({ ...row, localSeq: twin.localSeq, written: writtenAs(transaction, twin, row.table, row.written) });
      }
      // One that is set aside for now has its rows off the tables.
      const keepsakes = new Map<number, Keepsake>(
        pending.locals?.entries().map(([index, locals]) => [index, { locals }]),
      );
      for (const { table, before, after, index } of steps) {
        if (before || !after || table.key.length === 0) continue;
        const rows = writer.rows(table);
        const number = transaction.changes[index].assigned ? (after[table.key[0]] as bigint) : undefined;
        const keepsake = {
          locals: rows.readLocals(after),
          row: after.includes(undefined) && !isLoose(table, after) ? rows.read(after) : undefined,
          number,
        };
        if (keepsake.locals || keepsake.row || pending.numbers) keepsakes.set(index, keepsake);
      }
      this.unsent.push({
        transaction: recovered ? this.#moved(session, transaction, basis, recovered) : transaction,
        // A reseeded stream counts anew, so only the values can tell what a transaction has missed.
        basis: recovered ? Infinity : basis,
        // Below the horizon, the delete that freed a number may be forgotten.
        seq: !recovered && basis < mirror.member.horizon ? basis : Infinity,
        layout: outbox.open(replicaSeq).layout,
        replicaSeq,
        keepsakes: keepsakes.size > 0 ? keepsakes : undefined,
      });
    }
    const since = birthsSince(mirror.db) ?? 0;
    const forgotten = this.unsent.filter(({ basis }) => basis < since);
    this.#doubtful = referringToReused(
      session,
      mirror,
      forgotten.map(({ transaction }) => transaction),
    );
    for (const name of this.moves.addLanded(mirror, state.replica, sent, session)) this.unsentRows.delete(name);
  }

  /** Redoes, in `session`, what the stream lacks. */
  reissue(session: Session, extra: Partial<Sealable>): void {
    const reissuer = new Reissuer(session, (table, birth) => this.#numberOf(session, table, birth));
    const rehome = (transaction: Transaction): Transaction => ({
      ...transaction,
      changes: transaction.changes.map((change) => ({
        ...change,
        table: hasPlace(change) ? (session.schema.byName.get(foldCase(change.table.name)) as Table) : change.table,
      })),
    });
    const runs = this.unsent.flatMap(({ transaction }) => (transaction.migration ? rehome(transaction) : []));
    const backfill = new UnsentBackfill(session, reissuer, runs, this.#horizon, extra);
    for (const { transaction: old, basis, seq, keepsakes } of this.unsent) {
      const standpoint = { basis, seq };
      let [transaction, kept] = [rehome(old), keepsakes];
      const { localSeq, trail, migration, changes } = transaction;
      const sent = this.#evidence.twin.sentOf(transaction);
      let doubt = changes.some(({ clock }, i) => i === 0 && clock <= (this.#evidence.compacted?.clock ?? -1))
        ? UNDECIDED
        : undefined;
      if (sent.some((other) => covers(other.trail, trail))) {
        this.#sentAs.set(localSeq, { ours: old, sent: sent[0] });
        continue;
      }
      if (sent.length > 0) {
        const beginning = sent.length === 1 && covers(trail, sent[0].trail) && sent[0].revives.length === 0;
        // Its two halves need different names for their births, and a half is no `local_seq` of another transaction.
        const left = beginning ? remainder(transaction, rehome(sent[0]), localSeq - 0.5) : undefined;
        if (left) for (const name of [localSeq - 0.5, localSeq]) this.#sentAs.set(name, { ours: old, sent: sent[0] });
        kept = left && keepsakesOf(left, changes, keepsakes);
        if (left) transaction = { ...transaction, changes: left };
        else doubt = UNDECIDED;
      }
      if (this.#doubtful.has(localSeq) && !migration && !doubt) transaction.aside ??= MAY_BE_REUSED;
      if (!migration) backfill.reissue(transaction, standpoint, kept, doubt);
      else if (migration.ordinary)
        reissuer.reissue({ ...transaction, migration: undefined }, standpoint, keepsakes, doubt, extra);
      else {
        const lost = unaccounted(session, backfill.redo(transaction, basis), basis, reissuer.numberOf);
        const whole = { ...transaction, changes: lost, part: undefined, more: undefined };
        if (lost.length > 0) reissuer.reissue(whole, standpoint, undefined, UNACCOUNTED, extra);
      }
    }
    reissuer.flush();
  }

  /** The transaction, with the rows that were there before the reseed under their numbers in the new stream. */
  #moved(
    { db, pendings }: Session,
    transaction: Transaction,
    basis: number,
    { sentUpto, moves }: Recovered,
  ): Transaction {
    const move = ({ table }: Change, cells: Cells | null | undefined) => {
      const numbered = cells?.map((cell, i) => {
        if (!(cell instanceof Birth) || cell.localSeq > sentUpto) return cell;
        const { localSeq, number, form } = cell;
        const known = this.#numbers.get(`${localSeq}/${table.columns[i].numbers?.name}/${number}`);
        const failed = pendings.get(localSeq) || isKnownConflict(db, transactionId(this.#replica, localSeq));
        return !known && failed ? new Birth(0, number, form) : cell.valueFor(known ?? number);
      });
      return numbered ? moves.cells(table, numbered) : null;
    };
    const voidReplaced = (root: Table, cell: Birth | bigint, form: Form) =>
      !(cell instanceof Birth) && tookNumber(birthOf(db, root, cell), { basis, seq: basis })
        ? new Birth(GONE, cell, form)
        : undefined;
    const changes = transaction.changes.map((change) => {
      const { table, before, old, after } = mapNumbers(change, voidReplaced);
      const key = !before && isNumbered(table) ? table.key[0] : -1;
      const values = move(change, after)?.map((cell, i) => (i === key ? after?.[i] : cell)) ?? null;
      return { ...change, before: move(change, before), old: move(change, old), after: values };
    });
    return { ...transaction, changes };
  }

  #numberOf({ db, rebase }: Session, table: Table, birth: Birth): ReturnType<Earlier> {
    if (this.#evidence.recovered) return undefined;
    const recorded = this.#numbers.get(`${birth.localSeq}/${table.name}/${birth.number}`);
    const twins = this.#sentAs.get(birth.localSeq);
    const localSeq = twins?.sent.localSeq ?? birth.localSeq;
    if (!(recorded && !twins) && isKnownConflict(db, transactionId(this.#replica, localSeq))) return undefined;
    const written = twins ? writtenAs(twins.ours, twins.sent, table, birth.number) : birth.number;
    const final =
      (twins ? undefined : recorded) ??
      rebase.history.finalNumber(this.origin?.id ?? -1, localSeq, table, written)?.number;
    const born = birthOf(db, table, final ?? written);
    if (!born) return final ?? (recorded === null ? undefined : written);
    // Each replica's run of a migration has its own birth for one row.
    const isItself = isBackfill(born.bornClock) || (born.birth === localSeq && born.bornOrigin === this.origin?.id);
    return isItself ? (final ?? written) : final === undefined && recorded === null ? undefined : null;
  }
}

/** For the inserts that are left of a transaction, which keep their clocks but not their positions. */
function keepsakesOf(left: Change[], all: Change[], keepsakes?: Map<number, Keepsake>): Map<number, Keepsake> {
  const byClock = new Map(keepsakes?.entries().map(([index, keepsake]) => [all[index].clock, keepsake]));
  return new Map(
    left.flatMap(({ before, clock }, index) =>
      !before && byClock.has(clock) ? [[index, byClock.get(clock) as Keepsake]] : [],
    ),
  );
}
