import { TidemarkError } from '../../protocol/errors.ts';
import type { Session } from '../replica/replica.ts';
import { addMembers } from '../replica/state.ts';
import { clockMs } from '../seal/clock.ts';
import { type Body, decodeBody } from '../seal/codec.ts';
import { outboxHash } from '../seal/outbox.ts';
import type { VerifiedEntry, VerifiedSegment } from '../stream/index.ts';
import { admit } from './ledger.ts';

/** About 30 ms of work. The application gets the lock and the event loop back after this many row changes. */
const SLICE_CHANGES = 2000;

export interface Received {
  /** How many of the entries are dealt with. */
  entries: number;
  /** How many transactions of other replicas that took. */
  transactions: number;
  /** Why the next entry was not. What came before it stays applied. */
  refusal?: TidemarkError;
}

/** Applies verified entries in order, for one slice of work. The log must have been sealed. */
export function receive(session: Session, entries: VerifiedEntry[]): Received {
  const { db, state, rebase } = session;
  const received: Received = { entries: 0, transactions: 0 };
  let work = 0;
  for (const entry of entries) {
    // What is rewound has to be replayed for each slice, so a slice lasts long enough to be worth that.
    if (work >= SLICE_CHANGES + 4 * rebase.owed) break;
    if (entry.seq > state.seq) {
      if (entry.type === 'member') {
        addMembers(db, [entry]);
      } else {
        const echo = entry.header.replica === state.replica;
        let admitted: ReturnType<typeof admit>;
        try {
          admitted = admit(
            db,
            { ...entry.header, hash: entry.hash },
            echo ? echoed(session, entry) : opened(session, entry),
          );
        } catch (error) {
          if (!(error instanceof TidemarkError)) throw error;
          return { ...received, refusal: error };
        }
        const arrival = {
          replica: entry.header.replica,
          origin: admitted.origin,
          seq: entry.seq,
          basis: entry.header.basis,
        };
        for (const transaction of admitted.fresh) {
          if (echo) rebase.echo(transaction, arrival);
          else rebase.apply(transaction, arrival);
          for (const { clock } of transaction.changes) state.sequencedClock = Math.max(state.sequencedClock, clock);
          work += transaction.changes.length;
        }
        if (echo) session.outbox.remove(entry.header.replicaSeq);
        else received.transactions += admitted.fresh.length;
        state.clock = Math.max(state.clock, state.sequencedClock);
      }
      Object.assign(state, entry.cursor);
    }
    work++;
    received.entries++;
  }
  return received;
}

function echoed({ db, outbox }: Session, { header, hash }: VerifiedSegment): Body {
  const { replica, replicaSeq } = header;
  if (outboxHash(db, replicaSeq) !== hash) {
    throw new TidemarkError(
      'store-behind',
      `The stream holds a segment ${replicaSeq} of replica ${replica} that this file did not write.`,
    );
  }
  return { replica, transactions: outbox.open(replicaSeq).transactions };
}

/** A segment is held to the clock that it declares, and never judged by this device's. */
function opened({ schema }: Session, { header, plaintext, seq }: VerifiedSegment): Body {
  const body = decodeBody(plaintext as Uint8Array, schema);
  for (const { localSeq, changes } of body.transactions) {
    if (localSeq > header.lastLocalSeq || changes.some(({ clock }) => clockMs(clock) > header.maxClockMs)) {
      throw new TidemarkError('segment', `Entry ${seq} holds a later clock or transaction than it declares.`);
    }
  }
  return body;
}
