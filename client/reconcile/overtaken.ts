/**
 * A run that covers several migrations does not say which of them wrote what. A file whose tool has run only the first ones
 * may take the store's rows if the rest made no difference to them: all that differs must be the applications' work.
 */
import type { TidemarkError } from '../../protocol/errors.ts';
import { cellsOf, History, type RowHistory } from '../apply/history.ts';
import { birthWrite } from '../apply/races.ts';
import { changes, type Effect } from '../capture/net.ts';
import { findUnrun, notRewritten, pathOf, refuseUnrun, type Unrun } from '../migrate/rewrites.ts';
import type { Session } from '../replica/session.ts';
import { columnIndex } from '../schema/read-table.ts';
import { rowName, type Table } from '../schema/table.ts';
import { isBackfill } from '../seal/clock.ts';
import { foldCase, type Row } from '../sqlite/value.ts';
import type { Mirror } from './mirror.ts';
import { compare } from './transplant.ts';

/** Why the file may not take the mirror's rows, if they hold the work of a migration that its tool has yet to run. */
export function refuseOvertaken(session: Session, mirror: Mirror): TidemarkError | undefined {
  const { db, definition, state } = session;
  const unrun = findUnrun(db, definition, mirror.store).filter(({ seq }) => seq > state.seq);
  if (unrun.length === 0) return undefined;
  if (state.seq < mirror.member.horizon || unrun.some(({ begun }) => !begun)) return refuseUnrun(unrun);
  const history = new History(mirror.db);
  const historyOf = ({ table, before, after }: Effect) => {
    const theirs = mirror.replica.schema.byName.get(foldCase(table.name)) as Table;
    const row = theirs.columns.map(({ name }) => ((after ?? before) as Row)[columnIndex(table, name)]);
    return history.get(rowName(theirs, row));
  };
  const found = compare(session, mirror, (effects) =>
    Iterator.from(effects).find((effect) => unrun.some((run) => mayBeOf(run, effect, historyOf(effect), state.seq))),
  );
  return found && notRewritten([found.table.name]);
}

/** True if the run may have made this difference between a row of the file, which is at `cursor`, and the store's. */
function mayBeOf(run: Unrun, effect: Effect, history: RowHistory | undefined, cursor: number): boolean {
  const { table, before, after } = effect;
  // The history of a row that is gone has the clock of its delete.
  const isTools = isBackfill(history?.bornClock ?? 0);
  if (!after) return isTools && run.deletes.includes(pathOf(table.name));
  const isSeed = isTools && run.inserts.includes(pathOf(table.name));
  const writes = [birthWrite(history), ...cellsOf(history)].filter(([, clock]) => !isBackfill(clock));
  const isWritten = (since: number, column?: string) =>
    writes.some(([name, , , seq]) => seq > since && (column === undefined || name === column || name === ''));
  return table.columns.some(({ name }, i) => {
    if (!changes(effect, i)) return false;
    const path = pathOf(table.name, name);
    if (isSeed && !(before && isWritten(cursor, name))) return true;
    if (!run.updates.includes(path)) return false;
    // A new column is filled in the rows that the file's own tool never saw, and from the values that it never saw.
    return run.adds.includes(path) ? !!before && before[i] !== null && !isWritten(cursor) : !isWritten(run.seq, name);
  });
}
