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

test.each([
  ['inserted, then edited', "INSERT INTO item(name) VALUES ('new')", "UPDATE item SET stock = 7 WHERE name = 'new'"],
  ['inserted, then deleted', "INSERT INTO item(name) VALUES ('new')", "DELETE FROM item WHERE name = 'new'"],
  ['deleted, then inserted', 'DELETE FROM item WHERE id = 1', "INSERT INTO item VALUES (1, 'again', 2)"],
  ['counted twice', 'UPDATE item SET stock = stock + 1', 'UPDATE item SET stock = stock + 10'],
  ['edited and put back', "UPDATE item SET name = 'other'", "UPDATE item SET name = 'old'"],
  ['inserted without a key, then deleted', 'INSERT INTO visit VALUES (1), (1)', 'DELETE FROM visit WHERE rowid = 1'],
])('a retry repeats a large transaction whose row was %s in another part', async (_, first, last) => {
  const [a, b] = await cluster.start(
    `CREATE TABLE item(id INTEGER PRIMARY KEY, name, stock INT DEFAULT 0); INSERT INTO item VALUES (1, 'old', 5);
    CREATE TABLE visit(day); CREATE TABLE photo(id INTEGER PRIMARY KEY, name UNIQUE, bytes)`,
    { counters: ['item.stock'] },
  );
  const rows = (peer) => ['item', 'visit'].map((table) => peer.rows(`SELECT * FROM ${table}`));
  a.exec('INSERT INTO photo(name) VALUES (1)');
  await a.sync();
  b.exec(
    `BEGIN; ${first}; ${upTo(30)} INSERT INTO photo(name, bytes) SELECT i, zeroblob(100000) FROM n; ${last}; COMMIT`,
  );
  const written = rows(b);
  await b.sync();
  b.exec('DELETE FROM photo');
  await b.store.retry(b.store.conflicts()[0].id);
  for (const peer of [b, a]) await peer.sync();
  expect([rows(a), rows(b), a.store.conflicts()]).toEqual([written, written, []]);
});

test('a REPLACE that cascades to many rows is not parted from the row that it displaces', async () => {
  const [a, b] = await cluster.start(`CREATE TABLE post(k TEXT PRIMARY KEY, title, likes);
    CREATE TABLE tag(id INTEGER PRIMARY KEY, post REFERENCES post ON DELETE CASCADE, padding); CREATE INDEX by_post ON tag(post);
    ${upTo(40)} INSERT INTO post SELECT 'p' || i, 'old', 0 FROM n;
    ${upTo(70)} INSERT INTO tag(post, padding) SELECT k, printf('%.1000c', 'x') FROM post, n`);
  a.exec('UPDATE post SET likes = 1');
  await a.sync();
  b.exec(`${upTo(40)} REPLACE INTO post SELECT 'p' || i, 'new', 0 FROM n`);
  expect((await b.sync()).push.segments).toBeGreaterThan(5);
  await converge([b, a]);
  expect([a.rows('SELECT DISTINCT title, likes FROM post'), a.store.conflicts()]).toEqual([[['new', 1]], []]);
});
