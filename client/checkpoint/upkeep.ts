/** Replicas keep the relay's storage in step with the live data: any writes checkpoints, and an owner moves the horizon. */
import { join } from 'node:path';
import { TidemarkError } from '../../protocol/errors.ts';
import { withMirror } from '../reconcile/mirror.ts';
import type { Engine } from '../replica/engine.ts';
import { readState } from '../replica/state.ts';
import { type CallOptions, transferOptions } from '../sync/link.ts';
import { findFault } from './audit.ts';
import { cutCheckpoint } from './cut.ts';
import { withScratch } from './scratch.ts';

const MIN_BACKLOG_BYTES = 1 << 20;

/** How many times over a checkpoint has been earned: past this, replaying the backlog takes longer than loading the file. */
export function checkpointDebt({ db }: Engine): number {
  const { backlog } = readState(db);
  if (backlog < MIN_BACKLOG_BYTES) return 0;
  return (
    backlog /
    Math.max(MIN_BACKLOG_BYTES, (db.pragma('page_count') - db.pragma('freelist_count')) * db.pragma('page_size'))
  );
}

/**
 * Writes a checkpoint from the file's own rows if these are the stream's. Otherwise, with `insist`, it rebuilds the
 * stream's state first. Returns its `seq`.
 */
export async function writeCheckpoint(
  engine: Engine,
  insist: boolean,
  options: CallOptions,
): Promise<number | undefined> {
  const { db, member, replica } = engine;
  let seq = await withScratch(db.path, async (folder) => {
    const path = join(folder, 'checkpoint');
    const cursor =
      replica.schemaChanges.length === 0 ? await cutCheckpoint(db, replica.schema, path, options) : undefined;
    if (cursor) await member.putCheckpoint(path, cursor, transferOptions(options, 'upload'));
    return cursor?.seq;
  });
  if (seq === undefined && insist) {
    seq = await withMirror(engine, { ...options, from: 'newest' }, async (mirror) => {
      await mirror.follow();
      await mirror.publish();
      return mirror.cursor.seq;
    });
  }
  const checkpointSeq = seq;
  if (checkpointSeq !== undefined)
    await engine.transact((state) => void Object.assign(state, { checkpointSeq, backlog: 0 }), options);
  return seq;
}

/** Lets the relay drop all below the checkpoint at `seq`, but only if what it would drop rebuilds that very checkpoint. */
export function moveHorizon(engine: Engine, seq: number, options: CallOptions): Promise<void> {
  return withMirror(engine, { ...options, from: 'oldest' }, async (mirror) => {
    if (mirror.startSeq > seq) return;
    await mirror.follow(seq);
    const fault = await findFault(mirror, options);
    if (fault === undefined) return engine.member.moveHorizon(seq, options);

    // Joiners take the newest checkpoint, so a right one has to come after it. Any entry makes room for that.
    await engine.member.retireReplica(readState(mirror.db).replica, options);
    await mirror.follow();
    await mirror.publish();
    await engine.transact((state) => void Object.assign(state, { rejectedSeq: seq }), options);
    throw new TidemarkError(
      'bad-checkpoint',
      `The checkpoint at ${seq} differs from the stream in ${fault}. A right one has replaced it.`,
      {
        hint: 'Run `tidemark verify --repair` on each replica.',
      },
    );
  });
}
