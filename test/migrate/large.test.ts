// Backfills that travel in parts.
import { describe, expect, test } from 'vitest';
import { Author } from '../support/author.ts';
import { lost, migrate, mishapsOn, NOTES, pending, syncPastMigrations, useMemoryCluster } from './support.ts';

const cluster = useMemoryCluster();
const ROWS = 600;
/** Wide enough for a change of every row to take several parts. */
const PAD = "printf('%.5000c', 'x')";
const UPTO = `WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ${ROWS})`;
const ITEMS = `${NOTES};
  CREATE TABLE item(id INTEGER PRIMARY KEY, body TEXT, rank INT UNIQUE, next INT REFERENCES item, n INT DEFAULT 0);
  ${UPTO} INSERT INTO item(body, rank) SELECT ${PAD}, i FROM n`;
const REWRITE = "UPDATE item SET body = 'new ' || body, n = n + 10";
const STEPS = {
  additive: `ALTER TABLE item ADD size INT; ${REWRITE}`,
  other: `ALTER TABLE note DROP mood; ${REWRITE}`,
};

const start = () => cluster.start(ITEMS, { counters: ['item.n', 'note.hits'] });
const segments = (peer) => peer.rows('SELECT count(*) FROM _tidemark_outbox')[0][0];
const summary = (peer) => peer.rows("SELECT sum(body GLOB 'new x*'), sum(n) FROM item")[0];

describe.each(Object.keys(STEPS))('with an %s schema change', (kind) => {
  test('a large backfill goes in parts, and counts once', async () => {
    const [a, b] = await start();
    b.exec('UPDATE item SET n = n + 1 WHERE id = 500');
    await b.sync();
    await migrate(a, STEPS[kind]);
    expect(segments(a)).toBeGreaterThan(3);
    await a.sync();
    expect([(await b.store.sync()).pull.kind, summary(b)]).toEqual(['schema-ahead', [0, 1]]);
    await migrate(b, STEPS[kind]);
    await cluster.settle([b, a]);
    expect(summary(b)).toEqual([ROWS, ROWS * 10 + 1]);
    expect([lost(a), a.rows('SELECT * FROM _tidemark_staged')]).toEqual([[], []]);
  });

  test.each(Object.keys(mishapsOn(cluster)))('a file that %s sends all the parts', async (mishap) => {
    const [a, b] = await start();
    await mishapsOn(cluster)[mishap](a, b);
    await migrate(b, STEPS[kind]);
    await b.sync();
    expect(summary(b)).toEqual([ROWS, ROWS * 10]);
    await migrate(a, STEPS[kind]);
    await cluster.settle([a, b]);
    expect(summary(a)).toEqual([ROWS, ROWS * 10]);
  });
});

test('of two runs whose parts alternate in the stream, one counts', async () => {
  const [a, b] = await start();
  for (const peer of [a, b]) await migrate(peer, STEPS.other);
  const half = a.rows('SELECT bytes FROM _tidemark_outbox LIMIT 2').flat();
  await (await Author.beside(a)).member.http().append(half);
  await cluster.settle([b, a]);
  expect(summary(a)).toEqual([ROWS, ROWS * 10]);
});

test('unique values can move from a row in a later part to one in an earlier', async () => {
  const [a, b] = await start();
  const step = `${REWRITE}; UPDATE item SET rank = -rank WHERE id IN (1, 599); UPDATE item SET rank = 600 + rank WHERE rank < 0;
    DELETE FROM item WHERE id = 600; UPDATE item SET rank = 600 WHERE id = 2; UPDATE item SET rank = 2 WHERE id = 300`;
  await migrate(a, step);
  expect(segments(a)).toBeGreaterThan(3);
  for (const peer of [a, b]) await syncPastMigrations(peer);
  expect(b.rows('SELECT rank FROM item WHERE id IN (1, 2, 300, 599) ORDER BY id').flat()).toEqual([599, 600, 2, 1]);
  expect(lost(b)).toEqual([]);
});

test.each(['in step', 'restored'])('an early row follows a new one that is renumbered, on a file %s', async (how) => {
  const [a, b] = await start();
  if (how === 'restored') await mishapsOn(cluster)['was restored from a backup'](a, b);
  a.exec("INSERT INTO item(body) VALUES ('other')");
  await a.sync();
  await migrate(
    b,
    `${REWRITE}; INSERT INTO item(body) VALUES ('seed'); UPDATE item SET next = last_insert_rowid() WHERE id = 1`,
  );
  for (const peer of [b, a]) await syncPastMigrations(peer);
  expect(a.rows('SELECT b.body FROM item AS a JOIN item AS b ON b.id = a.next')).toEqual([['seed']]);
});

test('a backfill that one row refuses is set aside whole', async () => {
  const [a, b] = await start();
  b.exec('UPDATE item SET rank = 1000 WHERE id = 1');
  await b.sync();
  await migrate(a, `${REWRITE}; UPDATE item SET rank = 1000 WHERE id = 599`);
  for (const peer of [a, b]) await syncPastMigrations(peer);
  expect(summary(b)).toEqual([0, 0]);
  expect(b.store.conflicts().map(({ changes }) => changes.length)).toEqual([ROWS]);
});

test("what the store lacks of an external tool's parts is one conflict", async () => {
  const [a, b] = await start();
  await migrate(a, STEPS.other);
  const writes = "UPDATE item SET n = n + 1 WHERE id IN (1, 599); INSERT INTO item(body) VALUES ('mine')";
  await b.store.migrate(() => b.outside(`${pending(b, STEPS.other)}; ${writes}`), { external: true });
  await cluster.settle([a, b]);
  const [conflict, ...others] = a.store.conflicts();
  expect([conflict.changes.length, others]).toEqual([3, []]);
  await a.store.retry(conflict.id);
  await cluster.settle([a, b]);
  expect([summary(b), b.rows('SELECT count(*) FROM item')]).toEqual([[ROWS, ROWS * 10 + 2], [[ROWS + 1]]]);
});

test('a large change outside follows a large migration that is still unsent', async () => {
  const [a, b] = await start();
  await migrate(a, STEPS.other);
  const outside = `CREATE TABLE copy(id INTEGER PRIMARY KEY, body TEXT)`;
  a.outside(`${outside}; INSERT INTO copy SELECT id, body FROM item`);
  await a.sync();
  await migrate(b, STEPS.other);
  b.outside(outside);
  await cluster.settle([a, b]);
  expect([summary(b), b.rows('SELECT count(*) FROM copy')]).toEqual([[ROWS, ROWS * 10], [[ROWS]]]);
});
