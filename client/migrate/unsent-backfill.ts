/**
 * A file that was restored, or away past the retention, reissues its unsent writes after the store has had the migration.
 * No run but its own has seen them. So what its tool made of them is reissued too, as ordinary writes.
 */
import { hash } from 'node:crypto';
import { cellsOf } from '../apply/history.ts';
import { NOWHERE } from '../apply/keep.ts';
import type { Standpoint } from '../conflicts/numbers.ts';
import { GONE, mapNumbers } from '../conflicts/numbers.ts';
import { changeOf, type Keepsake, type Reissuer } from '../reconcile/reissuer.ts';
import type { Session } from '../replica/session.ts';
import { generationOf } from '../schema/journal.ts';
import { isLoose, numberName, rowName, type Table } from '../schema/table.ts';
import { backfillClock } from '../seal/clock.ts';
import { hasPlace } from '../seal/place.ts';
import type { Sealable } from '../seal/sealer.ts';
import { Birth, type Cells, type Change, type Transaction, withoutBirths } from '../seal/transaction.ts';
import { foldCase, type Row, same } from '../sqlite/value.ts';
import { ColumnSet } from './column-set.ts';
import { followRows, looseRowOf, looseTableOf } from './follow-rows.ts';
import type { Migration } from './migration.ts';

import type { Author } from './own-rows.ts';
import { OwnWork } from './own-work.ts';
import { isLooseDelete, isPaired } from './pairs.ts';
import { UNPLACED } from './unplaced.ts';
import { unseenWrites } from './unseen-writes.ts';

const UNCERTAIN =
  "A migration made this of a write that was still unsent, and it cannot be told whether the store's value should stay.";

/** What the reissued transactions have done to a row. */
interface Written {
  inserted: boolean;
  columns: Set<number>;
}

/** The run at hand, and what has been made of its parts so far. */
interface Redoing {
  ownWork: OwnWork | undefined;
  taken: Change[];
  counted: Change[];
  uncertain: Change[];
}

export class UnsentBackfill {
  readonly #unsent: Transaction[];
  readonly #session: Session;
  readonly #reissuer: Reissuer;
  readonly #horizon: number;
  readonly #extra: Partial<Sealable>;
  /** The `local_seq` of each part of a migration. */
  readonly #migrations = new Set<number>();
  /** The tables where those give rows without a key other values. */
  readonly #renamed = new Set<Table>();
  readonly #rows = new Map<string, Written>();
  /** By name, how many copies of a row without a key the reissued transactions have inserted. */
  readonly #copies = new Map<string, number>();
  /** By their births and names in the file, the rows that migrations have inserted. `carrier` is where one is born again. */
  readonly #numbers = new Map<string, { number: bigint; carrier?: number }>();
  #run: Redoing = { ownWork: undefined, taken: [], counted: [], uncertain: [] };
  #last = 0;
  #ran = 0;

  constructor(session: Session, reissuer: Reissuer, unsent: Transaction[], horizon: number, extra: Partial<Sealable>) {
    this.#session = session;
    this.#unsent = unsent;
    this.#reissuer = reissuer;
    this.#horizon = horizon;
    this.#extra = extra;
    for (const { localSeq, migration, changes } of unsent) {
      if (!migration || migration.ordinary) continue;
      this.#migrations.add(localSeq);
      this.#last = localSeq;
      for (const change of changes.filter(isPaired)) {
        const table = session.schema.byName.get(foldCase(change.table.name));
        if (table) this.#renamed.add(table);
      }
    }
  }

  /** Reissues one of the application's transactions. A `basis` of Infinity is one from before a reseed. */
  reissue(
    given: Transaction,
    standpoint: Standpoint,
    keepsakes: Map<number, Keepsake> | undefined,
    doubt?: string,
  ): void {
    const { db, schema, writer, rebase } = this.#session;
    const { basis } = standpoint;
    const written = this.#renumbered(given);
    const precedes = written.localSeq < this.#last && basis !== Infinity;
    const forgotten = precedes && basis < this.#horizon ? this.#renamed : undefined;
    const view = { history: rebase.history, writer, origin: 0, basis, clear() {}, numberOf: this.#numberOf };
    const { transaction } = followRows(db, schema, written, { ...view, ran: this.#ran, forgotten });
    // A delete whose row is gone does nothing as it was written.
    const followed = transaction.changes.map((change, i) => (change.table === NOWHERE ? written.changes[i] : change));
    const changes = precedes
      ? followed.map((change, i) => this.#beforeBackfill(change, basis, keepsakes?.get(i)?.row))
      : followed;
    const isNew = precedes ? changes.map((change) => change.assigned || !this.#held(change)) : [];
    const stands = this.#reissuer.reissue({ ...transaction, changes }, standpoint, keepsakes, doubt, this.#extra);
    if (stands && precedes) for (const [i, change] of changes.entries()) this.#note(change, written.localSeq, isNew[i]);
  }

  /** Reissues, with its last part, what a migration has made of those transactions. Returns the rest of the part. */
  redo(given: Transaction, basis: number): Transaction {
    const transaction = this.#renumbered(given);
    const { localSeq, part = 0, more, migration } = transaction;
    const { from, to } = migration as Migration;
    this.#ran = backfillClock(generationOf(to.journal));
    const old = ColumnSet.of(this.#session.names, from);
    if (part === 0) this.#run = { ownWork: this.#findOwnWork(localSeq, basis), taken: [], counted: [], uncertain: [] };
    const { ownWork, taken, uncertain } = this.#run;
    const { counted = [], left = transaction.changes } = ownWork?.split(transaction, carrierOf(localSeq - part)) ?? {};
    for (const change of counted) this.#run.counted.push(change);
    const rest: Change[] = [];
    for (let i = 0; i < left.length; i++) {
      const [change, next] = [left[i], left[i + 1]];
      const pair = isLooseDelete(change) && next && isPaired(next) ? this.#pair(change, next) : undefined;
      if (pair) {
        taken.push(...pair);
        i++;
        continue;
      }
      const verdicts = this.#judge(change, basis, old);
      for (const [list, verdict] of [
        [taken, 'taken'],
        [uncertain, 'uncertain'],
      ] as const)
        if (verdicts.includes(verdict))
          list.push({ ...only(change, (at) => verdicts[at] === verdict), old: null, stray: undefined });
      rest.push(verdicts.length > 0 ? only(change, (at) => !verdicts[at]) : change);
    }
    if (!more) this.#finish(transaction, carrierOf(localSeq - part));
    return { ...transaction, changes: rest };
  }

  #finish({ trail }: Transaction, carrier: number): void {
    const { ownWork, taken, counted, uncertain } = this.#run;
    const send = (changes: Change[], localSeq: number, doubt?: string) => {
      // Nothing follows it, and a copy of the file gives it the same trail.
      const own = hash('sha256', Buffer.concat([trail, Buffer.from(doubt ?? '')]), 'buffer').subarray(0, 6);
      const ordinary = { localSeq, tag: 0, trail: own, follows: [], settles: null, revives: [], changes };
      const standpoint = { basis: Infinity, seq: Infinity };
      return changes.length > 0 && this.#reissuer.reissue(ordinary, standpoint, undefined, doubt, this.#extra);
    };
    const stands = send(ownWork?.join(taken, counted) ?? taken, carrier);
    send(uncertain, -1, UNCERTAIN);
    if (!ownWork) return;
    send(ownWork.unplaced(carrier - 1), carrier - 1, UNPLACED);
    if (!stands) return;
    for (const change of counted) this.#note(change, carrier, true);
    for (const { table, birth, written, number, counts } of ownWork.numbered())
      if (counts || written !== number)
        this.#numbers.set(`${birth}/${numberName(table, written)}`, { number, carrier: counts ? carrier : undefined });
  }

  #findOwnWork(firstLocalSeq: number, basis: number): OwnWork | undefined {
    const parts = this.#unsent
      .filter(({ localSeq, part = 0 }) => localSeq - part === firstLocalSeq)
      .map((part) => this.#renumbered(part));
    const isRuns = (cell: Cells[number]) =>
      cell instanceof Birth && cell.localSeq >= firstLocalSeq && cell.localSeq < firstLocalSeq + parts.length;
    const restate = (_: Table, cells: Cells) => cells.map((cell) => (isRuns(cell) ? withoutBirths([cell])[0] : cell));
    const resolve = (table: Table, cells: Cells) => this.#resolve(table, restate(table, cells));
    const isLost = (table: Table, cells: Cells | null) =>
      !!cells && resolve(table, cells).some((value, i) => value === null && cells[i] !== null);
    const author: Author = {
      sight: { basis },
      isForgotten: basis < this.#horizon,
      resolve,
      restate,
      ignores: (change) => hasPlace(change) && [change.before, change.after].some((one) => isLost(change.table, one)),
      wrote: (table, row) => {
        const name = rowName(table, row);
        const { inserted = !!this.#copies.get(name), columns = [] } = this.#rows.get(name) ?? {};
        const names = Array.from(columns, (i) => table.columns[i].name);
        return inserted || names.length > 0 ? { inserted, columns: names, clock: 0 } : undefined;
      },
    };
    return OwnWork.find(this.#session, author, () => parts);
  }

  #renumbered(transaction: Transaction): Transaction {
    if (this.#numbers.size === 0) return transaction;
    const changes = transaction.changes.map((change) =>
      mapNumbers(change, (root, cell, form) => {
        const [birth, written] = cell instanceof Birth ? [cell.localSeq, cell.number] : [undefined, cell];
        const { number, carrier } = this.#numbers.get(`${birth}/${numberName(root, written)}`) ?? {};
        if (number === undefined) return undefined;
        const born = new Birth(carrier ?? 0, number, form);
        return carrier ? born : born.valueFor(number);
      }),
    );
    return { ...transaction, changes };
  }

  /**
   * An insert starts its new counters from their defaults, and so its new references to rows that the store has yet to
   * get. `filled` is its row as the tool left it. An edit stands over what only a tool has written since.
   */
  #beforeBackfill(change: Change, basis: number, filled: Row = []): Change {
    const { table, before, old, after } = change;
    if (!hasPlace(change) || !after) return change;
    if (!before) {
      const { writer } = this.#session;
      const defaults = after.includes(undefined) ? writer.rows(table).defaults() : [];
      const early = table.references.flatMap(({ parent, parentColumns, collations, childColumns }) => {
        const values = childColumns.map((i) => filled[i] ?? null);
        return values.includes(null) || writer.rows(parent).has(parentColumns, collations, values) ? [] : childColumns;
      });
      const isReset = (i: number) => table.columns[i].counter || early.includes(i);
      return {
        ...change,
        after: after.map((cell, i) => (cell === undefined && isReset(i) ? defaults[i] : cell)),
      };
    }
    const name = this.#nameOf(table, before);
    if (basis < this.#horizon || this.#rows.has(name)) return change;
    const raced = this.#unseen(name, basis);
    const isKept = (i: number) =>
      table.columns[i].watched || raced.includes('') || raced.includes(table.columns[i].name);
    return { ...change, old: old?.map((cell, i) => (isKept(i) ? cell : undefined)) };
  }

  #note(change: Change, localSeq: number, isNew: boolean): void {
    const { table, before, after, assigned } = change;
    if (looseTableOf(this.#session.schema, change)) {
      const name = this.#looseName(change);
      if (name) this.#copies.set(name, Math.max(0, (this.#copies.get(name) ?? 0) + (before ? -1 : 1)));
    } else if (after) {
      const [key] = table.key;
      const name = this.#nameOf(
        table,
        before ?? (assigned ? after.with(key, new Birth(localSeq, after[key] as bigint, 'bigint')) : after),
      );
      const row = this.#rows.get(name) ?? { inserted: false, columns: new Set() };
      row.inserted ||= !before && isNew;
      for (const [i, cell] of after.entries()) if (cell !== undefined) row.columns.add(i);
      this.#rows.set(name, row);
    }
  }

  #pair(first: Change, second: Change): Change[] | undefined {
    const { db, schema } = this.#session;
    const name = this.#looseName(first);
    const copies = this.#copies.get(name ?? '');
    if (!name || !copies) return undefined;
    const [was, now] = [first, second].map((change) => looseRowOf(db, schema, change, this.#numberOf));
    if (!was || !now) return undefined;
    const heir = rowName(now.table, now.row);
    this.#copies.set(name, copies - 1).set(heir, (this.#copies.get(heir) ?? 0) + 1);
    return [changeOf(was.table, was.row, null), changeOf(now.table, null, now.row)];
  }

  /** For each column of an update, by the rules for a void migration's. See own-edits.ts. */
  #judge(change: Change, basis: number, oldColumns: ColumnSet): ('taken' | 'uncertain' | undefined)[] {
    const { table, before, old, after } = change;
    if (!hasPlace(change) || !before || !after) return [];
    const name = this.#nameOf(table, before);
    const written = this.#rows.get(name);
    const held = written && this.#held(change);
    if (!written || !held) return [];
    const [was, now] = [old ?? before, after].map((cells) => this.#resolve(table, cells));
    const isOwn = (i: number) => written.inserted || written.columns.has(i);
    const isFresh =
      this.#unseen(name, basis).length === 0 &&
      table.columns.every(
        (column, i) => now[i] === undefined || column.counter || isOwn(i) || !oldColumns.has(table.name, column.name),
      );
    const filled = cellsOf(this.#session.rebase.history.get(name)).map(([column]) => column);
    return table.columns.map(({ name: column, counter, watched }, i) => {
      const cell = after[i];
      if (cell === undefined) return undefined;
      if (counter) return written.inserted ? 'taken' : undefined;
      if (!(isOwn(i) ? same(held[i], was[i]) : isFresh && !watched)) {
        if (same(held[i], now[i])) written.columns.add(i);
        return undefined;
      }
      // The store may have a row that the migration inserted under another number.
      if (cell instanceof Birth && this.#migrations.has(cell.localSeq)) return 'uncertain';
      const isKnown =
        basis >= this.#horizon || filled.includes(column) || same(held[i], was[i]) || same(held[i], now[i]);
      if (isKnown) written.columns.add(i);
      return isKnown ? 'taken' : 'uncertain';
    });
  }

  /** The columns that applications have written since `basis`, with '' for an insert. */
  #unseen(name: string, basis: number): string[] {
    return unseenWrites(this.#session.rebase.history.get(name), { basis }).map(([column]) => column);
  }

  #held(change: Change): Row | undefined {
    const { table, before, after } = change;
    if (!hasPlace(change)) return undefined;
    const row = this.#resolve(table, (before ?? after) as Cells);
    return isLoose(table, row) ? undefined : this.#session.writer.rows(table).read(row);
  }

  #looseName(change: Change): string | undefined {
    const stored = looseRowOf(this.#session.db, this.#session.schema, change, this.#numberOf);
    return stored && rowName(stored.table, stored.row);
  }

  #nameOf(table: Table, cells: Cells): string {
    return rowName(table, this.#resolve(table, cells));
  }

  /** A birth that did not take place is NULL, which names no row. */
  #resolve(table: Table, cells: Cells): Row {
    return cells.map((cell, i) => {
      if (!(cell instanceof Birth)) return cell;
      const number = this.#reissuer.numberOf(table.columns[i].numbers as Table, cell);
      return number === undefined ? null : cell.valueFor(number);
    });
  }

  readonly #numberOf = (table: Table, birth: Birth) => {
    const number = this.#reissuer.numberOf(table, birth);
    return number === undefined ? undefined : { number };
  };
}

/** A `local_seq` that no transaction has, nor the one below it. The rows that count of a run are born under it. */
function carrierOf(firstLocalSeq: number): number {
  return GONE - 2 * firstLocalSeq;
}

/** An update of just some of its columns. */
function only(change: Change, has: (column: number) => boolean): Change {
  const { table, before, after } = change;
  return {
    ...change,
    before: (before as Cells).map((cell, i) => (has(i) || table.key.includes(i) ? cell : undefined)),
    after: (after as Cells).map((cell, i) => (has(i) ? cell : undefined)),
  };
}
