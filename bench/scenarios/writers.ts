// Many replicas write single-row transactions to one store at the same time.
import { nowMs, timed } from '../harness/time.ts';
import type { Load } from './client/replica.ts';
import { type Rig, requireConverged } from './rig.ts';
import { scenario } from './scenario.ts';

const WRITERS = 10;

async function crowd(rig: Rig, transactions: number) {
  const replicas = await rig.store({ shape: 'inserts' }, ...Array.from({ length: WRITERS }, () => 'writer'));
  const count = Math.ceil(transactions / WRITERS);
  const writeAll = (pace?: Load['pace']) =>
    Promise.all(
      replicas.map((replica, i) =>
        replica.write({ shape: 'inserts', count, from: i * count, perTransaction: 1, pace }),
      ),
    );
  return { replicas, writeAll, perSecond: (ms: number) => ((count * WRITERS) / ms) * 1000 };
}

export const WRITER_SCENARIOS = {
  writers: scenario({
    about: 'ten live replicas write at once, until each has all',
    sizes: { transactions: 10_000 },
    async run(rig, { transactions }) {
      const { replicas, writeAll, perSecond } = await crowd(rig, transactions);
      await Promise.all(replicas.map((replica) => replica.live()));
      const everywhereMs = await timed(async () => {
        await writeAll('turn');
        const head = Math.max(...(await Promise.all(replicas.map((replica) => replica.settled()))));
        await Promise.all(replicas.map((replica) => replica.settled(head)));
      });
      await requireConverged(replicas);
      return [
        ['until all have all', everywhereMs, 'ms'],
        ['transactions a second', perSecond(everywhereMs), '/s'],
      ];
    },
  }),

  // On one machine, ten replicas that each commit and apply everything would measure its cores and not the store.
  intake: scenario({
    about: 'ten replicas seal and push at once what they have committed',
    sizes: { transactions: 100_000 },
    libraryOnly: true,
    async run(rig, { transactions }) {
      const { replicas, writeAll, perSecond } = await crowd(rig, transactions);
      await Promise.all(replicas.map((replica) => replica.exec('PRAGMA synchronous = OFF')));
      await writeAll();
      const startMs = nowMs();
      const takenMs = Math.max(...(await Promise.all(replicas.map((replica) => replica.push())))) - startMs;
      const ends = [replicas[0], replicas[WRITERS - 1]];
      await Promise.all(ends.map((replica) => replica.sync()));
      await requireConverged(ends);
      return [
        ['until the relay has all', takenMs, 'ms'],
        ['transactions a second', perSecond(takenMs), '/s', { atLeast: 20_000 }],
      ];
    },
  }),
};
