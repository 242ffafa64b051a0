import WebSocket from 'ws';
import YProvider from 'y-partyserver/provider';
import * as Y from 'yjs';
import { COLUMNS } from '../../harness/tasks.ts';
import type { Open } from '../../side-by-side/client.ts';
import { openUpdateLog } from '../update-log.ts';

class UncompressedSocket extends WebSocket {
  constructor(url: string) {
    super(url, { perMessageDeflate: false });
  }
}

/** A map for each row, so that edits of different columns merge, as they do in the other tools. */
const tasksOf = (doc: Y.Doc) => doc.getMap<Y.Map<string | number>>('task');

export const open: Open = async ({ folder, url, variant, mode, changed }) => {
  const log = openUpdateLog<Uint8Array>(folder);
  const doc = new Y.Doc();
  const tasks = tasksOf(doc);
  doc.on('update', (update) => {
    log.append(update);
    changed();
  });
  const WebSocketPolyfill = (variant === 'uncompressed' ? UncompressedSocket : WebSocket) as never;
  const options = { party: 'rooms', WebSocketPolyfill, disableBc: true };
  const provider = mode === 'offline' ? undefined : new YProvider(new URL(url).host, 'bench', doc, options);
  if (provider) await new Promise((resolve) => provider.once('synced', resolve));

  return {
    insert: (batch) =>
      doc.transact(() => {
        for (const [id, ...values] of batch)
          tasks.set(id, new Y.Map<string | number>(values.map((value, i) => [COLUMNS[i + 1], value])));
      }),
    setVersion: (id, version) => void tasks.get(id)?.set('version', version),
    count: () => tasks.size,
    versionOf: (id) => tasks.get(id)?.get('version') as number | undefined,
    stored() {
      const copy = new Y.Doc();
      for (const update of log.read()) Y.applyUpdate(copy, update);
      return [...tasksOf(copy)].map(([id, row]) => ({ id, ...row.toJSON() }));
    },
    close() {
      provider?.destroy();
      log.close();
    },
  };
};
