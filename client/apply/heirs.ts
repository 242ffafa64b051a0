/**
 * A file that joins again as another device reissues its unsent writes under a new replica, its heir. If the file was a
 * copy, the original can still send the same writes. Whichever comes second must not count.
 */
import { hash } from 'node:crypto';
import { trailStart } from '../capture/trail.ts';
import type { Transaction } from '../seal/transaction.ts';
import type { Connection } from '../sqlite/connection.ts';
import type { History } from './history.ts';
import { findOrigin } from './ledger.ts';
import { SETTLED_ALREADY } from './merge.ts';
import { Refusal } from './refusal.ts';

export function heirMark(replica: string): string {
  return `h${replica}`;
}

/** The segment in which an heir has sent the transaction of this trail leaves this mark. */
export function repeatMark(trail: Uint8Array): string {
  return `i${hash('sha256', trail, 'base64').slice(0, 16)}`;
}

/** For a transaction of an heir, or of a replica that has one. */
export function judgeRepeat(
  db: Connection,
  history: History,
  { trail, inherits }: Transaction,
  { seq, origin }: { seq: number; origin: number },
): Refusal | undefined {
  const marks = [repeatMark(trail), `j${trailStart(trail)}`];
  if (history.get(marks[0])) return SETTLED_ALREADY;
  const overtaken = inherits && (findOrigin(db, inherits[0])?.stagedUpto ?? 0) > inherits[1];
  if (overtaken || history.get(marks[1])) return new Refusal('A copy of its file may have sent some of it already.');
  for (const mark of inherits ? [...marks, heirMark(inherits[0])] : [])
    history.touch(mark, { seq, origin, contested: false });
  return undefined;
}
