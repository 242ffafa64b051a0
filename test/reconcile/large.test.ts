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
