/**
 * A relay that has lost data gets the store back from the replicas. An owner starts a new stream from its own state.
 * Each replica then sends what it holds beyond that, and takes the result.
 */
import type { ErrorKind } from '../../protocol/errors.ts';
import { setBirthsSince } from '../apply/births.ts';
import { History } from '../apply/history.ts';
import type { Engine } from '../replica/engine.ts';
import { addMembers, membershipOf, updateEnrolled } from '../replica/state.ts';
import { type CallOptions, transferOptions } from '../sync/link.ts';
import { GAP_MARK, markGaps, UNCAPTURED_MARK } from './gaps.ts';
import { recordOffline } from './record-offline.ts';
import { sequenceUnsent } from './sequence-unsent.ts';
import { withCopy } from './working-copy.ts';

export interface ReseedOptions extends CallOptions {
  apiKey?: string;
  ticket?: string;
}

/** What a relay answers that has lost the store's stream, or holds a segment that nobody gets past. */
export const CALLS_FOR_RESEED: ErrorKind[] = ['relay-rolled-back', 'no-such-store', 'segment', 'below-floor'];

/** Makes the file `engine.member`'s as it is. It cannot sync until the store is reseeded. */
export async function changeDevice(engine: Engine, options: CallOptions): Promise<void> {
  const { db, member } = engine;
  engine.rejoining = true;
  await engine.transact((state) => {
    addMembers(db, member.membership());
    updateEnrolled(db, { relay: member.relay, deviceId: member.deviceId });
    state.membership = membershipOf(member);
  }, options);
  engine.rejoining = false;
}

/** Replaces the store on the relay with this file's state. */
export async function reseed(engine: Engine, { apiKey, ticket, ...options }: ReseedOptions): Promise<void> {
  await recordOffline(engine, options);
  await withCopy(engine, options, async (copy) => {
    const { db } = copy;
    const { gaps, unrecorded } = sequenceUnsent(copy);
    // The gaps of an earlier reseed have had a retention to be filled.
    db.run('DELETE FROM _tidemark_history WHERE mark GLOB ? AND seq <= ?', [`${GAP_MARK}*`, engine.member.horizon]);
    markGaps(new History(db), gaps, 1);
    markGaps(new History(db), unrecorded, 1, UNCAPTURED_MARK);
    // The new stream counts from 1 again, and all of this comes before it.
    db.exec(`
      UPDATE _tidemark_history SET seq = 1, otherSeq = 0, bornSeq = min(bornSeq, 1), diedSeq = min(diedSeq, 1),
        cells = iif(cells IS NULL, NULL, (SELECT json_group_array(json_set(value, '$[3]', 1)) FROM json_each(cells)));
      UPDATE _tidemark_conflict SET seq = 1, basis = 1, settledSeq = min(settledSeq, 1);
      UPDATE _tidemark_birth SET seq = 1;
      UPDATE _tidemark_born SET bornSeq = 1, diedSeq = min(diedSeq, 1);
      UPDATE _tidemark_link SET seq = min(seq, 1);
      DELETE FROM _tidemark_staged`);
    setBirthsSince(db, 0);
    const rewrites = copy.store.rewrites?.map((rewrite) => ({ ...rewrite, seq: 1 }));
    updateEnrolled(db, { store: { ...copy.store, rebuiltSeq: 0, basis: 1, rewrites } });
    const path = await copy.cut();
    const { signal } = options;
    const { member, cursor } = await engine.member.reseed({ apiKey, ticket, signal });
    await member.putCheckpoint(path, cursor, transferOptions(options, 'upload'));
  });
  // The migration that it was waiting for went with the old stream.
  await engine.transact((state) => {
    if (state.schema === 'behind') state.schema = 'migrated';
  }, options);
}
