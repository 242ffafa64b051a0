import { expect, test } from 'vitest';
import { converge } from '../support/cluster.ts';
import { useShop } from './shop.ts';

const cluster = useShop();

test('a large transaction travels in parts, and stands or falls whole', async () => {
  const [a, b] = await cluster.start('CREATE TABLE t(id INTEGER PRIMARY KEY, v TEXT UNIQUE)');
  const fill = (prefix) =>
    `WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 45000) INSERT INTO t(v) SELECT '${prefix}' || i FROM n`;
  a.exec(fill('a'));
  await converge([a, b]);
  a.exec("INSERT INTO t(v) VALUES ('b44000')");
  b.exec(fill('b'));
  await converge([a, b]);
  expect(b.rows('SELECT count(*) FROM t')).toEqual([[45001]]);
  const [conflict, ...others] = b.store.conflicts();
  expect([conflict.changes.length, others]).toEqual([45000, []]);

  a.exec("DELETE FROM t WHERE v = 'b44000'");
  await a.store.retry(conflict.id);
  await converge([a, b]);
  expect([b.rows('SELECT count(*) FROM t'), b.store.conflicts()]).toEqual([[[90000]], []]);
});

test.each(['first', 'last'])(
  'a large transaction from below the horizon is set aside whole if its %s part breaks a foreign key',
  async (where) => {
    const [a, b] =
      await cluster.start(`CREATE TABLE parent(k TEXT PRIMARY KEY); CREATE TABLE bulk(k TEXT PRIMARY KEY, v);
      CREATE TABLE child(k TEXT PRIMARY KEY, parent REFERENCES parent); INSERT INTO parent VALUES ('p')`);
    const fill = "INSERT INTO bulk SELECT value, printf('%.*c', 1100000, 'x') FROM json_each('[1, 2, 3, 4]')";
    const remove = 'DELETE FROM parent';
    b.exec(`BEGIN; ${where === 'first' ? `${remove}; ${fill}` : `${fill}; ${remove}`}; COMMIT`);
    a.exec("INSERT INTO child VALUES ('c', 'p')");
    await cluster.compact(a);
    cluster.relay.policy.maxBytes = 0;
    await b.store.sync();
    cluster.relay.policy.maxBytes = 2 ** 40;
    expect([b.rows('SELECT k FROM parent'), b.rows('SELECT k FROM bulk')]).toEqual([[['p']], []]);
    await converge([b, a]);
    expect([a.rows('PRAGMA foreign_key_check'), a.rows('SELECT k FROM bulk')]).toEqual([[], []]);
    expect(a.store.conflicts().map(({ changes }) => changes.length)).toEqual([5]);
  },
);

test('an unsent large transaction is off the tables whole if a late part builds on one that is set aside', async () => {
  const [a, b] = await cluster.start(
    'CREATE TABLE seat(k TEXT PRIMARY KEY, n UNIQUE); CREATE TABLE bulk(k TEXT PRIMARY KEY, v)',
  );
  b.exec("INSERT INTO seat VALUES ('b', 1)");
  b.exec(`BEGIN; INSERT INTO bulk SELECT value, printf('%.*c', 1100000, 'x') FROM json_each('[1, 2, 3, 4]');
    UPDATE seat SET n = 2; COMMIT`);
  a.exec("INSERT INTO seat VALUES ('a', 1)");
  await a.sync();
  cluster.relay.policy.maxBytes = 0;
  await b.store.sync();
  cluster.relay.policy.maxBytes = 2 ** 40;
  expect([b.rows('SELECT k FROM seat'), b.rows('SELECT k FROM bulk')]).toEqual([[['a']], []]);
  await converge([b, a]);
  expect(a.store.conflicts().map(({ changes }) => changes.length)).toEqual([1, 5]);
});
