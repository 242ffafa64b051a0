/**
 * A file can have sent a transaction and never heard its verdict. If the stream's differs from the file's own, their
 * totals of a counter differ by a change that is not lost, and the recovery must not make up for it.
 */
import { addToTotal } from '../apply/counter.ts';
import { cellsOf } from '../apply/history.ts';
import { findOrigin } from '../apply/ledger.ts';
import { isKnownConflict } from '../conflicts/table.ts';
import type { Session } from '../replica/session.ts';
import { rowName } from '../schema/table.ts';
import { listOutbox } from '../seal/outbox.ts';
import { hasPlace } from '../seal/place.ts';
import { type Change, transactionId, withoutBirths } from '../seal/transaction.ts';
import type { Mirror } from './mirror.ts';
import { linkIn } from './reach.ts';

/** By transaction id, the changes to counters in the outbox's segments that the stream has taken. */
export function deliveredCounts({ db, state, outbox }: Session, mirror: Mirror): Map<string, Change[]> {
  const head = findOrigin(mirror.db, state.replica);
  const counts = ({ table, before, after }: Change) =>
    hasPlace({ table }) && before && table.columns.some(({ counter }, i) => counter && after?.[i] !== undefined);
  return new Map(
    listOutbox(db)
      .filter((entry) => linkIn(mirror.db, head, entry)?.aside === 0)
      .flatMap(({ replicaSeq }) => outbox.open(replicaSeq).transactions.filter(({ migration }) => !migration))
      .map(({ localSeq, changes }) => [transactionId(state.replica, localSeq), changes.filter(counts)]),
  );
}

/** Gives the copy's own totals the stream's verdicts, once it has sequenced those transactions itself. */
export function adoptVerdicts(
  { db, state, rebase: { history } }: Session,
  mirror: Mirror,
  delivered: Map<string, Change[]>,
): void {
  const origin = findOrigin(db, state.replica)?.id ?? -1;
  for (const [id, changes] of delivered) {
    const isRefused = isKnownConflict(mirror.db, id);
    if (isRefused === isKnownConflict(db, id)) continue;
    for (const { table, before, after } of changes) {
      const name = rowName(table, withoutBirths(before ?? []));
      const cells = cellsOf(history.get(name));
      for (const cell of cells.filter(([, , by, , total]) => by === origin && total !== undefined)) {
        const i = table.columns.findIndex((column) => column.name === cell[0]);
        const [was, now] = [before?.[i] ?? 0n, after?.[i]];
        if (now !== undefined) cell[4] = isRefused ? addToTotal(cell[4], now, was) : addToTotal(cell[4], was, now);
      }
      history.edited(name, { seq: state.seq, origin, contested: false }, cells);
    }
  }
}
