import { createMergeableStore } from 'tinybase';
import { createWsSynchronizer } from 'tinybase/synchronizers/synchronizer-ws-client';
import WebSocket from 'ws';
import { toRecord } from '../../harness/tasks.ts';
import type { Open } from '../../side-by-side/client.ts';
import { openUpdateLog } from '../update-log.ts';
import { REQUEST_TIMEOUT_SECONDS } from './settings.ts';

export const open: Open = async ({ folder, url, mode, changed }) => {
  const log = openUpdateLog<string>(folder);
  const store = createMergeableStore();
  store.addDidFinishTransactionListener(() => {
    const changes = store.getTransactionMergeableChanges();
    const [[tables]] = changes;
    if (Object.keys(tables).length === 0) return;
    log.append(JSON.stringify(changes));
    changed();
  });
  const connect = () => new WebSocket(`${url.replace('http', 'ws')}/bench`);
  const synchronizer =
    mode === 'offline' ? undefined : await createWsSynchronizer(store, connect(), REQUEST_TIMEOUT_SECONDS);
  // On an empty store the first request has no answer, and waiting for it would take the whole timeout.
  void synchronizer?.startSync();

  return {
    insert: (batch) =>
      store.transaction(() => {
        for (const { id, ...cells } of batch.map(toRecord)) store.setRow('task', id as string, cells);
      }),
    setVersion: (id, version) => void store.setCell('task', id, 'version', version),
    count: () => store.getRowCount('task'),
    versionOf: (id) => store.getCell('task', id, 'version') as number | undefined,
    stored() {
      const copy = createMergeableStore();
      for (const changes of log.read()) copy.applyMergeableChanges(JSON.parse(changes));
      return Object.entries(copy.getTable('task')).map(([id, cells]) => ({ id, ...cells }));
    },
    async close() {
      await synchronizer?.destroy();
      log.close();
    },
  };
};
