import type { Arrival } from '../apply/rebase.ts';
import { isKnownConflict, type LostChange } from '../conflicts/table.ts';
import type { Session } from '../replica/session.ts';
import { numberName, type Table } from '../schema/table.ts';
import { isBackfill } from '../seal/clock.ts';
import { hasPlace } from '../seal/place.ts';
import { Birth, type Cells, type Change, type Transaction, transactionId } from '../seal/transaction.ts';
import type { Row } from '../sqlite/value.ts';
import { KeyTrail, looksDrawn } from './drawn-keys.ts';
import type { Numbering } from './repeats.ts';

/** The numbers and keys that the store has for the rows which a run in the stream names. */
export class RunNumbering implements Numbering {
  /** Of the part at hand. */
  localSeq = 0;
  readonly firstLocalSeq: number;
  readonly #session: Session;
  readonly #arrival: Arrival;

  constructor(session: Session, arrival: Arrival, { localSeq, part = 0 }: Transaction) {
    this.#session = session;
    this.#arrival = arrival;
    this.firstLocalSeq = localSeq - part;
  }

  resolve = (table: Table, cells: Cells): Row =>
    (cells.some(looksDrawn) ? this.trail().cells(cells) : cells).map((cell, i) =>
      cell instanceof Birth ? cell.valueFor(this.#finalNumber(table, i, cell) ?? cell.number) : cell,
    );

  equate(table: Table, written: bigint, number: bigint): void {
    const { origin, seq } = this.#arrival;
    this.#session.rebase.history.setFinalNumber(origin, this.localSeq, table, written, number, seq);
  }

  trail(): KeyTrail {
    return new KeyTrail(this.#arrival, this.#session.rebase.history);
  }

  /** The row that an insert or update is of, also where the insert has got another number. */
  rowOf({ table, before, after, assigned }: Change): Row {
    const [cells, key] = [(before ?? after) as Cells, table.key[0]];
    const born = !before && assigned && cells.with(key, new Birth(this.localSeq, cells[key] as bigint, 'bigint'));
    return this.resolve(table, born || cells);
  }

  /** True if a change names a row whose insert, before the run, was set aside. */
  usesLostRow({ before, after }: Change): boolean {
    const isLost = (cell: Cells[number]) =>
      cell instanceof Birth && cell.localSeq < this.firstLocalSeq && this.#isAside(cell);
    return !!(before?.some(isLost) || after?.some(isLost));
  }

  /** For a conflict. Rows that are in the store get their numbers. The others keep their births, for a retry to number. */
  settle(lost: LostChange[]): LostChange[] {
    const settle = (table: Table, cells: Cells | null) =>
      cells?.map((cell, i) => {
        if (!(cell instanceof Birth)) return cell;
        const number = this.#finalNumber(table, i, cell);
        if (cell.localSeq >= this.firstLocalSeq && (number === undefined || number === -cell.number))
          return new Birth(this.firstLocalSeq, cell.number, cell.form);
        return this.#isAside(cell) ? cell : cell.valueFor(number ?? cell.number);
      }) ?? null;
    for (const { table, after, assigned } of lost) {
      if (!assigned || !hasPlace({ table })) continue;
      // Its author's later edits would take another run's row of this number for it, so they get one that no row has.
      const written = after?.[table.key[0]] as bigint;
      if (isBackfill(this.#session.rebase.history.get(numberName(table, written))?.bornClock ?? 0))
        this.equate(table, written, -written);
    }
    return lost.map((one) => ({ ...one, before: settle(one.table, one.before), after: settle(one.table, one.after) }));
  }

  #isAside({ localSeq }: Birth): boolean {
    return isKnownConflict(this.#session.db, transactionId(this.#arrival.replica, localSeq));
  }

  #finalNumber(table: Table, column: number, { localSeq, number }: Birth): bigint | undefined {
    const root = table.columns[column].numbers;
    if (!root) return undefined;
    return this.#session.rebase.history.finalNumber(this.#arrival.origin, localSeq, root, number)?.number;
  }
}
