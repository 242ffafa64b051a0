import type { Pendings } from '../apply/pending.ts';
import type { Step } from '../apply/plan.ts';
import { PlainStep } from '../apply/step.ts';
import type { Commit } from '../capture/reader.ts';
import type { State } from '../replica/state.ts';
import type { Names } from '../schema/names.ts';
import { ceilingMs, tick } from './clock.ts';
import { describe } from './describe.ts';
import type { Outbox, OutboxEntry, Sealed } from './outbox.ts';
import type { Rare, Transaction } from './transaction.ts';

/** A commit, or a transaction that the engine makes. One that is `aside` has `changes` in place of captures. */
export type Sealable = Pick<Commit, 'tag' | 'captures'> & Partial<Rare & Pick<Transaction, 'trail' | 'changes'>>;

export interface SealContext {
  state: State;
  names: Names;
  outbox: Outbox;
  pendings: Pendings;
  nowMs: number;
  newId(): string;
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
  // Until it has caught up, a file that has migrated has seen nothing of what it used to pass over.
  const basis = state.schema !== 'current' && state.partialSeq > 0 ? state.partialSeq : state.seq;
  const sealed: Sealed = { basis, layout: context.names.layout, transactions: [], steps: [] };
  for (const { captures, changes: given, ...rest } of commits) {
    const localSeq = ++state.localSeq;
    const { changes, follows, displaced } = given
      ? { changes: given, follows: [], displaced: false }
      : describe(captures, localSeq, pendings);
    changes.forEach((change, index) => {
      state.clock = tick(state.clock, Math.min(captures[index]?.atMs ?? context.nowMs, ceiling));
      change.clock = state.clock;
    });
    if (rest.part && !follows.includes(localSeq - 1)) follows.push(localSeq - 1);
    const steps = captures.map(
      ({ table, name, before, after }, index): Step => new PlainStep(table, name, before, after, index),
    );
    const transaction = {
      settles: null,
      revives: [],
      ...rest,
      trail: rest.trail ?? Buffer.from(context.newId(), 'hex').subarray(0, 6),
      localSeq,
      follows,
      changes,
    };
    const pending = pendings.add(transaction, replicaSeq, sealed.transactions.length);
    if (given || displaced) pendings.rebase(pending, given ? null : steps);
    pendings.claim(pending, transaction, steps);
    sealed.transactions.push(transaction);
    sealed.steps.push(steps);
  }
  const cursor = { seq: state.seq, hash: state.hash };
  state.lastHash = outbox.add(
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
    const fields = { replica: state.replica, replicaSeq: entry.replicaSeq, prevHash: state.lastHash };
    state.lastHash = outbox.repack({ ...fields, cursor: { seq: state.seq, hash: state.hash } }, (changes) => {
      for (const change of changes) {
        restamping ||= change.clock > ceiling;
        if (restamping) change.clock = Math.max(highest + 1, Math.min(change.clock, ceiling));
        highest = Math.max(highest, change.clock);
      }
      return highest;
    });
  }
  state.clock = highest;
}
