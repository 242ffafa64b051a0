import { expect, test } from 'vitest';
import { converge, useCluster } from '../support/cluster.ts';

const cluster = useCluster();

const upTo = (count) => `WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ${count})`;

test('a delete that cascades to a table without a key takes few parts, since each costs a pass over it', async () => {
  const [a, b] = await cluster.start(`CREATE TABLE post(id INTEGER PRIMARY KEY);
    CREATE TABLE tag(post INT REFERENCES post ON DELETE CASCADE, name); CREATE INDEX by_post ON tag(post);
    ${upTo(11_000)} INSERT INTO post SELECT i FROM n; INSERT INTO tag SELECT id, 'old' FROM post`);
  a.exec('DELETE FROM post WHERE id > 1');
  expect((await a.sync()).push.segments).toBe(2);
  await converge([a, b]);
  expect(b.rows('SELECT * FROM tag')).toEqual([[1, 'old']]);
});
