/**
 * The merge rules: from a transaction as it was written and the rows as they are, the effects that it has now.
 * Planning writes nothing, and reads only what the stream decides, so every replica makes the same plan.
 */
import { type Effect, effectOf } from '../capture/net.ts';
import { isLoose, isNumbered, numberName, rowName, type Table } from '../schema/table.ts';
import { isBackfill } from '../seal/clock.ts';
import { hasPlace } from '../seal/place.ts';
import { Birth, type Cells, type Change, numberIn, type Transaction } from '../seal/transaction.ts';
import { type Row, same } from '../sqlite/value.ts';
import { addChange } from './counter.ts';
import { missingParent } from './foreign-keys.ts';
import { type CellWrite, cellsOf, type History, type RowHistory, touchedSince } from './history.ts';
import { Refusal } from './refusal.ts';
import type { Writer } from './writer.ts';

/** The effect of the transaction's change at `index`. */
export interface Step extends Effect {
  index: number;
  /** The columns whose latest write it becomes. Undefined if that is all that the change carries. */
  won?: number[];
  /** The row's writes before it, where planning has read them. */
  cells?: CellWrite[];
}

export interface Party {
  origin: number;
  clock: number;
}

/** A write that gives way to a concurrent one. */
export interface Loss {
  kind: 'same-column' | 'row-deleted' | 'delete-lost' | 'no-place';
  /** Of the change that caused it. */
  index: number;
  loser: Party;
  winnerOrigin: number;
  table: Table;
  /** The losing write. */
  before: Row | null;
  after: Row | null;
  /** What stands in its place. */
  kept: Row | null;
}

/** Where a transaction stands, in the stream or on top of it. */
export interface Setting {
  history: History;
  writer: Writer;
  replica: string;
  origin: number;
  basis: number;
  /** See {@link History.isCalm}. */
  calm: boolean;
  /** On a replay: which unsequenced transactions are contested, and the marks that earlier ones among them will leave. */
  unsequenced?: { isContested(localSeq: number): boolean; hasMark(mark: string): boolean };
  /** True while the tables are without their constraints, in the middle of a migration. */
  relaxed?: boolean;
  rebuiltSeq: number;
  replicaOf(origin: number): string;
  /** Rewinds the unsequenced transactions that clash with these marks, so that the rows read as the stream has them. */
  clear(marks: string[]): void;
  /** The number of a row that an earlier transaction of the author inserted; undefined if that one was set aside. */
  numberOf(table: Table, birth: Birth): { number: bigint; sequenced: boolean } | undefined;
  /** The number to try first for a row that this transaction inserts. */
  firstChoice(table: Table, number: bigint): bigint;
  /** The lowest number that a row may move to. */
  firstFree(table: Table): bigint;
}

const MAX_INTEGER = 2n ** 63n - 1n;

export class Plan {
  steps: Step[] = [];
  readonly losses: Loss[] = [];
  /** What the changes that did not go as written might have done. The author's later writes may rest on it. */
  readonly shadows: Effect[] = [];
  /** By index, the row that each change found. */
  readonly found: (Row | undefined)[] = [];
  /** By the name that it was inserted under, the number of each row that SQLite numbered. */
  readonly numbers = new Map<string, bigint>();
  refusal: Refusal | null = null;
  /** True if one of its rows was touched by a write that its author had not seen. */
  contested = false;
  readonly #transaction: Transaction;
  readonly #setting: Setting;
  /** By name, the index of the change that deletes the row. */
  readonly #freed = new Map<string, number>();

  constructor(transaction: Transaction, setting: Setting) {
    this.#transaction = transaction;
    this.#setting = setting;
    // Deletes decide which numbers are free, and the numbers decide what the other changes name.
    const { changes } = transaction;
    changes.forEach((change, i) => {
      if (!change.after && hasPlace(change)) this.#delete(change, i);
    });
    if (!setting.calm) this.#dropMissingCopies();
    this.#assignNumbers();
    changes.forEach((change, i) => {
      if (change.after && hasPlace(change)) (change.before ? this.#update : this.#insert).call(this, change, i);
    });
    // A row that has moved can have the name that an earlier change inserts, so its delete goes ahead of that insert.
    const place = ({ name, before, index }: Step) =>
      before ? index : Math.max(index, (this.#freed.get(name) ?? -1) + 0.5);
    this.steps.sort((a, b) => place(a) - place(b));
  }

  /** A keyless row that another replica deleted first is no effect of this transaction, or a rewind would bring it back. */
  #dropMissingCopies(): void {
    const loose = this.steps.filter(({ table, before }) => isLoose(table, before as Row));
    const missing = new Set<Step>();
    for (const [table, steps] of Map.groupBy(loose, (step) => step.table)) {
      const rows = this.#setting.writer.rows(table);
      const copies = steps.length > 1 ? rows.findAllLoose(new Set(steps.map(({ name }) => name))) : undefined;
      for (const step of steps) {
        this.#lookUp(step.name);
        const rowid = copies ? copies.get(step.name)?.pop() : rows.findLoose(step.before as Row);
        if (rowid === undefined) missing.add(step);
      }
    }
    if (missing.size > 0) this.steps = this.steps.filter((step) => !missing.has(step));
  }

  #assignNumbers(): void {
    const { calm, firstChoice, firstFree, clear, writer } = this.#setting;
    const { changes } = this.#transaction;
    const next = new Map<Table, bigint>();
    for (const { table, after, assigned } of changes) {
      if (!assigned || !hasPlace({ table })) continue;
      const written = after?.[table.key[0]] as bigint;
      let number = firstChoice(table, written);
      const name = numberName(table, number);
      clear([name]);
      if (!calm && !this.#freed.has(name) && writer.rows(table).has(table.key, table.keyCollations, [number])) {
        number =
          next.get(table) ??
          changes.reduce((free, other) => {
            const used = other.table === table && !other.before ? other.after?.[table.key[0]] : undefined;
            return typeof used === 'bigint' && used >= free ? used + 1n : free;
          }, firstFree(table));
        next.set(table, number + 1n);
        this.contested = true;
        if (number > MAX_INTEGER) {
          this.refusal ??= new Refusal(
            `Another row of ${table.name} has the number ${written}, and no higher one is left.`,
          );
          number = written;
        }
      }
      this.numbers.set(numberName(table, written), number);
    }
  }

  #insert(change: Change, index: number): void {
    const { table } = change;
    const row = this.#resolve(change, change.after as Cells, true);
    if (!row) return;
    if (change.assigned) row[table.key[0]] = this.numbers.get(numberName(table, row[table.key[0]] as bigint));
    const name = rowName(table, row);
    this.#setting.clear([name]);
    if (!this.#setting.calm && !isLoose(table, row)) {
      const history = this.#lookUp(name);
      const current = change.assigned || this.#freed.has(name) ? undefined : this.#setting.writer.rows(table).read(row);
      if (current) {
        this.found[index] = current;
        this.contested = true;
        if (history?.birth && history.bornSeq > this.#setting.basis) {
          this.refusal ??= new Refusal(`SQLite gave the number ${row[table.key[0]]} to another row of ${table.name}.`);
        }
        this.#mergeColumns(change, index, current, row, history, null);
        return;
      }
    }
    this.steps.push({ table, name, before: null, after: row, index });
  }

  #update(change: Change, index: number): void {
    const { table } = change;
    const before = this.#resolve(change, change.before as Cells, false);
    const values = this.#resolve(change, change.after as Cells, true);
    if (!before || !values) return;
    const name = rowName(table, before);
    this.#setting.clear([name]);
    if (this.#setting.calm && !table.columns.some(({ watched }, i) => watched && values[i] !== undefined)) {
      for (const column of table.key) values[column] = before[column];
      this.steps.push({ table, name, before, after: values, index });
      return;
    }
    const { current, history } = this.#target(change, index, name, before);
    if (current) this.#mergeColumns(change, index, current, values, history, before);
    else this.#lose('row-deleted', index, history?.origin ?? 0, before, values, null);
  }

  #delete(change: Change, index: number): void {
    const { table } = change;
    const { calm, clear, replicaOf } = this.#setting;
    const key = this.#resolve(change, change.before as Cells, false);
    if (!key) return;
    const name = rowName(table, key);
    clear([name]);
    const needsRow = table.columns.some(({ watched }, i) => watched && key[i] === undefined);
    if (isLoose(table, key) || (calm && !needsRow)) {
      this.steps.push({ table, name, before: key, after: null, index });
      return;
    }
    const { current, history } = this.#target(change, index, name, key);
    if (!current) return;
    const writes = [...cellsOf(history), ...(history?.bornSeq ? [birthWrite(history)] : [])];
    const latest = this.#latest(writes.filter((write) => this.#isUnseen(write)));
    if (latest) {
      const [, clock, origin] = latest;
      if (!isLater(change.clock, this.#setting.replica, clock, replicaOf(origin))) {
        this.shadows.push(effectOf(table, current, null));
        this.#lose('delete-lost', index, origin, key, null, current);
        return;
      }
      const winnerOrigin = this.#setting.origin;
      this.losses.push({
        kind: 'row-deleted',
        index,
        loser: { origin, clock },
        winnerOrigin,
        table,
        before: null,
        after: current,
        kept: null,
      });
    }
    this.#freed.set(name, index);
    this.steps.push({ table, name, before: current, after: null, index });
  }

  /** `base` is the change's own `before`. It is null for an insert, whose author saw nothing of the row that it meets. */
  #mergeColumns(
    change: Change,
    index: number,
    current: Row,
    values: Row,
    history: RowHistory | undefined,
    base: Row | null,
  ): void {
    const { table } = change;
    const { replica, replicaOf } = this.#setting;
    const cells = cellsOf(history);
    const key = current.map((value, i) => (table.key.includes(i) ? value : undefined));
    const before = current.map((value, i) => (table.columns[i].watched || values[i] !== undefined ? value : undefined));
    const after = before.slice();
    const won: number[] = [];
    const races = new Map<string, Loss>();
    values.forEach((value, column) => {
      if (value === undefined) return;
      if (table.columns[column].counter) {
        const sum = addChange(current[column], base ? base[column] : 0n, value);
        if (sum === 'overflow')
          this.refusal ??= new Refusal(`The counter ${table.name}.${table.columns[column].name} would overflow.`);
        else if (sum !== undefined) {
          after[column] = sum;
          won.push(column);
          return;
        }
      }
      // A counter has a write for each origin, and an unseen one counts even behind a later one that was seen.
      const writes = cells.filter((cell) => cell[0] === table.columns[column].name);
      const rival =
        this.#latest(writes.filter((write) => this.#isUnseen(write))) ?? this.#latest(writes) ?? birthWrite(history);
      const [, clock, origin] = rival;
      const racing = !base || this.#isUnseen(rival);
      const wins = !racing || isLater(change.clock, replica, clock, replicaOf(origin));
      if (wins) {
        after[column] = value;
        // No concurrent write can meet the insert of a row that SQLite numbered.
        const isApplications = clock > 0 && !isBackfill(clock) && (writes.length > 0 || !history?.birth);
        if (!(change.derived && isApplications)) won.push(column);
      }
      if (!racing || same(value, current[column])) return;
      const id = `${wins} ${origin}`;
      const author = { origin: this.#setting.origin, clock: change.clock };
      const loss = races.get(id) ?? {
        kind: 'same-column',
        index,
        loser: wins ? { origin, clock } : author,
        winnerOrigin: wins ? author.origin : origin,
        table,
        before: key,
        after: key.map(() => undefined),
        kept: key.map(() => undefined),
      };
      races.set(id, loss);
      (loss.after as Row)[column] = wins ? current[column] : value;
      (loss.kept as Row)[column] = after[column];
    });
    this.losses.push(...races.values());
    if (races.size > 0 || !base) {
      const written = current.map((value, i) => (values[i] === undefined ? value : values[i]));
      this.shadows.push(effectOf(table, current, null), effectOf(table, null, written));
    }
    this.steps.push({
      table,
      name: rowName(table, current),
      before,
      after,
      index,
      won,
      cells: this.#setting.calm ? undefined : cells,
    });
  }

  /** The row that an update or delete means, unless that is gone, even if another has taken its key. */
  #target(change: Change, index: number, name: string, key: Row): { current?: Row; history?: RowHistory } {
    const { table } = change;
    const history = this.#setting.calm ? undefined : this.#lookUp(name);
    const cells = change.before as Cells;
    const isReplaced = (column: number) => this.#isReplaced(table, column, cells, key);
    // The author's own insert may have come after the delete. Then only a reused number makes it another row.
    const replaced =
      cells[table.key[0]] instanceof Birth && isNumbered(table)
        ? isReplaced(table.key[0])
        : (history?.diedSeq ?? 0) > this.#setting.basis && (!change.own || table.key.some(isReplaced));
    const current = replaced ? undefined : this.#setting.writer.rows(table).read(key);
    this.found[index] = current;
    this.contested ||= !current;
    return { current, history };
  }

  /** True if the column holds the number of a row that is gone, and whose number may now be another's. */
  #isReplaced(table: Table, column: number, cells: Cells, row: Row): boolean {
    const { calm, numberOf, origin, basis } = this.#setting;
    const [root, cell, number] = [table.columns[column].numbers, cells[column], numberIn(row[column])];
    if (calm || !root || number === undefined) return false;
    const history = this.#setting.history.get(numberName(root, number));
    if (!(cell instanceof Birth)) return !!history?.birth && history.diedSeq > basis;
    if (cell.localSeq === this.#transaction.localSeq || !numberOf(root, cell)?.sequenced) return false;
    // Every replica's run of a migration has its own birth for the one row that the first of them inserted.
    if (history && isBackfill(history.bornClock)) return false;
    return history?.birth !== cell.localSeq || history.bornOrigin !== origin;
  }

  /**
   * Puts numbers in place of births. One that never happened sets the transaction aside, and in a key it leaves no row to
   * plan for. Elsewhere planning goes on, since the author's later writes may rest on what the row let go of.
   */
  #resolve({ table }: Change, cells: Cells, written: boolean): Row | undefined {
    const row = cells.slice() as Row;
    for (let i = 0; i < cells.length; i++) {
      const birth = cells[i];
      if (!(birth instanceof Birth)) continue;
      const root = table.columns[i].numbers as Table;
      const number =
        birth.localSeq === this.#transaction.localSeq
          ? this.numbers.get(numberName(root, birth.number))
          : this.#setting.numberOf(root, birth)?.number;
      if (number === undefined) {
        this.refusal ??= new Refusal(`It uses a row of ${root.name} whose insert was set aside.`);
        if (table.key.includes(i)) return undefined;
      }
      row[i] = birth.valueFor(number ?? birth.number);
    }
    if (written && !this.#setting.calm) this.#checkParents(table, cells, row);
    return row;
  }

  /** A parent that was deleted is still gone when another row has taken its number. */
  #checkParents(table: Table, cells: Cells, row: Row): void {
    for (const reference of table.references) {
      if (reference.enforced && reference.childColumns.some((column) => this.#isReplaced(table, column, cells, row))) {
        this.refusal ??= missingParent(reference);
      }
    }
  }

  #lookUp(name: string): RowHistory | undefined {
    const history = this.#setting.history.get(name);
    this.contested ||= touchedSince(history, this.#setting.origin, this.#setting.basis);
    return history;
  }

  #isUnseen([, , origin, seq]: CellWrite): boolean {
    return origin !== this.#setting.origin && seq > this.#setting.basis;
  }

  #latest(writes: CellWrite[]): CellWrite | undefined {
    const { replicaOf } = this.#setting;
    if (writes.length < 2) return writes[0];
    return writes.reduce((a, b) => (isLater(b[1], replicaOf(b[2]), a[1], replicaOf(a[2])) ? b : a));
  }

  #lose(
    kind: Loss['kind'],
    index: number,
    winnerOrigin: number,
    before: Row,
    after: Row | null,
    kept: Row | null,
  ): void {
    const { table, clock } = this.#transaction.changes[index];
    this.losses.push({
      kind,
      index,
      loser: { origin: this.#setting.origin, clock },
      winnerOrigin,
      table,
      before,
      after,
      kept,
    });
  }
}

/** A column that nobody has written since was written by the row's insert. */
export function birthWrite(history: RowHistory | undefined): CellWrite {
  return history?.bornSeq ? ['', history.bornClock, history.bornOrigin, history.bornSeq] : ['', 0, 0, 0];
}

function isLater(clock: number, replica: string, otherClock: number, otherReplica: string): boolean {
  return clock === otherClock ? replica > otherReplica : clock > otherClock;
}
