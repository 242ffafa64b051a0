import type { Loss, Plan } from '../apply/plan.ts';
import type { Names } from '../schema/names.ts';
import { rowName, type Table } from '../schema/table.ts';
import { isBackfill } from '../seal/clock.ts';
import { decodeChanges, encodeChanges } from '../seal/codec.ts';
import { withStray } from '../seal/place.ts';
import { Birth, type Cells, type Change, type Transaction, transactionId } from '../seal/transaction.ts';
import type { Connection } from '../sqlite/connection.ts';
import type { Row } from '../sqlite/value.ts';

export const CONFLICT_TABLES = {
  // A settled conflict keeps its row, without its changes, so that a second retry does nothing.
  _tidemark_conflict: `(id TEXT PRIMARY KEY, seq INT, kind TEXT, reason TEXT, origin INT, otherOrigin INT, clock INT, tag INT,
    basis INT, settledSeq INT, changes BLOB)`,
  // A large transaction is one conflict, under the id of its first part. The other parts' changes are here.
  _tidemark_conflict_part: '(id TEXT PRIMARY KEY, first TEXT, changes BLOB)',
};

export const CONFLICT_INDEXES = [
  'CREATE INDEX _tidemark_conflict_open ON _tidemark_conflict(seq) WHERE settledSeq IS NULL',
];

export interface ConflictRow {
  id: string;
  seq: number;
  kind: Loss['kind'] | 'set-aside';
  reason: string;
  /** Whose write it is; 0 for a value older than the store's history. */
  origin: number;
  /** Whose write stands; 0 if that is not one replica's. */
  otherOrigin: number;
  clock: number;
  tag: number;
  basis: number;
  changes: Uint8Array;
}

/** A change that did not take effect, and what its row held instead. */
export interface LostChange extends Change {
  kept: Row | null;
}

/** Where a transaction stands in the stream. */
export interface Place {
  id: string;
  seq: number;
  origin: number;
  basis: number;
  /** That of the file, whose names the changes have. */
  layout: string;
}

const REASONS: Record<Loss['kind'], string> = {
  'same-column': 'Another device wrote the same column at the same time, and its write was later.',
  'row-deleted': 'Another device deleted the row at the same time.',
  'delete-lost': 'Another device changed the row at the same time, and its change was later than this delete.',
  'no-place': 'A migration has left no place for these values.',
};

function addConflict(db: Connection, row: Omit<ConflictRow, 'changes'>, lost: LostChange[], layout: string): void {
  const { id, seq, kind, reason, origin, otherOrigin, clock, tag, basis } = row;
  const sql = 'INSERT OR IGNORE INTO _tidemark_conflict VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, NULL, ?)';
  db.run(sql, [id, seq, kind, reason, origin, otherOrigin, clock, tag, basis, encodeLost(lost, layout)]);
}

export function replaceChanges(db: Connection, { id }: ConflictRow, lost: LostChange[], layout: string): void {
  const all = lost.flatMap(withStray).map((change) => ({ kept: null, ...change }));
  db.run('UPDATE _tidemark_conflict SET changes = ? WHERE id = ?', [encodeLost(all, layout), id]);
  db.run('DELETE FROM _tidemark_conflict_part WHERE first = ?', [id]);
}

/** Each change is followed by what was kept, as a change of its own. */
function encodeLost(lost: LostChange[], layout: string): Uint8Array {
  const kept = (change: LostChange) => ({ ...change, before: change.before ?? keyOf(change), after: change.kept });
  return encodeChanges(
    lost.flatMap((change) => [change, kept(change)]),
    layout,
  );
}

function keyOf({ table, after }: Change): Cells {
  return (after as Cells).map((cell, i) => (table.key.includes(i) ? cell : undefined));
}

/** Without `names`, the changes are as they were stored, whatever has become of their tables. */
export function lostChanges(db: Connection, conflict: ConflictRow, names: Names | null): LostChange[] {
  const sql = 'SELECT changes FROM _tidemark_conflict_part WHERE first = ? ORDER BY rowid';
  const parts = [conflict, ...db.all<Pick<ConflictRow, 'changes'>>(sql, [conflict.id])];
  const pairs = parts.flatMap(({ changes }) => decodeChanges(changes, names));
  return pairs.flatMap((change, i) => (i % 2 ? [] : [{ ...change, kept: pairs[i + 1].after as Row | null }]));
}

/** Starts a {@link doubtMark}, and no other mark. */
export const DOUBTED = 'd';

/** The history's mark for a row that a replica's migration changed, where another program may have done it. */
export function doubtMark(origin: number, table: Table, row: Row): string {
  return `${DOUBTED}${origin}:${rowName(table, row)}`;
}

/** Adds changes to the conflict `place.id`, which the first of them open. It is retried like a transaction that was set aside. */
export function addToGroup(db: Connection, place: Place, reason: string, lost: LostChange[]): void {
  if (lost.length === 0) return;
  if (!isKnownConflict(db, place.id)) {
    const row = { ...place, kind: 'set-aside' as const, reason, otherOrigin: 0, clock: lost[0].clock, tag: 0 };
    addConflict(db, row, lost, place.layout);
    return;
  }
  const sql = `INSERT INTO _tidemark_conflict_part SELECT ? || '.' || count(*), ?, ? FROM _tidemark_conflict_part WHERE first = ?`;
  db.run(sql, [place.id, place.id, encodeLost(lost, place.layout), place.id]);
}

/** True if the write is a migration's, but may have been another program's. */
export function isDoubted(db: Connection, { loser, table, before, after }: Loss): boolean {
  if (!isBackfill(loser.clock)) return false;
  const mark = doubtMark(loser.origin, table, (before ?? after) as Row);
  return db.get('SELECT 1 FROM _tidemark_history WHERE mark = ?', [mark]) !== undefined;
}

export function lostChangeOf({ table, loser, before, after, kept }: Loss): LostChange {
  return { table, clock: loser.clock, before, after, kept, assigned: false, own: false };
}

export function addLosses(db: Connection, { id, seq, basis, layout }: Place, losses: Loss[]): void {
  // An id goes by the change, so that a replica that lacks some of the tables gives the same ids.
  const counts: number[] = [];
  losses.forEach((loss) => {
    const { kind, index, loser, winnerOrigin, before } = loss;
    // Nobody wrote what a migration tool did, so nobody misses it.
    if (kind !== 'no-place' && isBackfill(loser.clock) && !isDoubted(db, loss)) return;
    counts[index] = (counts[index] ?? 0) + 1;
    const row = {
      ...loser,
      id: `${id}.${index + 1}${counts[index] > 1 ? `.${counts[index]}` : ''}`,
      seq,
      kind,
      reason: REASONS[kind],
      otherOrigin: winnerOrigin,
      tag: 0,
      // An edit that found no row names rows as its author saw them. The other losers name those that were there.
      basis: kind === 'row-deleted' && before ? basis : seq,
    };
    addConflict(db, row, [lostChangeOf(loss)], layout);
  });
}

/** Keeps a whole transaction. Births that did take place get their final numbers; `numberOf` knows them. */
export function addSetAside(
  db: Connection,
  place: Place,
  { changes, tag, localSeq, part = 0 }: Transaction,
  {
    reason,
    plan,
    numberOf,
  }: { reason: string; plan: Plan; numberOf: (table: Table, birth: Birth) => bigint | undefined },
): void {
  const [replica] = place.id.split(':');
  const firstPartOf = (other: number) => {
    const sql = 'SELECT first FROM _tidemark_conflict_part WHERE id = ?';
    const first = db.get<{ first: string }>(sql, [transactionId(replica, other)])?.first;
    return first === undefined ? other : Number(first.split(':')[1]);
  };
  const resolve = (table: Table, cells: Cells | null) =>
    cells?.map((cell, i) => {
      if (!(cell instanceof Birth) || !table.columns[i].numbers) return cell;
      if (cell.localSeq === localSeq) return new Birth(localSeq - part, cell.number, cell.form);
      const number = numberOf(table.columns[i].numbers as Table, cell);
      return new Birth(
        number === undefined ? firstPartOf(cell.localSeq) : cell.localSeq,
        number ?? cell.number,
        cell.form,
      );
    }) ?? null;
  const lost = changes.flatMap((change, index) => {
    const { table, before, after } = change;
    const kept = plan.found[index]?.map((value, i) => (after && after[i] === undefined ? undefined : value)) ?? null;
    const resolved = { ...change, before: resolve(table, before), after: resolve(table, after), kept };
    return withStray(resolved).map((one) => ({ kept: null, ...one }));
  });
  const row = { ...place, kind: 'set-aside' as const, reason, otherOrigin: 0, clock: changes.at(-1)?.clock ?? 0, tag };
  if (part === 0) {
    addConflict(db, row, lost, place.layout);
    return;
  }
  addSkipped(db, place);
  const values = [place.id, transactionId(replica, localSeq - part), encodeLost(lost, place.layout)];
  db.run('INSERT OR IGNORE INTO _tidemark_conflict_part VALUES (?, ?, ?)', values);
}

/** Notes a transaction that did nothing and is no conflict of its own, so that what builds on it is set aside. */
export function addSkipped(db: Connection, { id, seq }: Pick<Place, 'id' | 'seq'>): void {
  db.run('INSERT OR IGNORE INTO _tidemark_conflict(id, seq, settledSeq) VALUES (?, ?, ?)', [id, seq, seq]);
}

export function settle(db: Connection, id: string, seq: number): void {
  db.run('UPDATE _tidemark_conflict SET settledSeq = ?, changes = NULL WHERE id = ?', [seq, id]);
  db.run('DELETE FROM _tidemark_conflict_part WHERE first = ?', [id]);
}

/** True for the id of a transaction that did not take effect, even once it is settled. */
export function isKnownConflict(db: Connection, id: string): boolean {
  return db.get('SELECT 1 FROM _tidemark_conflict WHERE id = ?', [id]) !== undefined;
}

export function isSettled(db: Connection, id: string): boolean {
  return db.get('SELECT 1 FROM _tidemark_conflict WHERE id = ? AND settledSeq NOT NULL', [id]) !== undefined;
}

export function openConflict(db: Connection, id: string): ConflictRow | undefined {
  return db.get('SELECT * FROM _tidemark_conflict WHERE id = ? AND settledSeq IS NULL', [id]);
}

/** In the stream's order. */
export function openConflicts(db: Connection, afterSeq = 0): ConflictRow[] {
  return db.all('SELECT * FROM _tidemark_conflict WHERE settledSeq IS NULL AND seq > ? ORDER BY seq, rowid', [
    afterSeq,
  ]);
}

export function openConflictIds(db: Connection): string[] {
  return db.all<{ id: string }>('SELECT id FROM _tidemark_conflict WHERE settledSeq IS NULL').map(({ id }) => id);
}

export function setAsideWithTag(db: Connection, device: string, tag: number): ConflictRow | undefined {
  return db.get(
    `SELECT * FROM _tidemark_conflict WHERE settledSeq IS NULL AND tag = ?
     AND (SELECT device FROM _tidemark_origin WHERE id = origin) = ? ORDER BY seq LIMIT 1`,
    [tag, device],
  );
}

/** The losers of races go with the history. Whatever else did not take effect stays until it is settled. */
export function pruneConflicts(db: Connection, horizon: number): void {
  db.run(
    "DELETE FROM _tidemark_conflict WHERE settledSeq <= ? OR (settledSeq IS NULL AND seq <= ? AND kind = 'same-column')",
    [horizon, horizon],
  );
}
