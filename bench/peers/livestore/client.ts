import { basename } from 'node:path';
import { makeAdapter } from '@livestore/adapter-node';
import { createStorePromise, queryDb } from '@livestore/livestore';
import { makeWsSync } from '@livestore/sync-cf/client';
import { poll } from '../../harness/time.ts';
import type { Open } from '../../side-by-side/client.ts';
import { events, schema, task } from './schema.ts';

export const open: Open = async ({ folder, url, mode, changed }) => {
  const adapter = makeAdapter({
    storage: { type: 'fs', baseDirectory: folder },
    clientId: basename(folder),
    sync: mode === 'offline' ? undefined : { backend: makeWsSync({ url: url.replace('http', 'ws') }) },
  });
  const store = await createStorePromise({ schema, adapter, storeId: 'bench', disableDevtools: true });
  // A query that reads one row and never compares equal reports every write to the table at little cost.
  store.subscribe(queryDb(task.select('id').limit(1), { map: () => Math.random() }), () => queueMicrotask(changed));

  return {
    insert: (rows) => store.commit(events.inserted({ rows })),
    setVersion: (id, version) => store.commit(events.versioned({ id, version })),
    flush: () => poll(() => store.syncStatus().isSynced, 1),
    count: () => store.query(task.count()),
    versionOf: (id) => store.query(task.where({ id }))[0]?.version,
    stored: () => [...store.query(task.select())],
    close: () => store.shutdownPromise(),
  };
};
