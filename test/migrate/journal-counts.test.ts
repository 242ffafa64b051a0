// Files that have run the same migrations need not have as many rows in their journals.
import { expect, test } from 'vitest';
import { converge } from '../support/cluster.ts';
import { useMemoryCluster } from './support.ts';

const cluster = useMemoryCluster();

const TABLES = `CREATE TABLE item(id INTEGER PRIMARY KEY, price);
  CREATE TABLE django_migrations(id INTEGER PRIMARY KEY, app, name, applied)`;
const entry = (name, app = 'shop') => `INSERT INTO django_migrations VALUES (NULL, '${app}', '${name}', random())`;
const SCHEMA = `${TABLES}; INSERT INTO item VALUES (1, 3); ${entry('first')}; ${entry('cents', 'blog')}`;
const TO_CENTS = `UPDATE item SET price = price * 100; ${entry('cents')}`;
const run = (peer, sql) => peer.store.migrate(() => peer.exec(`BEGIN; ${sql}; COMMIT`));
const prices = (peer) => peer.rows('SELECT price FROM item ORDER BY price').flat();
const OWN = { except: ['django_migrations'] };

test('a replica goes on after a backfill and a squash that it has run offline', async () => {
  const [a, b] = await cluster.start(SCHEMA);
  for (const sql of [TO_CENTS, `DELETE FROM django_migrations; ${entry('squashed')}`]) {
    for (const peer of [a, b]) await run(peer, sql);
    await a.sync();
  }
  await converge([b, a], OWN);
  expect(prices(b)).toEqual([300]);
});

test('a new installation that has run only the squashed migration joins with data', async () => {
  const [a] = await cluster.start(SCHEMA, { size: 1 });
  await run(a, `${TO_CENTS}; ${entry('squashed')}`);
  await a.sync();
  const b = cluster.peer();
  b.exec(`${TABLES}; ${entry('squashed')}; INSERT INTO item VALUES (2, 500)`);
  await converge([await cluster.join(a, b), a], OWN);
  expect(prices(a)).toEqual([300, 500]);
});

test('the row of a failed attempt on one replica stops another only until that has migrated', async () => {
  const [a, b] = await cluster.start(SCHEMA);
  await run(a, entry('cents'));
  await run(a, TO_CENTS);
  await a.sync();
  expect([(await b.store.sync()).pull.kind, prices(b)]).toEqual(['schema-ahead', [3]]);
  await run(b, TO_CENTS);
  await converge([b, a], OWN);
  expect(prices(b)).toEqual([300]);
});
