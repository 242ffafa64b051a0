import { expect, test } from 'vitest';
import { net } from '../../client/capture/net.ts';

const table = { key: [0], columns: [{ watched: true }, { watched: false }] };

test.each([
  ['empty at first', []],
  ['with the same job in it at first', [{ table, name: '0:1', before: [1n, 'job'], after: null }]],
])('a queue that fills and empties in one run, %s, nets with a bounded look at each capture', (_, first) => {
  let looks = 0;
  const capture = (before, after) => ({
    table,
    name: '0:1',
    assigned: !before,
    before,
    get after() {
      looks++;
      return after;
    },
  });
  const rounds = Array.from({ length: 1000 }, () => [capture(null, [1n, 'job']), capture([1n, 'job'], null)]);
  expect(net([...first, ...rounds.flat()])).toMatchObject(first);
  expect(looks).toBeLessThan(2000 * 20);
});
