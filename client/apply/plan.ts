/**
 * The merge rules: from a transaction as it was written and the rows as they are, the effects that it has now.
 * Planning writes nothing, and reads only what the stream decides, so every replica makes the same plan.
 */
import { type Effect, effectOf } from '../capture/net.ts';
import { isLoose, isNumbered, numberName, rowName, type Table } from '../schema/table.ts';
import { hasPlace } from '../seal/place.ts';
import { Birth, type Cells, type Change, type Transaction } from '../seal/transaction.ts';
import type { Row } from '../sqlite/value.ts';
import { type CellWrite, type History, type RowHistory, touchedSince } from './history.ts';
import { Numbering } from './numbering.ts';
import { lossOf, type Meeting, raceColumns, raceDelete } from './races.ts';
import { Refusal } from './refusal.ts';
import { PlainStep } from './step.ts';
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
  readonly #numbering: Numbering;
  readonly #setting: Setting;
  /** By name, the index of the change that deletes the row. */
  readonly #freed = new Map<string, number>();

  constructor(transaction: Transaction, setting: Setting) {
    this.#numbering = new Numbering(transaction, setting, this);
    this.#setting = setting;
    // Deletes decide which numbers are free, and the numbers decide what the other changes name.
    const { changes } = transaction;
    changes.forEach((change, i) => {
      if (!change.after && hasPlace(change)) this.#delete(change, i);
    });
    if (!setting.calm) this.#dropMissingCopies();
    if (this.#numbering.assign(this.#freed)) this.contested = true;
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

  #insert(change: Change, index: number): void {
    const { table } = change;
    const row = this.#numbering.resolve(change, change.after as Cells, true);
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
        this.#mergeColumns({ change, index, current, history }, row, null);
        return;
      }
    }
    this.steps.push(new PlainStep(table, name, null, row, index));
  }

  #update(change: Change, index: number): void {
    const { table } = change;
    const before = this.#numbering.resolve(change, change.before as Cells, false);
    const values = this.#numbering.resolve(change, change.after as Cells, true);
    if (!before || !values) return;
    const name = rowName(table, before);
    this.#setting.clear([name]);
    if (this.#setting.calm && !table.columns.some(({ watched }, i) => watched && values[i] !== undefined)) {
      for (const column of table.key) values[column] = before[column];
      this.steps.push(new PlainStep(table, name, before, values, index));
      return;
    }
    const { current, history } = this.#target(change, index, name, before);
    if (current) this.#mergeColumns({ change, index, current, history }, values, before);
    else this.losses.push(lossOf(this.#setting, change, index, history?.origin ?? 0, before, values, null));
  }

  #delete(change: Change, index: number): void {
    const { table } = change;
    const { calm, clear } = this.#setting;
    const key = this.#numbering.resolve(change, change.before as Cells, false);
    if (!key) return;
    const name = rowName(table, key);
    clear([name]);
    const needsRow = table.columns.some(({ watched }, i) => watched && key[i] === undefined);
    if (isLoose(table, key) || (calm && !needsRow)) {
      this.steps.push(new PlainStep(table, name, key, null, index));
      return;
    }
    const { current, history } = this.#target(change, index, name, key);
    if (!current) return;
    const loss = raceDelete(this.#setting, { change, index, current, history }, key);
    if (loss) this.losses.push(loss);
    if (loss?.kind === 'delete-lost') {
      this.shadows.push(effectOf(table, current, null));
      return;
    }
    this.#freed.set(name, index);
    this.steps.push(new PlainStep(table, name, current, null, index));
  }

  #mergeColumns(meeting: Meeting, values: Row, base: Row | null): void {
    const {
      change: { table },
      index,
      current,
    } = meeting;
    const { before, after, won, cells, losses, refusal } = raceColumns(this.#setting, meeting, values, base);
    if (refusal) this.refusal ??= refusal;
    this.losses.push(...losses);
    if (losses.length > 0 || !base) {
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
    const isReplaced = (column: number) => this.#numbering.isReplaced(table, column, cells, key);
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

  #lookUp(name: string): RowHistory | undefined {
    const history = this.#setting.history.get(name);
    this.contested ||= touchedSince(history, this.#setting.origin, this.#setting.basis);
    return history;
  }
}
