/** What the history shows of the rows that one run of a migration had, and another lacked. */
import { type CellWrite, cellsOf, type RowHistory } from '../apply/history.ts';
import { birthWrite } from '../apply/races.ts';
import { ViewReader, viewOf } from '../reconcile/diff.ts';
import type { Session } from '../replica/session.ts';
import { columnIndex } from '../schema/read-table.ts';
import { shapeOf } from '../schema/shape.ts';
import { type Column, rowName, type Table } from '../schema/table.ts';
import { isBackfill } from '../seal/clock.ts';
import { foldCase, type Row } from '../sqlite/value.ts';
import { gistOf } from './own-rows.ts';
import type { RunView } from './run-view.ts';
import type { Parts } from './tracing.ts';
import { unseenWrites } from './unseen-writes.ts';

/** The writes that an earlier run had and this one lacked, so that the store's new rows may be all that is left of them. */
export interface Missed {
  /** The gists of the values that are still where they were written. */
  values: Set<string>;
  /** The names of the rows from which a migration may have taken such a value. */
  emptied: Set<string>;
  /** True if this run takes an older value from one of those. */
  isOutdated: boolean;
}

export class Disparity {
  readonly #session: Session;
  readonly #run: RunView;
  /** How far both runs had seen. */
  readonly #since: number;

  constructor(session: Session, run: RunView, earlierBasis: number) {
    this.#session = session;
    this.#run = run;
    this.#since = Math.min(run.arrival.basis, earlierBasis);
  }

  /** False if both runs started from the same rows. */
  exists(): boolean {
    return this.#recent(this.#since).some(({ history }) => this.#isWritten(history));
  }

  /** True if the runs may have found this row different. */
  covers(table: Table, row: Row): boolean {
    const history = this.#session.rebase.history.get(rowName(table, row));
    return !!history && this.#isWritten(history);
  }

  /** `upto` is the `seq` of the earlier run. */
  missed(parts: Parts, upto: number): Missed {
    const { arrival, migration } = this.#run;
    const missed: Missed = { values: new Set(), emptied: new Set(), isOutdated: false };
    if (upto <= arrival.basis + 1) return missed;
    const writesOf = (history: RowHistory | undefined) =>
      unseenWrites(history, arrival).filter(([, , , seq]) => seq < upto);
    const tables = new Set<Table>();
    for (const { table, history } of this.#recent(arrival.basis)) {
      const isWritten = writesOf(history).length > 0;
      // A row that a migration deletes takes the history of its edits with it.
      const isArchived = !history.bornSeq && history.diedSeq > arrival.basis && isBackfill(history.bornClock);
      if (isArchived || (isWritten && !table)) missed.emptied.add(history.mark);
      if (isWritten && table) tables.add(table);
      else missed.isOutdated ||= isWritten;
    }
    const overwritten = this.#overwrittenBy(parts, tables);
    for (const table of tables) {
      const known = shapeOf(migration.from).get(foldCase(table.name))?.columns.keys() ?? [];
      const isNarrowed = [...known].some((name) => columnIndex(table, name) < 0);
      for (const row of new ViewReader(this.#session.db, table, viewOf('main', table)).rows()) {
        const name = rowName(table, row);
        const history = this.#session.rebase.history.get(name) as RowHistory;
        for (const [column, , , seq] of writesOf(history)) {
          const columns = column ? [columnIndex(table, column)] : [...row.keys()].filter((i) => !table.key.includes(i));
          for (const i of columns.filter((one) => one < 0 || this.#run.isOld(table, one))) {
            const isTaken = i < 0 || overwritten.has(table.columns[i]);
            const gist = i < 0 ? undefined : gistOf(table, i, row[i]);
            if (gist) missed.values.add(gist);
            if (isTaken || (!gist && history.seq > seq) || (!column && isNarrowed)) missed.emptied.add(name);
            missed.isOutdated ||= !!column && (i < 0 || !!overwritten.get(table.columns[i])?.has(name));
          }
        }
      }
    }
    return missed;
  }

  /** For each column of these tables that the run updates, the names of the rows. */
  #overwrittenBy(parts: Parts, tables: Set<Table>): Map<Column, Set<string>> {
    const columns = new Map<Column, Set<string>>();
    for (const { changes } of parts()) {
      for (const { table, before, after } of changes) {
        if (!tables.has(table) || !before || !after) continue;
        const name = rowName(table, this.#run.resolve(table, before));
        for (const column of table.columns.filter(({ counter }, i) => after[i] !== undefined && !counter))
          columns.set(column, (columns.get(column) ?? new Set<string>()).add(name));
      }
    }
    return columns;
  }

  #isWritten(history: RowHistory): boolean {
    const isRecent = ([, clock, , seq]: CellWrite) => seq > this.#since && !isBackfill(clock);
    return history.diedSeq > this.#since || [birthWrite(history), ...cellsOf(history)].some(isRecent);
  }

  /** The rows from before the migration that were touched after `seq`. Those of a dropped table have none. */
  #recent(seq: number) {
    const { db, schema } = this.#session;
    const tables = new Map(schema.tables.map((table) => [table.id, table]));
    return db
      .all<RowHistory & { mark: string }>("SELECT * FROM _tidemark_history WHERE seq > ? AND mark GLOB '[0-9]*'", [seq])
      .map((history) => ({ history, table: tables.get(Number.parseInt(history.mark, 10)) }))
      .filter(({ table }) => !table || this.#run.old.hasTable(table.name));
  }
}
