/**
 * Redoes writes on a state that their author never saw, where the history cannot say what was concurrent. A write stands
 * where the values that it replaced are still there. Otherwise it enters the stream as a conflict.
 */
import { birthOf } from '../apply/births.ts';
import { FirstRows } from '../apply/first-rows.ts';
import { checkWithoutHistory, keysOnly, missingParent } from '../apply/foreign-keys.ts';
import { without } from '../apply/keep.ts';
import { numberedIn } from '../apply/merge.ts';
import { Plan, type Setting, type Step } from '../apply/plan.ts';
import { Refusal } from '../apply/refusal.ts';
import { addRenumbering } from '../apply/renumberings.ts';
import type { Captured, Effect } from '../capture/net.ts';
import { GONE, mapNumbers, type Standpoint, tookNumber, VACANT } from '../conflicts/numbers.ts';
import { isKnownConflict, openConflict } from '../conflicts/table.ts';
import type { Session } from '../replica/session.ts';
import { isLoose, numberName, type Table } from '../schema/table.ts';
import { hasPlace, withStray } from '../seal/place.ts';
import type { Sealable } from '../seal/sealer.ts';
import { Birth, type Cells, type Change, type Form, isPart, type Transaction } from '../seal/transaction.ts';
import { highestOf, type Row, same } from '../sqlite/value.ts';

const SEGMENT_CHANGES = 2000;
/** No replica has this number in the ledger, so all of the history counts as someone else's. */
const NOBODY = -2;

/** What the file had for a row that a transaction inserted, and that does not travel with it. */
export interface Keepsake {
  locals?: Row;
  /** The row as the file had it, with the columns that a migration has added since. */
  row?: Row;
  number?: bigint;
}

export interface Offered {
  /** The changes that stand, in the order of `sealable`'s captures. */
  taken: Change[];
  sealable: Sealable;
  asides: Sealable[];
}

/** The number of a row that was born in a transaction which is not reissued; null if another row has taken it since. */
export type Earlier = (table: Table, birth: Birth) => bigint | null | undefined;

export class Reissuer {
  readonly #session: Session;
  readonly #earlier: Earlier;
  readonly #firstRows: FirstRows;
  /** By an old transaction's `local_seq` and a birth's name: its number now, and the new transaction that inserts it. */
  readonly #births = new Map<string, { number: bigint; localSeq: number }>();
  /** The names that those rows have now. The stream does not know of them yet. */
  readonly #taken = new Set<string>();
  /** The old `local_seq` of each transaction so far. */
  readonly #redone = new Set<number>();
  /** By their old `local_seq`, the new one of the transactions that were set aside. */
  readonly #asides = new Map<number, number>();
  /** Those of them that the stream may well hold. What builds on one stands or falls by its own values. */
  readonly #doubted = new Set<number>();
  /** Of the large transaction at hand, the parts that have stood so far: their old and new `local_seq`, and their keys. */
  #run: { old: number; localSeq: number; keyed: Effect[] }[] = [];
  #queue: Sealable[] = [];
  #queued = 0;

  constructor(session: Session, earlier: Earlier = () => undefined) {
    this.#session = session;
    this.#earlier = earlier;
    this.#firstRows = new FirstRows(session.db, session.writer);
  }

  /** Redoes a transaction whole, or sets it aside. `doubt` is a reason not to try. Returns whether it stands. */
  reissue(
    transaction: Transaction,
    standpoint: Standpoint,
    keepsakes: Map<number, Keepsake> | undefined,
    doubt: string | undefined,
    extra: Partial<Sealable> = {},
  ): boolean {
    const { localSeq, tag, trail, part, more, follows, inherits } = transaction;
    const { db, writer, rebase, nowMs } = this.#session;
    if (!part) this.#run = [];
    this.#redone.add(localSeq);
    const defaultsFor = ({ table, before, after }: Change) =>
      !before && hasPlace({ table }) ? writer.rows(table).withDefaults(after as Row) : undefined;
    const changes = transaction.changes.map((change, index) =>
      filled(change, keepsakes?.get(index)?.row ?? defaultsFor(change)),
    );
    // The stream ignores a retry of a settled conflict. If the conflict's record is pruned, the user must decide.
    const isMoot = transaction.settles !== null && !openConflict(db, transaction.settles);
    const isForgotten = isMoot && changes.length > 0 && !isKnownConflict(db, transaction.settles as string);
    const settles = isForgotten ? null : transaction.settles;
    const reason =
      transaction.aside ??
      (isMoot ? 'It retries a conflict that may have been settled since.' : doubt) ??
      (follows.some((other) => this.#asides.has(other) && !this.#doubted.has(other))
        ? 'It builds on a transaction that was set aside.'
        : undefined);
    const outcome = reason === undefined ? this.#attempt({ ...transaction, changes }, standpoint) : new Refusal(reason);
    const common = { tag, trail, settles, part, more, inherits, ...extra };
    const next = this.#nextLocalSeq();
    if (outcome instanceof Refusal) {
      this.#asides.set(localSeq, next);
      if (doubt !== undefined && !more) this.#doubted.add(localSeq);
      // Its own rows, sent by a copy of the file, may be what is in its way. The stream will then skip it.
      for (const { table, after, index } of this.#firstRows.of(rebase.history, transaction))
        writer.writeLocals(table, after as Row, keepsakes?.get(index)?.locals);
      const voided = changes.map((change) => this.#voidReplaced(change, standpoint));
      this.push({ ...common, ...this.aside(voided, outcome.reason) });
      if (this.#run.length > 0) rebase.unsequenced.setRunAside(next);
      for (const earlier of this.#run.splice(0)) this.#asides.set(earlier.old, earlier.localSeq);
      return false;
    }
    if (more) this.#run.push({ old: localSeq, localSeq: next, keyed: outcome.flatMap(keysOnly) });
    for (const { table, after, index } of outcome)
      if (after) writer.writeLocals(table, after, keepsakes?.get(index)?.locals);
    const revives: Transaction['revives'] = [];
    const positions = new Map(outcome.map(({ index }, position) => [index, position]));
    for (const { table, index, birthName, written, number } of numberedIn(transaction, outcome)) {
      this.#births.set(`${localSeq}/${birthName}`, { number, localSeq: next });
      this.#taken.add(numberName(table, number));
      const revived = transaction.revives.find(([other]) => other === index);
      revives.push([positions.get(index) as number, revived?.[1] ?? localSeq, revived?.[2] ?? `${written}`]);
      // Its earlier moves pass to its new birth, so that its first number still leads to it.
      db.run(
        'UPDATE _tidemark_renumbering SET localSeq = ?, written = ? WHERE localSeq = ? AND written = ? AND tableName = ?',
        [next, number, localSeq, written, table.name],
      );
      const from = keepsakes?.get(index)?.number ?? written;
      if (from !== number) addRenumbering(db, { table: table.name, from, to: number }, next, number, nowMs);
    }
    this.push({ ...common, revives, captures: this.#captures(changes, outcome) });
    return true;
  }

  /**
   * Writes as many of these changes as fit. They belong to no transaction, and name their own births as those of 0.
   * `asLost` gives what the conflict holds of one that does not fit.
   */
  offer(changes: Change[], asLost = (change: Change) => change): Offered {
    const taken: Change[] = [];
    const captures: Captured[] = [];
    const attempt = (some: Change[], localSeq: number) => {
      const transaction = {
        localSeq,
        tag: 0,
        trail: new Uint8Array(),
        follows: [],
        settles: null,
        revives: [],
        changes: some,
      };
      const outcome = this.#attempt(transaction);
      if (outcome instanceof Refusal) return outcome;
      for (const { birthName, name, number } of numberedIn(transaction, outcome)) {
        this.#births.set(`0/${birthName}`, { number, localSeq: this.#nextLocalSeq() });
        if (name !== birthName) this.#taken.add(name);
      }
      for (const { index } of outcome) taken.push(some[index]);
      for (const capture of this.#captures(some, outcome)) captures.push(capture);
      return undefined;
    };
    let left = attempt(changes, 0) ? changes.map((change) => ({ change, reason: '' })) : [];
    // One change can make room for another, so this goes round until no more fit.
    for (let count = Infinity; left.length < count; ) {
      count = left.length;
      left = left.flatMap(({ change }) => {
        const refusal = attempt([change], -1);
        return refusal ? { change, reason: refusal.reason } : [];
      });
    }
    return {
      taken,
      sealable: { tag: 0, captures },
      asides: left.map(({ change, reason }) => this.aside([asLost(change)], reason)),
    };
  }

  /**
   * As {@link asideOf}, for changes that name the rows of other transactions. With `localSeq`, the births of `own` that did
   * not take place are its own.
   */
  aside(changes: Change[], reason: string, localSeq = VACANT, own = 0): Sealable {
    const carry = (root: Table, cell: Birth | bigint, form: Form) => {
      // A number that no row has could go to another in this very segment.
      if (!(cell instanceof Birth)) {
        if (this.#taken.has(numberName(root, cell))) return new Birth(GONE, cell, form);
        return this.#session.writer.rows(root).hasNumber(cell) ? undefined : new Birth(VACANT, cell, form);
      }
      if (cell.localSeq === GONE) return cell;
      const born = this.#births.get(`${cell.localSeq}/${numberName(root, cell.number)}`);
      if (born) return new Birth(born.localSeq, born.number, form);
      const number = this.numberOf(root, cell);
      if (number !== undefined && this.#session.writer.rows(root).hasNumber(number)) return cell.valueFor(number);
      return new Birth(
        this.#asides.get(cell.localSeq) ?? (cell.localSeq === own ? localSeq : VACANT),
        cell.number,
        form,
      );
    };
    return asideOf(
      changes
        .filter(({ table }) => !this.#session.names.isLocal(table.name))
        .flatMap(withStray)
        .map((change) => mapNumbers(change, carry)),
      reason,
    );
  }

  /** The number that a row of an old transaction has now. */
  readonly numberOf = (table: Table, birth: Birth): bigint | undefined =>
    this.#births.get(`${birth.localSeq}/${numberName(table, birth.number)}`)?.number ??
    this.#earlierNumber(table, birth) ??
    undefined;

  push(sealable: Sealable): void {
    if (isPart(sealable)) this.flush();
    this.#queue.push(sealable);
    this.#queued += (sealable.changes ?? sealable.captures).length + 1;
    if (isPart(sealable) || this.#queued >= SEGMENT_CHANGES) this.flush();
  }

  flush(): void {
    this.#session.seal(this.#queue);
    this.#queue = [];
    this.#queued = 0;
  }

  #earlierNumber(table: Table, birth: Birth): ReturnType<Earlier> {
    const { localSeq } = birth;
    return localSeq <= VACANT || localSeq === GONE || this.#redone.has(localSeq)
      ? undefined
      : this.#earlier(table, birth);
  }

  /** Voids the numbers of the rows that have gone since the change was written, if another row has one or could get it. */
  #voidReplaced(change: Change, standpoint: Standpoint): Change {
    return mapNumbers(change, (root, cell, form) => {
      const number = cell instanceof Birth ? this.#earlierNumber(root, cell) : cell;
      if (number === undefined) return undefined;
      const isGone =
        number === null ||
        this.#taken.has(numberName(root, number)) ||
        (cell instanceof Birth
          ? !this.#session.writer.rows(root).hasNumber(number)
          : tookNumber(birthOf(this.#session.db, root, cell), standpoint));
      return isGone ? new Birth(GONE, number ?? (cell as Birth).number, form) : undefined;
    });
  }

  /** Refuses an edit or a child of a row whose number is another's. Its delete has nothing left to do. */
  #withoutReplaced(transaction: Transaction, standpoint: Standpoint): Transaction | Refusal {
    const done = new Set<number>();
    for (const [index, change] of transaction.changes.entries()) {
      const { table, before, after } = this.#voidReplaced(change, standpoint);
      const isGone = (cells: Cells | null, columns: number[]) =>
        columns.map((i) => cells?.[i]).some((cell) => cell instanceof Birth && cell.localSeq === GONE);
      if (isGone(before, table.key)) {
        if (after) return outdated(table);
        done.add(index);
      }
      const orphan = table.references.find(({ enforced, childColumns }) => enforced && isGone(after, childColumns));
      if (orphan) return missingParent(orphan);
    }
    return without(transaction, done);
  }

  #nextLocalSeq(): number {
    return this.#session.state.localSeq + this.#queue.length + 1;
  }

  #captures(changes: Change[], steps: Step[]): Captured[] {
    const { writer, nowMs } = this.#session;
    return steps.map(({ table, name, before, after, index }) => {
      // Reading back gives a row the defaults of the columns that it did not carry.
      const whole =
        after && !before && after.includes(undefined) && table.key.length > 0 ? writer.rows(table).read(after) : after;
      return { table, name, before, after: whole ?? null, assigned: changes[index].assigned, atMs: nowMs };
    });
  }

  #attempt(given: Transaction, standpoint?: Standpoint): Step[] | Refusal {
    const { writer, rebase, state, names } = this.#session;
    const homeless = given.changes.find((change) =>
      hasPlace(change)
        ? change.stray?.after?.some((cell) => (cell ?? null) !== null)
        : !names.isLocal(change.table.name),
    );
    if (homeless) return new Refusal(`A migration has left no place for some of its values in ${homeless.table.name}.`);
    const transaction = standpoint ? this.#withoutReplaced(given, standpoint) : given;
    if (transaction instanceof Refusal) return transaction;
    const { numberOf } = this;
    const setting: Setting = {
      history: rebase.history,
      writer,
      replica: state.replica,
      origin: NOBODY,
      basis: standpoint?.basis ?? Infinity,
      calm: false,
      rebuiltSeq: 0,
      replicaOf: () => '',
      clear: () => {},
      numberOf: (table, birth) => {
        const number = numberOf(table, birth);
        return number === undefined ? undefined : { number, sequenced: false };
      },
      firstChoice: (_, number) => number,
      firstFree: (table) => highestOf(rebase.history.top(table), [writer.rows(table).highest()]) + 1n,
    };
    // Values decide here, not clocks, so every change is planned as the winner.
    const changes = transaction.changes.map((change) => ({ ...change, clock: Number.MAX_SAFE_INTEGER }));
    const plan = new Plan({ ...transaction, changes }, setting);
    const stale = changes.find((change, index) => hasPlace(change) && !stillFits(change, plan.found[index], numberOf));
    // Foreign keys need hold only at the end of a large transaction.
    const earlier = () => (transaction.part ? this.#run.flatMap(({ keyed }) => keyed) : []);
    const judge = () => (transaction.more ? null : checkWithoutHistory(writer, [...earlier(), ...plan.steps]));
    const refusal = plan.refusal ?? (stale && outdated(stale.table)) ?? writer.write(plan.steps, judge);
    return refusal ?? plan.steps;
  }
}

/** A transaction that only carries these changes into the list of conflicts. */
export function asideOf(changes: Change[], reason: string): Sealable {
  const carried = changes.map(({ table, before, after, assigned }) => ({
    table,
    before,
    after,
    assigned,
    own: false,
    clock: 0,
  }));
  return { tag: 0, captures: [], changes: carried, aside: reason };
}

function outdated({ name }: Table): Refusal {
  return new Refusal(`Its row of ${name} has been changed or deleted since it was written.`);
}

/** True if the row holds what the change replaced, or already what it writes. */
function stillFits(
  { table, before, old, after }: Change,
  found: Row | undefined,
  numberOf: (table: Table, birth: Birth) => bigint | undefined,
): boolean {
  if (!found) return !(before && after);
  const holds = (cell: Cells[number], column: number) => {
    if (!(cell instanceof Birth)) return same(cell, found[column]);
    return same(cell.valueFor(numberOf(table.columns[column].numbers as Table, cell) ?? cell.number), found[column]);
  };
  return table.columns.every(({ counter }, column) => {
    const [was, written] = [old?.[column], after?.[column]];
    if (!after) return was === undefined || holds(was, column);
    return (
      counter ||
      written === undefined ||
      holds(written, column) ||
      (before !== null && (was === undefined || holds(was, column)))
    );
  });
}

function filled(change: Change, row: Row | undefined): Change {
  return row && change.after
    ? { ...change, after: change.after.map((cell, i) => (cell === undefined ? row[i] : cell)) }
    : change;
}

/** A change that says just what differs between two whole rows. */
export function changeOf(table: Table, before: Row | null, after: Row | null): Change {
  const differs = (i: number) => !before || !after || !same(before[i], after[i]);
  const loose = before !== null && isLoose(table, before);
  const names = (i: number) => loose || table.key.includes(i) || (!!after && table.columns[i].counter && differs(i));
  return {
    table,
    clock: 0,
    before: before?.map((value, i) => (names(i) ? value : undefined)) ?? null,
    after: after?.map((value, i) => (differs(i) ? value : undefined)) ?? null,
    old: before,
    assigned: false,
    own: false,
  };
}
