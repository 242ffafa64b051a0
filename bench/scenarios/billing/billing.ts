import { type Replica, requireConverged } from '../rig.ts';
import { type Figure, scenario } from '../scenario.ts';
import { startMeteredRelay } from './metered-relay.ts';
import type { Billed } from './worker.ts';

/**
 * Dollars per million on the Workers Paid plan, beyond what it includes; 20 incoming socket messages bill as one
 * request. Duration, CPU time, storage, D1 and R2 are left out, since a local run can't count them as Cloudflare does.
 */
const PRICES: Billed = {
  workerRequests: 0.3,
  objectRequests: 0.15,
  socketMessages: 0.15 / 20,
  rowsWritten: 1,
  rowsRead: 0.001,
};

export const billing = scenario({
  about: "counted rows and requests, and Cloudflare's price for them, with one writer and one reader",
  sizes: { rows: 100_000, singles: 1000 },
  libraryOnly: true,
  async run(rig, { rows, singles }) {
    const relay = await rig.serve(startMeteredRelay);
    const [writer, reader] = await rig.store({ shape: 'inserts' }, 'writer', 'reader');
    const inTurn = async (work: (replica: Replica) => Promise<unknown>) => {
      for (const replica of [writer, reader]) await work(replica);
    };
    // A replica's first segment also registers the replica, a cost that comes once and is left out.
    await writer.write({ shape: 'inserts', count: 1 });
    let from = 1;

    async function bill(name: string, changes: number, work: () => Promise<unknown>): Promise<Figure[]> {
      await inTurn((replica) => replica.sync());
      const before = (await writer.status()).cursor;
      await relay.takeUsage();
      await work();
      const usage = await relay.takeUsage();
      const segments = (await writer.status()).cursor - before;
      await requireConverged([writer, reader]);
      from += changes;
      const dollars = Object.entries(PRICES).reduce(
        (sum, [item, price]) => sum + price * usage[item as keyof Billed],
        0,
      );
      return [
        [`${name}: segments`, segments, ''],
        [`${name}: rows written`, usage.rowsWritten, ''],
        [`${name}: rows that appends write, per segment`, usage.appendRows / segments, '', { atMost: 2 }],
        [`${name}: requests`, usage.workerRequests + usage.objectRequests, ''],
        [`${name}: socket messages`, usage.socketMessages, ''],
        [`${name}: per million changes`, dollars / changes, '$'],
      ];
    }

    const writeAndSync = async (count: number, offset = 0) => {
      await writer.write({ shape: 'inserts', count, from: from + offset });
      await inTurn((replica) => replica.sync());
    };
    return [
      ...(await bill('bulk', rows, () => writeAndSync(rows))),
      ...(await bill('a sync each', singles, async () => {
        for (let offset = 0; offset < singles; offset++) await writeAndSync(1, offset);
      })),
      ...(await bill('one at a time, live', singles, async () => {
        await inTurn((replica) => replica.live());
        await writer.write({ shape: 'inserts', count: singles, from, perTransaction: 1, pace: 'echo' });
        await reader.settled(await writer.settled());
      })),
    ];
  },
});
