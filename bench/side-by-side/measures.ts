import type { Target, Unit } from '../harness/figure.ts';

/** Tidemark's median against another's in the same run. Less is better in every measure. */
export interface Comparison {
  against: 'plain' | 'best peer' | 'best SQL peer';
  /** The other's figure over Tidemark's, in place of Tidemark's over the other's. */
  speedup?: true;
  /** The measure to take the other's figure from, if it is not the same one. */
  from?: string;
  target: Target;
}

export interface Measure {
  title: string;
  unit: Unit;
  comparisons: Comparison[];
}

const FASTER_THAN_ALL: Comparison[] = [{ against: 'best peer', speedup: true, target: { above: 1 } }];

export const MEASURES = {
  writes: { title: 'local writes', unit: 'ms', comparisons: [{ against: 'plain', target: { atMost: 1.35 } }] },
  replicate: {
    title: 'first write until a live replica has all on disk',
    unit: 'ms',
    comparisons: [
      { against: 'best peer', speedup: true, target: { atLeast: 2 } },
      { against: 'best SQL peer', speedup: true, target: { atLeast: 6 } },
      { against: 'plain', from: 'writes', target: { atMost: 4 } },
    ],
  },
  join: { title: 'a new replica has all, from a checkpoint', unit: 'ms', comparisons: FASTER_THAN_ALL },
  latency: { title: 'one update, commit to visible on another replica, p50', unit: 'ms', comparisons: FASTER_THAN_ALL },
  upload: { title: 'bytes sent up', unit: 'MB', comparisons: [{ against: 'best peer', target: { atMost: 0.8 } }] },
  size: { title: "a replica's file at rest", unit: 'MB', comparisons: [{ against: 'plain', target: { atMost: 1.2 } }] },
} satisfies Record<string, Measure>;

export type MeasureName = keyof typeof MEASURES;
export const MEASURE_NAMES = Object.keys(MEASURES) as MeasureName[];
