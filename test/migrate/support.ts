import { copyFileSync, rmSync } from 'node:fs';
import { expect } from 'vitest';
import { converge, dump, useCluster } from '../support/cluster.ts';
import { MemoryRelay } from '../support/memory-relay.ts';

export const NOTES = `CREATE TABLE note(id INTEGER PRIMARY KEY, text TEXT, mood TEXT, hits INT DEFAULT 0);
  INSERT INTO note(text, mood) VALUES ('one', 'calm'), ('two', 'glad')`;

/** A cluster on the memory relay. `notes()` starts replicas of {@link NOTES}. */
export function useMemoryCluster() {
  const relay = new MemoryRelay();
  relay.policy.retentionMs = 2 ** 40;
  const cluster = useCluster(() => Object.assign(relay, { close() {} }));
  const { peer } = cluster;
  return Object.assign(cluster, {
    peer: (options = {}) => peer({ fetch: relay.fetch, ...options }),
    notes: (options = {}) => cluster.start(NOTES, { counters: ['note.hits'], ...options }),
    /** Converges, then checks each replica and a joiner against the stream. */
    async settle(peers, options) {
      await converge(peers, options);
      const first = peers.find(({ store }) => store.recoveryCode) ?? peers[0];
      const joiner = await cluster.join(first);
      expect(dump(joiner.db, options)).toEqual(dump(first.db, options));
      expect(joiner.rows('PRAGMA user_version')).toEqual(first.rows('PRAGMA user_version'));
      for (const one of [...peers, joiner]) expect((await one.store.verify()).differences).toEqual([]);
      return joiner;
    },
  });
}

/** The SQL that a tool which keeps its place in `user_version` would run to get through `steps`. */
export function pending(peer, steps) {
  const left = [steps].flat().slice(peer.rows('PRAGMA user_version')[0][0]);
  return left.length === 0 ? '' : `BEGIN; ${left.join(';\n')}; PRAGMA user_version = ${[steps].flat().length}; COMMIT`;
}

export function migrate(peer, steps, options = {}) {
  return peer.store.migrate(() => peer[options.external ? 'outside' : 'exec'](pending(peer, steps)), options);
}

/** Syncs as 0.3.0 and earlier did, which took the rows of a migration that the file had not run. Streams hold what came of that. */
export async function syncPastMigrations(peer) {
  const [[version]] = peer.rows('PRAGMA user_version');
  const claim = (count) =>
    peer.exec(`PRAGMA user_version = ${count};
      UPDATE _tidemark_store SET definition = json_set(definition, '$.journal.userVersion', ${count})`);
  claim(1000);
  await peer.sync();
  claim(version);
}

/** The twelve-step rebuild that tools use for what ALTER TABLE cannot do. */
export function rebuild(table, columns, select = '*') {
  return `CREATE TABLE fresh(${columns}); INSERT INTO fresh SELECT ${select} FROM ${table};
    DROP TABLE ${table}; ALTER TABLE fresh RENAME TO ${table}`;
}

/** The values that the open conflicts keep. */
export const lost = (peer) => peer.store.conflicts().flatMap(({ changes }) => changes.map((change) => change.lost));

/** What can happen to `b` so that its chain cannot carry its next writes. `a` is the owner. */
export const mishapsOn = (cluster) => ({
  async 'was away past the retention'(a, b) {
    cluster.relay.policy.retentionMs = 0;
    for (let round = 0; round < 2; round++) {
      a.exec(`UPDATE note SET hits = hits + ${round ? -1 : 1} WHERE id = 2`);
      await a.sync();
      await a.store.checkpoint();
      await a.sync();
    }
    cluster.relay.policy.retentionMs = 2 ** 40;
    expect(a.store.status().cursor).toBeGreaterThan(b.store.status().cursor);
  },
  async 'was restored from a backup'(_, b) {
    await b.close();
    copyFileSync(b.path, `${b.path}.backup`);
    await b.reopen();
    for (const by of [1, -1]) b.exec(`UPDATE note SET hits = hits + ${by} WHERE id = 2`);
    await b.store.sync();
    await b.close();
    copyFileSync(`${b.path}.backup`, b.path);
    rmSync(`${b.path}-wal`, { force: true });
    await b.reopen();
  },
});
