// Migrations that fail, are killed, or have company.
import { spawnSync } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { describe, expect, test } from 'vitest';
import { DRIVERS } from '../support/cluster.ts';
import { lost, migrate, pending, rebuild, useMemoryCluster } from './support.ts';

const cluster = useMemoryCluster();
const BACKFILL = 'ALTER TABLE note ADD COLUMN size INT; UPDATE note SET size = length(text), hits = hits + 10';
const REBUILD = rebuild(
  'note',
  'id INTEGER PRIMARY KEY, text TEXT, mood TEXT, hits INT DEFAULT 0, size INT',
  'id, text, mood, hits + 10, length(text)',
);
const WRITES = "INSERT INTO note(text) VALUES ('three'); UPDATE note SET hits = hits + 1, mood = 'busy' WHERE id = 1";

test.each(
  Object.keys(DRIVERS).flatMap((driver) => [
    [driver, false],
    [driver, true],
  ]),
)('on %s, external: %s, a failed migration leaves capture on', async (driver, external) => {
  const [a, b] = await cluster.notes({ driver });
  const step = 'ALTER TABLE note DROP COLUMN mood; UPDATE note SET hits = 10; SELECT nonsense';
  await expect(migrate(a, step, { external })).rejects.toThrow('nonsense');
  a.exec("UPDATE note SET mood = 'still here'");
  expect(a.store.status().unsent).toBe(2);
  await cluster.settle([a, b]);
  expect(b.rows('SELECT DISTINCT mood, hits FROM note')).toEqual([['still here', 0]]);
});

describe.each(['first', 'second'])('on the replica that is %s to arrive', (order) => {
  const finish = async (a, b, step) => {
    await migrate(b, step);
    await cluster.settle(order === 'first' ? [a, b] : [b, a]);
    return a.rows('SELECT text, mood, size, hits FROM note');
  };

  test.each(['before', 'after'])("another program's writes just %s the tool's are ordinary ones", async (when) => {
    const [a, b] = await cluster.notes();
    await a.store.migrate(() => {
      if (when === 'before') a.outside(WRITES);
      a.exec(pending(a, BACKFILL));
      if (when === 'after') a.outside(WRITES);
    });
    const three = when === 'before' ? ['three', null, 5, 10] : ['three', null, null, 0];
    expect(await finish(a, b, BACKFILL)).toEqual([['one', 'busy', 3, 11], ['two', 'glad', 3, 10], three]);
    expect(lost(a)).toEqual([]);
  });

  const expectBlindWrites = (a, rows) => {
    const one = order === 'first' ? ['one', 'busy', 3, 11] : ['one', 'calm', 3, 10];
    expect(rows).toEqual([one, ['two', 'glad', 3, 10], ['three', null, null, 0]]);
    expect(lost(a)).toEqual(order === 'first' ? [] : [{ mood: 'busy', hits: 11 }]);
  };

  test('writes to a table that the tool has just rebuilt stand, or are conflicts', async () => {
    const [a, b] = await cluster.notes();
    await a.store.migrate(() => {
      a.exec(pending(a, REBUILD));
      a.outside(WRITES);
    });
    expectBlindWrites(a, await finish(a, b, REBUILD));
  });

  test("another process's writes beside an external tool stand, or are conflicts", async () => {
    const [a, b] = await cluster.notes();
    const other = Object.assign(cluster.peer(), { path: a.path, options: a.options });
    await other.reopen();
    const run = () => {
      a.outside(pending(a, BACKFILL));
      other.exec(WRITES);
    };
    await a.store.migrate(run, { external: true });
    expectBlindWrites(a, await finish(a, b, BACKFILL));
  });

  describe.each([
    ['in', false],
    ['after', true],
  ])("a kill -9 %s the tool's transaction", (_, commits) => {
    const kill = (peer, step) => {
      const sql = pending(peer, step).replace(/COMMIT$/, commits ? 'COMMIT' : '');
      const program = fileURLToPath(new URL('killed.ts', import.meta.url));
      const { signal, stderr } = spawnSync(process.execPath, [program, peer.path, peer.options.keys, sql]);
      expect(signal, `${stderr}`).toBe('SIGKILL');
    };

    test('loses no write and counts nothing twice', async () => {
      const [a, b] = await cluster.notes();
      kill(a, BACKFILL);
      await migrate(a, BACKFILL);
      a.exec(WRITES);
      expect(await finish(a, b, BACKFILL)).toEqual([
        ['one', 'busy', 3, 11],
        ['two', 'glad', 3, 10],
        ['three', null, null, 0],
      ]);
      expect(lost(a)).toEqual([]);
    });

    test('keeps an earlier migration that is still unsent', async () => {
      const [a, b] = await cluster.notes();
      const steps = [
        'ALTER TABLE note RENAME mood TO feeling; UPDATE note SET hits = hits + 100',
        `ALTER TABLE note RENAME feeling TO mood; ${BACKFILL}`,
      ];
      await migrate(a, steps.slice(0, 1));
      a.exec("UPDATE note SET feeling = 'busy', hits = hits + 1 WHERE id = 1");
      kill(a, steps);
      await migrate(a, steps);
      expect(await finish(a, b, steps)).toEqual([
        ['one', 'busy', 3, 111],
        ['two', 'glad', 3, 110],
      ]);
      expect(lost(a)).toEqual([]);
    });

    test('is mended by the next sync', async () => {
      const [a, b] = await cluster.notes();
      kill(a, REBUILD);
      if (order === 'second') await migrate(b, REBUILD).then(() => b.sync());
      expect((await a.store.sync()).pull.kind).toBe(order === 'second' && !commits ? 'schema-ahead' : undefined);
      await migrate(a, REBUILD);
      expect(await finish(a, b, REBUILD)).toEqual([
        ['one', 'calm', 3, 10],
        ['two', 'glad', 3, 10],
      ]);
      expect(lost(a)).toEqual([]);
    });
  });
});
