/**
 * The numbers in a migration's new table travel as supplied, but two runs that find different rows to copy give one number
 * to different rows. The store's rows keep theirs, and this says which numbers a repeating run's rows have there. A number
 * still names its row unless something speaks against that, since a seed's values can be random, or changed since.
 */

import { mapNumbers } from '../conflicts/numbers.ts';
import type { LostChange } from '../conflicts/table.ts';
import type { Session } from '../replica/session.ts';
import type { Definition } from '../schema/definition.ts';
import { shapeOf } from '../schema/shape.ts';
import { isNumbered, numberName, rowName, type Table } from '../schema/table.ts';
import { isBackfill } from '../seal/clock.ts';
import { hasPlace } from '../seal/place.ts';
import { Birth, type Cells, type Change, type Transaction } from '../seal/transaction.ts';
import { exactText, foldCase, highestOf, type Row, same } from '../sqlite/value.ts';
import { type NewRow, parentKey, tiesOf } from './counterparts.ts';
import { Disparity, type Missed } from './disparity.ts';
import { NumberTrail } from './number-trail.ts';
import { gistOf } from './own-rows.ts';
import { resemblance } from './resemblance.ts';
import type { RunView } from './run-view.ts';
import { editedColumns } from './seeds.ts';
import type { Parts, Tracing } from './tracing.ts';
import { compared } from './twins.ts';

/** The number that a run's row has in the store. It is negative if the store lacks the row, and does not get it. */
export interface Placing {
  table: Table;
  written: bigint;
  number: bigint;
}

export class Alignment {
  /** The store's rows that a longer run writes over, and that may hold a write which it lacked. */
  readonly displaced: LostChange[] = [];
  /** By the names that the run has for its rows. */
  readonly placings = new Map<string, Placing>();
  readonly #session: Session;
  readonly #run: RunView;
  readonly #earlier: Definition;
  readonly #disparity: Disparity;
  readonly #shifted = new Set<Table>();
  readonly #missed = new Map<number, Missed>();
  readonly #parts: Parts;

  /** `earlier` is the store's definition after the earlier runs. `trace` is called only if the numbers are in doubt. */
  constructor(session: Session, run: RunView, earlier: Definition, parts: Parts, trace: () => Tracing) {
    this.#session = session;
    this.#run = run;
    this.#earlier = earlier;
    this.#parts = parts;
    this.#disparity = new Disparity(session, run, earlier.basis ?? 0);
    if (!this.#differs() || !(NumberTrail.isAny(session.db) || this.#disparity.exists())) return;
    const news = trace().allNews();
    const waiting = Map.groupBy(
      news.filter(({ change }) => this.#isSupplied(change)),
      ({ change }) => change.table,
    );
    const visit = (table: Table) => {
      const some = waiting.get(table);
      if (!some) return;
      waiting.delete(table);
      for (const { parent } of table.references) visit(parent);
      this.#align(table, some);
    };
    for (const table of waiting.keys()) visit(table);
  }

  /** A part of the run, in the store's numbers. */
  readonly renumber = (part: Transaction): Transaction =>
    this.#shifted.size === 0 ? part : { ...part, changes: part.changes.map((change) => this.#renumbered(change)) };

  #renumbered(change: Change): Change {
    const find = (table: Table, written: bigint) => this.placings.get(numberName(table, written))?.number;
    const mapped = mapNumbers(change, (root, cell, form) => {
      const number = cell instanceof Birth ? undefined : find(root, cell);
      return number && new Birth(0, number, form).valueFor(number);
    });
    const { table, after } = mapped;
    const number = this.#isSupplied(change) && find(table, numberOf(table, after as Cells));
    return number ? { ...mapped, after: (after as Cells).with(table.key[0], number) } : mapped;
  }

  /** True for an insert into a new table, under a number that SQLite may have chosen. */
  #isSupplied(change: Change): boolean {
    const { table, before, after, assigned } = change;
    if (before || assigned || !hasPlace(change) || !isNumbered(table)) return false;
    return !this.#run.old.hasTable(table.name) && numberOf(table, after as Cells) > 0n;
  }

  /** False if the store has each such row as the run has it, or is about to get it. */
  #differs(): boolean {
    const { resolve, seenUpto } = this.#run;
    for (const { changes } of this.#parts()) {
      for (const { table, after } of changes.filter((change) => this.#isSupplied(change))) {
        const row = resolve(table, after as Cells);
        const held = this.#session.writer.rows(table).read(row);
        if (held ? compared(table, row).some((i) => !same(row[i], held[i])) : seenUpto !== undefined) return true;
      }
    }
    return false;
  }

  #align(table: Table, all: NewRow[]): void {
    const { history } = this.#session.rebase;
    const rows = this.#session.writer.rows(table);
    const isVoid = this.#run.seenUpto !== undefined;
    const written = ({ change }: NewRow) => numberOf(table, change.after as Cells);
    const news = all.filter(({ counts }) => !counts);
    const isAlike = this.#likeness(table, news);
    const twins = new Map<NewRow, Row>();
    for (const one of news) {
      const { twin, isCertain } = one;
      if (twin && (isCertain || isAlike(one, twin) || this.#isTiedToSame(one, twin))) twins.set(one, twin);
    }
    const claimed = new Set(twins.values().map((twin) => numberOf(table, twin)));
    for (const one of news.filter((other) => !twins.has(other) && !claimed.has(written(other)))) {
      const held = rows.read(one.change.after as Row);
      if (held && !this.#isAnother(one, held)) twins.set(one, held);
    }

    let last = highestOf(history.top(table), [rows.highest(), ...all.map(written)]);
    for (const one of news) {
      const [twin, own] = [twins.get(one), written(one)];
      const isDoubted = twin && this.#isDoubted(one, twin, isAlike(one, twin));
      let number = twin ? numberOf(table, twin) : own;
      if (isVoid) {
        const isDeleted = !rows.hasNumber(own) && history.get(numberName(table, own))?.diedSeq;
        if (twin ? isDoubted : !isDeleted) number = -own;
      } else if (isDoubted) this.displaced.push({ ...one.change, after: twin, assigned: true, kept: null });
      else if (!twin && rows.hasNumber(own)) number = ++last;
      this.placings.set(numberName(table, own), { table, written: own, number });
      if (number !== own) this.#shifted.add(table);
    }
  }

  /** The columns that both runs have written, and no application since. */
  #comparable({ change: { table }, row }: NewRow, twin: Row): number[] {
    const known = shapeOf(this.#earlier).get(foldCase(table.name))?.columns;
    const edited = editedColumns(this.#session.rebase.history.get(rowName(table, twin)));
    return compared(table, row).filter((i) => {
      const { name } = table.columns[i];
      return known?.has(foldCase(name)) !== false && !edited.includes(name);
    });
  }

  /**
   * Two rows are alike if their values resemble each other. A column in which all pairs differ may be random, and is
   * left out if another has a value that no other row has.
   */
  #likeness(table: Table, news: NewRow[]): (one: NewRow, twin: Row) => boolean {
    const isParent = (i: number) => table.references.some(({ childColumns }) => childColumns.includes(i));
    const agrees = ({ row }: NewRow, twin: Row, i: number) =>
      same(row[i], twin[i]) || (!isParent(i) && typeof row[i] === 'string' && resemblance([row[i]], [twin[i]]) > 0);
    const pairs = news.filter(({ twin }) => twin);
    const isRandom = table.columns.map(
      (_, i) => pairs.length > 1 && !pairs.some((one) => agrees(one, one.twin as Row, i)),
    );
    const holders = table.columns.map((_, i) => Map.groupBy(news, ({ row }) => exactText([row[i] ?? null])));
    return (one, twin) => {
      const columns = this.#comparable(one, twin);
      const agreeing = columns.filter((i) => agrees(one, twin, i));
      const isTelling = (i: number) => twin[i] !== null && holders[i].get(exactText([one.row[i]]))?.length === 1;
      if (agreeing.length === columns.length) return true;
      return columns.every((i) => agreeing.includes(i) || isRandom[i]) && agreeing.some(isTelling);
    };
  }

  /** True if the two have the same parents, and the runs may have found one of those different or under another number. */
  #isTiedToSame(one: NewRow, twin: Row): boolean {
    const { references } = one.change.table;
    const isSame = references.every(({ childColumns }) => childColumns.every((i) => same(one.row[i], twin[i])));
    const isShifted = references.some(({ parent }) => this.#shifted.has(parent));
    const isOnly = references.some((reference) => {
      const { childColumns, collations } = reference;
      const values = childColumns.map((i) => twin[i]);
      return this.#session.writer.rows(reference.child).count(childColumns, collations, values) === 1;
    });
    return isSame && (isShifted || isOnly);
  }

  /** True if something shows that the store's row of its number is not this one. */
  #isAnother(one: NewRow, held: Row): boolean {
    const { table } = one.change;
    const born = this.#session.rebase.history.get(rowName(table, held));
    if (born?.birth && !isBackfill(born.bornClock)) return true;
    if (one.origins.length > 0 || (!one.twin && one.referrers.some(({ own }) => own))) return true;
    const row = this.#run.resolve(table, this.#renumbered(one.change).after as Cells);
    return table.references.some((reference) => {
      const { parent, childColumns } = reference;
      if (childColumns.every((i) => same(row[i], held[i]))) return false;
      if (!this.#run.old.hasTable(parent.name)) return this.#shifted.has(parent);
      const keys = [row, held].map((child) => parentKey(reference, child));
      return keys.some((key) => key && this.#disparity.covers(parent, key));
    });
  }

  /** True if the store's row differs, and may be made of a write that the run lacked. */
  #isDoubted(one: NewRow, twin: Row, isAlike: boolean): boolean {
    const { change, row } = one;
    const { table } = change;
    const isVoid = this.#run.seenUpto !== undefined;
    const differing = this.#comparable(one, twin).filter((i) => twin[i] !== null && !same(row[i], twin[i]));
    // A void run's twin gets the values that are made of its author's write.
    const ties = isVoid && one.isCertain ? tiesOf(one) : [];
    if (differing.length === 0 || (ties.length > 0 && ties.every(({ isFresh }) => isFresh))) return false;
    const seq = this.#session.rebase.history.get(rowName(table, twin))?.bornSeq ?? 0;
    const missed = this.#missed.get(seq) ?? this.#disparity.missed(this.#parts, seq);
    this.#missed.set(seq, missed);
    const lost = differing.filter((i) => {
      const [ours, theirs] = [row, twin].map((values) => gistOf(table, i, values[i])?.slice(1) ?? '');
      return !ours.includes(theirs) && !(isVoid && ours && theirs.includes(ours));
    });
    const isCopied = (i: number) => missed.values.has(gistOf(table, i, twin[i]) ?? '');
    if (!isVoid && lost.some(isCopied)) return true;
    const owners = table.references.flatMap((reference) => {
      const key = this.#run.old.hasTable(reference.parent.name) && parentKey(reference, twin);
      return key ? rowName(reference.parent, key) : [];
    });
    if (owners.length > 0) return owners.some((name) => missed.emptied.has(name));
    return lost.length > 0 && (missed.isOutdated || (!isAlike && (missed.emptied.size > 0 || lost.some(isCopied))));
  }
}

function numberOf(table: Table, cells: Cells): bigint {
  return cells[table.key[0]] as bigint;
}
