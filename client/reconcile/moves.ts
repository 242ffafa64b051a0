import { type Born, birthOf, birthsIn, birthsSince } from '../apply/births.ts';
import { History } from '../apply/history.ts';
import { findOrigin } from '../apply/ledger.ts';
import { numberedIn } from '../apply/merge.ts';
import type { Pending } from '../apply/pending.ts';
import type { Step } from '../apply/plan.ts';
import { addRenumbering } from '../apply/renumberings.ts';
import { effectOf } from '../capture/net.ts';
import type { Session } from '../replica/session.ts';
import { isLoose, numberName, type Table } from '../schema/table.ts';
import { Birth, type Cells, type Form, numberIn } from '../seal/transaction.ts';
import { foldCase, type Row } from '../sqlite/value.ts';
import { ViewReader, viewOf } from './diff.ts';
import { lookalikesIn } from './lookalikes.ts';
import type { Mirror } from './mirror.ts';

/** A row that SQLite numbered: its number in the file, and the birth under which it was sent. */
export interface SentRow {
  table: Table;
  number: bigint;
  localSeq: number;
  written: bigint;
  clock: number;
  /** Its values as inserted, if the stream may have forgotten where it went. */
  inserted?: Row;
  /** The number of the row that an heir has made of the same insert. */
  first?: bigint;
}

/** `firsts` are the transaction's inserts as an heir has sent them. */
export function sentRows({ pendings }: Session, pending: Pending, firsts: Step[], forgotten = false): SentRow[] {
  const { transaction } = pendings.transactionOf(pending);
  const { localSeq } = transaction;
  const steps = pendings.stepsOf(pending);
  const rows = new Map(forgotten ? steps.map(({ index, after }) => [index, after as Row]) : []);
  const firstNumbers = new Map(numberedIn(transaction, firsts).map(({ index, number }) => [index, number]));
  return numberedIn(transaction, steps).map(({ table, number, written, index }) => ({
    table,
    number,
    localSeq,
    written,
    clock: transaction.changes[index].clock,
    inserted: rows.get(index),
    first: firstNumbers.get(index),
  }));
}

/** The rows that have other numbers in the stream than in the file. */
export class Moves {
  /** By a table's folded name and a row's number in the file. Null for a row that the stream lacks. */
  readonly #tables = new Map<string, Map<bigint, bigint | null>>();

  readonly #displaced: { pending: Pending; firsts: Step[] }[] = [];

  /** Takes in a transaction that is off the tables, because the rows that an heir has made of it were in its way. */
  addDisplaced(pending: Pending, firsts: Step[]): void {
    this.#displaced.push({ pending, firsts });
  }

  /** Takes in moves that follow the earlier ones. */
  add(table: Table, later: Map<bigint, bigint | null>): void {
    if (later.size === 0) return;
    const earlier = this.of(table);
    const moved = new Set(earlier.values());
    const all = [
      ...later.entries().filter(([from]) => !moved.has(from)),
      ...earlier
        .entries()
        .map(([from, to]) => [from, to !== null && later.has(to) ? later.get(to) : to] as [bigint, bigint | null]),
    ];
    this.#tables.set(foldCase(table.name), new Map(all.filter(([from, to]) => from !== to)));
  }

  /** Takes in where the rows that `replica` sent have landed in a scratch file. Returns the names of those that are there. */
  addLanded({ db, replica: { schema } }: Mirror, replica: string, rows: SentRow[], file?: Session): Set<string> {
    const [history, origin] = [new History(db), findOrigin(db, replica)?.id ?? -1];
    const found = new Set<string>();
    for (const [held, some] of Map.groupBy(rows, ({ table }) => table)) {
      const table = schema.byName.get(foldCase(held.name));
      if (!table) continue;
      const landed = new Map<bigint, bigint>();
      let missing: SentRow[] = [];
      for (const row of some) {
        const { number, localSeq, written } = row;
        const final = history.finalNumber(origin, localSeq, table, written)?.number ?? written;
        const born = birthOf(db, table, final);
        if (born?.birth === localSeq && born.bornOrigin === origin) landed.set(number, final);
        else if (row.first !== undefined) landed.set(number, row.first);
        else if (row.inserted) missing.push(row);
      }
      // The record of where a row went is pruned, but its birth still has the clock of its insert.
      const births = missing.length > 0 ? birthsIn(db, table, { origin }) : new Map<bigint, Born>();
      const byClock = new Map(
        births.entries().map(([final, { birth, bornClock }]) => [`${birth} ${bornClock}`, final]),
      );
      missing = missing.filter(({ number, localSeq, clock }) => {
        const final = byClock.get(`${localSeq} ${clock}`);
        if (final !== undefined) landed.set(number, final);
        return final === undefined;
      });
      if (file && missing.length > 0 && birthsSince(db)) {
        const [top, taken] = [file.rebase.history.top(held), new Set(landed.values())];
        const asked = new Set(missing.map(({ written }) => written));
        const find = lookalikesIn(db, table, held, (number) => number > top || asked.has(number));
        for (const { number, inserted } of missing) {
          const final = find(file.writer.rows(held).read(inserted as Row)) ?? find(inserted);
          if (final === undefined || taken.has(final)) continue;
          taken.add(final);
          landed.set(number, final);
        }
      }
      for (const number of landed.keys()) found.add(numberName(held, number));
      this.add(held, landed);
    }
    return found;
  }

  of({ name }: Table): Map<bigint, bigint | null> {
    return this.#tables.get(foldCase(name)) ?? new Map();
  }

  /** True if one of these columns can hold a number that moves. */
  touches({ columns }: Table, among = [...columns.keys()]): boolean {
    return among.some((i) => columns[i].numbers && this.of(columns[i].numbers).size > 0);
  }

  /** The same cells in the stream's numbers. A row that the stream lacks is named by a birth that never happens. */
  cells(table: Table, cells: Cells): Cells {
    return cells.map((cell, i) => {
      const [root, number] = [table.columns[i].numbers, numberIn(cell)];
      const to = root && number !== undefined ? this.of(root).get(number) : undefined;
      if (to === undefined) return cell;
      const birth = new Birth(0, number as bigint, typeof cell as Form);
      return to === null ? birth : birth.valueFor(to);
    });
  }

  /** Runs `replace`, which gives the file the stream's rows. Local values move with theirs, and the application is told. */
  carryOut(session: Session, replace: () => void): void {
    const { db, schema, writer } = session;
    const moving = schema.tables
      .filter((table) => table.localColumns.length > 0 && this.touches(table, table.key))
      .flatMap((table) =>
        new ViewReader(db, table, viewOf('main', table), table.key)
          .rows()
          .map((from) => ({ table, from, to: this.cells(table, from) }))
          .filter(({ from, to }) => !isLoose(table, from) && to.some((cell, i) => cell !== from[i]))
          .map((move) => ({ ...move, locals: writer.rows(table).readLocals(move.from) }))
          .toArray(),
      );
    for (const table of schema.tables) this.#tell(session, table);
    replace();
    for (const { table, from } of moving) {
      const stranger = writer.rows(table).read(from);
      if (stranger) writer.write([effectOf(table, stranger, null), effectOf(table, null, stranger)]);
    }
    for (const { table, to, locals } of moving)
      if (!to.some((cell) => cell instanceof Birth)) writer.writeLocals(table, to as Row, locals);
    for (const { pending, firsts } of this.#displaced)
      session.rebase.unsequenced.land(pending, session.pendings.transactionOf(pending).transaction, firsts);
  }

  #tell({ db, writer, state, nowMs }: Session, table: Table): void {
    const sql = 'SELECT localSeq, written FROM _tidemark_renumbering WHERE tableName = ? AND new = ? ORDER BY id DESC';
    const moves = [...this.of(table)]
      .filter(([from, to]) => to !== null && writer.rows(table).hasNumber(from))
      // A row that has moved before keeps its identity, so that its first number still leads to it.
      .map(([from, to]) => ({
        from,
        to: to as bigint,
        row: db.row(sql, [table.name, from]) ?? [-state.revision, from],
      }));
    // Rows mostly move up, so in this order each finds its place free.
    for (const { from, to, row } of moves.sort((a, b) => Number(b.from - a.from)))
      addRenumbering(db, { table: table.name, from, to }, Number(row[0]), row[1] as bigint, nowMs);
  }
}
