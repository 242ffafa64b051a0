/**
 * Another program can delete a row that the tool has just inserted, or clear a column that it has just filled. The run
 * then says nothing of either, and only what an earlier run has put there shows that something is missing.
 */
import { cellsOf, type RowHistory } from '../apply/history.ts';
import { type Hold, Holders, hashOf } from '../apply/holders.ts';
import type { LostChange } from '../conflicts/table.ts';
import { ViewReader, viewOf } from '../reconcile/diff.ts';
import { changeOf } from '../reconcile/reissuer.ts';
import type { Session } from '../replica/session.ts';
import { asStored } from '../schema/affinity.ts';
import { isLoose, rowName, type Table } from '../schema/table.ts';
import { hasPlace } from '../seal/place.ts';
import type { Cells, Change } from '../seal/transaction.ts';
import { type Row, same } from '../sqlite/value.ts';
import type { RunView } from './run-view.ts';
import { inStoreOrder } from './twins.ts';

const HELD: Hold = { localSeq: 0, released: false };

export class Erasures {
  readonly #session: Session;
  readonly #run: RunView;
  /** By table, the new columns that capture did not watch. */
  readonly #columns = new Map<Table, number[]>();
  /** The cells among them that the run has written or deleted. */
  readonly #written = new Holders<Hold>();

  constructor(session: Session, run: RunView) {
    this.#session = session;
    this.#run = run;
    for (const table of session.schema.tables) {
      const columns = table.columns.flatMap(({ name }, i) =>
        run.unsure.has(table.name, name) && !run.isOld(table, i) ? i : [],
      );
      if (columns.length > 0) this.#columns.set(table, columns);
    }
  }

  /** Takes note of a part of the run, once its rows have their numbers. */
  note(changes: Change[]): void {
    for (const { table, before, after } of changes.filter(hasPlace)) {
      const columns = this.#columns.get(table)?.filter((i) => !after || after[i] !== undefined) ?? [];
      if (columns.length === 0) continue;
      const name = rowName(table, this.#run.resolve(table, (before ?? after) as Cells));
      for (const i of columns) this.#written.add(hashOf(`${i} ${name}`), HELD);
    }
  }

  /** The changes that would take from the store what this run's file lacks. */
  *find(): Generator<LostChange> {
    const { db, rebase } = this.#session;
    for (const [table, columns] of this.#columns) {
      const blank = asStored(db, table, []);
      const found = new Map<Row, Change>();
      for (const row of new ViewReader(db, table, viewOf('main', table)).rows()) {
        const name = rowName(table, row);
        const missing = columns.filter((i) => !this.#written.last(hashOf(`${i} ${name}`)));
        const history = missing.length > 0 ? rebase.history.get(name) : undefined;
        const change = history && this.#erasure(table, row, history, missing, blank);
        if (change) found.set(row, change);
      }
      for (const row of inStoreOrder(table, [...found.keys()])) {
        const change = found.get(row) as Change;
        const kept = row.map((value, i) => (change.after && change.after[i] === undefined ? undefined : value));
        yield { ...change, clock: this.#run.clock, kept };
      }
    }
  }

  #erasure(table: Table, row: Row, history: RowHistory, missing: number[], blank: Row): Change | undefined {
    const { arrival, covers, clock } = this.#run;
    const { bornClock, bornOrigin, bornSeq } = history;
    const isEarlierRuns = (at: number, origin: number, seq: number) =>
      covers(at, seq) && at <= clock && origin !== arrival.origin;
    if (missing.length === table.columns.length)
      return isEarlierRuns(bornClock, bornOrigin, bornSeq) ? changeOf(table, row, null) : undefined;
    if (isLoose(table, row) || (bornSeq > arrival.basis && bornOrigin !== arrival.origin)) return undefined;
    const filled = cellsOf(history).flatMap(([column, at, origin, seq]) =>
      isEarlierRuns(at, origin, seq) ? column : [],
    );
    const cleared = missing.filter((i) => filled.includes(table.columns[i].name) && !same(row[i], blank[i]));
    const after = row.map((value, i) => (cleared.includes(i) ? blank[i] : value));
    return cleared.length > 0 ? changeOf(table, row, after) : undefined;
  }
}
