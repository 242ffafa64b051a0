import { expect, test } from 'vitest';
import { simulate } from './simulate.ts';

const OUTCOMES = [
  ...['applied', 'same-column', 'row-deleted', 'delete-lost', 'deleted twice', 'counters added', 'inserts merged'],
  ...['renumbered', 'retried', 'retry refused', 'dismissed', 'settled twice', 'refused: clock-ahead'],
  ...['unique', 'check', 'foreign key', 'guard', 'follows another', 'parent replaced'].map(
    (why) => `set aside: ${why}`,
  ),
];

test('300 seeds keep every invariant, and reach every outcome', { timeout: 300_000 }, async () => {
  const outcomes = new Set();
  for await (const { failure, reached } of simulate({ from: 0, seeds: 300 })) {
    if (failure) expect.fail(failure);
    for (const outcome of Object.keys(reached)) outcomes.add(outcome);
  }
  expect(OUTCOMES.filter((outcome) => !outcomes.has(outcome))).toEqual([]);
});

test('a seed gives the same run and the same stream, alone or after others', async () => {
  const together = await Array.fromAsync(simulate({ from: 0, seeds: 6 }));
  const apart = await Array.fromAsync(simulate({ from: 3, seeds: 3 }));
  expect(apart).toEqual(together.slice(3));
  expect(new Set(together.map(({ head }) => head)).size).toBeGreaterThan(3);
});
