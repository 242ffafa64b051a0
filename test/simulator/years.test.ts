import { expect, test } from 'vitest';
import { simulateYears } from './years/simulate.ts';
import { TABLE_MIGRATIONS } from './years/tables.ts';

const REACHED = [
  ...['horizon', 'join blank', 'join with data', 'keys lost with unsent writes', 'transaction in parts'],
  ...['copy', 'backup', 'vacuum', 'move'].flatMap((what) => [
    `${what} with sealed writes`,
    `${what} with unsealed writes`,
  ]),
  ...['restore in place', 'restore to a new file', 'relay put back', 'relay wiped', 'segment that everyone refuses'],
  ...['additive', 'rename', 'drop', 'unique', 'backfill', ...Object.keys(TABLE_MIGRATIONS)].map(
    (kind) => `migration by migrate: ${kind}`,
  ),
  ...['additive', 'unique'].map((kind) => `migration outside: ${kind}`),
  ...['wrong checkpoint', 'detach', 'detach refused', 'failed migration', 'table rebuilt outside'],
  ...['disk-full', 'read-only', 'locked'].map((kind) => `refused: ${kind}`),
  ...['becomes a new replica', 'returns from below the horizon', 'follows a reseed', 'verify'].map(
    (what) => `repair: ${what}`,
  ),
];

test('42 seeds of years keep every invariant, and reach every event and repair', { timeout: 300_000 }, async () => {
  const all = new Set();
  for await (const { failure, reached } of simulateYears({ from: 0, seeds: 42 })) {
    if (failure) expect.fail(failure);
    for (const what of Object.keys(reached)) all.add(what);
  }
  expect(REACHED.filter((what) => !all.has(what))).toEqual([]);
});

test('a seed of years gives the same run, alone or after another', { timeout: 60_000 }, async () => {
  const together = await Array.fromAsync(simulateYears({ from: 38, seeds: 2 }));
  expect(await Array.fromAsync(simulateYears({ from: 39, seeds: 1 }))).toEqual(together.slice(1));
});
