import { expect, test } from 'vitest';
import { converge, later } from '../support/cluster.ts';
import { useShop } from './shop.ts';

const shop = useShop();

test('a write that only the lost stream set aside is a conflict when a recovered write replaces it', async () => {
  const [a, b] = await shop.open();
  a.exec("INSERT INTO sale VALUES (7, 'parent', NULL)");
  await converge([a, b]);
  b.exec('DELETE FROM sale');
  await b.sync();
  a.exec("BEGIN; INSERT INTO line VALUES (7, 'orphan'); UPDATE stock SET label = 'refused'; COMMIT");
  const stop = new AbortController();
  await expect(a.store.sync({ signal: stop.signal, onProgress: () => stop.abort() })).rejects.toMatchObject({
    kind: 'aborted',
  });
  await b.sync();
  expect(b.store.conflicts()).toMatchObject([{ kind: 'set-aside' }]);
  await later();
  b.exec("UPDATE stock SET label = 'later'");
  shop.relay.restore();
  await shop.reseed(a);
  await converge([b, a]);
  expect(a.rows('SELECT label FROM stock')).toEqual([['later']]);
  expect(a.store.conflicts().flatMap(({ changes }) => changes.map(({ lost }) => lost))).toContainEqual({
    label: 'refused',
  });
});

test('a lost migration keeps the writes that its file had set aside and the reseed has taken', async () => {
  const [a, b] = await shop.start(`CREATE TABLE t(k TEXT PRIMARY KEY, u UNIQUE, v); CREATE TABLE spare(k);
    INSERT INTO t VALUES ('first', 0, 'old')`);
  b.exec("INSERT INTO t VALUES ('b', 1, NULL)");
  await b.sync();
  b.exec("DELETE FROM t WHERE k = 'b'");
  a.exec("BEGIN; INSERT INTO t VALUES ('a', 1, NULL); UPDATE t SET v = 'new' WHERE k = 'first'; COMMIT");
  a.options.fetch = (url, init) =>
    url.includes('/entries?') && init.method === 'GET'
      ? Promise.reject(new Error('down'))
      : shop.relay.fetch(url, init);
  await a.reopen();
  await a.store.sync();
  await b.store.migrate(() => b.exec('DROP TABLE spare'));
  await b.sync();
  expect(b.store.conflicts()).toMatchObject([{ kind: 'set-aside' }]);
  shop.relay.restore();
  a.options.fetch = shop.relay.fetch;
  await a.reopen();
  await shop.reseed(a);
  await b.sync();
  await a.store.migrate(() => a.exec('DROP TABLE spare'));
  await converge([a, b]);
  expect(a.rows('SELECT k, v FROM t ORDER BY k')).toEqual([
    ['a', null],
    ['first', 'new'],
  ]);
});
