// Each kind of data goes the whole way: written, pushed, pulled, and then as a store's first checkpoint.
import { existsSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import type { Load } from './client/replica.ts';
import type { ShapeName } from './client/shapes.ts';
import { type Rig, requireConverged, type Seed } from './rig.ts';
import { type Figure, scenario } from './scenario.ts';

const SAKILA =
  process.env.TIDEMARK_SAKILA ?? fileURLToPath(new URL('../../../shared/data/sakila.sqlite', import.meta.url));

/** The milliseconds of each step, and the most memory that any of Tidemark's processes has had. */
export async function journey(rig: Rig, seed: Seed, load: Load) {
  await using plain = await rig.file('plain', seed);
  const plainMs = await plain.write(load);
  const [writer, reader] = await rig.store(seed, 'writer', 'reader');
  const writeMs = await writer.write(load);
  const pushMs = await writer.sync();
  const pullMs = await reader.sync();

  await using joiner = await rig.file('joiner');
  const initMs = await rig.create(plain);
  const joinMs = await joiner.join(await plain.invite());
  const peaks = await Promise.all([writer, reader, plain, joiner].map((replica) => replica.peakMegabytes()));
  await requireConverged([writer, reader]);
  await requireConverged([plain, joiner]);
  const steps = { writes: writeMs, push: pushMs, pull: pullMs, init: initMs, join: joinMs };
  return { plainMs, steps, peakMegabytes: Math.max(...peaks) };
}

function workload(about: string, shape: ShapeName, rows: number, perTransaction = 100, copyOf?: string) {
  return scenario({
    about,
    sizes: { rows },
    async run(rig, { rows }) {
      const { plainMs, steps } = await journey(rig, { shape, rows, copyOf }, { shape, count: rows, perTransaction });
      return [
        ['plain writes', plainMs, 'ms'],
        ...Object.entries(steps).map(([name, ms]): Figure => [name, ms, 'ms']),
        ['writes over plain', steps.writes / plainMs, '×'],
        ['writes, push and pull over plain', (steps.writes + steps.push + steps.pull) / plainMs, '×'],
      ];
    },
  });
}

export const WORKLOADS = {
  inserts: workload('the standard rows, 100 to a transaction', 'inserts', 20_000),
  updates: workload('one column of each standard row changes', 'updates', 20_000),
  deletes: workload('each standard row is deleted', 'deletes', 20_000),
  'single-rows': workload('a transaction for each row', 'inserts', 5000, 1),
  'integer-keys': workload('keys that SQLite assigns', 'numbered', 20_000),
  'wide-rows': workload('200 columns of mixed types', 'wide', 2000),
  blobs: workload('256 KiB of random bytes in each row', 'blobs', 200, 5),
  sakila: {
    ...workload('rentals with their payments, in Sakila', 'rentals', 5000, 10, SAKILA),
    unavailable: () => (existsSync(SAKILA) ? undefined : 'set TIDEMARK_SAKILA to a copy of the database'),
  },
};
