import { startRelay } from 'tidemark/testing';
import { DRIVERS, type Driver } from '../harness/sqlite.ts';
import { type Server, startWorker } from '../harness/workerd.ts';
import { startTurso } from '../peers/turso/server.ts';

export interface Contender {
  name: string;
  kind: 'plain' | 'tidemark' | 'peer';
  /** Exports `open`. */
  module: URL;
  variant?: string;
  /** True if the application's data is in SQL tables. */
  sql: boolean;
  serve?(data: string): Promise<Server>;
  /** Where its setup differs from the others'. */
  note?: string;
}

export const PEERS = ['yjs', 'turso', 'tinybase', 'livestore'] as const;
export type Peer = (typeof PEERS)[number];

const here = (path: string) => new URL(path, import.meta.url);

function peer(name: Peer, sql: boolean, note: string): Contender {
  const durableObjects = { ROOMS: { className: 'Room', useSQLite: true } };
  const serve = (data: string) => startWorker(here(`../peers/${name}/worker.ts`), data, { durableObjects });
  return { name, kind: 'peer', module: here(`../peers/${name}/client.ts`), sql, serve, note };
}

const YJS = peer('yjs', false, 'Clients and server append each update to SQLite. Its socket compresses.');

const BY_PEER: Record<Peer, Contender[]> = {
  // Compression costs Yjs time and saves it bytes, so it runs both ways, and the better counts in each measure.
  yjs: [YJS, { ...YJS, name: 'yjs (uncompressed)', variant: 'uncompressed', note: undefined }],
  turso: [{ ...peer('turso', true, 'It pushes after each commit, and pulls in a loop.'), serve: startTurso }],
  tinybase: [
    peer('tinybase', false, 'Clients append changes to SQLite, since its own persister rewrites the whole store.'),
  ],
  livestore: [peer('livestore', true, 'One event per transaction. Its Node adapter never syncs the disk.')],
};

export const plainName = (driver: string | undefined) => `plain (${driver})`;

export function contenders(peers: readonly Peer[], drivers: readonly Driver[] = DRIVERS): Contender[] {
  const ours = drivers.flatMap((variant): Contender[] => [
    { name: plainName(variant), kind: 'plain', module: here('plain.ts'), variant, sql: true },
    {
      name: `tidemark (${variant})`,
      kind: 'tidemark',
      module: here('tidemark.ts'),
      variant,
      sql: true,
      serve: (data) => startRelay({ data }),
      note: 'An arrival is visible before it is flushed. Replicate and join include the flush; latency does not.',
    },
  ]);
  return [...ours, ...peers.flatMap((name) => BY_PEER[name])];
}
