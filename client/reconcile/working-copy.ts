import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { findOrigin, type Origin } from '../apply/ledger.ts';
import { lastLogId } from '../capture/log.ts';
import { withScratch } from '../checkpoint/scratch.ts';
import type { Engine } from '../replica/engine.ts';
import type { Session } from '../replica/session.ts';
import { listOutbox, outboxHash } from '../seal/outbox.ts';
import type { CallOptions } from '../sync/link.ts';
import { receiveUnsent } from './expected.ts';
import { Mirror, openMirrorFile } from './mirror.ts';

/** Runs `work` on a scratch copy of the file, taken when all its writes are sealed. */
export function withCopy<T>(engine: Engine, options: CallOptions, work: (copy: Mirror) => Promise<T>): Promise<T> {
  return withScratch(engine.db.path, async (folder) => {
    const path = join(folder, 'copy');
    for (; ; rmSync(path)) {
      await engine.afterSealing(() => {}, options);
      await engine.environment.whenFree(() => engine.db.run('VACUUM INTO ?', [path]), options.signal);
      const db = openMirrorFile(engine, path);
      try {
        // The copy and the file would each seal a write that slipped in, and might not agree on its id.
        if (lastLogId(db) === 0n) return await work(new Mirror(engine, db, engine.member, folder, options));
      } finally {
        db.close();
      }
    }
  });
}

/** True if `head`, which a stream has of this file's replica id, was written by another copy of the file. */
export function isTwins({ db }: Session, head: Origin | undefined): boolean {
  if (!head) return false;
  const echoedUpto = findOrigin(db, head.replica)?.replicaSeq ?? 0;
  return head.replicaSeq > echoedUpto && outboxHash(db, head.replicaSeq) !== head.hash;
}

/** Counts the copy's unsent writes as sequenced, which gives them a history. */
export function sequenceUnsent(session: Session): void {
  Object.assign(session.state, { renew: 0, schema: 'current' });
  // The first parts of a large transaction stay in the outbox after their echoes.
  const echoedUpto = findOrigin(session.db, session.state.replica)?.replicaSeq ?? 0;
  for (const { replicaSeq } of listOutbox(session.db))
    if (replicaSeq > echoedUpto) receiveUnsent(session, session.outbox, replicaSeq);
}

/** Leaves the copy with the stream's state alone. */
export function dropUnsent({ rebase, pendings, outbox }: Session): void {
  rebase.rewindAll();
  for (const pending of [...pendings.values()]) pendings.remove(pending);
  outbox.removeUpto(Infinity);
}
