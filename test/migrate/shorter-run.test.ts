// A file whose chain cannot carry its runs any more has stopped in the middle of a run that took effect, and then goes past it.
import { describe, expect, test } from 'vitest';
import { lost, migrate, mishapsOn, NOTES, useMemoryCluster } from './support.ts';

const cluster = useMemoryCluster();
const mishaps = mishapsOn(cluster);

describe.each(Object.keys(mishaps))('a file that %s', (mishap) => {
  describe.each(['syncs', 'stays offline'])('and %s between its runs', (between) => {
    async function race(tables, steps) {
      const [a, b] = await cluster.start(`${NOTES}; ${tables}`, { counters: ['note.hits'] });
      await mishaps[mishap](a, b);
      await migrate(a, steps.slice(0, 2));
      await a.sync();
      await migrate(b, steps.slice(0, 1));
      if (between === 'syncs') await b.store.sync();
      for (const peer of [b, a]) await migrate(peer, steps);
      await cluster.settle([b, a]);
      return a;
    }

    test.each([
      ['an assigned number', 'id INTEGER PRIMARY KEY', 'NULL'],
      ['no key', 'id', 'NULL'],
      ['a random key', 'id TEXT PRIMARY KEY', 'hex(randomblob(16))'],
    ])('keeps an earlier row with %s', async (_, column, key) => {
      const insert = (text) => `INSERT INTO item VALUES (${key}, '${text}', 'seed', 'plain')`;
      const a = await race(`CREATE TABLE item(${column}, text TEXT, kind TEXT, style TEXT)`, [
        insert('welcome'),
        'CREATE TABLE other(x)',
        insert('news'),
      ]);
      expect([a.rows('SELECT text FROM item ORDER BY 1').flat(), lost(a)]).toEqual([['news', 'welcome'], []]);
    });

    test('counts each migration once', async () => {
      const steps = [1, 10, 100].map((by) => `UPDATE note SET hits = hits + ${by}`);
      const a = await race('', steps);
      expect([a.rows('SELECT hits FROM note').flat(), lost(a)]).toEqual([[111, 111], []]);
    });
  });
});

test('a file that has to migrate further sends nothing meanwhile', async () => {
  const [a, b] = await cluster.notes();
  const steps = ["INSERT INTO note(text) VALUES ('welcome')", 'ALTER TABLE note DROP mood'];
  await mishaps['was restored from a backup'](a, b);
  await migrate(a, steps);
  await a.sync();
  await migrate(b, steps.slice(0, 1));
  const { cursor } = a.store.status();
  for (const peer of [b, b, a]) await peer.store.sync();
  expect(a.store.status().cursor).toBe(cursor);
  await migrate(b, steps);
  await cluster.settle([a, b]);
  expect([a.rows('SELECT text FROM note').flat(), lost(a)]).toEqual([['one', 'two', 'welcome'], []]);
});
