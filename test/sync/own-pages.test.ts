import { expect, test } from 'vitest';
import { inMemory } from '../stream/fallible-relay.ts';
import { converge, DRIVERS, useCluster } from '../support/cluster.ts';

const TABLE = 'CREATE TABLE t(id INTEGER PRIMARY KEY, v)';
const TRANSACTIONS = 6;

function writeBacklog(peer) {
  for (let i = 0; i < TRANSACTIONS; i++) peer.exec('INSERT INTO t(v) VALUES (randomblob(250000)), (zeroblob(600000))');
}

/** A replica whose reads are counted, and that runs `beforeRead` ahead of its next one. */
async function watched(cluster, owner, send = fetch) {
  const seen = { bytes: 0, beforeRead: undefined };
  const peer = cluster.peer({
    driver: owner.driver,
    async fetch(url, init) {
      if (init.method !== 'GET' || !url.includes('hash=')) return send(url, init);
      const { beforeRead } = seen;
      seen.beforeRead = undefined;
      await beforeRead?.();
      const response = await send(url, init);
      seen.bytes += (await response.clone().arrayBuffer()).byteLength;
      return response;
    },
  });
  await cluster.join(owner, peer);
  seen.bytes = 0;
  return [peer, seen];
}

const cluster = useCluster();
const fallible = useCluster(inMemory);

test.each(Object.keys(DRIVERS))(
  'on %s, a backlog is not downloaded by its sender, and what follows it is',
  async (driver) => {
    const [a] = await cluster.start(TABLE, { size: 1, driver });
    const [b, seen] = await watched(cluster, a);
    writeBacklog(b);
    a.exec("INSERT INTO t(v) VALUES ('after')");
    seen.beforeRead = () => a.sync();
    expect((await b.sync()).pull.transactions).toBe(1);
    expect(b.store.status().unsent).toBe(0);
    expect(seen.bytes).toBeGreaterThan(0);
    expect(seen.bytes).toBeLessThan(2000);
    await converge([a, b]);
    expect(b.rows("SELECT id FROM t WHERE v = 'after'")).toEqual([[TRANSACTIONS * 2 + 1]]);
    expect((await b.store.verify()).count).toBe(0);
  },
);

test("a backlog that lands behind another replica's write is read from the relay", async () => {
  const [a] = await cluster.start(TABLE, { size: 1 });
  const [b] = await watched(cluster, a);
  a.exec("INSERT INTO t(v) VALUES ('before')");
  await a.sync();
  writeBacklog(b);
  await b.sync();
  expect(b.store.status().unsent).toBe(0);
  await converge([a, b]);
  expect(b.rows("SELECT id FROM t WHERE v = 'before'")).toEqual([[1]]);
});

test('a backlog that the relay loses before the read stays unsent, and goes out again', async () => {
  const { relay } = fallible;
  const a = fallible.peer({ fetch: relay.fetch });
  a.exec(TABLE);
  await fallible.create(a);
  const [b, seen] = await watched(fallible, a, relay.fetch);
  writeBacklog(b);
  seen.beforeRead = await relay.backUp();
  await b.sync();
  expect(b.store.status().unsent).toBe(TRANSACTIONS * 2);
  await converge([b, a]);
  expect(a.rows('SELECT count(*) FROM t')).toEqual([[TRANSACTIONS * 2]]);
});
