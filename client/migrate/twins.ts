import { ViewReader, viewOf } from '../reconcile/diff.ts';
import type { Session } from '../replica/session.ts';
import type { Definition } from '../schema/definition.ts';
import { shapeOf } from '../schema/shape.ts';
import { isLoose, type Table } from '../schema/table.ts';
import { exactText, foldCase, type Row } from '../sqlite/value.ts';

/** Finds the rows that an earlier run of a migration has inserted in place of this run's. Each is found once. */
export class Twins {
  readonly #session: Session;
  readonly #earlier: Definition;
  /** By table, how to tell its rows' content, and the rows by that. */
  readonly #tables = new Map<Table, { content(row: Row): string; rows: Map<string, Row[]> }>();

  /** `earlier` is the store's definition after the earlier run. */
  constructor(session: Session, earlier: Definition) {
    this.#session = session;
    this.#earlier = earlier;
  }

  /** `assigned` says that SQLite chose the row's number. */
  find(table: Table, row: Row, assigned: boolean): Row | undefined {
    if (!assigned && !isLoose(table, row)) return this.#session.writer.rows(table).read(row);
    const { content, rows } = this.#tables.get(table) ?? this.#index(table, row);
    return rows.get(content(row))?.pop();
  }

  /** Two runs can differ in a row's number and counts, and in columns that tell the time or that only one of them has. */
  #index(table: Table, sample: Row) {
    const known = shapeOf(this.#earlier).get(foldCase(table.name))?.columns;
    const isShared = (name: string, i: number) => sample[i] !== undefined && known?.has(foldCase(name)) !== false;
    const compared = table.columns.flatMap(({ name, counter, volatile }, i) =>
      isShared(name, i) && !counter && !volatile && !table.key.includes(i) ? i : [],
    );
    const content = (row: Row) => exactText(compared.map((i) => row[i] ?? null));
    const rows = Map.groupBy(new ViewReader(this.#session.db, table, viewOf('main', table)).rows(), content);
    this.#tables.set(table, { content, rows });
    return { content, rows };
  }
}
