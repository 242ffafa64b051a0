import type { Session } from '../replica/session.ts';
import { rowName, type Table } from '../schema/table.ts';
import { isBackfill } from '../seal/clock.ts';
import type { Row } from '../sqlite/value.ts';
import { ownWrites } from './own-edits.ts';
import type { Author, Authorship } from './own-rows.ts';
import type { RunView } from './run-view.ts';

/** A repeating run's author, as the history shows it. `seenUpto` is how far the run before it had seen. */
export function authorOf(session: Session, run: RunView, seenUpto: number): Author {
  const { arrival, resolve, numbering, doubted } = run;
  const isVoid = run.seenUpto !== undefined;
  const wrote = (table: Table, row: Row): Authorship | undefined => {
    const history = session.rebase.history.get(rowName(table, row));
    const { origin } = arrival;
    if (!history) return undefined;
    const { bornOrigin, bornSeq, bornClock } = history;
    // A row of its earlier run is its own until another run shows that it has that row too.
    const inserted =
      bornOrigin === origin && bornSeq > seenUpto && (!isBackfill(bornClock) || history.otherSeq <= bornSeq);
    const writes = ownWrites(history, origin, seenUpto);
    if (!inserted && writes.length === 0) return undefined;
    const clock = Math.max(inserted ? bornClock : 0, ...writes.map(([, at]) => at));
    return { inserted, columns: writes.map(([column]) => column), clock };
  };
  return {
    sight: arrival,
    isForgotten: false,
    resolve,
    restate: resolve,
    wrote,
    ignores: (change) =>
      numbering.usesLostRow(change) || (isVoid && !change.before && doubted.hasTable(change.table.name)),
  };
}
