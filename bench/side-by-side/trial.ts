// One contender's turn: a new server, new files and new processes, so that no trial warms up another.
import { setTimeout as sleep } from 'node:timers/promises';
import { type Actor, type ActorOptions, startActor } from '../harness/actor.ts';
import { digest, requireSame } from '../harness/digest.ts';
import { bytesIn, Scratch } from '../harness/folder.ts';
import { task, taskId } from '../harness/tasks.ts';
import { medianOf } from '../harness/time.ts';
import type { Opening } from './client.ts';
import type { Contender } from './contenders.ts';
import type { MeasureName } from './measures.ts';
import type * as Module from './replica.ts';

export interface TrialOptions extends ActorOptions, Module.Work {
  measures: MeasureName[];
  /** How many single updates the latency is the median of. */
  updates: number;
}

export type Sample = Partial<Record<MeasureName, number>>;

type Replica = Actor<typeof Module>;

/** Lets acknowledgements and echoes finish, so that one measure does not pay for the one before. */
const SETTLE_MS = 500;
const BETWEEN_UPDATES_MS = 10;

/** Fills `sample` as it goes, so that a failure keeps the measures that were taken and checked before it. */
export async function runTrial(contender: Contender, options: TrialOptions, sample: Sample): Promise<void> {
  const { rows, measures } = options;
  const wants = (...names: MeasureName[]) => names.some((name) => measures.includes(name));
  const tasks = Array.from({ length: rows }, (_, index) => task(index));
  const check = async (role: string, replica: Replica) =>
    requireSame(`The ${role}`, await replica.contents(), digest(tasks));

  using scratch = new Scratch();
  await using server = await contender.serve?.(scratch.folder('server'));
  await using processes = new AsyncDisposableStack();
  const start = async (role: string) => {
    const name = `${contender.name} ${role}`.replace(/\W+/g, '-');
    const replica = processes.use(startActor<typeof Module>(new URL('replica.ts', import.meta.url), name, options));
    await replica.load(contender.module.href);
    return replica;
  };
  const opening = (role: string, mode: Opening['mode'], invitation?: string) => ({
    folder: scratch.folder(role),
    home: scratch.folder(`${role}-home`),
    url: server?.url ?? '',
    apiKey: server?.apiKey,
    variant: contender.variant,
    invitation,
    mode,
  });

  if (wants('writes') || !server) {
    await using alone = await start('alone');
    await alone.open(opening('alone', 'offline'));
    const { startMs, endMs } = await alone.write(options);
    await check('writer', alone);
    await alone.close();
    sample.writes = endMs - startMs;
    if (!server) sample.size = bytesIn(scratch.folder('alone')) / 1e6;
  }
  if (!server || !wants('replicate', 'upload', 'join', 'latency', 'size')) return;

  const [writer, reader] = await Promise.all([start('writer'), start('reader')]);
  await writer.open(opening('writer', 'live'));
  await reader.open(opening('reader', 'live', await writer.invite()));
  await sleep(SETTLE_MS);
  const sentBefore = await writer.bytesSent();
  await reader.expectRows(rows);
  const { startMs } = await writer.write(options);
  const replicate = (await reader.arrival()) - startMs;
  await sleep(SETTLE_MS);
  await check('live replica', reader);
  Object.assign(sample, { replicate, upload: ((await writer.bytesSent()) - sentBefore) / 1e6 });

  let lastUpdate: [id: string, version: number] | undefined;
  if (wants('latency')) {
    const latency = await medianOf(options.updates, async (update) => {
      const [index, version] = [(update * 7919) % rows, update + 1];
      tasks[index][7] = version;
      await sleep(BETWEEN_UPDATES_MS);
      lastUpdate = [taskId(index), version];
      await reader.expectVersion(...lastUpdate);
      const [beganMs, arrivedMs] = await Promise.all([writer.setVersion(taskId(index), version), reader.arrival()]);
      return arrivedMs - beganMs;
    });
    await check('live replica', reader);
    sample.latency = latency;
  }
  await reader.close();
  sample.size = bytesIn(scratch.folder('reader')) / 1e6;

  if (wants('join')) {
    await writer.checkpoint();
    const invitation = await writer.invite();
    await writer.close();
    const joiner = await start('joiner');
    await sleep(SETTLE_MS);
    const join = await joiner.join(opening('joiner', 'once', invitation), rows);
    // A peer that replays its log has every row before it has the updates.
    if (lastUpdate) await joiner.expectVersion(...lastUpdate).then(() => joiner.arrival());
    await check('new replica', joiner);
    sample.join = join;
  }
}
