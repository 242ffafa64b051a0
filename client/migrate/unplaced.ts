/**
 * What the store still lacks of a void run that has erased one of its author's own values. Two runs also differ by chance,
 * by the time, and by the writes that this one had not seen. Those differences are left out where they can be told.
 */
import type { LostChange } from '../conflicts/table.ts';
import type { Session } from '../replica/session.ts';
import { type Column, isLoose, type Table } from '../schema/table.ts';
import { hasPlace } from '../seal/place.ts';
import type { Cells, Change } from '../seal/transaction.ts';
import { type Row, same } from '../sqlite/value.ts';
import { type NewRow, tiesOf } from './counterparts.ts';
import { lacking, sideBySide } from './doubts.ts';
import { gistsOf, holds, type OwnRow, shows } from './own-rows.ts';
import type { Tracing } from './tracing.ts';
import { compared } from './twins.ts';

export const UNPLACED =
  "A migration has overwritten a write that the first one had not seen, and may have moved it into these changes, which the store lacks. Retry if it has; dismiss if they differ from the store's by chance or time alone.";

/** The values that the run gives a row, beside those that the store has there. */
interface Comparison {
  change: Change;
  row: Row;
  held: Row;
  isOwn: boolean;
  /** True if the run had not seen all that the row is made of. */
  isStale: boolean;
  inserted?: NewRow;
}

export class Unplaced {
  readonly #session: Session;
  readonly #tracing: Tracing;
  readonly #localSeq: number;
  readonly #listed = new Set<NewRow>();
  #byChance = new Set<Column>();
  #missing: string[] = [];

  constructor(session: Session, tracing: Tracing, localSeq: number) {
    this.#session = session;
    this.#tracing = tracing;
    this.#localSeq = localSeq;
  }

  list(): LostChange[] {
    const tracing = this.#tracing;
    const owns = tracing.own.all.filter((own) => own.erased.length > 0 && (!own.isDeleted || tracing.isArchived(own)));
    if (owns.length === 0) return [];
    this.#byChance = this.#findChance(owns.length);
    const erased = (own: OwnRow) => own.erasedIn((i) => own.isDeleted || !this.#byChance.has(own.table.columns[i]));
    const erasers = new Set(owns.filter((own) => erased(own).length > 0));
    this.#missing = [...new Set(erasers.values().flatMap((own) => this.#unseen(own, erased(own))))];
    for (const one of tracing.allNews()) if (this.#isSuspect(one, erasers)) this.#list(one);
    const updates = this.#missing.length > 0 ? [...this.#differences(), ...this.#homeless()] : [];
    const inserts = Array.from(this.#listed, (one) => ({ ...tracing.insert(one, this.#refer), kept: null }));
    return [...inserts, ...updates];
  }

  /** Those of the row's erased values that the store has neither there nor in a row that is tied to it. */
  #unseen(own: OwnRow, erased: string[]): string[] {
    const stored = (table: Table, row: Row) => gistsOf(table, this.#session.writer.rows(table).read(row) ?? []);
    const { news, gists: written } = this.#tracing.madeOf(own);
    const { table, held, isDeleted } = own;
    const placed = news.filter(({ twin, counts }) => twin || counts);
    const gists = [
      ...(isLoose(table, held) && news.length === 0 ? written : isDeleted ? [] : stored(table, held)),
      ...placed.flatMap(({ change, heir, twin, row }) => stored(change.table, heir ?? twin ?? row)),
    ];
    return erased.filter((gist) => !(shows(gists, gist) && shows(written, gist)));
  }

  #hasMissing(table: Table, row: Row): boolean {
    const gists = gistsOf(table, row);
    return this.#missing.some((gist) => holds(gists, gist));
  }

  /** For a row that the store may lack. */
  #isSuspect(one: NewRow, erasers: Set<OwnRow>): boolean {
    const { change, row, referrers, twin, counts } = one;
    if (twin || counts) return false;
    const ties = tiesOf(one);
    if (ties.some((own) => erasers.has(own))) return true;
    // It would stand in for a row that stays.
    if (ties.some(({ isDeleted }) => isDeleted)) return false;
    if (this.#missing.length > 0) return !this.#tracing.isStale(one) || this.#hasMissing(change.table, row);
    return erasers.size > 0 && change.table.references.length + referrers.length === 0;
  }

  #list(one: NewRow): void {
    if (this.#listed.has(one)) return;
    this.#listed.add(one);
    this.#listLacked(one.parents);
  }

  #listLacked(some: NewRow[]): void {
    for (const one of some) if (!one.twin && !one.counts) this.#list(one);
  }

  readonly #refer = (table: Table, cells: Cells) =>
    this.#tracing.refer(table, cells, (one) => this.#listed.has(one), this.#localSeq);

  *#comparisons(): Generator<Comparison> {
    const tracing = this.#tracing;
    const { own, counterparts } = tracing;
    const read = (table: Table, row: Row) => (isLoose(table, row) ? row : this.#session.writer.rows(table).read(row));
    for (const inserted of tracing.allNews()) {
      const { change, row, twin, heir, counts } = inserted;
      const held = counts ? row : twin && read(change.table, heir ?? twin);
      const isStale = !!twin && (tracing.isStale(inserted) || own.raced(change.table, twin).length > 0);
      if (held) yield { change, row, held, isOwn: tiesOf(inserted).length > 0, isStale, inserted };
    }
    for (const part of tracing.parts()) {
      for (const { change, named } of tracing.editsOf(part)) {
        const { table, before, after } = change;
        const held = before && after && read(table, named);
        if (!held) continue;
        const isOwn = !!own.find(table, named);
        const isStale = !isOwn && own.raced(table, named).length > 0;
        yield { change, row: counterparts.resolve(table, after), held, isOwn, isStale };
      }
    }
  }

  /**
   * The columns in which the runs agree on none of the rows that both had alike. That is no moved value's doing if the
   * author's own rows get the column too, or if there are more such rows than have lost a value.
   */
  #findChance(erasers: number): Set<Column> {
    const tallies = new Map<Column, { agreeing: number; differing: number; own: number }>();
    for (const { change, row, held, isOwn, isStale } of this.#comparisons()) {
      for (const i of isStale ? [] : compared(change.table, row)) {
        const column = change.table.columns[i];
        const tally = tallies.get(column) ?? { agreeing: 0, differing: 0, own: 0 };
        tally[isOwn ? 'own' : same(row[i], held[i]) ? 'agreeing' : 'differing']++;
        tallies.set(column, tally);
      }
    }
    const chance = [...tallies].filter(([, one]) => one.agreeing === 0 && one.differing > (one.own > 0 ? 0 : erasers));
    return new Set(chance.map(([column]) => column));
  }

  *#differences(): Generator<LostChange> {
    for (const { change, row, held, isOwn, isStale, inserted } of this.#comparisons()) {
      const { table } = change;
      const all = compared(table, row);
      const isMissed = (i: number) => this.#hasMissing(table, only(row, [i]));
      const columns = all.filter(
        (i) => !same(row[i], held[i]) && (!(isStale || this.#byChance.has(table.columns[i])) || isMissed(i)),
      );
      if (columns.length === 0) continue;
      // A retry must not write over a row that is likely to be another.
      if (inserted && (isLoose(table, held) || (!inserted.isCertain && !isOwn && columns.length * 2 > all.length))) {
        this.#list(inserted);
        continue;
      }
      this.#listLacked(this.#tracing.parentsOf(change));
      const after = only(this.#refer(table, change.after as Cells), columns);
      yield { ...this.#tracing.update(change, held, after), kept: only(held, columns) };
    }
  }

  /** What a later migration has left no place for. */
  *#homeless(): Generator<LostChange> {
    const { author, parts } = this.#tracing;
    for (const { changes } of parts())
      for (const change of changes.filter((one) => !author.ignores(one)).flatMap(sideBySide))
        if (!hasPlace(change)) yield* lacking(this.#session, author, change);
  }
}

function only<Cell>(cells: Cell[], columns: number[]): (Cell | undefined)[] {
  return cells.map((cell, i) => (columns.includes(i) ? cell : undefined));
}
