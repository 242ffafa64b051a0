import { requireConverged } from './rig.ts';
import { type Figure, scenario } from './scenario.ts';

export const holds = scenario({
  about: 'the longest holds of the event loop and the write lock while catching up',
  sizes: { rows: 100_000 },
  libraryOnly: true,
  async run(rig, { rows }) {
    const [writer, reader] = await rig.store({ shape: 'inserts' }, 'writer', 'reader');
    await writer.write({ shape: 'inserts', count: rows });
    const pushing = await writer.syncWatched();
    const pulling = await reader.syncWatched();
    const half = Math.ceil(rows / 2);
    await writer.write({ shape: 'updates', count: half });
    await writer.sync();
    await reader.write({ shape: 'updates', count: half, from: half, strayEvery: 100, mark: 2 });
    const rebasing = await reader.syncWatched();
    await writer.sync();
    await requireConverged([writer, reader]);
    return Object.entries({ pushing, pulling, rebasing }).flatMap(([name, { loopMs, lockMs }]): Figure[] => [
      [`event loop, ${name}`, loopMs, 'ms', { atMost: 50 }],
      [`write lock, ${name}`, lockMs, 'ms', { atMost: 50 }],
    ]);
  },
});
