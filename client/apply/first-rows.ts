/**
 * When the stream skips a file's transaction as a repeat, the rows that a copy of the file sent first take the place of
 * its own. They need its local values, and the application needs their numbers.
 */
import { isLoose, numberName, rowName, type Table } from '../schema/table.ts';
import { hasPlace } from '../seal/place.ts';
import { Birth, type Change, type Transaction, withoutBirths } from '../seal/transaction.ts';
import type { Connection } from '../sqlite/connection.ts';
import { type Row, same } from '../sqlite/value.ts';
import { birthsIn } from './births.ts';
import { repeatMark } from './heirs.ts';
import { cellsOf, type History, type Touch } from './history.ts';
import type { Step } from './plan.ts';
import type { Writer } from './writer.ts';

/** A row that SQLite numbered. The values that have been written since its insert are undefined in `inserted`. */
interface Candidate {
  row: Row;
  inserted: Row;
}

export class FirstRows {
  readonly #db: Connection;
  readonly #writer: Writer;
  /** By a segment and a table, the rows that stand for no repeat yet, in the order of their inserts. */
  readonly #unclaimed = new Map<string, Candidate[]>();

  /** By the births of the skipped transactions, the numbers of the rows that stand for them. */
  readonly #numbers = new Map<string, bigint>();

  constructor(db: Connection, writer: Writer) {
    this.#db = db;
    this.#writer = writer;
  }

  /** The inserts of a skipped transaction, as the rows that its first sending has made. */
  of(history: History, { localSeq, trail, changes }: Transaction): Step[] {
    const first = history.get(repeatMark(trail));
    if (!first) return [];
    const claimed = changes.map((change) => {
      const { table, before, after, assigned } = change;
      const row = assigned && !before && hasPlace(change) ? this.#claim(history, first, change) : undefined;
      const [key] = table.key;
      if (row) this.#numbers.set(`${localSeq}/${numberName(table, after?.[key] as bigint)}`, row[key] as bigint);
      return row;
    });
    return changes.flatMap((change, index) => {
      const { table, before, assigned } = change;
      if (before || !hasPlace(change)) return [];
      const after = assigned ? claimed[index] : keyedRow(history, first, this.#numbered(change));
      return after ? { table, name: rowName(table, after), before: null, after, index } : [];
    });
  }

  #numbered(change: Change): Change {
    const after = change.after?.map((cell, i) => {
      if (!(cell instanceof Birth)) return cell;
      const name = numberName(change.table.columns[i].numbers as Table, cell.number);
      const number = this.#numbers.get(`${cell.localSeq}/${name}`);
      return number === undefined ? cell : cell.valueFor(number);
    });
    return { ...change, after: after ?? null };
  }

  /** Each copy numbers and stamps the row for itself, so only its values tell which it is. */
  #claim(history: History, first: Touch, { table, after }: Change): Row | undefined {
    const name = `${first.seq} ${table.id}`;
    const rows = this.#unclaimed.get(name) ?? this.#bornIn(history, first, table);
    this.#unclaimed.set(name, rows);
    const values = withoutBirths(after ?? []);
    const fits = ({ inserted }: Candidate) =>
      table.columns.every(
        ({ numbers }, i) =>
          numbers || values[i] === undefined || inserted[i] === undefined || same(values[i], inserted[i]),
      );
    const index = rows.findIndex(fits);
    return index < 0 ? undefined : rows.splice(index, 1)[0].row;
  }

  #bornIn(history: History, { seq, origin }: Touch, table: Table): Candidate[] {
    return [...birthsIn(this.#db, table, { origin, seq })]
      .sort(([, a], [, b]) => a.bornClock - b.bornClock)
      .flatMap(([number]) => {
        const row = this.#writer.rows(table).read(table.columns.map(() => number));
        const written = new Set(cellsOf(history.get(numberName(table, number))).map(([column]) => column));
        return row
          ? { row, inserted: row.map((value, i) => (written.has(table.columns[i].name) ? undefined : value)) }
          : [];
      });
  }
}

function keyedRow(history: History, first: Touch, { table, after }: Change): Row | undefined {
  if (!after || table.key.some((i) => after[i] instanceof Birth)) return undefined;
  const row = withoutBirths(after);
  if (isLoose(table, row)) return undefined;
  // Below the horizon its insert is forgotten, and the key alone names it.
  return (history.get(rowName(table, row))?.bornSeq || first.seq) === first.seq ? row : undefined;
}
