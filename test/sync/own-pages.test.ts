import { copyFileSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { open } from '../../client/index.ts';
import { PAGE_BYTES } from '../../protocol/limits.ts';
import { inMemory } from '../stream/fallible-relay.ts';
import { converge, DRIVERS, dump, useCluster } from '../support/cluster.ts';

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

async function startFallible() {
  const { relay } = fallible;
  const a = fallible.peer({ fetch: relay.fetch });
  a.exec(TABLE);
  await fallible.create(a);
  const [b, seen] = await watched(fallible, a, relay.fetch);
  return { relay, a, b, seen };
}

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

test.each([1, 4])("a backlog of %i times the size lands behind another replica's write", async (times) => {
  const [a] = await cluster.start(TABLE, { size: 1 });
  const [b] = await watched(cluster, a);
  a.exec("INSERT INTO t(v) VALUES ('before')");
  await a.sync();
  for (let i = 0; i < times; i++) writeBacklog(b);
  await b.sync();
  expect(b.store.status().unsent).toBe(0);
  await converge([a, b]);
  expect(b.rows("SELECT id FROM t WHERE v = 'before'")).toEqual([[1]]);
});

test('a backlog that the relay loses before the read stays unsent, and goes out again', async () => {
  const { relay, a, b, seen } = await startFallible();
  writeBacklog(b);
  seen.beforeRead = await relay.backUp();
  await b.sync();
  expect(b.store.status().unsent).toBe(TRANSACTIONS * 2);
  await converge([b, a]);
  expect(a.rows('SELECT count(*) FROM t')).toEqual([[TRANSACTIONS * 2]]);
});

test("a backlog behind a full page of another's writes is not taken from the outbox once the relay has lost it", async () => {
  const { relay, a, b, seen } = await startFallible();
  for (let i = 0; i < 2; i++) {
    a.exec(`INSERT INTO t(v) VALUES (randomblob(${PAGE_BYTES / 2}))`);
    await a.sync();
  }
  const putBack = await relay.backUp();
  writeBacklog(b);
  seen.beforeRead = async () => {
    await putBack();
    a.exec('INSERT INTO t(v) VALUES (NULL)');
    await a.sync();
  };
  await b.sync();
  await converge([b, a]);
  expect(a.rows('SELECT count(v) FROM t')).toEqual([[TRANSACTIONS * 2 + 2]]);
});

describe('a backlog counts once', () => {
  async function start() {
    const [a] = await cluster.start(TABLE, { size: 1 });
    const [b, seen] = await watched(cluster, a);
    for (let i = 0; i < 2; i++) writeBacklog(b);
    return { a, b, seen };
  }

  async function expectOnce(...peers) {
    await converge(peers);
    expect(peers[0].rows('SELECT count(*) FROM t')).toEqual([[TRANSACTIONS * 4]]);
    expect((await peers[0].store.verify()).count).toBe(0);
  }

  test('when another process on the file syncs at the same time', async () => {
    const { a, b, seen } = await start();
    const db = DRIVERS[b.driver](b.path);
    const other = await open(db, { keys: b.options.keys });
    let report: Promise<unknown> | undefined;
    seen.beforeRead = () => {
      report = other.sync();
    };
    await b.sync();
    expect(await report).toMatchObject({ pull: { status: 'done' } });
    await other.close();
    db.close();
    await expectOnce(b, a);
  });

  test('when its sync is aborted among the echoes', async () => {
    const { a, b } = await start();
    const aborter = new AbortController();
    const onProgress = ({ phase }) => phase === 'pull' && aborter.abort();
    await expect(b.store.sync({ signal: aborter.signal, onProgress })).rejects.toMatchObject({ kind: 'aborted' });
    expect(b.store.status().unsent).toBeGreaterThan(0);
    await expectOnce(b, a);
  });

  test('when a copy of the file has sent it first', async () => {
    const { a, b } = await start();
    await b.store.migrate(() => {});
    const copy = cluster.peer({ keys: b.options.keys });
    copy.db.close();
    b.exec('PRAGMA wal_checkpoint(TRUNCATE)');
    copyFileSync(b.path, copy.path);
    copy.connect();
    await copy.open();
    await expectOnce(copy, b, a);
  });

  test('when it has to be packed again under a new key', async () => {
    const { a, b } = await start();
    await b.store.migrate(() => {});
    const leaver = await cluster.join(a);
    await a.store.revoke(leaver.store.status().device);
    await expectOnce(b, a);
  });
});

test.each(Object.keys(DRIVERS))('on %s, the echo of a transaction in parts keeps its values', async (driver) => {
  const [a] = await cluster.start(TABLE, { size: 1, driver });
  const [b, seen] = await watched(cluster, a);
  b.exec(`WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 40)
    INSERT INTO t(v) SELECT CAST(randomblob(50000) || zeroblob(250000) AS BLOB) FROM n`);
  const written = dump(b.db);
  expect((await b.sync()).push.segments).toBeGreaterThan(1);
  expect(seen.bytes).toBeLessThan(2000);
  await converge([b, a]);
  expect(dump(a.db)).toEqual(written);
});
