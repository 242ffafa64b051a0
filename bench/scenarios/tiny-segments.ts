import { requireConverged } from './rig.ts';
import { scenario } from './scenario.ts';

export const tinySegments = scenario({
  about: 'a new replica replays a stream of one-row segments',
  sizes: { segments: 100_000 },
  libraryOnly: true,
  async run(rig, { segments }) {
    // It joins before the writes, so that no later checkpoint spares it the replay.
    const [writer, joiner] = await rig.store({ shape: 'inserts' }, 'writer', 'joiner');
    const before = (await joiner.status()).cursor;
    await writer.exec('PRAGMA synchronous = OFF');
    await writer.live();
    await writer.write({ shape: 'inserts', count: segments, perTransaction: 1, pace: 'echo' });
    await writer.close();
    const replayMs = await joiner.sync();
    const entries = (await joiner.status()).cursor - before;
    await requireConverged([writer, joiner]);
    return [
      ['entries replayed', entries, ''],
      ['replay', replayMs, 'ms'],
      ['entries a second', (entries / replayMs) * 1000, '/s'],
    ];
  },
});
