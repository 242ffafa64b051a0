/** Replicas keep the relay's storage in step with the live data: any writes checkpoints, and an owner moves the horizon. */
import { hash } from 'node:crypto';
import { join } from 'node:path';
import { TidemarkError } from '../../protocol/errors.ts';
import { type View, ViewReader, viewOf, withLive } from '../reconcile/diff.ts';
import { type Mirror, withMirror } from '../reconcile/mirror.ts';
import type { Engine } from '../replica/engine.ts';
import { type Enrolled, readEnrolled, readState } from '../replica/state.ts';
import type { Table } from '../schema/table.ts';
import type { Connection } from '../sqlite/connection.ts';
import { exactText } from '../sqlite/value.ts';
import { type CallOptions, transferOptions } from '../sync/link.ts';
import { cutCheckpoint } from './cut.ts';
import type { About } from './file.ts';
import { withScratch } from './scratch.ts';

const MIN_BACKLOG_BYTES = 1 << 20;

/** What must agree besides the rows. The rest of a conflict, and a history's cells, go by each file's order of columns. */
const BOOKKEEPING = [
  '* FROM {}._tidemark_origin',
  '* FROM {}._tidemark_top',
  '* FROM {}._tidemark_birth',
  'id, seq, kind, settledSeq FROM {}._tidemark_conflict',
  'mark, seq, origin, otherSeq, bornSeq, bornClock, birth, diedSeq FROM {}._tidemark_history',
  'origin, basis, plaintext FROM {}._tidemark_staged',
];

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
    const cursor = replica.schemaChanges.length === 0 ? cutCheckpoint(db, replica.schema, path) : undefined;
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
    const path = join(mirror.folder, 'candidate');
    const cursor = await mirror.member.getCheckpoint(path, { ...transferOptions(options, 'download'), seq });
    const fault =
      cursor.hash === mirror.cursor.hash ? withLive(mirror.db, path, () => findFault(mirror)) : 'its cursor';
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

function findFault({ db, replica }: Mirror): string | undefined {
  const { definition } = JSON.parse((db.get('SELECT json FROM live.about') as { json: string }).json) as About;
  if (definition.layout !== (readEnrolled(db) as Enrolled).store.layout) return 'its schema';
  for (const table of replica.schema.tables) {
    const view = viewOf('main', table);
    if (digestOf(db, table, view) !== digestOf(db, table, { ...view, from: `live.t${table.id}` }))
      return `the table ${table.name}`;
  }
  const differs = (query: string, a: string, b: string) =>
    db.get(`SELECT ${query.replace('{}', a)} EXCEPT SELECT ${query.replace('{}', b)} LIMIT 1`);
  return BOOKKEEPING.some((query) => differs(query, 'main', 'live') || differs(query, 'live', 'main'))
    ? 'its bookkeeping'
    : undefined;
}

/** The sum of the rows' hashes, which depends on no order and needs no index. */
function digestOf(db: Connection, table: Table, view: View): bigint {
  let sum = 0n;
  for (const row of new ViewReader(db, table, view).rows()) sum += BigInt(`0x${hash('sha256', exactText(row))}`);
  return sum;
}
