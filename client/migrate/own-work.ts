/**
 * A tool that moves a value erases it in one place and writes it in another. If the value is a write that only a void
 * run had seen, that run's erasure stands (own-edits.ts), so the other half must not be dropped with the rest of the
 * run. What can be traced to the author's own rows counts. If an erased value is then nowhere to be seen, all else that
 * the store lacks of the run is a conflict.
 */
import type { RowHistory } from '../apply/history.ts';
import type { LostChange } from '../conflicts/table.ts';
import type { Session } from '../replica/session.ts';
import { isLoose, isNumbered, rowName, type Table } from '../schema/table.ts';
import { isBackfill } from '../seal/clock.ts';
import { hasPlace } from '../seal/place.ts';
import type { Cells, Change, Transaction } from '../seal/transaction.ts';
import { type Row, same } from '../sqlite/value.ts';
import { countChildren, type NewRow, tiesOf } from './counterparts.ts';
import { type Author, gistOf, gistsOf, holds, type OwnRow, shows } from './own-rows.ts';
import { type Parts, type Refer, Tracing } from './tracing.ts';
import { compared } from './twins.ts';
import { Unplaced } from './unplaced.ts';

/** A part of the run: what counts by these rules, and what is left to the others. */
export interface Split {
  counted: Change[];
  left: Change[];
}

interface Numbered {
  table: Table;
  /** The `local_seq` of its birth, unless its author names it by its number alone. */
  birth: number | undefined;
  written: bigint;
  number: bigint;
  /** False if an earlier run has inserted it. */
  counts: boolean;
}

export class OwnWork {
  readonly #session: Session;
  readonly #tracing: Tracing;
  readonly #hasLostRows = new Map<Table, boolean>();

  /** See {@link Tracing.of}. */
  static find(session: Session, author: Author, parts: Parts): OwnWork | undefined {
    const tracing = Tracing.of(session, author, parts);
    return tracing && new OwnWork(session, tracing);
  }

  private constructor(session: Session, tracing: Tracing) {
    this.#session = session;
    this.#tracing = tracing;
    this.#choose();
  }

  get tracing(): Tracing {
    return this.#tracing;
  }

  /** Once the run is applied: the changes for its conflict, whose own rows are born in `localSeq`. */
  unplaced(localSeq: number): LostChange[] {
    return new Unplaced(this.#session, this.#tracing, localSeq).list();
  }

  /** `carrier` is the `local_seq` of a transaction that takes what counts of all parts, if each does not take its own. */
  split(part: Transaction, carrier?: number): Split {
    const localSeq = carrier ?? part.localSeq;
    const isBeside = (one: NewRow) => one.counts && (carrier !== undefined || one.localSeq === localSeq);
    const refer = (table: Table, cells: Cells) => this.#tracing.refer(table, cells, isBeside, localSeq);
    const split: Split = { counted: [], left: [] };
    const edits = new Map(this.#tracing.editsOf(part).map((edit) => [edit.change, edit]));
    part.changes.forEach((change, index) => {
      const [one, edit] = [this.#tracing.news.get(part.localSeq)?.[index], edits.get(change)];
      const own = edit && this.#tracing.own.find(change.table, edit.named);
      const made = one ? this.#splitInsert(one, refer) : own && this.#splitEdit(change, own, refer);
      split.counted.push(...(made?.counted ?? []));
      split.left.push(...(made?.left ?? [change]));
    });
    return split;
  }

  /** Both lists as one, with one update for each row. */
  join(standing: Change[], counted: Change[]): Change[] {
    const nameOf = ({ table, before, after }: Change) =>
      before && after && hasPlace({ table }) ? rowName(table, this.#tracing.author.resolve(table, before)) : undefined;
    const updates = new Map(counted.map((change) => [nameOf(change), change]));
    updates.delete(undefined);
    const merged = new Set<Change>();
    const first = standing.map((change) => {
      const other = updates.size > 0 ? updates.get(nameOf(change)) : undefined;
      if (!other) return change;
      merged.add(other);
      const after = change.after?.map((cell, i) => (other.after?.[i] === undefined ? cell : other.after[i])) ?? null;
      return { ...change, after };
    });
    return [...first, ...counted.filter((change) => !merged.has(change))];
  }

  /** The run's numbered rows that the store has. */
  *numbered(): Generator<Numbered> {
    for (const one of this.#tracing.allNews()) {
      const { table, after, assigned } = one.change;
      const [written, number] = [after?.[table.key[0]], one.row[table.key[0]]] as bigint[];
      const counts = one.counts;
      if (isNumbered(table) && (counts || one.twin))
        yield { table, birth: assigned ? one.localSeq : undefined, written, number, counts };
    }
  }

  #choose(): void {
    const lacked = this.#tracing.allNews().filter(({ twin, isUndecided }) => !twin && !isUndecided);
    const count = (one: NewRow) => {
      if (one.twin || one.counts) return;
      one.counts = true;
      one.parents.forEach(count);
    };
    for (const one of lacked) if (tiesOf(one).some((own) => this.#isMadeOf(one, own))) count(one);
    const isOwed = (one: NewRow) =>
      !one.counts && one.parents.some(({ counts }) => counts) && !this.#tracing.isStale(one);
    for (let owed = lacked.filter(isOwed); owed.length > 0; owed = lacked.filter(isOwed)) owed.forEach(count);
  }

  /** For a row that the store lacks, and that is tied to one of the author's. */
  #isMadeOf({ change: { table }, row }: NewRow, own: OwnRow): boolean {
    if (own.isDeleted && !this.#canDelete(own)) return false;
    const gists = gistsOf(table, row);
    if (own.authorship.inserted || own.values.some((value) => holds(gists, value))) return true;
    return this.#isConverted(own) && !this.#lostRows(table);
  }

  /** True if the run takes a value from the row that is not seen again, so that any of its work there may be made of it. */
  #isConverted(own: OwnRow): boolean {
    const { gists } = this.#tracing.madeOf(own);
    return own.isFresh && (own.losesColumn || own.erased.some((gist) => !shows(gists, gist)));
  }

  /** True if applications have deleted rows of the table unseen by the run, which must not bring those back. */
  #lostRows(table: Table): boolean {
    const { origin, basis } = this.#tracing.author.sight;
    const sql = 'SELECT * FROM _tidemark_history WHERE mark GLOB ? AND diedSeq > ?';
    const known =
      this.#hasLostRows.get(table) ??
      this.#session.db
        .all<RowHistory>(sql, [`${table.id}[:#]*`, basis])
        .some(({ bornSeq, bornOrigin, bornClock }) => bornSeq > 0 || (bornOrigin !== origin && !isBackfill(bornClock)));
    this.#hasLostRows.set(table, known);
    return known;
  }

  #canDelete({ table, held, isFresh }: OwnRow): boolean {
    const isUntouched = isFresh && this.#tracing.own.raced(table, held).length === 0;
    return (
      isUntouched && table.key.length > 0 && !isLoose(table, held) && countChildren(this.#session, table, held) === 0
    );
  }

  #splitInsert(one: NewRow, refer: Refer): Split | undefined {
    const { change, row, twin } = one;
    if (one.counts) return { counted: [this.#tracing.insert(one, refer)], left: [] };
    // The store's row is made of the value that the author's edit replaced, unless another replica wrote there too.
    const ties = tiesOf(one);
    const [own] = one.isCertain && ties.every(({ isFresh }) => isFresh) ? ties : [];
    if (!own || !twin || own.isDeleted) return undefined;
    const { table } = change;
    const raced = this.#tracing.own.raced(table, twin);
    const taken = compared(table, row).filter((i) => this.#takes(own, change, row, twin, raced, i));
    if (taken.length === 0 || raced.includes('')) return undefined;
    const after = refer(table, change.after as Cells).map((cell, i) => (taken.includes(i) ? cell : undefined));
    if (!isLoose(table, twin))
      return { counted: [{ ...this.#tracing.update(change, twin, after), clock: own.authorship.clock }], left: [] };
    const heir = twin.map((value, i) => (taken.includes(i) ? after[i] : value));
    one.heir = twin.map((value, i) => (taken.includes(i) ? row[i] : value));
    return {
      counted: [
        { ...change, before: twin, old: twin, after: null },
        { ...change, after: heir },
      ],
      left: [],
    };
  }

  #splitEdit(change: Change, own: OwnRow, refer: Refer): Split | undefined {
    const { table, before, after } = change;
    const { held, authorship } = own;
    if (!after) return this.#tracing.isArchived(own) ? { counted: [{ ...change, old: null }], left: [] } : undefined;
    const row = this.#tracing.counterparts.resolve(table, after);
    const leave = (cells: Cells) => [{ ...change, after: cells }];
    if (!before)
      return { counted: [], left: leave(after.map((cell, i) => (this.#tracing.namesNew(change, i) ? row[i] : cell))) };
    const raced = this.#tracing.own.raced(table, held);
    const taken = table.columns.flatMap(({ counter }, i) =>
      after[i] !== undefined && !counter && this.#takes(own, change, row, held, raced, i) ? i : [],
    );
    const written = refer(table, after).map((cell, i) => (taken.includes(i) ? cell : undefined));
    return {
      counted: taken.length > 0 ? [{ ...this.#tracing.update(change, held, written), clock: authorship.clock }] : [],
      left: leave(after.map((cell, i) => (taken.includes(i) || this.#tracing.namesNew(change, i) ? undefined : cell))),
    };
  }

  /** True if the run's value for a column of `held` is made of a write to `own`. */
  #takes(own: OwnRow, change: Change, row: Row, held: Row, raced: string[], i: number): boolean {
    const { table } = change;
    const { name, watched } = table.columns[i];
    if (same(row[i], held[i]) || raced.includes(name)) return false;
    const parents = this.#tracing.parentsOf(change, i);
    if (parents.some((one) => !one.twin && !one.counts)) return false;
    if (held === own.held && own.wrote(i)) return parents.length > 0;
    const gists = [gistOf(table, i, row[i]) ?? [], ...parents.map((one) => gistsOf(one.change.table, one.row))].flat();
    if (own.values.some((value) => holds(gists, value))) return true;
    // Other rows and programs may name the store's value of a unique column, which the tool can have drawn at random.
    return this.#isConverted(own) && (!watched || held[i] === null || parents.length > 0);
  }
}
