/** How much of one replica's chain two forks share. Its hashes decide that, since its clocks and counts can be a twin's. */
import { heirMark } from '../apply/heirs.ts';
import { History } from '../apply/history.ts';
import { findOrigin, type Origin } from '../apply/ledger.ts';
import { chainOf, hasAllLinks, type Link, linksAt, shortHash, UNLINKED } from '../apply/links.ts';
import type { Connection } from '../sqlite/connection.ts';
import { type Holder, remembersFrom, seemsOneChain } from './unlinked.ts';

/**
 * Where a write stands in the other fork. It is `held` there, or `told` as a conflict. A `lost` one is certain to be
 * missing. A `doubtful` one is on another branch of its replica, which may have the same write under another id.
 */
export type Standing = 'held' | 'told' | 'lost' | 'doubtful';

export interface Reach {
  /** The last link that both have taken. */
  shared: Link;
  /** The last that the other has at least as conflicts. */
  told: Link;
  /** The links after that, newest first. */
  unknown: Link[];
  /** Of the writes in those. */
  rest: Standing;
  /** True if the history of some of them is pruned. */
  forgotten: boolean;
  /** True if the other is certain to lack some of them, and is not merely without the evidence. */
  certain: boolean;
}

const START: Link = { replicaSeq: 0, hash: '', localSeq: 0, clock: 0, seq: 0, aside: 0 };

/** What `db` knows of this segment of the origin's. */
export function linkIn(
  db: Connection,
  origin: Origin | undefined,
  { replicaSeq, hash }: Pick<Link, 'replicaSeq' | 'hash'>,
) {
  if (!origin) return undefined;
  const links = [...linksAt(db, origin.id, replicaSeq), headOf(origin)];
  return links.find((link) => link.replicaSeq === replicaSeq && link.hash === shortHash(hash));
}

function headOf({ replicaSeq, hash, stagedUpto, clock }: Origin): Link {
  return { ...START, replicaSeq, hash: shortHash(hash), localSeq: stagedUpto, clock };
}

/** The replicas whose unsent writes another has reissued, each with the last origin that did. */
export function inheritedIn(db: Connection): { replica: string; origin: number }[] {
  return db.all('SELECT substr(mark, 2) AS replica, origin FROM _tidemark_history WHERE mark GLOB ?', [
    heirMark('[0-9a-f]*'),
  ]);
}

/** A replica and its heir can send the same write. Only a fork that has met both has counted it once. */
function mayRepeat(db: Connection, { id, replica }: Origin, other: Connection): boolean {
  const isInherited = (side: Connection, one = replica) => new History(side).get(heirMark(one)) !== undefined;
  const sentIn = (side: Connection, one: string) => findOrigin(side, one)?.stagedUpto ?? 0;
  return (
    (isInherited(other) && !isInherited(db)) ||
    inheritedIn(db).some(
      (one) =>
        one.origin === id && !isInherited(other, one.replica) && sentIn(other, one.replica) > sentIn(db, one.replica),
    )
  );
}

/** The earlier of two heads, if no link says whether it leads to the later one, and the histories say that it does. */
function unlinkedHead(ours: Holder, theirs: Holder): Link | undefined {
  const [behind, ahead] = [ours, theirs].sort((a, b) => a.origin.replicaSeq - b.origin.replicaSeq);
  const { replicaSeq } = behind.origin;
  const linksAhead = (at: number) => linksAt(ahead.db, ahead.origin.id, at);
  if (replicaSeq === 0 || replicaSeq === ahead.origin.replicaSeq || linksAhead(replicaSeq).length > 0) return undefined;
  const isBranch = (link: Link) =>
    linksAhead(link.replicaSeq).some(({ hash, aside }) => (hash === link.hash) === Boolean(aside));
  if (!hasAllLinks(ahead.db) || chainOf(behind.db, behind.origin.id).some(isBranch)) return undefined;
  return seemsOneChain(behind, ahead) ? headOf(behind.origin) : undefined;
}

export function reachOf(db: Connection, origin: Origin, other: Connection): Reach {
  const theirs = findOrigin(other, origin.replica);
  const chain = chainOf(db, origin.id);
  if (chain[0]?.replicaSeq !== origin.replicaSeq) chain.unshift(headOf(origin));
  const unlinked = theirs && unlinkedHead({ db, origin }, { db: other, origin: theirs });
  const told = unlinked ?? chain.find((link) => linkIn(other, theirs, link)) ?? START;
  const shared = unlinked ?? chain.find((link) => linkIn(other, theirs, link)?.aside === 0) ?? START;
  const unknown = chain.filter(({ replicaSeq }) => replicaSeq > told.replicaSeq);
  const theirSeq = theirs?.replicaSeq ?? 0;
  const isHeld = shared.replicaSeq === origin.replicaSeq;
  const isAhead = told === shared && shared.replicaSeq === theirSeq && !isHeld && !mayRepeat(db, origin, other);
  const rest = isHeld ? 'held' : unknown.length === 0 ? 'told' : isAhead ? 'lost' : 'doubtful';
  const isTaken = ({ replicaSeq }: Link) =>
    replicaSeq >= theirSeq || linksAt(other, (theirs as Origin).id, replicaSeq).some(({ aside }) => !aside);
  const isShort = unknown.length < origin.replicaSeq - told.replicaSeq && unknown.at(-1)?.seq !== UNLINKED;
  const seemsForgotten = isShort || unknown.some(({ seq }) => seq === 0);
  return {
    shared,
    told,
    unknown,
    rest,
    forgotten: seemsForgotten && !(unlinked && remembersFrom({ db, origin }, unlinked.clock)),
    certain: unknown.some(isTaken),
  };
}
