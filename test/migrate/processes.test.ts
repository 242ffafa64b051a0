import { expect, test } from 'vitest';
import { converge, useCluster } from '../support/cluster.ts';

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
  const slow = cluster.peer();
  await slow.close();
  slow.path = b.path;
  slow.options = {
    ...b.options,
    async fetch(url, init) {
      const response = await fetch(url, init);
      if (init.method === 'GET' && url.includes('checkpoint')) {
        const work = overtake;
        overtake = undefined;
        await work?.();
      }
      return response;
    },
  };
  await slow.reopen();
  await slow.sync();
  expect(overtake).toBeUndefined();
  await converge([b, a]);
  expect(a.rows('SELECT w FROM t').flat()).toEqual(['before', 'first', 'meanwhile']);
});
