/** The two changes of a pair count together, and only while the row is there as the tool found it. See find-pairs.ts. */
import type { Writer } from '../apply/writer.ts';
import type { Session } from '../replica/session.ts';
import { isLoose, rowName, type Table } from '../schema/table.ts';
import { isBackfill } from '../seal/clock.ts';
import { hasPlace } from '../seal/place.ts';
import type { Cells, Change } from '../seal/transaction.ts';
import { Descent } from './descent.ts';
import { oldValues } from './find-pairs.ts';
import { CANDIDATES, resemblance } from './resemblance.ts';
import type { RunView } from './run-view.ts';

export interface Pair {
  table: Table;
  first: Change;
  second: Change;
  /** The names of the old row and the new. */
  name: string;
  heir: string;
  /** True if the two differ only in new columns. */
  fills: boolean;
  /** False if the two have nothing in common, so that the tool may well have deleted one and inserted the other. */
  alike: boolean;
  stands: boolean;
  /** True if it does not stand, and nothing shows that the store has or had the new row. */
  lacking: boolean;
}

export function isLooseDelete({ table, before, after }: Pick<Change, 'table' | 'before' | 'after'>): boolean {
  return !!before && !after && isLoose(table, before);
}

/** True for the second change of a pair. The second format has no such flag. */
export function isPaired({ before, own }: Change): boolean {
  return !before && own;
}

function adjacent(changes: Change[], { resolve, isOld }: RunView): Pair[] {
  return changes.flatMap((first, i) => {
    const [{ table }, second] = [first, changes[i + 1]];
    if (!hasPlace(first) || !isLooseDelete(first) || second?.table !== table || second.before) return [];
    const [was, now] = [resolve(table, first.before as Cells), resolve(table, second.after as Cells)];
    const fills = oldValues(table, was, isOld) === oldValues(table, now, isOld);
    const [name, heir, alike] = [rowName(table, was), rowName(table, now), fills || resemblance(was, now) > 0];
    return { table, first, second, name, heir, fills, alike, stands: false, lacking: false };
  });
}

/** In the second format, a pair is a delete and an insert that differ only in new columns. */
export function judgeFills(writer: Writer, changes: Change[], run: RunView): Pair[] {
  const pairs = adjacent(changes, run).filter(({ fills }) => fills);
  for (const [table, some] of Map.groupBy(pairs, (pair) => pair.table)) {
    const copies = writer.rows(table).findAllLoose(new Set(some.map(({ name }) => name)));
    for (const pair of some) pair.stands = copies.get(pair.name)?.pop() !== undefined;
  }
  return pairs;
}

/** A pair needs a copy of its row that the same migrations have not made, or they would change a row twice. */
export function judgePairs({ writer, rebase: { history } }: Session, changes: Change[], run: RunView): Pair[] {
  const { arrival, covers, seenUpto } = run;
  const descent = new Descent(history);
  const pairs = adjacent(changes, run).filter(({ second }) => isPaired(second));
  const spare = ({ name, fills }: Pair, copies: number) => {
    const last = copies > 0 ? history.get(name) : undefined;
    const isMade = !!last?.bornSeq && isBackfill(last.bornClock);
    if (seenUpto !== undefined) {
      // What another replica's application has inserted is that replica's to backfill, or was written after its migration.
      const isOthers = !!last?.bornSeq && !isMade && last.bornOrigin !== arrival.origin;
      if (last ? isOthers || last.seq <= seenUpto : !fills) return 0;
    }
    // A run in the second format has left no count.
    return copies - (descent.made(name, covers) ?? (isMade && covers(last.bornClock, last.bornSeq) ? copies : 0));
  };
  for (const [table, some] of Map.groupBy(pairs, (pair) => pair.table)) {
    const held = writer.rows(table).findAllLoose(new Set(some.flatMap(({ name, heir }) => [name, heir])));
    const count = (name: string) => held.get(name)?.length ?? 0;
    for (const [name, alike] of Map.groupBy(some, (pair) => pair.name)) {
      const standing = spare(alike[0], count(name));
      const heirs = new Set(standing < alike.length ? descent.heirs(name).map(([heir]) => heir) : []);
      alike.forEach((pair, i) => {
        pair.stands = i < standing;
        pair.lacking = !pair.stands && !heirs.has(pair.heir) && count(pair.heir) === 0;
      });
    }
  }
  return pairs;
}

/** Enters applied pairs in the history, so that a delete of one name finds the row under the other. */
export function recordPairs(
  { rebase: { history } }: Session,
  pairs: Pair[],
  { arrival, clock, covers }: RunView,
): void {
  const descent = new Descent(history);
  const stamp = { ...arrival, contested: false };
  const standing = pairs.filter(({ stands }) => stands);
  for (const table of new Set(pairs.map((pair) => pair.table))) {
    descent.noteRun(table, clock, stamp);
    descent.noteRenamed(table, stamp);
  }
  const seeds = standing.map(({ name }) => descent.seed(name));
  standing.forEach(({ heir }, i) => {
    const seed = seeds[i];
    if (seed) descent.noteSeed(heir, seed.bornClock, { seq: seed.bornSeq, origin: seed.bornOrigin, contested: false });
  });
  for (const [name, some] of Map.groupBy(standing, (pair) => pair.name))
    descent.addHeirs(name, new Set(some.map(({ heir }) => heir)), clock, stamp);
  for (const [heir, some] of Map.groupBy(standing, (pair) => pair.heir))
    descent.setMade(heir, (descent.made(heir, covers) ?? 0) + some.length, clock, stamp);
  // Its author knows the row by a name that it never got here. That comes after this backfill, and before the next.
  const unmade = pairs.filter(({ lacking }) => lacking);
  for (const [name, some] of Map.groupBy(unmade, (pair) => pair.name)) {
    const others = descent
      .heirs(name)
      .slice(0, CANDIDATES)
      .map(([other]) => other);
    for (const heir of new Set(some.map((pair) => pair.heir)))
      descent.addHeirs(heir, [...others, name], clock + 0.5, stamp);
  }
}
