// A write is logged in several rows, and what it sets off is logged between them. No part may end there.
import { expect, test } from 'vitest';
import { converge, later, useCluster } from '../support/cluster.ts';

const cluster = useCluster();

const ROWS = 'WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 300)';
const LONG_TEXT = "printf('%.*c', 8000 + i * 7919 % 4000, 'x')";
const TABLES = `CREATE TABLE page(id INTEGER PRIMARY KEY, body, seen);
  CREATE TABLE link(id INTEGER PRIMARY KEY, page INT REFERENCES page ON DELETE CASCADE)`;

test('a large REPLACE that cascades edits its rows, so a concurrent edit of another column stands', async () => {
  const [a, b] = await cluster.start(
    `${TABLES}; ${ROWS} INSERT INTO page(id) SELECT i FROM n; INSERT INTO link(page) SELECT page.id FROM page, json_each('[1,2,3]')`,
  );
  a.exec('UPDATE page SET seen = 1');
  await later();
  b.exec(`${ROWS} REPLACE INTO page(id, body) SELECT i, ${LONG_TEXT} FROM n`);
  await converge([a, b]);
  expect([a.rows('SELECT count(body), count(seen) FROM page'), a.store.conflicts().length]).toEqual([[[300, 300]], 0]);
});

test('the keys that a large insert supplies stay, though a BEFORE trigger writes in between', async () => {
  const [a, b] = await cluster.start(`${TABLES};
    CREATE TRIGGER noted BEFORE INSERT ON page WHEN NEW.body NOT NULL BEGIN INSERT INTO link(page) VALUES (NULL), (NULL); END`);
  a.exec(`${ROWS} INSERT INTO page(id) SELECT i FROM n`);
  await later();
  b.exec(`${ROWS} INSERT INTO page(id, body) SELECT i, ${LONG_TEXT} FROM n`);
  await converge([a, b]);
  expect(a.rows('SELECT count(*), count(body) FROM page')).toEqual([[300, 300]]);
});
