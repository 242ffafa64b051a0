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

test('a rewind takes off the copies of rows without a key that each part has inserted, and no others', async () => {
  const [a, b] = await cluster.start(`CREATE TABLE post(id INTEGER PRIMARY KEY, day, body); CREATE TABLE log(day);
    CREATE TRIGGER logged AFTER INSERT ON post BEGIN INSERT INTO log VALUES (NEW.day); END; INSERT INTO log VALUES (0), (1)`);
  a.exec('INSERT INTO post(day) VALUES (0)');
  await a.sync();
  b.exec(`${upTo(600)} INSERT INTO post(day, body) SELECT i % 3, printf('%.4000c', 'x') FROM n`);
  await converge([b, a]);
  expect(b.rows('SELECT count(*) FROM log GROUP BY day').flat()).toEqual([202, 201, 200]);
});
