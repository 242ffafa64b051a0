// Another program writes to a column or table that the running tool has just added.
import { describe, expect, test } from 'vitest';
import { lost, pending, useMemoryCluster } from './support.ts';

const cluster = useMemoryCluster();
const STEP = `ALTER TABLE note ADD size INT; UPDATE note SET size = length(text);
  CREATE TABLE tag(name TEXT PRIMARY KEY, color TEXT); INSERT INTO tag VALUES ('seed', 'grey')`;
const size = (value) => `UPDATE note SET size = ${value} WHERE id = 1`;
const tag = (color) => `INSERT INTO tag VALUES ('new', '${color}')`;

describe.each([false, true])('external: %s', (external) => {
  const migrate = (peer, steps, write) =>
    peer.store.migrate(
      () => {
        peer[external ? 'outside' : 'exec'](pending(peer, steps));
        if (write) peer.outside(write);
      },
      { external },
    );

  describe.each(['first', 'second'])('its replica syncs %s', (order) => {
    const settle = (a, b) => cluster.settle(order === 'first' ? [a, b] : [b, a]);

    test.each([
      ['an edit', size(77), size(99), { size: 77 }],
      ['a delete', size(77), 'DELETE FROM note WHERE id = 1', { size: 77 }],
      ['an insert of the same key', tag('red'), tag('blue'), { color: 'red' }],
    ])('its write is a conflict if it gives way to %s', async (_, write, rival, value) => {
      const [a, b] = await cluster.notes();
      await migrate(a, STEP, write);
      await migrate(b, STEP);
      b.exec(rival);
      await settle(a, b);
      expect(lost(a)).toMatchObject([value]);
    });

    test('what only the tool wrote gives way with no conflict', async () => {
      const [a, b] = await cluster.notes();
      b.exec("DELETE FROM note WHERE id = 2; UPDATE note SET text = 'edited'");
      for (const peer of [a, b]) await migrate(peer, STEP);
      b.exec(`${size(99)}; UPDATE tag SET color = 'blue'`);
      await settle(a, b);
      expect([a.rows('SELECT size, color FROM note, tag'), lost(a)]).toEqual([[[99, 'blue']], []]);
    });
  });

  test("its write is a conflict if it gives way to a longer run's backfill", async () => {
    const [a, b] = await cluster.notes();
    const steps = [STEP, 'ALTER TABLE note ADD more INT'];
    await migrate(a, STEP, size(77));
    await a.sync();
    await migrate(b, steps);
    await b.sync();
    await migrate(a, steps);
    await cluster.settle([a, b]);
    expect(lost(a)).toEqual([{ size: 77 }]);
  });

  test.each([
    ["deletes the tool's row", 'DELETE FROM tag', null, 'SELECT * FROM tag', []],
    ["clears the tool's value", size('NULL'), { size: null }, 'SELECT size FROM note', [[null], [3]]],
  ])('a write that %s is a conflict if its migration is void', async (_, write, value, query, rows) => {
    const [a, b] = await cluster.notes();
    await migrate(a, STEP);
    await migrate(b, STEP, write);
    await cluster.settle([a, b]);
    expect(lost(a)).toEqual([value]);
    await a.store.retry(a.store.conflicts()[0].id);
    expect(a.rows(query)).toEqual(rows);
  });

  test.each(['before', 'after'])(
    'its write to a row without a key is a conflict if a delete arrives %s it',
    async (when) => {
      const [a, b] = await cluster.start("CREATE TABLE log(what TEXT); INSERT INTO log VALUES ('a'), ('b')");
      const step = 'ALTER TABLE log ADD size INT';
      await migrate(a, step, "UPDATE log SET size = 77 WHERE what = 'a'");
      b.exec("DELETE FROM log WHERE what = 'a'");
      await (when === 'before' ? b : a).sync();
      await migrate(b, step);
      await cluster.settle([a, b]);
      expect([a.rows('SELECT what FROM log'), lost(a)]).toEqual([[['b']], [{ what: 'a', size: 77 }]]);
    },
  );
});
