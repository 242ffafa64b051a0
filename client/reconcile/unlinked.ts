/**
 * Release 0.1.0 keeps no links, so after it two heads of one replica can have nothing between them. Taking them for two
 * branches would turn the writes of an ordinary loss into conflicts. The histories tell instead: on one chain, each side
 * has every write up to the earlier head, or a later one in its place.
 */
import { cellsOf, History } from '../apply/history.ts';
import type { Origin } from '../apply/ledger.ts';
import { isBackfill } from '../seal/clock.ts';
import type { Connection } from '../sqlite/connection.ts';

/** One fork's record of a replica. */
export interface Holder {
  db: Connection;
  origin: Origin;
}

interface Write {
  mark: string;
  /** '' for the row's insert or delete. */
  name: string;
  clock: number;
  counts: number;
  /** 1 if the history drops it as soon as the horizon passes it. */
  passing: number;
}

const MAX_COMPARED = 1000;

/** The origin's last writes up to `upto`, newest first. */
function writesOf({ db, origin }: Holder, upto: number): Write[] {
  const sql = `SELECT * FROM (
      SELECT mark, '' AS name, bornClock AS clock, 0 AS counts, cells IS NULL AND seq = max(bornSeq, diedSeq) AS passing
      FROM _tidemark_history WHERE bornOrigin = ?
      UNION ALL SELECT mark, value ->> 0, value ->> 1, value ->> 4 NOT NULL, value ->> 4 IS NULL
      FROM _tidemark_history, json_each(cells) WHERE value ->> 2 = ?)
    WHERE mark GLOB '[0-9]*' AND clock BETWEEN 1 AND ? ORDER BY clock DESC LIMIT ${MAX_COMPARED}`;
  return db.all<Write>(sql, [origin.id, origin.id, upto]).filter(({ clock }) => !isBackfill(clock));
}

function fateIn({ db, origin }: Holder, { mark, name, clock, counts }: Write): 'held' | 'replaced' | 'missing' {
  const row = new History(db).get(mark);
  if (!row) return 'missing';
  const rivals = cellsOf(row).filter((cell) => cell[0] === name && (!counts || cell[2] === origin.id));
  if (name === '') rivals.push(['', row.bornClock, row.bornOrigin, row.bornSeq]);
  if (rivals.some((rival) => rival[1] === clock && rival[2] === origin.id)) return 'held';
  // A replica inserts one key twice only with a delete between, but a keyless row as often as it likes.
  const isReborn = row.diedSeq > 0 || row.bornOrigin !== origin.id || /^\d+#/.test(mark);
  const isGone = row.diedSeq > 0 && row.bornSeq === 0;
  const isReplaced =
    name === ''
      ? isReborn && row.bornClock > clock
      : isGone || (row.diedSeq > 0 && row.bornClock > clock) || rivals.some((rival) => rival[1] > clock);
  return isReplaced ? 'replaced' : 'missing';
}

/** True if the head of `behind` fits into the chain of `ahead`. Before a write that both hold, they are the same. */
export function seemsOneChain(behind: Holder, ahead: Holder): boolean {
  const { clock, stagedUpto } = behind.origin;
  if (clock > ahead.origin.clock || stagedUpto > ahead.origin.stagedUpto) return false;
  const writes = [
    ...writesOf(behind, clock).map((write) => ({ write, other: ahead })),
    ...writesOf(ahead, clock).map((write) => ({ write, other: behind })),
  ];
  for (const { write, other } of writes.sort((a, b) => b.write.clock - a.write.clock)) {
    const fate = fateIn(other, write);
    if (fate !== 'replaced') return fate === 'held';
  }
  return true;
}

/** True if the history is certain to have all the origin's writes after `clock`, since it still has an earlier one. */
export function remembersFrom(holder: Holder, clock: number): boolean {
  return writesOf(holder, clock).some(({ passing }) => passing);
}
