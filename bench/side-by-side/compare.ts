// Runs the trials, and works out medians and ratios. Only figures of one run are ever compared.
import { meets, note, show, showTarget, showVerdict, type Target, table, type Unit } from '../harness/figure.ts';
import { median } from '../harness/time.ts';
import { type Contender, plainName } from './contenders.ts';
import { type Comparison, MEASURES, type Measure, type MeasureName } from './measures.ts';
import { runTrial, type Sample, type TrialOptions } from './trial.ts';

interface Ratio {
  of: string;
  against: string;
  meaning: string;
  ratio: number;
  target: Target;
  met: boolean;
}

interface MeasureResult {
  title: string;
  unit: Unit;
  medians: Record<string, number>;
  samples: Record<string, number[]>;
  ratios: Ratio[];
}

export interface SideBySide {
  measures: Record<string, MeasureResult>;
  notes: Record<string, string>;
  /** Why a contender's trial ended early. It is not tried again. */
  failures: Record<string, string>;
}

export async function compare(all: Contender[], options: TrialOptions & { repeats: number }): Promise<SideBySide> {
  const taken = new Map(all.map(({ name }) => [name, [] as Sample[]]));
  const failures: SideBySide['failures'] = {};
  // The contenders take turns, so that a slow spell of the machine falls on all of them.
  for (let repeat = 1; repeat <= options.repeats; repeat++) {
    for (const contender of all.filter(({ name }) => !(name in failures))) {
      note(`${repeat}/${options.repeats} ${contender.name}`);
      const sample: Sample = {};
      taken.get(contender.name)?.push(sample);
      await runTrial(contender, options, sample).catch((error) => {
        failures[contender.name] = error.message;
      });
    }
  }

  const samplesOf = (measure: string) =>
    [...taken]
      .map(([name, samples]) => [name, samples.flatMap((sample) => sample[measure as MeasureName] ?? [])] as const)
      .filter(([, values]) => values.length > 0);
  const mediansOf = (measure: string) =>
    Object.fromEntries(samplesOf(measure).map(([name, values]) => [name, median(values)]));
  const results = options.measures.map((name) => {
    const { title, unit, comparisons }: Measure = MEASURES[name];
    const medians = mediansOf(name);
    const ours = all.filter((contender) => contender.kind === 'tidemark' && contender.name in medians);
    const ratios = comparisons.flatMap((comparison) =>
      ours.flatMap((one) => ratioOf(one, medians[one.name], comparison, all, mediansOf(comparison.from ?? name))),
    );
    return [name, { title, unit, medians, samples: Object.fromEntries(samplesOf(name)), ratios }];
  });
  const notes = Object.fromEntries(all.flatMap(({ name, note }) => (note ? [[name, note]] : [])));
  return { measures: Object.fromEntries(results), notes, failures };
}

/** Nothing if no contender of the kind that the comparison needs has a figure. */
function ratioOf(
  ours: Contender,
  value: number,
  { against, speedup, from, target }: Comparison,
  all: Contender[],
  medians: Record<string, number>,
): Ratio[] {
  const qualifies = ({ name, kind, sql }: Contender) =>
    against === 'plain' ? name === plainName(ours.variant) : kind === 'peer' && (sql || against === 'best peer');
  const [best] = all
    .filter((contender) => qualifies(contender) && contender.name in medians)
    .sort((a, b) => medians[a.name] - medians[b.name]);
  if (!best) return [];
  const ratio = speedup ? medians[best.name] / value : value / medians[best.name];
  const meaning = speedup ? `times as fast as the ${against}` : `times ${against}${from ? ` ${from}` : ''}`;
  return [{ of: ours.name, against: best.name, meaning, ratio, target, met: meets(ratio, target) }];
}

export function showSideBySide({ measures, notes, failures }: SideBySide): string {
  const results = Object.entries(measures);
  const names = new Set(results.flatMap(([, { medians }]) => Object.keys(medians)));
  const medianRows = [...names].map((name) => [
    name,
    ...results.map(([, { medians, unit }]) => (name in medians ? show(medians[name], unit) : '')),
  ]);
  const ratioRows = results.flatMap(([measure, { ratios }]) =>
    ratios.map(({ of, against, meaning, ratio, target, met }) => [
      measure,
      of,
      `${meaning}: ${against}`,
      showTarget(target, '×'),
      showVerdict(ratio, '×', met),
    ]),
  );
  return [
    table(['median', ...Object.keys(measures)], medianRows),
    table(['measure', 'of', 'ratio', 'target', 'result'], ratioRows),
    ...results.map(([name, { title }]) => `${name}: ${title}`),
    ...Object.entries(notes).map(([name, text]) => `${name}: ${text}`),
    ...Object.entries(failures).map(([name, reason]) => `${name} DID NOT FINISH: ${reason}`),
  ].join('\n');
}
