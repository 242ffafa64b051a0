/**
 * A relay that has lost data gets the store back from the replicas. An owner starts a new stream from its own state.
 * Each replica then sends what it holds beyond that, and takes the result.
 */
import { join } from 'node:path';
import { TidemarkError } from '../../protocol/errors.ts';
import { receive } from '../apply/receive.ts';
import { withScratch } from '../checkpoint/scratch.ts';
import type { Engine } from '../replica/engine.ts';
import { type Enrolled, readEnrolled, readState, updateEnrolled } from '../replica/state.ts';
import { isAdditive, shapeOf } from '../schema/shape.ts';
import { listOutbox, nextToSend } from '../seal/outbox.ts';
import type { Member } from '../stream/index.ts';
import { type CallOptions, transferOptions } from '../sync/link.ts';
import { absorb } from './absorb.ts';
import { LostWrites } from './lost-writes.ts';
import { Mirror, openMirrorFile, withMirror } from './mirror.ts';
import { settleOn } from './reconcile.ts';
import type { Recovery } from './recovery.ts';
import { Reissuer } from './reissuer.ts';
import { Twin } from './twin.ts';

const MAX_TRIES = 10;

export interface ReseedOptions extends CallOptions {
  apiKey?: string;
  ticket?: string;
}

/** Runs `work` on a copy of the file in which its unsent writes count as sequenced, and so have a history. */
async function withCopy<T>(engine: Engine, options: CallOptions, work: (copy: Mirror) => Promise<T>): Promise<T> {
  await engine.afterSealing(() => {}, options);
  return withScratch(engine.db.path, async (folder) => {
    const path = join(folder, 'copy');
    engine.db.run('VACUUM INTO ?', [path]);
    const db = openMirrorFile(engine, path);
    try {
      const copy = new Mirror(engine, db, engine.member, folder, options);
      copy.replica.write((session) => {
        session.sealAll();
        Object.assign(session.state, { renew: 0, schema: 'current' });
        for (const { replicaSeq } of listOutbox(db)) {
          const seq = session.state.seq + 1;
          const entry = {
            type: 'segment' as const,
            seq,
            cursor: { seq, hash: '' },
            ...session.outbox.unpack(replicaSeq),
          };
          const { refusal } = receive(session, [entry]);
          if (refusal) throw refusal;
        }
      });
      return await work(copy);
    } finally {
      db.close();
    }
  });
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
export async function followReseed(engine: Engine, member: Member, options: CallOptions): Promise<void> {
  const { definition } = readEnrolled(engine.db) as Enrolled;
  if (engine.replica.schemaChanges.length > 0 || readState(engine.db).schema !== 'current') {
    return absorb(engine, { ...options, member, doubtful: true });
  }
  await withCopy(engine, options, async (copy) => {
    for (let tries = 1; ; tries++) {
      const done = await withMirror(engine, { ...options, member, from: 'newest' }, async (mirror) => {
        await mirror.follow();
        if (!isAdditive(shapeOf((readEnrolled(mirror.db) as Enrolled).store), shapeOf(definition)))
          return 'other-schema';
        const refusal = await sendLostWrites(mirror, copy);
        // Another replica may have brought back the same writes meanwhile.
        if (refusal?.kind === 'head-moved' && tries < MAX_TRIES) return 'again';
        if (refusal) throw refusal;
        const { replica, localSeq } = readState(copy.db);
        const twin = copy.replica.write(({ names }) => new Twin(replica, names, []));
        await settleOn(engine, mirror, { twin, compacted: undefined, sentUpto: localSeq }, { signal: options.signal });
        return 'done';
      });
      if (done === 'other-schema') return absorb(engine, { ...options, member, doubtful: false });
      if (done === 'done') return;
    }
  });
}

/** As one segment, which the relay takes only if the stream still ends where the mirror does. */
async function sendLostWrites(mirror: Mirror, copy: Mirror): Promise<TidemarkError | undefined> {
  const { transport, signal } = mirror.link;
  mirror.replica.write((session) => {
    const lost = new LostWrites(session, copy);
    if (lost.origins.length === 0) return;
    const reissuer = new Reissuer(session);
    const { taken, sealable, asides } = reissuer.offer(lost.changes);
    const recovery: Recovery = {
      origins: lost.origins.map(({ id: _, ...origin }) => origin),
      writes: taken.map((change, index) => [index, lost.writes.get(change) ?? []]),
    };
    session.seal([
      { ...sealable, recovery },
      ...asides,
      ...lost.conflicts.map(({ changes, reason }) => reissuer.aside(changes, reason)),
    ]);
  });
  const segment = nextToSend(mirror.db, 0);
  return segment && (await transport.append([segment.bytes], { ifHead: mirror.cursor.seq, signal })).refusal;
}
