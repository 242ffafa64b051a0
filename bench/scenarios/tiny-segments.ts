import { requireConverged } from './rig.ts';
import { scenario } from './scenario.ts';

export const tinySegments = scenario({
  about: 'a new replica replays a stream of one-row segments',
  sizes: { segments: 100_000 },
  async run(rig, { segments }) {
    // Only the replay is timed, and the library writes such a stream soonest.
    const writer = await rig.file('writer', { shape: 'inserts' }, 'node:sqlite');
    await rig.create(writer);
    // It joins before the writes, so that no later checkpoint spares it the replay.
    const joiner = await rig.file('joiner');
    await joiner.join(await writer.invite());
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
