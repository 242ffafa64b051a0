/** How the changes of a repeating run are tied to its author's own rows, and what each would be in the store. */
import type { Session } from '../replica/session.ts';
import { isNumbered, type Table } from '../schema/table.ts';
import { hasPlace } from '../seal/place.ts';
import { Birth, type Cells, type Change, type Transaction } from '../seal/transaction.ts';
import type { Row } from '../sqlite/value.ts';
import { Counterparts, type NewRow, parentKey, tiesOf } from './counterparts.ts';
import { type Author, gistsOf, type OwnRow, OwnRows } from './own-rows.ts';
import { isPaired } from './pairs.ts';

export type Parts = () => Iterable<Transaction>;
export type Refer = (table: Table, cells: Cells) => Cells;

/** A change to a row that was there before. A row without a key changes by a pair, whose second half this is. */
interface Edit {
  change: Change;
  named: Row;
}

export class Tracing {
  readonly author: Author;
  readonly parts: Parts;
  readonly own: OwnRows;
  readonly counterparts: Counterparts;
  /** By the `local_seq` of their part, and their position in it. */
  readonly news = new Map<number, NewRow[]>();
  readonly #session: Session;
  /** For each of the author's rows, the run's rows that it is tied to, and the values that the run writes in them and it. */
  readonly #made = new Map<OwnRow, { news: NewRow[]; gists: string[] }>();

  /** Undefined if the run names none of its author's rows. The tables must read as the stream has them. */
  static of(session: Session, author: Author, parts: Parts): Tracing | undefined {
    const tracing = new Tracing(session, author, parts);
    if (!tracing.#findOwnRows()) return undefined;
    tracing.#match();
    return tracing;
  }

  /** As {@link of}, whatever rows the run names. */
  static ofAny(session: Session, author: Author, parts: Parts): Tracing {
    const tracing = new Tracing(session, author, parts);
    tracing.#findOwnRows();
    tracing.#match();
    return tracing;
  }

  private constructor(session: Session, author: Author, parts: Parts) {
    this.#session = session;
    this.author = author;
    this.parts = parts;
    this.own = new OwnRows(session, author);
    this.counterparts = new Counterparts(session, author, this.own);
  }

  editsOf({ changes }: Transaction): Edit[] {
    return changes.flatMap((change, i) => {
      const isFirstHalf = !change.after && !!changes[i + 1] && isPaired(changes[i + 1]);
      const cells = isPaired(change) ? changes[i - 1]?.before : change.before;
      if (!cells || isFirstHalf || !hasPlace(change) || this.author.ignores(change)) return [];
      return { change, named: this.author.resolve(change.table, cells) };
    });
  }

  /** True if it is tied to a row that another replica has changed or deleted unseen by the run, and to none of the author's. */
  isStale({ change: { table, after }, row, referrers }: NewRow): boolean {
    const isChanged = (other: Table, named: Row) =>
      !this.own.find(other, named) &&
      (this.own.raced(other, named).length > 0 || !this.#session.writer.rows(other).read(named));
    const isOrphan = table.references.some((reference) => {
      const key = !this.counterparts.parentOf(reference, after as Cells) && parentKey(reference, row);
      return key && isChanged(reference.parent, key);
    });
    return (
      isOrphan || (referrers.length > 0 && referrers.every(({ reference, named }) => isChanged(reference.child, named)))
    );
  }

  insert({ change, row }: NewRow, refer: Refer): Change {
    const { table } = change;
    const after = refer(table, change.after as Cells);
    if (isNumbered(table)) after[table.key[0]] = row[table.key[0]];
    return { ...change, after, assigned: isNumbered(table), stray: undefined };
  }

  /** The cells with the store's keys, and with births for the rows that are inserted beside them. */
  refer(table: Table, cells: Cells, isBeside: (one: NewRow) => boolean, localSeq: number): Cells {
    const [row, stated] = [this.counterparts.resolve(table, cells), this.author.restate(table, cells).slice()];
    for (const reference of table.references) {
      const parent = this.counterparts.parentOf(reference, cells);
      for (const i of parent ? reference.childColumns : []) {
        const [value, isBorn] = [row[i], isBeside(parent as NewRow) && table.columns[i].numbers === reference.parent];
        stated[i] = isBorn && typeof value === 'bigint' ? new Birth(localSeq, value, 'bigint') : value;
      }
    }
    return stated;
  }

  /** An update of the store's row `held`, for which the change's own row stands. */
  update(change: Change, held: Row, after: Cells): Change {
    const { table, clock } = change;
    const named = this.author.restate(table, change.before ?? (change.after as Cells));
    const before = held.map((value, i) => {
      if (!table.key.includes(i)) return undefined;
      return named[i] instanceof Birth && !this.namesNew(change, i) ? named[i] : value;
    });
    return { table, clock, before, after, old: null, assigned: false, own: false };
  }

  /** The run's rows that a change refers to, or one of its columns. */
  parentsOf({ table, after }: Change, column?: number): NewRow[] {
    return table.references
      .filter(({ childColumns }) => column === undefined || childColumns.includes(column))
      .flatMap((reference) => this.counterparts.parentOf(reference, after as Cells) ?? []);
  }

  namesNew(change: Change, column: number): boolean {
    return this.parentsOf(change, column).length > 0;
  }

  allNews(): NewRow[] {
    return [...this.news.values()].flat();
  }

  madeOf(own: OwnRow) {
    const made = this.#made.get(own) ?? { news: [], gists: [] };
    this.#made.set(own, made);
    return made;
  }

  #isInsert(change: Change): boolean {
    return !change.before && !isPaired(change) && hasPlace(change) && !this.author.ignores(change);
  }

  #findOwnRows(): boolean {
    const { resolve } = this.author;
    for (const part of this.parts()) {
      for (const { change, named } of this.editsOf(part))
        this.own.find(change.table, named)?.becomes(change.after && resolve(change.table, change.after));
      for (const { table, after } of part.changes.filter((change) => this.#isInsert(change))) {
        for (const reference of table.references) {
          const key = parentKey(reference, resolve(table, after as Cells));
          if (key) this.own.find(reference.parent, key);
        }
      }
    }
    return this.own.all.length > 0;
  }

  #match(): void {
    for (const { changes, localSeq } of this.parts()) {
      const news: NewRow[] = [];
      for (const [i, change] of changes.entries())
        if (this.#isInsert(change)) news[i] = this.counterparts.add(change, localSeq);
      this.news.set(localSeq, news);
    }
    for (const part of this.parts()) {
      for (const { change, named } of this.editsOf(part).filter(({ change }) => change.after)) {
        const { table, after } = change;
        const own = this.own.find(table, named);
        if (own) this.madeOf(own).gists.push(...gistsOf(table, this.author.resolve(table, after as Cells)));
        for (const reference of table.references)
          this.counterparts.parentOf(reference, after as Cells)?.referrers.push({ reference, named, own });
      }
    }
    this.counterparts.match();
    for (const one of this.allNews()) {
      for (const own of tiesOf(one)) {
        this.madeOf(own).news.push(one);
        this.madeOf(own).gists.push(...gistsOf(one.change.table, one.row));
      }
    }
  }

  /** A delete counts only with a row that the tool has put in its place. */
  isArchived(own: OwnRow): boolean {
    return own.isDeleted && this.madeOf(own).news.some(({ counts, origins }) => counts && origins.includes(own));
  }
}
