/** Gives a transaction's new rows their numbers, and finds the rows that its births and numbers name. */
import { numberName, type Table } from '../schema/table.ts';
import { isBackfill } from '../seal/clock.ts';
import { hasPlace } from '../seal/place.ts';
import { Birth, type Cells, type Change, numberIn, type Transaction } from '../seal/transaction.ts';
import type { Row } from '../sqlite/value.ts';
import { missingParent } from './foreign-keys.ts';
import type { Setting } from './plan.ts';
import { Refusal } from './refusal.ts';

const MAX_INTEGER = 2n ** 63n - 1n;

export class Numbering {
  /** By the name that it was inserted under, the number of each row that SQLite numbered. */
  readonly #numbers: Map<string, bigint>;
  readonly #transaction: Transaction;
  readonly #setting: Setting;
  readonly #plan: { refusal: Refusal | null };

  constructor(
    transaction: Transaction,
    setting: Setting,
    plan: { refusal: Refusal | null; numbers: Map<string, bigint> },
  ) {
    this.#numbers = plan.numbers;
    this.#transaction = transaction;
    this.#setting = setting;
    this.#plan = plan;
  }

  /** `freed` has the names of the rows that the transaction deletes. True if a row had to move. */
  assign(freed: Map<string, unknown>): boolean {
    const { calm, firstChoice, firstFree, clear, writer } = this.#setting;
    const { changes } = this.#transaction;
    const next = new Map<Table, bigint>();
    for (const { table, after, assigned } of changes) {
      if (!assigned || !hasPlace({ table })) continue;
      const written = after?.[table.key[0]] as bigint;
      let number = firstChoice(table, written);
      const name = numberName(table, number);
      clear([name]);
      if (!calm && !freed.has(name) && writer.rows(table).hasNumber(number)) {
        number =
          next.get(table) ??
          changes.reduce((free, other) => {
            const used = other.table === table && !other.before ? other.after?.[table.key[0]] : undefined;
            return typeof used === 'bigint' && used >= free ? used + 1n : free;
          }, firstFree(table));
        next.set(table, number + 1n);
        if (number > MAX_INTEGER) {
          this.#plan.refusal ??= new Refusal(
            `Another row of ${table.name} has the number ${written}, and no higher one is left.`,
          );
          number = written;
        }
      }
      this.#numbers.set(numberName(table, written), number);
    }
    return next.size > 0;
  }

  /** True if the column holds the number of a row that is gone, and whose number may now be another's. */
  isReplaced(table: Table, column: number, cells: Cells, row: Row): boolean {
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
  resolve({ table }: Change, cells: Cells, written: boolean): Row | undefined {
    const row = cells.slice() as Row;
    for (let i = 0; i < cells.length; i++) {
      const birth = cells[i];
      if (!(birth instanceof Birth)) continue;
      const root = table.columns[i].numbers as Table;
      const number =
        birth.localSeq === this.#transaction.localSeq
          ? this.#numbers.get(numberName(root, birth.number))
          : this.#setting.numberOf(root, birth)?.number;
      if (number === undefined) {
        this.#plan.refusal ??= new Refusal(`It uses a row of ${root.name} whose insert was set aside.`);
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
      if (reference.enforced && reference.childColumns.some((column) => this.isReplaced(table, column, cells, row))) {
        this.#plan.refusal ??= missingParent(reference);
      }
    }
  }
}
