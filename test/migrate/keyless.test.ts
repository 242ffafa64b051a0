// Migrations of a table whose rows only their values name.
import { describe, expect, test } from 'vitest';
import { lost, migrate, rebuild, useMemoryCluster } from './support.ts';

const cluster = useMemoryCluster();
const LOG = "CREATE TABLE log(what TEXT, who); INSERT INTO log VALUES ('a', 1), ('bb', 1), ('bb', 1), ('ccc', 2)";
const FILL = 'ALTER TABLE log ADD size INT; UPDATE log SET size = length(what)';
const rows = (peer) => peer.rows('SELECT * FROM log ORDER BY what');

test.each(['ALTER TABLE log ADD size INT', FILL, 'ALTER TABLE log DROP who'])(
  'rows that another replica deleted do not come back with %s',
  async (step) => {
    const [a, b] = await cluster.start(LOG);
    b.exec('DELETE FROM log WHERE rowid <= 2');
    await b.sync();
    for (const peer of [a, b]) await migrate(peer, step);
    await cluster.settle([a, b]);
    expect(rows(a).map(([what]) => what)).toEqual(['bb', 'ccc']);
    expect(lost(a)).toEqual([]);
  },
);

test('a column that each replica adds outside migrate doubles no row', async () => {
  const [a, b] = await cluster.start(LOG);
  for (const peer of [a, b]) peer.outside('ALTER TABLE log ADD size INT');
  await cluster.settle([a, b]);
  expect(rows(a)).toHaveLength(4);
});

test.each(['inside', 'outside'])('a column that gets another type %s migrate doubles no row', async (where) => {
  const [a, b] = await cluster.start(LOG);
  const step = rebuild('log', 'what TEXT, who TEXT');
  for (const peer of [a, b]) await (where === 'inside' ? migrate(peer, step) : peer.outside(step));
  await cluster.settle([a, b]);
  expect(rows(a).map(([, who]) => who)).toEqual(['1', '1', '1', '2']);
});

describe.each([false, true])('external: %s', (external) => {
  test.each(['sent', 'unsent'])("another replica's %s rows get their backfill when it migrates", async (how) => {
    const [a, b] = await cluster.start(LOG);
    b.exec("INSERT INTO log VALUES ('bb', 1), ('dddd', 3)");
    if (how === 'sent') await b.sync();
    for (const peer of [a, b]) await migrate(peer, FILL, { external });
    await cluster.settle([a, b]);
    expect(rows(a).map(([, , size]) => size)).toEqual([1, 2, 2, 2, 3, 4]);
    expect(lost(a)).toEqual([]);
  });
});

test("another replica's value in a dropped column is a conflict, and its row stays", async () => {
  const [a, b] = await cluster.start(LOG);
  b.exec("INSERT INTO log VALUES ('dddd', 3)");
  await b.sync();
  for (const peer of [a, b]) await migrate(peer, 'ALTER TABLE log DROP who');
  await cluster.settle([a, b]);
  expect(rows(a).flat()).toEqual(['a', 'bb', 'bb', 'ccc', 'dddd']);
  expect(lost(a)).toEqual([{ what: 'dddd', who: 3 }]);
});

test('with no journal, a change that goes on from a column which the store has just got takes effect', async () => {
  const [a, b] = await cluster.start(LOG);
  const [column, index] = ['ALTER TABLE log ADD code TEXT', 'CREATE UNIQUE INDEX by_code ON log(code)'];
  a.outside(column);
  await a.sync();
  b.outside(`${column}; ${index}`);
  await b.sync();
  a.outside(index);
  await cluster.settle([a, b]);
  expect(rows(a)).toHaveLength(4);
});
