/**
 * A relay that has lost data gets the store back from the replicas. An owner starts a new stream from its own state.
 * Each replica then sends what it holds beyond that, and takes the result.
 */
import { TidemarkError } from '../../protocol/errors.ts';
import { findOrigin } from '../apply/ledger.ts';
import type { Engine } from '../replica/engine.ts';
import { type Enrolled, membershipOf, readEnrolled, readState, updateEnrolled } from '../replica/state.ts';
import { isAdditive, shapeOf } from '../schema/shape.ts';
import { nextToSend } from '../seal/outbox.ts';
import type { Member } from '../stream/index.ts';
import { type CallOptions, transferOptions } from '../sync/link.ts';
import { absorb } from './absorb.ts';
import { alignNumbers } from './align-numbers.ts';
import { LostWrites } from './lost-writes.ts';
import { type Mirror, withMirror } from './mirror.ts';
import { settleOn } from './reconcile.ts';
import type { Recovery } from './recovery.ts';
import { Reissuer } from './reissuer.ts';
import { Twin } from './twin.ts';
import { dropUnsent, isTwins, sequenceUnsent, withCopy } from './working-copy.ts';

const MAX_TRIES = 10;

export interface ReseedOptions extends CallOptions {
  apiKey?: string;
  ticket?: string;
}

/** Replaces the store on the relay with this file's state. */
export async function reseed(engine: Engine, { apiKey, ticket, ...options }: ReseedOptions): Promise<void> {
  const { definition, store } = readEnrolled(engine.db) as Enrolled;
  if (definition.layout !== store.layout || readState(engine.db).schema !== 'current') {
    throw new TidemarkError(
      'schema-ahead',
      'This file is not on the schema that the store had, so it lacks some of its data.',
      {
        hint: 'Reseed from a replica that is.',
      },
    );
  }
  await withCopy(engine, options, async (copy) => {
    copy.replica.write(sequenceUnsent);
    // The new stream counts from 1 again, and all of this comes before it.
    copy.db.exec(`
      UPDATE _tidemark_history SET seq = 1, otherSeq = 0, bornSeq = min(bornSeq, 1), diedSeq = min(diedSeq, 1),
        cells = iif(cells IS NULL, NULL, (SELECT json_group_array(json_set(value, '$[3]', 1)) FROM json_each(cells)));
      UPDATE _tidemark_conflict SET seq = 1, basis = 1, settledSeq = min(settledSeq, 1);
      UPDATE _tidemark_birth SET seq = 1;
      DELETE FROM _tidemark_staged`);
    updateEnrolled(copy.db, { store: { ...store, rebuiltSeq: 0 } });
    const path = copy.cut();
    const { signal } = options;
    const { member, cursor } = await engine.member.reseed({ apiKey, ticket, signal });
    await member.putCheckpoint(path, cursor, transferOptions(options, 'upload'));
  });
}

/** Brings the file onto the stream that `member` belongs to, which an owner has reseeded. */
export async function followReseed(engine: Engine, member: Member, options: CallOptions, tries = 1): Promise<void> {
  const { definition } = readEnrolled(engine.db) as Enrolled;
  if (engine.replica.schemaChanges.length > 0 || readState(engine.db).schema !== 'current') {
    return absorb(engine, { ...options, member, doubtful: true });
  }
  const outcome = await withMirror(engine, { ...options, member, from: 'newest' }, async (mirror) => {
    await mirror.follow();
    if (!isAdditive(shapeOf((readEnrolled(mirror.db) as Enrolled).store), shapeOf(definition))) return 'other-schema';
    return withCopy(engine, options, (copy) => recover(engine, mirror, copy, options));
  });
  if (outcome === 'other-schema') await absorb(engine, { ...options, member, doubtful: false });
  if (outcome !== 'head-moved') return;
  // Another replica may have brought back the same writes meanwhile.
  if (tries === MAX_TRIES) throw new TidemarkError('head-moved', 'The stream kept moving while writes were recovered.');
  return followReseed(engine, member, options, tries + 1);
}

async function recover(
  engine: Engine,
  mirror: Mirror,
  copy: Mirror,
  { signal }: CallOptions,
): Promise<'done' | 'head-moved'> {
  const { replica, localSeq, membership } = readState(copy.db);
  // Another process on the file has been quicker.
  if (membership === membershipOf(mirror.member)) return 'done';
  const head = findOrigin(mirror.db, replica);
  const evidence = copy.replica.write((session) => {
    // A twin's transactions have the same ids as this file's, so its clock is all that tells which may be in the stream.
    const forked = isTwins(session, head);
    (forked ? dropUnsent : sequenceUnsent)(session);
    const twin = new Twin(replica, session.names, []);
    return { replica, twin, compacted: forked ? head : undefined, sentUpto: forked ? 0 : localSeq };
  });
  const refusal = await sendLostWrites(mirror, copy);
  if (refusal?.kind === 'head-moved') return refusal.kind;
  if (refusal) throw refusal;
  await settleOn(engine, mirror, evidence, { signal });
  return 'done';
}

/** As one segment, which the relay takes only if the stream still ends where the mirror does. */
async function sendLostWrites(mirror: Mirror, copy: Mirror): Promise<TidemarkError | undefined> {
  const { transport, signal } = mirror.link;
  mirror.replica.write((session) => {
    copy.replica.write((held) => alignNumbers(held, session));
    const lost = new LostWrites(session, copy, mirror.member.horizon);
    if (lost.origins.length === 0 && lost.conflicts.length === 0) return;
    const reissuer = new Reissuer(session);
    const { taken, sealable, asides } = reissuer.offer(lost.changes);
    const recovery: Recovery = {
      origins: lost.origins.map(({ id: _, ...origin }) => origin),
      writes: taken.map((change, index) => [index, lost.writes.get(change) ?? []]),
    };
    session.seal([
      { ...sealable, recovery },
      ...asides,
      ...lost.settled.map((settles) => ({ tag: 0, captures: [], settles })),
      ...lost.conflicts.map(({ changes, reason }) => reissuer.aside(changes, reason)),
    ]);
  });
  const segment = nextToSend(mirror.db, 0);
  return segment && (await transport.append([segment.bytes], { ifHead: mirror.cursor.seq, signal })).refusal;
}
