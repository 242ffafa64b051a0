import { join as joinPath } from 'node:path';
import { create, join, type Store } from 'tidemark';
import { type Database, openDatabase } from '../harness/sqlite.ts';
import { taskTable } from '../harness/tasks.ts';
import { poll } from '../harness/time.ts';
import type { Open } from './client.ts';
import { openFile, sqlClient } from './plain.ts';

export const open: Open = async (opening) => {
  const { url: relay, apiKey, invitation, home: keys, mode, changed } = opening;
  const createFrom = (db: Database) => create(db, { relay, apiKey, keys });
  const db = openFile(opening);
  if (!invitation) db.exec(taskTable());
  const store = await (invitation ? join(db, invitation, { keys }) : createFrom(db));
  store.on('change', changed);
  if (mode === 'live') {
    store.live();
    await poll(() => store.status().connection.state === 'connected');
  }
  const client = sqlClient(db);
  let inviter = store;

  /** A release that cannot write a later checkpoint is measured on the first one of a store with the same rows. */
  async function checkpoint(): Promise<void> {
    const capable = store as Store & { checkpoint?(): Promise<unknown> };
    if (capable.checkpoint) return void (await capable.checkpoint());
    const copy = openDatabase(joinPath(keys, 'copy.db'));
    copy.exec(taskTable());
    await sqlClient(copy).insert((await client.stored()).map(Object.values) as never);
    inviter = await createFrom(copy);
  }

  return {
    ...client,
    invite: () => inviter.invite(),
    checkpoint,
    close: () => store.close().then(client.close),
  };
};
