// Runs scenarios through each way of using Tidemark, and takes the median of every figure.
import type { ActorOptions } from '../harness/actor.ts';
import { meets, note, showTarget, showVerdict, type Target, table, type Unit } from '../harness/figure.ts';
import { median } from '../harness/time.ts';
import type { Way } from './client/replica.ts';
import { SCENARIOS } from './index.ts';
import { Rig } from './rig.ts';
import type { Figure } from './scenario.ts';

export interface SurveyOptions extends ActorOptions {
  ways: Way[];
  repeats: number;
  scale: number;
  set: Record<string, number>;
}

interface Summary {
  unit: Unit;
  target?: Target;
  ways: Record<string, { median: number; samples: number[]; met?: boolean }>;
}

export interface ScenarioResult {
  about: string;
  sizes: Record<string, number>;
  skipped?: string;
  figures: Record<string, Summary>;
  failures: Record<string, string>;
}

export async function survey(name: string, options: SurveyOptions): Promise<ScenarioResult> {
  const { about, sizes: defaults, libraryOnly, unavailable, run } = SCENARIOS[name];
  const sizes = Object.fromEntries(
    Object.entries(defaults).map(([size, value]) => [size, options.set[size] ?? Math.ceil(value * options.scale)]),
  );
  const ways = options.ways.filter((way) => !libraryOnly || way !== 'cli');
  const skipped = ways.length === 0 ? 'it runs only through the library' : unavailable?.();
  const result: ScenarioResult = { about, sizes, skipped, figures: {}, failures: {} };
  for (let repeat = 1; repeat <= options.repeats && !skipped; repeat++) {
    for (const way of ways.filter((way) => !(way in result.failures))) {
      note(`${repeat}/${options.repeats} ${name} (${way})`);
      await using rig = new Rig(name, way, options);
      try {
        await rig.compile();
        for (const figure of await run(rig, sizes)) add(result.figures, way, figure);
      } catch (error) {
        result.failures[way] = (error as Error).message;
      }
    }
  }
  return result;
}

function add(figures: Record<string, Summary>, way: Way, [name, value, unit, target]: Figure): void {
  figures[name] ??= { unit, target, ways: {} };
  const samples = [...(figures[name].ways[way]?.samples ?? []), value];
  figures[name].ways[way] = { median: median(samples), samples, met: target && meets(median(samples), target) };
}

export function describe(name: string, about: string, sizes: Record<string, number>): string {
  return `${name}: ${about} (${Object.entries(sizes).map((size) => size.join('='))})`;
}

export function showScenario(name: string, { about, sizes, skipped, figures, failures }: ScenarioResult): string {
  const ways = Object.keys(Object.values(figures)[0]?.ways ?? {});
  const rows = Object.entries(figures).map(([figure, { unit, target, ways: results }]) => [
    figure,
    ...ways.map((way) => showVerdict(results[way].median, unit, results[way].met)),
    target ? showTarget(target, unit) : '',
  ]);
  return [
    describe(name, about, sizes),
    ...(skipped ? [`Skipped: ${skipped}.`] : []),
    ...(rows.length > 0 ? [table(['median', ...ways, 'target'], rows)] : []),
    ...Object.entries(failures).map(([way, reason]) => `${way} FAILED: ${reason}`),
  ].join('\n');
}
