import { expect, test } from 'vitest';
import { converge, DRIVERS, useCluster } from '../support/cluster.ts';

const cluster = useCluster();

test('a process that catches up after a migration is not misled by another that has got further meanwhile', async () => {
  const [a, b] = await cluster.start('CREATE TABLE t(id INTEGER PRIMARY KEY, v)');
  b.exec("INSERT INTO t VALUES (0, 'before')");
  await converge([b, a]);
  for (const peer of [a, b]) await peer.store.migrate(() => peer.exec('ALTER TABLE t RENAME v TO w'));
  a.exec("INSERT INTO t VALUES (1, 'first')");
  await a.sync();
  await a.store.checkpoint();

  let overtake = async () => {
    await b.sync();
    b.exec("INSERT INTO t VALUES (2, 'meanwhile')");
    await b.sync();
  };
  const slow = await cluster.beside(b, {
    async fetch(url, init) {
      const response = await fetch(url, init);
      if (init.method === 'GET' && url.includes('checkpoint')) {
        const work = overtake;
        overtake = undefined;
        await work?.();
      }
      return response;
    },
  });
  await slow.sync();
  expect(overtake).toBeUndefined();
  await converge([b, a]);
  expect(a.rows('SELECT w FROM t').flat()).toEqual(['before', 'first', 'meanwhile']);
});

test.each(Object.keys(DRIVERS))("on %s, a tool's own error is thrown as it is", async (driver) => {
  const [a] = await cluster.start('CREATE TABLE t(id INTEGER PRIMARY KEY)', { size: 1, driver });
  const error = await a.store.migrate(() => a.exec('ALTER TABLE nope ADD x')).catch((thrown) => thrown);
  expect([error.kind, error.code, error.message]).toEqual([
    undefined,
    expect.stringMatching(/SQLITE_ERROR/),
    'no such table: nope',
  ]);
});

test('an open store can invite after another process has reseeded', async () => {
  const [a] = await cluster.start('CREATE TABLE t(id INTEGER PRIMARY KEY); INSERT INTO t VALUES (1)', { size: 1 });
  const other = await cluster.beside(a);
  await other.store.reseed({ apiKey: cluster.relay.apiKey });
  expect(await a.store.devices()).toHaveLength(1);
  expect((await cluster.join(a)).rows('SELECT id FROM t')).toEqual([[1]]);
});
