/**
 * The numbers in a migration's new table count as supplied, so what its author writes next names those rows by plain
 * numbers. If the run repeated another and the store has the rows under others, those writes follow them.
 */
import { cellsOf, type History } from '../apply/history.ts';
import { mapNumbers } from '../conflicts/numbers.ts';
import { numberName, type Table } from '../schema/table.ts';
import { Birth, type Transaction } from '../seal/transaction.ts';
import type { Connection } from '../sqlite/connection.ts';

/** Starts these marks, and no other. It is followed by an origin, and in all but one by a row's name in that replica. */
export const RENUMBERED = 'kn';

export class NumberTrail {
  readonly #history: History;
  readonly #origin: number;
  readonly #basis: number;

  constructor(history: History, { origin, basis }: { origin: number; basis: number }) {
    this.#history = history;
    this.#origin = origin;
    this.#basis = basis;
  }

  /** True if any run's rows are known to have got other numbers. */
  static isAny(db: Connection): boolean {
    return !!db.get(`SELECT 1 FROM _tidemark_history WHERE mark GLOB '${RENUMBERED}*'`);
  }

  /** A number can lead to one that leads elsewhere, so a transaction must be followed only once. */
  readonly follow = (transaction: Transaction): Transaction => {
    if (!this.#find('')) return transaction;
    const changes = transaction.changes.map((change) =>
      mapNumbers(change, (root, cell, form) => {
        const [found] = cell instanceof Birth ? [] : cellsOf(this.#find(`@${numberName(root, cell)}`));
        return found && new Birth(0, BigInt(found[0]), form).valueFor(BigInt(found[0]));
      }),
    );
    return { ...transaction, changes };
  };

  note(table: Table, written: bigint, number: bigint, seq: number): void {
    const [mark, stamp] = [RENUMBERED + this.#origin, { seq, origin: this.#origin, contested: false }];
    this.#history.edited(`${mark}@${numberName(table, written)}`, stamp, [[`${number}`, 0, this.#origin, seq]]);
    this.#history.touch(mark, stamp);
  }

  #find(suffix: string) {
    const found = this.#history.get(RENUMBERED + this.#origin + suffix);
    return found && found.seq > this.#basis ? found : undefined;
  }
}
