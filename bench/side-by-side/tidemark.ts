import { closeSync, fsyncSync, openSync } from 'node:fs';
import { create, join } from 'tidemark';
import { taskTable } from '../harness/tasks.ts';
import { poll } from '../harness/time.ts';
import type { Open } from './client.ts';
import { openFile, sqlClient } from './plain.ts';

export const open: Open = async (opening) => {
  const { url: relay, apiKey, invitation, home: keys, mode, changed } = opening;
  const db = openFile(opening);
  if (!invitation) db.exec(taskTable());
  const store = await (invitation ? join(db, invitation, { keys }) : create(db, { relay, apiKey, keys }));
  store.on('change', changed);
  if (mode === 'live') {
    store.live();
    await poll(() => store.status().connection.state === 'connected');
  }
  const client = sqlClient(db);
  return {
    ...client,
    persist() {
      // SQLite keeps no lock on the WAL itself, so this file may be opened.
      const wal = openSync(`${opening.folder}/app.db-wal`, 'r+');
      fsyncSync(wal);
      closeSync(wal);
    },
    invite: () => store.invite(),
    checkpoint: () => store.checkpoint(),
    close: () => store.close().then(client.close),
  };
};
