import type { Pendings } from '../apply/pending.ts';
import type { Step } from '../apply/plan.ts';
import type { Commit } from '../capture/reader.ts';
import type { State } from '../replica/state.ts';
import { ceilingMs, tick } from './clock.ts';
import { describe } from './describe.ts';
import type { Outbox, OutboxEntry, Sealed } from './outbox.ts';
import type { Transaction } from './transaction.ts';

export type Sealable = Commit & Partial<Pick<Transaction, 'settles' | 'revives'>>;

export interface SealContext {
  state: State;
  outbox: Outbox;
  pendings: Pendings;
  nowMs: number;
}

function ceilingOf({ state, nowMs }: SealContext): number {
  const { offsetMs, offsetAtMs: atMs } = state;
  return ceilingMs(offsetMs === null || atMs === null ? null : { offsetMs, atMs }, nowMs);
}

/** Gives commits their ids and clocks, and puts them in the outbox as one segment. */
export function seal(commits: Sealable[], context: SealContext): void {
  if (commits.length === 0) return;
  const { state, outbox, pendings } = context;
  const ceiling = ceilingOf(context);
  const replicaSeq = state.replicaSeq + 1;
  const sealed: Sealed = { basis: state.seq, transactions: [], steps: [] };
  for (const { tag, captures, settles = null, revives = [] } of commits) {
    const localSeq = ++state.localSeq;
    const { changes, follows, displaced } = describe(captures, localSeq, pendings);
    const steps = captures.map(({ table, name, before, after, atMs }, index): Step => {
      state.clock = tick(state.clock, Math.min(atMs, ceiling));
      changes[index].clock = state.clock;
      return { table, name, before, after, index };
    });
    const transaction = { localSeq, tag, follows, settles, revives, changes };
    const pending = pendings.add(transaction, replicaSeq, sealed.transactions.length);
    if (displaced) pendings.rebase(pending, steps);
    pendings.claim(pending, transaction, steps);
    sealed.transactions.push(transaction);
    sealed.steps.push(steps);
  }
  const cursor = { seq: state.seq, hash: state.hash };
  state.lastHash = outbox.put(
    { replica: state.replica, replicaSeq, prevHash: state.lastHash, cursor },
    sealed,
    state.clock,
  );
  state.replicaSeq = replicaSeq;
}

/**
 * Packs the segments from `replicaSeq` on again, after the relay has refused that one for its key or its clock. Clocks
 * that are still in order and under the ceiling stay; the rest start again from the highest that is sequenced.
 */
export function rebuild(entries: OutboxEntry[], replicaSeq: number, context: SealContext): void {
  const { state, outbox } = context;
  const ceiling = tick(0, ceilingOf(context));
  const refused = entries.filter((entry) => entry.replicaSeq >= replicaSeq);
  let highest = Math.max(
    state.sequencedClock,
    entries.findLast((entry) => entry.replicaSeq < replicaSeq)?.lastClock ?? 0,
  );
  let restamping = false;
  state.lastHash = refused[0].prevHash;
  for (const entry of refused) {
    const sealed = outbox.open(entry.replicaSeq);
    for (const change of sealed.transactions.flatMap(({ changes }) => changes)) {
      restamping ||= change.clock > ceiling;
      if (restamping) change.clock = Math.max(highest + 1, Math.min(change.clock, ceiling));
      highest = Math.max(highest, change.clock);
    }
    const fields = { replica: state.replica, replicaSeq: entry.replicaSeq, prevHash: state.lastHash };
    state.lastHash = outbox.put({ ...fields, cursor: { seq: state.seq, hash: state.hash } }, sealed, highest);
  }
  state.clock = highest;
}
