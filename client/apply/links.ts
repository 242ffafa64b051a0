/**
 * A file and its copy can continue one replica's chain differently, if the relay loses the first one's segments. Two
 * heads alone cannot tell that from one being ahead of the other, so the links that lead to each head are kept too.
 * No merge reads them. Release 0.1.0 keeps none, and ignores the table.
 */
import type { Connection } from '../sqlite/connection.ts';

export const LINK_TABLES = {
  _tidemark_link: `(origin INT, replicaSeq INT, hash TEXT, localSeq INT, clock INT, seq INT, aside INT,
    PRIMARY KEY (origin, replicaSeq, hash)) WITHOUT ROWID`,
};

/** A segment, and how far its origin had got with it. */
export interface Link {
  replicaSeq: number;
  /** The start of the segment's hash. */
  hash: string;
  localSeq: number;
  clock: number;
  /** Where its writes came into the stream; 0 once the history has forgotten them, or else {@link UNLINKED}. */
  seq: number;
  /** 1 if it is of another branch than the head, and its writes came as conflicts. */
  aside: number;
}

const HASH_LENGTH = 12;
const MAX_FORGOTTEN = 1024;

/** In the place of the `seq` of a head that came without links, for as long as nothing is known to be pruned. */
export const UNLINKED = -1;

export const shortHash = (hash: string) => hash.slice(0, HASH_LENGTH);

/**
 * For a file or checkpoint that release 0.1.0 has written: each chain is known by its head alone. Links from before that
 * go, since it may have followed a reseed, which numbers the origins anew.
 */
export function ensureLinks(db: Connection): void {
  db.run(`CREATE TABLE IF NOT EXISTS _tidemark_link${LINK_TABLES._tidemark_link}`);
  const isLinked = `SELECT 1 FROM _tidemark_link WHERE origin = id AND replicaSeq = head.replicaSeq
    AND hash = substr(head.hash, 1, ${HASH_LENGTH})`;
  if (!db.get(`SELECT 1 FROM _tidemark_origin AS head WHERE replicaSeq > 0 AND NOT EXISTS (${isLinked})`)) return;
  db.run('DELETE FROM _tidemark_link');
  linkHeads(db);
}

/** Gives each head a link that has none. */
export function linkHeads(db: Connection): void {
  db.run(`INSERT OR IGNORE INTO _tidemark_link SELECT id, replicaSeq, substr(hash, 1, ${HASH_LENGTH}), stagedUpto, clock,
    ${UNLINKED}, 0 FROM _tidemark_origin WHERE replicaSeq > 0`);
}

export function addLink(db: Connection, origin: number, { replicaSeq, hash, localSeq, clock, seq, aside }: Link): void {
  const values = [origin, replicaSeq, shortHash(hash), localSeq, clock, seq, aside];
  db.run('INSERT OR IGNORE INTO _tidemark_link VALUES (?, ?, ?, ?, ?, ?, ?)', values);
}

/** Those of one place in an origin's chain. There is one at most that is not aside. */
export function linksAt(db: Connection, origin: number, replicaSeq: number): Link[] {
  return db.all('SELECT * FROM _tidemark_link WHERE origin = ? AND replicaSeq = ?', [origin, replicaSeq]);
}

/** The chain that leads to the origin's head, newest first. */
export function chainOf(db: Connection, origin: number): Link[] {
  return db.all('SELECT * FROM _tidemark_link WHERE origin = ? AND NOT aside ORDER BY replicaSeq DESC', [origin]);
}

/** False if a link can be missing for its age, and not only because release 0.1.0 applied its segment. */
export function hasAllLinks(db: Connection): boolean {
  return !db.get(`SELECT 1 FROM _tidemark_link WHERE seq = 0 LIMIT 1 OFFSET ${MAX_FORGOTTEN - 1}`);
}

/** For a file whose history has been pruned, which may have been before it had links. */
export function forgetUnlinked(db: Connection): void {
  db.run(`UPDATE _tidemark_link SET seq = 0 WHERE seq = ${UNLINKED}`);
}

/** The heads and some others outlive their history, for the replicas that have been away for longer than the retention. */
export function pruneLinks(db: Connection, horizon: number): void {
  db.run('UPDATE _tidemark_link SET seq = 0 WHERE seq != 0 AND seq <= ?', [horizon]);
  db.run(`DELETE FROM _tidemark_link WHERE (origin, replicaSeq, hash) IN (SELECT origin, replicaSeq, hash FROM _tidemark_link
    WHERE seq = 0 ORDER BY clock DESC, replicaSeq DESC LIMIT -1 OFFSET ${MAX_FORGOTTEN})
    AND (origin, replicaSeq) NOT IN (SELECT id, replicaSeq FROM _tidemark_origin)`);
}
