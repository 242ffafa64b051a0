/** Puts what a file holds beyond a reseeded stream into one segment of the mirror's. */
import { ZERO_HASH } from '../../protocol/ids.ts';
import { addToTotal, amountOf } from '../apply/counter.ts';
import { heirMark } from '../apply/heirs.ts';
import type { CellWrite } from '../apply/history.ts';
import type { Origin } from '../apply/ledger.ts';
import { localSeqOf, mapNumbers, VACANT } from '../conflicts/numbers.ts';
import { type ConflictRow, isKnownConflict, lostChanges, openConflict, openConflicts } from '../conflicts/table.ts';
import type { Session } from '../replica/session.ts';
import { isNumbered, numberName, rowName, type Table } from '../schema/table.ts';
import type { Sealable } from '../seal/sealer.ts';
import { Birth, type Change, type Form, numberIn } from '../seal/transaction.ts';
import type { Row } from '../sqlite/value.ts';
import type { Blanks } from './blanks.ts';
import type { Doubt, Forks } from './lost-cells.ts';
import { LostWrites } from './lost-writes.ts';
import type { Mirror } from './mirror.ts';
import type { Moves } from './moves.ts';
import { inheritedIn } from './reach.ts';
import type { RecoveredLink, RecoveredWrite, Recovery } from './recovery.ts';
import { Reissuer } from './reissuer.ts';

const MIGRATED = 'A migration gave these values on one replica, and others in the reseeded store.';
const REASONS: Record<Doubt, string> = {
  raced: 'Another device wrote the same row while the relay was without this write.',
  split: 'A file and its copy may both have written as one replica while the relay was without this write.',
  miscounted: 'A file and its copy may both have changed this counter as one replica. Correct it by hand.',
  forgotten: 'A replica held this when the store was reseeded, and its history does not reach back far enough.',
  migrated: MIGRATED,
  stray: MIGRATED,
};

/** `stream` is a session on the mirror. `copy` has its numbers, after `moves`. */
export function sealRecovery(stream: Session, copy: Mirror, blanks: Blanks, moves: Moves): void {
  const { forks, changes, doubts: found } = new LostWrites(stream, copy, blanks);
  const doubts = withMadeUpNumbers(found, moves);
  const { ours } = forks;
  const isNews = ours.origins.some((origin) => ours.reach(origin).unknown.length > 0);
  if (!isNews && changes.size + doubts.length === 0) return;

  // What one branch wrote is one conflict with all that rests on it, so that a retry brings its rows back together.
  const split = doubts.flatMap(({ change, doubt }) => (doubt === 'split' ? change : []));
  for (let count = 0; count < split.length; ) {
    count = split.length;
    const born = bornIn(split);
    for (const change of changes.keys())
      if (withBirths(change, born).after?.some((cell) => cell instanceof Birth) && changes.delete(change))
        split.push(change);
  }
  const born = bornIn([...changes.keys(), ...doubts.map(({ change }) => change), ...split]);
  const offered = new Map(changes.entries().map(([change, writes]) => [withBirths(change, born), { change, writes }]));
  const reissuer = new Reissuer(stream);
  const { taken, sealable, asides } = reissuer.offer([...offered.keys()], (change) =>
    withCarried(change, offered.get(change)?.writes ?? []),
  );
  const recovered = taken.map((change) => offered.get(change) as { change: Change; writes: CellWrite[] });
  const sealables: Sealable[] = [{ ...sealable, recovery: recoveryOf(forks, recovered) }, ...asides];
  const setAside = (some: Change[], reason: string, own = 0) =>
    sealables.push(reissuer.aside(some, reason, stream.state.localSeq + sealables.length + 1, own));
  for (const settles of settledBy(forks)) sealables.push({ tag: 0, captures: [], settles });
  if (split.length > 0)
    setAside(
      split.map((change) => withBirths(change, born)),
      REASONS.split,
    );
  for (const { change, doubt } of doubts) if (doubt !== 'split') setAside([withBirths(change, born)], REASONS[doubt]);
  linkAsides(sealables, stream.state.localSeq + 1);
  for (const conflict of openConflicts(copy.db).filter((one) => isNewConflict(forks, one))) {
    const move = (root: Table, cell: Birth | bigint, form: Form) => {
      // Here the births of 0 are the recovered rows'.
      if (cell instanceof Birth) return cell.localSeq === VACANT ? new Birth(-1, cell.number, form) : cell;
      const birth = new Birth(0, moves.of(root).get(cell) ?? cell, form);
      return born.has(numberName(root, birth.number)) ? birth : birth.valueFor(birth.number);
    };
    const lost = lostChanges(copy.db, conflict, stream.names).map((change) => mapNumbers(change, move));
    setAside(lost, conflict.reason, localSeqOf(conflict) ?? NaN);
  }
  // The replicas that have heirs must know it when they follow.
  for (const { replica } of inheritedIn(copy.db).filter(({ replica }) => !forks.theirs.history.get(heirMark(replica))))
    sealables.push({ tag: 0, captures: [], inherits: [replica, Number.MAX_SAFE_INTEGER] });
  stream.seal(sealables);
}

/**
 * A lost migration can have carried some of an edit's values into the stream, as nobody's. If the edit is set aside they
 * stay so, and a concurrent write replaces them unseen. So its conflict holds them too.
 */
function withCarried(change: Change, writes: CellWrite[]): Change {
  const { table, before, old, after } = change;
  if (!before || !after) return change;
  const written = new Set(writes.map(([column]) => column));
  const isCarried = (i: number) => written.has(table.columns[i].name) && !table.columns[i].counter;
  return { ...change, after: after.map((cell, i) => (cell === undefined && isCarried(i) ? old?.[i] : cell)) };
}

/** A row that has made way for another has a number that nobody chose. It must not pass for a key of the application's. */
function withMadeUpNumbers<T extends { change: Change }>(doubts: T[], moves: Moves): T[] {
  const tables = new Set(doubts.map(({ change }) => change.table));
  const moved = new Map(tables.values().map((table) => [table, new Set<unknown>(moves.of(table).values())]));
  return doubts.map((doubt) => {
    const { table, before, after } = doubt.change;
    const isMadeUp = !before && isNumbered(table) && moved.get(table)?.has(after?.[table.key[0]]);
    return isMadeUp ? { ...doubt, change: { ...doubt.change, assigned: true } } : doubt;
  });
}

/** Where one conflict names a row that another inserts, it gets that one's birth, so that it follows the row's retry. */
function linkAsides(sealables: Sealable[], firstLocalSeq: number): void {
  const inserters = new Map(
    sealables.flatMap(({ changes = [] }, i) => [...bornIn(changes)].map((name) => [name, firstLocalSeq + i] as const)),
  );
  const link = (root: Table, cell: Birth | bigint, form: Form) => {
    if (!(cell instanceof Birth) || cell.localSeq !== VACANT) return undefined;
    return new Birth(inserters.get(numberName(root, cell.number)) ?? VACANT, cell.number, form);
  };
  for (const sealable of sealables) sealable.changes &&= sealable.changes.map((change) => mapNumbers(change, link));
}

/** The rows that SQLite numbered, by their names in the copy. */
function bornIn(changes: Change[]): Set<string> {
  return new Set(
    changes.flatMap(({ table, after, assigned }) =>
      assigned ? numberName(table, after?.[table.key[0]] as bigint) : [],
    ),
  );
}

/** A recovered row may have to take another number, and what refers to it follows. */
function withBirths(change: Change, born: Set<string>): Change {
  const { table } = change;
  const after = change.after?.map((cell, i) => {
    const root = table.columns[i].numbers;
    const number = root && !(root === table && table.key[0] === i) ? numberIn(cell) : undefined;
    return root && number !== undefined && born.has(numberName(root, number))
      ? new Birth(0, number, typeof cell as Form)
      : cell;
  });
  return { ...change, after: after ?? null };
}

function recoveryOf({ ours, theirs, blanks }: Forks, recovered: { change: Change; writes: CellWrite[] }[]): Recovery {
  const origins: Recovery['origins'] = [];
  const positions = new Map<Origin, number>();
  const positionOf = (origin: Origin) => {
    // The stream keeps its own branch of a replica.
    const unheard = { ...origin, replicaSeq: 0, hash: ZERO_HASH, stagedUpto: 0, prunedUpto: 0, clock: 0 };
    const { id: _, ...head } = ours.reach(origin).rest === 'lost' ? origin : (theirs.origin(origin.replica) ?? unheard);
    if (!positions.has(origin)) positions.set(origin, origins.push(head) - 1);
    return positions.get(origin) as number;
  };
  const links = ours.origins.flatMap((origin) => {
    const { unknown, rest } = ours.reach(origin);
    return unknown.map(
      ({ replicaSeq, hash, localSeq, clock }): RecoveredLink => [
        positionOf(origin),
        replicaSeq,
        hash,
        localSeq,
        clock,
        Number(rest !== 'lost'),
      ],
    );
  });
  const writes = recovered.map(({ change: { table, before, after }, writes }, index): Recovery['writes'][number] => [
    index,
    writes.flatMap((write): RecoveredWrite[] => {
      const [column, clock, , , own] = write;
      const origin = ours.origin(ours.replicaOf(write));
      if (!origin || !['held', 'lost'].includes(ours.standing(write))) return [];
      if (own === undefined) return [[column, clock, positionOf(origin)]];
      // The stream's total for an origin includes what that origin's migrations have added there.
      const known = column && before && after ? theirs.origin(origin.replica) : undefined;
      const counted = known && theirs.counted(rowName(table, before as Row), column, known.id);
      return [[column, clock, positionOf(origin), counted ? addToTotal(own, 0n, amountOf(counted)) : own]];
    }),
  ]);
  return { origins, writes, links, gaps: blanks.gaps };
}

/** Where a conflict's transaction is in its replica's chain, if the file has that. */
function placeOf({ ours }: Forks, id: string) {
  const [replica, localSeq] = id.split(/[:.]/);
  const origin = ours.origin(replica);
  return origin && { reach: ours.reach(origin), localSeq: Number(localSeq) };
}

/** A race's conflict has the id of the later transaction, which the other fork can hold without the write that lost. */
function loserOf({ clock, origin }: ConflictRow): CellWrite {
  return ['', clock, origin, 0];
}

function isNewConflict(forks: Forks, conflict: ConflictRow): boolean {
  const { id, kind } = conflict;
  if (kind !== 'set-aside' && ['lost', 'doubtful'].includes(forks.ours.standing(loserOf(conflict)))) return true;
  const place = placeOf(forks, id);
  return place ? place.localSeq > place.reach.told.localSeq : !isKnownConflict(forks.theirs.db, id);
}

/** The stream's open conflicts that the file has seen settled. On two branches, one id names two transactions. */
function settledBy(forks: Forks): string[] {
  const { ours, theirs } = forks;
  const shared = openConflicts(theirs.db).filter((one) => one.kind === 'set-aside' || !theirs.isNew(loserOf(one)));
  return shared
    .map(({ id }) => id)
    .filter((id) => {
      const place = placeOf(forks, id);
      return (
        isKnownConflict(ours.db, id) &&
        !openConflict(ours.db, id) &&
        (!place || place.localSeq <= place.reach.shared.localSeq)
      );
    });
}
