/** The stream skips a transaction that an heir has sent before, so no birth leads from its rows in the file to theirs. */
import { FirstRows } from '../apply/first-rows.ts';
import { repeatMark } from '../apply/heirs.ts';
import type { History } from '../apply/history.ts';
import type { Step } from '../apply/plan.ts';
import type { Session } from '../replica/session.ts';
import { columnIndex } from '../schema/read-table.ts';
import type { Schema } from '../schema/schema.ts';
import { rowName, type Table } from '../schema/table.ts';
import type { Transaction } from '../seal/transaction.ts';
import { foldCase } from '../sqlite/value.ts';

const recast = <Cell>(cells: readonly Cell[], from: Table, to: Table): (Cell | undefined)[] =>
  to.columns.map(({ name }) => cells[columnIndex(from, name)]);

export class Repeats {
  readonly #schema: Schema;
  readonly #history: History;
  readonly #firstRows: FirstRows;

  /** The session is a scratch file's, which is only read. */
  constructor({ db, schema, rebase, writer }: Session) {
    this.#schema = schema;
    this.#history = rebase.history;
    this.#firstRows = new FirstRows(db, writer);
  }

  /** The inserts of a file's transaction, as the rows that an heir has made of it, or of what its twin sent for it. */
  firstRows(ours: Transaction, twin?: Transaction): Step[] {
    const trail = [ours.trail, twin?.trail].find((one) => one && this.#history.get(repeatMark(one)));
    if (!trail) return [];
    const inserts = ours.changes.flatMap((change, index) => {
      const table = this.#schema.byName.get(foldCase(change.table.name));
      if (!table || change.before || !change.after) return [];
      return { change: { ...change, table, after: recast(change.after, change.table, table) }, index };
    });
    const changes = inserts.map(({ change }) => change);
    return this.#firstRows.of(this.#history, { ...ours, trail, changes }).map((step) => {
      const { index } = inserts[step.index];
      const { table } = ours.changes[index];
      const after = recast(step.after ?? [], step.table, table);
      return { table, name: rowName(table, after), before: null, after, index };
    });
  }
}
