import { type CellWrite, cellsOf, type RowHistory } from '../apply/history.ts';
import { birthWrite } from '../apply/races.ts';
import { isBackfill } from '../seal/clock.ts';

/** How far a run had seen. A file that reissues has no `origin`, since a copy of it may have written under its own. */
export interface Sight {
  origin?: number;
  basis: number;
}

/** True for an application's write that a run had not seen. */
export function isUnseen([, clock, by, seq]: CellWrite, { origin, basis }: Sight): boolean {
  return !isBackfill(clock) && by !== origin && seq > basis;
}

/** Those of a row, with its insert as the column ''. */
export function unseenWrites(history: RowHistory | undefined, sight: Sight): CellWrite[] {
  return [birthWrite(history), ...cellsOf(history)].filter((write) => isUnseen(write, sight));
}
