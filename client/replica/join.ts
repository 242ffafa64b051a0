/** The ways in which a file gets the store's state, once its device is a member. */
import { rmSync } from 'node:fs';
import type { Cursor } from '../../protocol/cursor.ts';
import { TidemarkError } from '../../protocol/errors.ts';
import { Restorer } from '../checkpoint/restore.ts';
import { downloadPath } from '../checkpoint/scratch.ts';
import { recordOnRejoin } from '../migrate/outside.ts';
import { absorb } from '../reconcile/absorb.ts';
import { followReseed } from '../reconcile/follow-reseed.ts';
import { withMirror } from '../reconcile/mirror.ts';
import { reconcile } from '../reconcile/reconcile.ts';
import { isOurs, listObjects } from '../schema/objects.ts';
import { hasUnsequenced } from '../seal/outbox.ts';
import type { Connection } from '../sqlite/connection.ts';
import { quote } from '../sqlite/sql.ts';
import type { DownloadOptions } from '../stream/index.ts';
import { type CallOptions, transferOptions } from '../sync/link.ts';
import { Puller } from '../sync/pull.ts';
import { needsUpkeep } from '../sync/synchronize.ts';
import type { Engine } from './engine.ts';
import { beginReplica, uninstall } from './install.ts';
import { enrolledOf, readEnrolled, readState } from './state.ts';

export type FillOptions = CallOptions & Pick<DownloadOptions, 'manifest'>;

export function isBlank(db: Connection): boolean {
  return (
    !readEnrolled(db)?.finished && listObjects(db).every((object) => isOurs(object) || isOurs({ name: object.table }))
  );
}

/** Resolves with true if that leaves nothing to sync. */
export async function fillReplica(engine: Engine, { manifest, ...options }: FillOptions): Promise<boolean> {
  const { db, member, environment } = engine;
  const restore = (path: string, cursor: Cursor, makeRoom: () => boolean) =>
    environment.whenFree(
      () =>
        Restorer.into(db, path, (restorer) => {
          if (!makeRoom())
            throw new TidemarkError('locked', `${db.path} was written while it joined.`, { hint: 'Join again.' });
          uninstall(db);
          beginReplica(db, restorer.restore(), restorer.about, member, cursor, engine.replicaOptions.newId());
        }),
      options.signal,
    );
  if (!(await environment.whenFree(() => isBlank(db)))) {
    await environment.useWal();
    await absorb(engine, { ...options, doubtful: false });
    return false;
  }

  const path = downloadPath(db.path);
  const cursor = await member.getCheckpoint(path, { ...transferOptions(options, 'download'), manifest });
  await restore(path, cursor, () => isBlank(db));
  rmSync(path, { force: true });
  await environment.useWal();
  const puller = new Puller(engine.link(member.http(readState(db).replica), options));
  const failure = await puller.pull().catch((error) => error);
  if (failure !== undefined) engine.ignoreRefusal(failure);
  const { definition, store } = enrolledOf(db);
  if (!['schema-ahead', 'schema-changed'].includes(failure?.kind) && store.lineage.length === definition.lineage.length)
    return failure === undefined && !hasUnsequenced(db) && !needsUpkeep(engine, puller);

  // The store has migrated since its checkpoint, and a new file should have today's schema.
  await withMirror(engine, { ...options, from: 'newest' }, async (mirror) => {
    await mirror.follow();
    await restore(await mirror.cut(), mirror.cursor, () => {
      if (hasUnsequenced(db)) return false;
      uninstall(db);
      for (const { type, name } of listObjects(db)) db.exec(`DROP ${type} IF EXISTS main.${quote(name)}`);
      return true;
    });
  });
  return false;
}

/** The file was a replica of another device. `engine.member` is the new one. */
export async function rejoin(engine: Engine, options: CallOptions): Promise<void> {
  const { db, member, environment } = engine;
  await environment.useWal();
  engine.rejoining = true;
  const reseeded = !readState(db).membership.endsWith(` ${member.generation}`);
  if (reseeded) await followReseed(engine, member, options);
  else if (await recordOnRejoin(engine, options)) await reconcile(engine, { ...options, quick: false, heir: true });
  else await absorb(engine, { ...options, doubtful: true });
  engine.rejoining = false;
}
