import { type Figure, scenario } from './scenario.ts';
import { journey } from './workloads.ts';

const FACTOR = 10;

export const growth = scenario({
  about: 'time and peak memory at one size and at ten times that',
  sizes: { rows: 100_000 },
  async run(rig, { rows }) {
    const at = (count: number) => journey(rig, { shape: 'inserts' }, { shape: 'inserts', count });
    const [small, large] = [await at(rows), await at(rows * FACTOR)];
    const plainGrowth = large.plainMs / small.plainMs;
    const steps = Object.keys(small.steps) as (keyof typeof small.steps)[];
    return [
      ['plain writes, large', large.plainMs, 'ms'],
      ['plain writes, growth', plainGrowth, '×'],
      ...steps.flatMap((step): Figure[] => [
        [`${step}, large`, large.steps[step], 'ms'],
        [`${step}, growth over plain's`, large.steps[step] / small.steps[step] / plainGrowth, '×', { atMost: 1 }],
      ]),
      ['peak memory, small', small.peakMegabytes, 'MB', { atMost: 300 }],
      ['peak memory, large', large.peakMegabytes, 'MB', { atMost: 300 }],
    ];
  },
});
