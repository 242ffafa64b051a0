/**
 * The ledger of seen transactions. Each origin's transactions first arrive in `local_seq` order, and after every
 * segment all its seen rows but the floor's own are pruned. So between segments the ledger is one row per origin, and
 * that row is also the head of the origin's chain.
 */
import { TidemarkError } from '../../protocol/errors.ts';
import type { Body } from '../seal/codec.ts';
import { type Transaction, transactionId } from '../seal/transaction.ts';
import type { Connection } from '../sqlite/connection.ts';
import { addLink } from './links.ts';

export interface Origin {
  /** Counts up from 1 in the order in which replicas first appear in the stream, so it is the same everywhere. */
  id: number;
  replica: string;
  device: string;
  replicaSeq: number;
  hash: string;
  /** The floor: the highest `local_seq` taken. */
  stagedUpto: number;
  /** The highest `local_seq` whose seen row is gone. */
  prunedUpto: number;
  /** Its highest clock. */
  clock: number;
}

export const LEDGER_TABLES = {
  _tidemark_origin: `(id INTEGER PRIMARY KEY, replica TEXT UNIQUE, device TEXT, replicaSeq INT, hash TEXT,
    stagedUpto INT, prunedUpto INT, clock INT)`,
};

export function findOrigin(db: Connection, replica: string): Origin | undefined {
  return db.get('SELECT * FROM _tidemark_origin WHERE replica = ?', [replica]);
}

export function originById(db: Connection, id: number): Origin | undefined {
  return db.get('SELECT * FROM _tidemark_origin WHERE id = ?', [id]);
}

/** Empty for the time before the history. */
export function replicaOf(db: Connection, origin: number): string {
  return originById(db, origin)?.replica ?? '';
}

/**
 * Holds a segment's transactions against its origin's floor. It refuses the whole segment and writes nothing, or raises
 * the floor and returns the transactions that are new.
 */
export function admit(
  db: Connection,
  segment: Pick<Origin, 'replica' | 'device' | 'replicaSeq' | 'hash'> & { seq: number },
  body: Pick<Body, 'replica' | 'transactions'>,
): { origin: number; fresh: Transaction[] } {
  const { replica, device, replicaSeq, hash, seq } = segment;
  if (body.replica !== replica) {
    throw new TidemarkError(
      'segment',
      `A segment of replica ${replica} holds transactions of replica ${body.replica}.`,
    );
  }
  const known = findOrigin(db, replica);
  const wasPrunedUpto = known?.prunedUpto ?? 0;
  let floor = known?.stagedUpto ?? 0;
  let prunedUpto = wasPrunedUpto;
  const seen = new Set([floor]);
  const fresh = body.transactions.filter(({ localSeq }) => {
    if (seen.has(localSeq)) return false;
    if (localSeq < floor) {
      const why =
        localSeq <= wasPrunedUpto ? `its seen row was pruned (pruned_upto ${wasPrunedUpto})` : 'it came out of order';
      throw new TidemarkError(
        'below-floor',
        `Transaction ${transactionId(replica, localSeq)} is below the floor ${floor}: ${why}.`,
      );
    }
    prunedUpto = floor;
    floor = localSeq;
    seen.add(localSeq);
    return true;
  });
  const clock = fresh.reduce(
    (highest, { changes }) => Math.max(highest, changes.at(-1)?.clock ?? 0),
    known?.clock ?? 0,
  );
  const origin = saveOrigin(db, { replica, device, replicaSeq, hash, stagedUpto: floor, prunedUpto, clock });
  addLink(db, origin, { replicaSeq, hash, localSeq: floor, clock, seq, aside: 0 });
  return { origin, fresh };
}

/** Returns the origin's id. */
export function saveOrigin(
  db: Connection,
  { replica, device, replicaSeq, hash, stagedUpto, prunedUpto, clock }: Omit<Origin, 'id'>,
): number {
  const saved = db.get(
    `INSERT INTO _tidemark_origin VALUES (NULL, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (replica) DO UPDATE SET
     (replicaSeq, hash, stagedUpto, prunedUpto, clock) =
     (excluded.replicaSeq, excluded.hash, excluded.stagedUpto, excluded.prunedUpto, excluded.clock) RETURNING id`,
    [replica, device, replicaSeq, hash, stagedUpto, prunedUpto, clock],
  );
  return (saved as { id: number }).id;
}

export function listOrigins(db: Connection): Origin[] {
  return db.all('SELECT * FROM _tidemark_origin ORDER BY id');
}

export interface LedgerSize {
  origins: number;
  rows: number;
  /** Of the seen transactions' ids. */
  bytes: number;
}

export function ledgerSize(db: Connection): LedgerSize {
  return {
    ...(db.get(`SELECT count(*) AS origins, count(nullif(stagedUpto, 0)) AS rows,
      total(iif(stagedUpto, length(replica) + 1 + length(stagedUpto), 0)) AS bytes FROM _tidemark_origin`) as LedgerSize),
  };
}
