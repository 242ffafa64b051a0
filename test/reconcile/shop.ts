// A shop whose every sale is an assigned key, a child, a keyless row and a counter's change, so that a write that is
// lost, repeated or misplaced shows.
import { copyFileSync, rmSync } from 'node:fs';
import { beforeEach, expect, vi } from 'vitest';
import { converge, useCluster } from '../support/cluster.ts';
import { MemoryRelay } from '../support/memory-relay.ts';

export const SCHEMA = `
  CREATE TABLE sale(id INTEGER PRIMARY KEY, who TEXT, note TEXT);
  CREATE TABLE line(sale INTEGER REFERENCES sale ON DELETE CASCADE, who TEXT, PRIMARY KEY (sale, who));
  CREATE TABLE event(who TEXT);
  CREATE TABLE stock(item TEXT PRIMARY KEY, qty INT, label TEXT);
  INSERT INTO stock VALUES ('nut', 100, 'old')`;

export const sale = (who) => `BEGIN;
  INSERT INTO sale(who) VALUES ('${who}'); INSERT INTO line VALUES (last_insert_rowid(), '${who}');
  INSERT INTO event VALUES ('${who}'); UPDATE stock SET qty = qty - 1 WHERE item = 'nut'; COMMIT;`;
export const sell = (peer, who) => peer.exec(sale(who));
export const refund = (peer, who) =>
  peer.exec(`BEGIN; DELETE FROM sale WHERE who = '${who}'; DELETE FROM event WHERE who = '${who}';
    UPDATE stock SET qty = qty + 1 WHERE item = 'nut'; COMMIT`);

/** Seals without sending. */
export const seal = (peer) => peer.store.migrate(() => {});

export function expectSales(peer, names) {
  const sorted = names.toSorted();
  expect(peer.rows('SELECT who FROM sale ORDER BY who').flat()).toEqual(sorted);
  expect(peer.rows('SELECT who FROM event ORDER BY who').flat()).toEqual(sorted);
  expect(peer.rows('SELECT line.who, sale.who AS parent FROM line LEFT JOIN sale ON id = sale ORDER BY 1')).toEqual(
    sorted.map((who) => [who, who]),
  );
  expect(peer.rows("SELECT qty FROM stock WHERE item = 'nut'")).toEqual([[100 - names.length]]);
}

/** Syncs in this order. All then hold just these sales and conflicts, and verify finds nothing. */
export async function expectSettled(peers, names, conflicts = []) {
  await converge(peers);
  expect(peers[0].store.conflicts()).toMatchObject(conflicts);
  expectSales(peers[0], names);
  for (const peer of peers) expect((await peer.store.verify()).differences).toEqual([]);
}

export const eventually = (check) => vi.waitFor(check, { timeout: 20_000, interval: 25 });

/** Copies the file as `cp` does, at a moment when all of it is in the main file. */
export function backUp(peer, path = `${peer.path}.backup`) {
  peer.exec('PRAGMA wal_checkpoint(TRUNCATE)');
  copyFileSync(peer.path, path);
  return path;
}

export async function restore(peer, backup, { sameInode = true } = {}) {
  await peer.close();
  if (!sameInode) rmSync(peer.path);
  copyFileSync(backup, peer.path);
  await peer.reopen();
}

/** On the relay that `relayIn` starts, or else on one in memory. */
export function useShop(relayIn) {
  const memory = new MemoryRelay();
  const cluster = useCluster(relayIn ?? (() => Object.assign(memory, { close() {} })));
  const { peer } = cluster;
  if (!relayIn) {
    cluster.peer = (options) => peer({ fetch: memory.fetch, ...options });
    beforeEach(() => void Object.assign(memory.policy, { retentionMs: 2 ** 40, maxBytes: 2 ** 40 }));
  }
  return Object.assign(cluster, {
    open: (size = 2, options = {}) => cluster.start(SCHEMA, { size, counters: ['stock.qty'], ...options }),
    /** A copy of the file, not yet opened. */
    copyOf(original, options = { keys: original.options.keys }) {
      const copy = cluster.peer(options);
      copy.db.close();
      backUp(original, copy.path);
      copy.connect();
      return copy;
    },
    /** Lets the relay drop all that the owner has seen. */
    async compact(owner) {
      memory.policy.retentionMs = 0;
      await owner.store.checkpoint();
      for (let i = 0; i < 2; i++) expect((await owner.sync()).upkeep).toBeUndefined();
      memory.policy.retentionMs = 2 ** 40;
    },
    reseed: (owner) => owner.store.reseed({ apiKey: cluster.relay.apiKey }),
  });
}
