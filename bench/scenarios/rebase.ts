// Catching up under unsent writes, against the same two loads on their own.
import type { Load } from './client/replica.ts';
import type { ShapeName } from './client/shapes.ts';
import { type Rig, requireConverged } from './rig.ts';
import { type Figure, scenario } from './scenario.ts';

const FACTOR = 10;
/** One local change in this many is to a row, and a column, that the other replica changes too. */
const SHARED_EVERY = 100;

async function catchUp(rig: Rig, shape: ShapeName, count: number) {
  const foreign: Load = { shape, count, mark: 1 };
  const local: Load = { shape, count, mark: 2, from: count, strayEvery: SHARED_EVERY };
  await using held = new AsyncDisposableStack();
  // Each timed sync is the first of its process, so that none has a warmer JIT than another.
  const replicas = async (...roles: string[]) =>
    (await rig.store({ shape, rows: 2 * count }, ...roles)).map((replica) => held.use(replica));

  const [author, reader, both] = await replicas('author', 'foreign-alone', 'both');
  await author.write(foreign);
  await author.sync();
  const foreignMs = await reader.sync();
  await requireConverged([author, reader]);
  await both.write(local);
  const togetherMs = await both.sync();
  await author.sync();
  await requireConverged([author, both]);

  const [, alone] = await replicas('founder', 'local-alone');
  await alone.write(local);
  return { foreignMs, localMs: await alone.sync(), togetherMs, conflicts: (await both.status()).conflicts };
}

function figures({ foreignMs, localMs, togetherMs, conflicts }: Awaited<ReturnType<typeof catchUp>>): Figure[] {
  return [
    ['foreign changes alone', foreignMs, 'ms'],
    ['local changes alone', localMs, 'ms'],
    ['together', togetherMs, 'ms'],
    ['together over apart', togetherMs / (foreignMs + localMs), '×', { atMost: 2 }],
    ['open conflicts', conflicts, ''],
  ];
}

const rebaseOf = (about: string, shape: ShapeName) =>
  scenario({
    about,
    sizes: { changes: 100_000 },
    run: async (rig, { changes }) => figures(await catchUp(rig, shape, changes)),
  });

export const REBASES = {
  rebase: rebaseOf('foreign updates arrive under as many unsent ones, 1% on the same rows', 'updates'),
  'rebase-renumber': rebaseOf('both sides insert under the same integer keys, so every local row moves', 'numbered'),
  'rebase-growth': scenario({
    about: 'the rebase at one size and at ten times that',
    sizes: { changes: 100_000 },
    async run(rig, { changes }) {
      const small = await catchUp(rig, 'updates', changes);
      const large = await catchUp(rig, 'updates', changes * FACTOR);
      return [
        ...figures(large),
        ['growth of the loads apart', (large.foreignMs + large.localMs) / (small.foreignMs + small.localMs), '×'],
        ['growth together', large.togetherMs / small.togetherMs, '×', { atMost: FACTOR }],
      ];
    },
  }),
};
