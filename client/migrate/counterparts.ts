/**
 * Finds, for each row that a repeating run inserts, the store's row that stands for it. Numbers cannot decide that, even in a
 * new table: one more row in the author's file shifts all that its tool inserts after it.
 */
import { childMark } from '../apply/footprint.ts';
import { markOfChildren } from '../apply/foreign-keys.ts';
import { ViewReader, viewOf } from '../reconcile/diff.ts';
import type { Session } from '../replica/session.ts';
import { isLoose, isNumbered, numberName, type Reference, rowName, type Table } from '../schema/table.ts';
import { isBackfill } from '../seal/clock.ts';
import { Birth, type Cells, type Change, numberIn } from '../seal/transaction.ts';
import { exactText, highestOf, type Row } from '../sqlite/value.ts';
import { drawnKey } from './drawn-keys.ts';
import { type Author, gistsOf, type OwnRow, type OwnRows } from './own-rows.ts';
import { pairUp, resemblance } from './resemblance.ts';
import { compared, inStoreOrder } from './twins.ts';

/** A row that the run inserts. */
export interface NewRow {
  change: Change;
  /** Of the part that inserts it. */
  localSeq: number;
  /** With the keys that it and its parents have in the store, or would get. */
  row: Row;
  /** The store's row that stands for it. */
  twin?: Row;
  /** True if it has none, and the store gets it. */
  counts: boolean;
  /** What becomes of a twin without a key that gets the author's values. */
  heir?: Row;
  /** True if the two are made of the same row, whatever their values. */
  isCertain?: boolean;
  /** True if it is neither known to be one of the store's rows, nor to be none of them. */
  isUndecided?: boolean;
  /** The run's rows that it refers to. */
  parents: NewRow[];
  /** The author's rows that it refers to, also through those. */
  owners: OwnRow[];
  /** The author's rows of which it alone has a value that the run takes away. */
  origins: OwnRow[];
  /** The old rows that the run makes refer to it. */
  referrers: Referrer[];
}

export interface Referrer {
  reference: Reference;
  named: Row;
  own: OwnRow | undefined;
}

/** The author's rows that it may be made of. */
export function tiesOf({ owners, origins, referrers }: NewRow): OwnRow[] {
  return [...new Set([...owners, ...origins, ...referrers.flatMap(({ own }) => own ?? [])])];
}

/** The row that these values of a child name, if they name it by its key. */
export function parentKey({ parent, parentColumns, childColumns }: Reference, child: Row): Row | undefined {
  const key = parent.columns.map((_, i) => {
    const value = child[childColumns[parentColumns.indexOf(i)]];
    return parent.integerKey && parent.key[0] === i ? numberIn(value) : value;
  });
  return parent.key.length > 0 && parent.key.every((i) => (key[i] ?? null) !== null) ? key : undefined;
}

export class Counterparts {
  readonly #session: Session;
  readonly #author: Author;
  readonly #own: OwnRows;
  /** The `local_seq` of each part that inserts a row. */
  readonly #parts = new Set<number>();
  readonly #unmatched = new Map<Table, NewRow[]>();
  /** By the marks that their children have. */
  readonly #parents = new Map<string | null, NewRow>();
  /** By the names that the run has for them. */
  readonly #numbered = new Map<string, NewRow>();
  /** By gist, the author's rows from which the run takes that value. */
  #erasures = new Map<string, OwnRow[]>();

  constructor(session: Session, author: Author, own: OwnRows) {
    this.#session = session;
    this.#author = author;
    this.#own = own;
  }

  add(change: Change, localSeq: number): NewRow {
    const { table, after } = change;
    const row = this.#author.resolve(table, after as Cells);
    const added = { change, localSeq, row, counts: false, parents: [], owners: [], origins: [], referrers: [] };
    const rows = this.#unmatched.get(table) ?? [];
    this.#unmatched.set(table, rows);
    rows.push(added);
    this.#parts.add(localSeq);
    if (isNumbered(table)) this.#numbered.set(numberName(table, row[table.key[0]] as bigint), added);
    for (const reference of table.referencedBy) this.#parents.set(markOfChildren(reference, row), added);
    this.#parents.delete(null);
    return added;
  }

  /** The row that these cells refer to, if the run inserts it. */
  parentOf(reference: Reference, cells: Cells): NewRow | undefined {
    const { child, childColumns, parent, parentColumns } = reference;
    if (!isNumbered(parent) || `${parentColumns}` !== `${parent.key}`)
      return this.#parents.get(childMark(reference, this.#author.resolve(child, cells)));
    const cell = cells[childColumns[0]];
    const number = cell instanceof Birth ? this.#parts.has(cell.localSeq) && cell.number : numberIn(cell);
    return typeof number === 'bigint' ? this.#numbered.get(numberName(parent, number)) : undefined;
  }

  /** The cells, with the store's keys for the run's rows. Those must have been matched. */
  resolve(table: Table, cells: Cells): Row {
    const row = this.#author.resolve(table, cells).slice();
    for (const reference of table.references) {
      const parent = this.parentOf(reference, cells);
      reference.childColumns.forEach((column, i) => {
        if (parent) row[column] = parent.row[reference.parentColumns[i]];
      });
    }
    return row;
  }

  /** Call it once all rows and their referrers are known. */
  match(): void {
    const erasures = this.#own.all.flatMap((own) => [...new Set(own.erased)].map((gist) => ({ gist, own })));
    this.#erasures = new Map(
      Map.groupBy(erasures, ({ gist }) => gist)
        .entries()
        .map(([gist, some]) => [gist, some.map(({ own }) => own)]),
    );
    for (const table of this.#unmatched.keys()) this.#matchTable(table);
  }

  #matchTable(table: Table): void {
    const all = this.#unmatched.get(table);
    if (!all) return;
    this.#unmatched.delete(table);
    for (const { parent } of table.references) this.#matchTable(parent);
    const rows = this.#session.writer.rows(table);
    const hasFreeKey = ({ row }: NewRow) => isNumbered(table) || isLoose(table, row) || !!drawnKey(table, row);
    for (const one of all) this.#tie(one);
    const { fixed = [], free = [] } = Object.groupBy(all, (one) => (hasFreeKey(one) ? 'free' : 'fixed'));
    for (const one of fixed) Object.assign(one, { twin: rows.read(one.row), isCertain: true });
    const left = this.#pair(table, free, this.#held(table, free));
    this.#findOrigins(
      table,
      fixed.filter(({ twin }) => !twin),
      [],
    );

    const numbers = isNumbered(table) ? all.map(({ row }) => row[table.key[0]] as bigint) : [];
    const top = isNumbered(table) ? highestOf(this.#session.rebase.history.top(table), [rows.highest()]) : 0n;
    let last = highestOf(top, numbers);
    for (const { row, twin } of free) for (const i of twin ? table.key : []) row[i] = twin?.[i];
    for (const { row } of isNumbered(table) ? left : []) {
      const name = numberName(table, row[table.key[0]] as bigint);
      if (rows.read(row) || this.#session.rebase.history.get(name)?.diedSeq) row[table.key[0]] = ++last;
    }
    // Rows that refer to their own table have only now got their parents' keys.
    if (table.references.some(({ parent }) => parent === table)) for (const one of all) this.#tie(one);
  }

  #tie(one: NewRow): void {
    const { table, after } = one.change;
    const resolved = this.resolve(table, after as Cells);
    for (const { childColumns } of table.references) for (const i of childColumns) one.row[i] = resolved[i];
    one.parents = table.references.flatMap((reference) => this.parentOf(reference, after as Cells) ?? []);
    const owners = table.references.flatMap((reference) => {
      const [parent, key] = [this.parentOf(reference, after as Cells), parentKey(reference, one.row)];
      return parent ? parent.owners : (key && this.#own.find(reference.parent, key)) || [];
    });
    one.owners = [...new Set(owners)];
  }

  /** The store's rows that a migration may have made, or that one of the run's is equal to. */
  #held(table: Table, news: NewRow[]): { all: Row[]; isMade(row: Row): boolean } {
    const { db, rebase } = this.#session;
    if (news.length === 0) return { all: [], isMade: () => false };
    const isMade = (row: Row) => {
      const history = rebase.history.get(rowName(table, row));
      return history?.bornSeq ? isBackfill(history.bornClock) : this.#author.isForgotten;
    };
    const content = textOf(compared(table, news[0].row));
    const wanted = new Set(news.map(({ row }) => content(row)));
    const rows = new ViewReader(db, table, viewOf('main', table)).rows();
    return {
      all: inStoreOrder(table, rows.filter((row) => wanted.has(content(row)) || isMade(row)).toArray()),
      isMade,
    };
  }

  /** Pairs rows by the best evidence first, and returns the run's that are left. */
  #pair(table: Table, all: NewRow[], held: { all: Row[]; isMade(row: Row): boolean }): NewRow[] {
    if (all.length === 0) return [];
    const columns = compared(table, all[0].row);
    const [news, olds] = [new Set(all), new Set(held.all)];
    const join = (one: NewRow, twin: Row | undefined, isCertain: boolean) => {
      if (twin && olds.delete(twin) && news.delete(one)) Object.assign(one, { twin, isCertain });
    };
    const joinBy = (some: number[], applies = (_: NewRow) => true) => {
      const text = textOf(some);
      const index = Map.groupBy([...olds].reverse(), text);
      for (const one of news) if (applies(one)) join(one, index.get(text(one.row))?.pop(), one.owners.length > 0);
    };
    joinBy([...table.key, ...columns]);
    joinBy(columns);
    for (const old of olds) if (!held.isMade(old)) olds.delete(old);
    for (const { terms, where } of table.uniques.filter(({ primary }) => !primary || !isNumbered(table))) {
      const unique = terms.map(({ column }) => column);
      if (!where) joinBy(unique, ({ row }) => unique.every((i) => (row[i] ?? null) !== null));
    }

    const byName = new Map(olds.values().map((old) => [rowName(table, old), old]));
    const namedBy = ({ reference, named }: Referrer) => {
      const child = this.#session.writer.rows(reference.child).read(named);
      const key = child && parentKey(reference, child);
      return key && byName.get(rowName(table, key));
    };
    for (const one of news) {
      const witness = one.referrers.find(
        ({ own, reference, named }) => !own && this.#own.isFresh(reference.child, named),
      );
      if (witness) join(one, namedBy(witness), false);
    }
    for (const one of news) {
      const [referrer, ...others] = one.referrers;
      const twin = referrer?.own && others.length === 0 ? namedBy(referrer) : undefined;
      if (twin && countChildren(this.#session, table, twin) === 1) join(one, twin, true);
    }

    this.#findOrigins(table, [...news], [...olds]);
    const parents = table.references.flatMap(({ childColumns }) => childColumns);
    const isMoved = ({ own }: Referrer) => !!own && (own.erased.length > 0 || own.losesColumn);
    const keyOf = textOf(table.key);
    const values = (row: Row) => columns.filter((i) => !parents.includes(i)).map((i) => row[i]);
    const hasShifted = () => {
      const [ours, theirs] = [[...news].map(({ row }) => row), [...olds]];
      const byKey = new Map(theirs.map((old) => [keyOf(old), old]));
      const score = (row: Row, old: Row = []) => resemblance(values(row), values(old));
      return pairUp(theirs.map(values), ours.map(values))
        .entries()
        .some(([i, old]) => score(ours[i], theirs[old]) > score(ours[i], byKey.get(keyOf(ours[i]))) + 1);
    };
    // Where nothing has shifted, the numbers say more than the values.
    const isInPlace = ({ row, twin, origins }: NewRow) => (twin ? keyOf(row) === keyOf(twin) : origins.length === 0);
    if (news.size === olds.size && isNumbered(table) && all.every(isInPlace) && !hasShifted())
      joinBy([...table.key, ...parents], (one) => tiesOf(one).length === 0);
    const byParents = Map.groupBy([...olds].reverse(), textOf(parents));
    for (const [text, some] of Map.groupBy(news, ({ row }) => textOf(parents)(row))) {
      const [seeking, seeds] = [some.filter(({ origins }) => origins.length === 0), byParents.get(text) ?? []];
      const pairs = pairUp(
        seeds.map(values),
        seeking.map(({ row }) => values(row)),
      );
      for (const [i, old] of pairs) {
        const one = seeking[i];
        if (one.referrers.some(isMoved) && countChildren(this.#session, table, seeds[old]) > 0) continue;
        join(one, seeds[old], one.owners.length > 0);
      }
      // What the store's run has made of the value that an edit replaced is among the rows that are left.
      const isEdit = (own: OwnRow) => !own.authorship.inserted;
      if (seeds.some((seed) => olds.has(seed)))
        for (const one of some) one.isUndecided = one.origins.some(isEdit) && one.referrers.length === 0;
    }
    return [...news];
  }

  /** Without a foreign key, only a value shows which row another is made of. One that other rows have too shows nothing. */
  #findOrigins(table: Table, news: NewRow[], olds: Row[]): void {
    const known = new Set(olds.flatMap((old) => gistsOf(table, old)));
    const found = news.flatMap((one) =>
      [...new Set(gistsOf(table, one.row))].flatMap((gist) => (this.#erasures.has(gist) ? { gist, one } : [])),
    );
    for (const [gist, holders] of Map.groupBy(found, ({ gist }) => gist)) {
      const owns = this.#erasures.get(gist) as OwnRow[];
      if (known.has(gist) || holders.length > owns.length) continue;
      holders.forEach(({ one }, i) => {
        const isTied = one.owners.some(({ erased }) => erased.includes(gist));
        if (!isTied && !one.origins.includes(owns[i])) one.origins.push(owns[i]);
      });
    }
  }
}

/** How many of the store's rows refer to this one. */
export function countChildren({ writer }: Session, table: Table, row: Row): number {
  return table.referencedBy.reduce((sum, { child, childColumns, parentColumns, collations }) => {
    const values = parentColumns.map((i) => row[i]);
    return sum + writer.rows(child).count(childColumns, collations, values);
  }, 0);
}

function textOf(columns: number[]): (row: Row) => string {
  return (row) => exactText(columns.map((i) => row[i] ?? null));
}
