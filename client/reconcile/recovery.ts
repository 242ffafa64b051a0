/**
 * After a reseed, a replica can hold writes from the lost stream that the new one lacks. It sends them as a recovery:
 * an ordinary transaction that also says whose writes they were, so that the next replica does not send them again.
 */
import { type CellWrite, cellsOf, type History, type Stamp } from '../apply/history.ts';
import { findOrigin, type Origin, saveOrigin } from '../apply/ledger.ts';
import { addLink, linkHeads } from '../apply/links.ts';
import type { Step } from '../apply/plan.ts';
import type { Connection } from '../sqlite/connection.ts';
import { type Gap, markGaps } from './gaps.ts';

/** A write, with its origin as a position in `origins`. The column '' stands for the row's insert, with its birth as the total. */
export type RecoveredWrite = [column: string, clock: number, origin: number, total?: CellWrite[4]];

export type RecoveredLink = [
  origin: number,
  replicaSeq: number,
  hash: string,
  localSeq: number,
  clock: number,
  aside: number,
];

export interface Recovery {
  /** How far the store now has each of these replicas' writes. */
  origins: Omit<Origin, 'id'>[];
  /** By the index of a change, the writes that it brings back. */
  writes: [index: number, writes: RecoveredWrite[]][];
  /** The segments that it accounts for. */
  links?: RecoveredLink[];
  /** Where its author lacked their writes. */
  gaps?: Gap[];
}

/** Puts the recovered writes in the history under their first authors. */
export function recordRecovery(
  db: Connection,
  history: History,
  { origins, writes, links = [], gaps = [] }: Recovery,
  steps: Step[],
  stamp: Stamp,
): void {
  const ids = origins.map((origin) => {
    const known = findOrigin(db, origin.replica);
    return known && known.stagedUpto >= origin.stagedUpto ? known.id : saveOrigin(db, origin);
  });
  for (const [position, replicaSeq, hash, localSeq, clock, aside] of links)
    addLink(db, ids[position], { replicaSeq, hash, localSeq, clock, seq: stamp.seq, aside });
  // A recovery of release 0.1.0 names none.
  linkHeads(db);
  markGaps(history, gaps, stamp.seq);
  const byIndex = new Map(writes);
  for (const { index, name, table, after } of steps) {
    const recovered = byIndex.get(index);
    if (!recovered || !after) continue;
    let cells = cellsOf(history.get(name)).filter(
      ([column, , origin]) => origin !== stamp.origin || !recovered.some(([other]) => other === column),
    );
    for (const [column, clock, position, total] of recovered) {
      const origin = ids[position];
      if (column === '') history.inserted([[name, clock, Number(total)]], { ...stamp, origin });
      else {
        const counter = table.columns.some((other) => other.name === column && other.counter);
        cells = cells.filter((cell) => cell[0] !== column || (counter && cell[2] !== origin));
        cells.push(
          total === undefined ? [column, clock, origin, stamp.seq] : [column, clock, origin, stamp.seq, total],
        );
      }
    }
    history.edited(name, { ...stamp, contested: true }, cells);
  }
}
