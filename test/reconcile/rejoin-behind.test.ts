// A file that has lost its keys cannot be opened, so it can catch up with the store's migrations only as it joins again.
import { rmSync } from 'node:fs';
import { expect, test } from 'vitest';
import { join } from '../../client/index.ts';
import { migrate, pending } from '../migrate/support.ts';
import { expectSettled, seal, sell, useShop } from './shop.ts';

const shop = useShop();
const STEPS = ['ALTER TABLE sale DROP note', 'ALTER TABLE stock RENAME label TO title'];
const SALES = ['migrated', 'sent', 'sealed', 'logged'];

/** `b` has sent a sale since the store migrated, and holds two more. */
async function strand(meanwhile = (_owner) => {}) {
  const [a, b] = await shop.open();
  await migrate(a, STEPS);
  sell(a, 'migrated');
  await a.sync();
  sell(b, 'sent');
  expect((await b.store.sync()).pull.kind).toBe('schema-ahead');
  sell(b, 'sealed');
  await seal(b);
  sell(b, 'logged');
  await meanwhile(a);
  rmSync(b.options.keys, { recursive: true });
  await expect(b.reopen()).rejects.toMatchObject({ kind: 'no-keys' });
  const code = await a.store.invite();
  const rejoin = async (migrate) => {
    b.store = await join(b.db, code, { ...b.options, migrate });
  };
  return { a, b, rejoin };
}

test.each([
  ['the same stream', undefined],
  ['a compacted stream', (a) => shop.compact(a)],
  ['a reseeded stream', (a) => shop.reseed(a)],
])('it runs its tool once, and keeps its writes, on %s', async (_, meanwhile) => {
  const { a, b, rejoin } = await strand(meanwhile);
  let runs = 0;
  await rejoin(() => {
    runs++;
    b.exec(pending(b, STEPS));
  });
  expect(runs).toBe(1);
  await expectSettled([b, a], SALES);
});

test('with no tool, one that fails or one that stops short, it is refused, and the same code works later', async () => {
  const { a, b, rejoin } = await strand();
  const behind = { kind: 'schema-ahead', hint: expect.stringContaining('tidemark join DB CODE -- COMMAND') };
  await expect(rejoin()).rejects.toMatchObject(behind);
  await expect(rejoin(() => b.exec('DROP TABLE missing'))).rejects.toThrow('no such table');
  await expect(rejoin(() => b.exec(pending(b, STEPS[0])))).rejects.toMatchObject(behind);
  expect(b.rows("SELECT name FROM sqlite_temp_master WHERE name GLOB '_tidemark_*'")).toEqual([]);
  sell(b, 'meanwhile');
  await rejoin(() => b.exec(pending(b, STEPS)));
  await expectSettled([b, a], [...SALES, 'meanwhile']);
  expect(await a.store.devices()).toHaveLength(3);
});
