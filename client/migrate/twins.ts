import { ViewReader, viewOf } from '../reconcile/diff.ts';
import type { Session } from '../replica/session.ts';
import type { Definition } from '../schema/definition.ts';
import { shapeOf } from '../schema/shape.ts';
import { isLoose, rowText, type Table } from '../schema/table.ts';
import type { Cells, Change } from '../seal/transaction.ts';
import { exactText, foldCase, type Row } from '../sqlite/value.ts';

interface Index {
  content(row: Row): string;
  rows: Map<string, Row[]>;
  /** True if the run inserts a row that looks like this one. */
  isWanted(row: Row): boolean;
}

/** Sorts rows by number, or else by their values. A scan's order differs between replicas. */
export function inStoreOrder(table: Table, rows: Row[]): Row[] {
  return rows
    .map((row) => ({ row, order: table.integerKey ? (row[table.key[0]] as bigint) : rowText(table, row) }))
    .sort((a, b) => Number(a.order > b.order) - Number(a.order < b.order))
    .map(({ row }) => row);
}

/** The columns in which two runs that found the same rows do not differ by themselves. */
export function compared(table: Table, sample: Row): number[] {
  return table.columns.flatMap(({ counter, volatile }, i) =>
    sample[i] !== undefined && !counter && !volatile && !table.key.includes(i) ? i : [],
  );
}

/** Finds the rows that an earlier run of a migration has inserted in place of this run's. Each is found once. */
export class Twins {
  readonly #session: Session;
  readonly #earlier: Definition;
  readonly #changes: () => Iterable<Change>;
  readonly #sorts: boolean;
  /** By table, how to tell its rows' content, and the rows by that. */
  readonly #tables = new Map<Table, Index>();

  /**
   * `earlier` is the store's definition after the earlier run, and `changes` gives all of this run's. Without `sorts`, as
   * before the third format, equal rows come in an order that the file's own indexes and rowids decide.
   */
  constructor(session: Session, earlier: Definition, changes: () => Iterable<Change>, sorts: boolean) {
    this.#sorts = sorts;
    this.#session = session;
    this.#earlier = earlier;
    this.#changes = changes;
  }

  /** `assigned` says that SQLite chose the row's number. */
  find(table: Table, row: Row, assigned: boolean): Row | undefined {
    if (!assigned && !isLoose(table, row)) return this.#session.writer.rows(table).read(row);
    const { content, rows } = this.#tables.get(table) ?? this.#index(table, row);
    return rows.get(content(row))?.pop();
  }

  /** The table's rows that are no twin of any that the run inserts. */
  unmatched(table: Table): IteratorObject<Row> {
    const { isWanted } = this.#tables.get(table) as Index;
    return new ViewReader(this.#session.db, table, viewOf('main', table)).rows().filter((row) => !isWanted(row));
  }

  /** Two runs can differ in a row's key and counts, and in columns that tell the time or that only one of them has. */
  compared(table: Table, sample: Row): number[] {
    const known = shapeOf(this.#earlier).get(foldCase(table.name))?.columns;
    return compared(table, sample).filter((i) => known?.has(foldCase(table.columns[i].name)) !== false);
  }

  #index(table: Table, sample: Row): Index {
    const columns = this.compared(table, sample);
    const content = (row: Row) => exactText(columns.map((i) => row[i] ?? null));
    // Only the rows that can be twins are held. A number that a row refers to is not final until its own row is found.
    const plain = columns.filter((i) => !table.columns[i].numbers);
    const likeness = (cells: Cells) => exactText(plain.map((i) => (cells as Row)[i] ?? null));
    const wanted = new Set<string>();
    for (const change of this.#changes())
      if (change.table === table && !change.before) wanted.add(likeness(change.after as Cells));
    const all = new ViewReader(this.#session.db, table, viewOf('main', table)).rows();
    const isWanted = (row: Row) => wanted.has(likeness(row));
    const rows = all.filter(isWanted).toArray();
    const index = { content, isWanted, rows: Map.groupBy(this.#sorts ? inStoreOrder(table, rows) : rows, content) };
    this.#tables.set(table, index);
    return index;
  }
}
