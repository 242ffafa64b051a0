import { expect, test } from 'vitest';
import { converge, useCluster } from '../support/cluster.ts';

const cluster = useCluster();
const SCHEMA = `CREATE TABLE t(id INT PRIMARY KEY, v, u UNIQUE); INSERT INTO t VALUES (1, 0, 1), (2, 0, 2), (3, 0, 3);
  CREATE TABLE seen(id); CREATE TRIGGER watch AFTER UPDATE ON t BEGIN INSERT INTO seen VALUES (NEW.id); END`;
const start = () => cluster.start(SCHEMA, { local: ['seen'] });

test('a clash on one row leaves the transaction’s other edits in place', async () => {
  const [a, b] = await start();
  a.exec("UPDATE t SET v = 'a' WHERE id = 1");
  b.exec("UPDATE t SET v = 'b'; DELETE FROM seen");
  await converge([a, b], { except: ['seen'] });
  expect(b.rows('SELECT DISTINCT id FROM seen')).toEqual([[1]]);
  expect(a.rows('SELECT v FROM t WHERE id > 1').flat()).toEqual(['b', 'b']);
});

test('the edits that were kept in place go too when their transaction is set aside', async () => {
  const [a, b] = await start();
  a.exec('UPDATE t SET u = 9 WHERE id = 1');
  b.exec(
    "BEGIN; UPDATE t SET v = 'b' WHERE id = 3; UPDATE t SET u = 9 WHERE id = 2; COMMIT; UPDATE t SET v = v || '!' WHERE id = 3",
  );
  await converge([a, b], { except: ['seen'] });
  expect(b.rows('SELECT v, u FROM t')).toEqual([
    [0, 9],
    [0, 2],
    [0, 3],
  ]);
  expect(b.store.conflicts().map(({ kind }) => kind)).toEqual(['set-aside', 'set-aside']);
});
