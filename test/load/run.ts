// `npm run load`: a bounded run against a local relay on loopback. It fails if an acknowledged segment is lost or the
// replicas reconnect in a storm, and prints what it measured.
import assert from 'node:assert/strict';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { startRelay } from '../../client/testing.ts';
import { START } from '../../protocol/cursor.ts';
import { WireDevice } from '../support/wire-device.ts';
import { LiveReplica } from './live-replica.ts';

const [REPLICAS, STORES, BOOTS] = [200, 500, 10_000];
const MAX_RUN_MS = 180_000;
const MAX_ATTEMPTS_PER_REPLICA = 8;
/** Of all replicas, in any 100 ms. The backoff spreads them over 1.5 s, so about a tenth is expected. */
const MAX_PEAK_SHARE = 0.2;

const data = mkdtempSync(join(tmpdir(), 'tidemark-load-'));
let local = await startRelay({ data });
const relay = { url: local.url, apiKey: local.apiKey, fetch };
setTimeout(() => assert.fail(`The run took more than ${MAX_RUN_MS} ms.`), MAX_RUN_MS).unref();

async function timed(work: () => Promise<unknown>): Promise<number> {
  const startMs = performance.now();
  await work();
  return performance.now() - startMs;
}

async function times<T>(count: number, make: () => Promise<T>): Promise<T[]> {
  const made: T[] = [];
  while (made.length < count)
    made.push(...(await Promise.all(Array.from({ length: Math.min(20, count - made.length) }, make))));
  return made;
}

const settle = (replicas: LiveReplica[], seq = 0) => Promise.all(replicas.map((replica) => replica.settled(seq)));
const lastAcknowledged = (replicas: LiveReplica[]) =>
  Math.max(...replicas.map(({ acknowledged }) => [...acknowledged.keys()].at(-1) ?? 0));

async function storeWithReplicas(count: number): Promise<LiveReplica[]> {
  const fleet = await (await WireDevice.found(relay)).invite({ reusable: true });
  const replicas = (await times(count, () => fleet.join())).map((device) => new LiveReplica(device));
  await settle(replicas, count + 2);
  return replicas;
}

async function latency(): Promise<void> {
  const [writer, reader] = await storeWithReplicas(2);
  const samples: number[] = [];
  for (let round = 0; round < 2000; round++) {
    const segments = writer.device.segments(1, 150);
    const seq = reader.device.cursor.seq + 1;
    samples.push(
      await timed(() => {
        writer.write(segments);
        return reader.settled(seq);
      }),
    );
  }
  samples.sort((a, b) => a - b);
  console.log(`one segment, socket to socket: p50 ${samples[1000].toFixed(2)} ms, p99 ${samples[1980].toFixed(2)} ms`);
  for (const replica of [writer, reader]) replica.close();
}

async function throughput(batches: number, batchLength: number, bodyBytes: number): Promise<void> {
  const replicas = await storeWithReplicas(10);
  const count = replicas.length * batches * batchLength;
  const work = replicas.map(({ device }) =>
    Array.from({ length: batches }, () => device.segments(batchLength, bodyBytes)),
  );
  const head = replicas[0].device.cursor.seq + count;
  const elapsedMs = await timed(() => {
    for (const [index, replica] of replicas.entries()) for (const batch of work[index]) replica.write(batch);
    return settle(replicas, head);
  });
  const rate = Math.round((count / elapsedMs) * 1000);
  console.log(
    `10 writers, ${batchLength} segments of ${bodyBytes} bytes an append: ${rate} segments a second, seen by all`,
  );
  for (const replica of replicas) replica.close();
}

async function boots(): Promise<void> {
  const owner = await WireDevice.found(relay);
  const fleet = await owner.invite({ reusable: true });
  await times(BOOTS, async () => {
    const boot = await fleet.join({ ephemeral: true });
    await boot.append(boot.segment(), boot.sign({ type: 'retire', replica: null }));
  });
  await owner.pull();
  await owner.checkpoint();
  await local.evict(owner.store);
  const wakeMs = await timed(() => owner.pull());
  const joinMs = await timed(async () =>
    assert.equal((await (await fleet.join()).roster(owner.cursor.seq)).devices.size, 2),
  );
  console.log(
    `after ${BOOTS} ephemeral boots: the object wakes in ${wakeMs.toFixed(0)} ms, a join takes ${joinMs.toFixed(0)} ms`,
  );
}

async function assertHeld(replicas: LiveReplica[]): Promise<number> {
  await settle(replicas, lastAcknowledged(replicas));
  assert.equal(new Set(replicas.map(({ device }) => device.cursor.hash)).size, 1, 'The replicas differ.');
  const { device } = replicas[0];
  device.cursor = START;
  const stream = await device.pull();
  const acknowledged = replicas.flatMap((replica) => [...replica.acknowledged]);
  for (const [seq, hash] of acknowledged) assert.equal(stream[seq - 1]?.hash, hash, `Segment ${seq} is lost.`);
  assert.equal(stream.filter(({ type }) => type === 'segment').length, acknowledged.length);
  return acknowledged.length;
}

async function survival(): Promise<void> {
  const crowd = await storeWithReplicas(REPLICAS);
  const singles = await times(STORES, async () => new LiveReplica(await WireDevice.found(relay)));
  const all = [...crowd, ...singles];
  const writeAll = () => all.forEach((replica) => void replica.write());
  writeAll();
  await settle(all);

  for (const { device } of [crowd[0], ...singles.slice(0, 20)]) await local.evict(device.store);
  writeAll();
  await settle(all);
  assert.ok(
    all.every(({ retriesMs }) => retriesMs.length === 0),
    'An eviction dropped a socket.',
  );

  // The relay is killed with appends under way, and more are made while it is down.
  writeAll();
  await sleep(100);
  await local.close();
  writeAll();
  local = await startRelay({ data, port: Number(new URL(relay.url).port) });
  const recoveryMs = await timed(() => settle(all));

  let held = 0;
  for (const replicas of [crowd, ...singles.map((single) => [single])]) held += await assertHeld(replicas);
  assert.equal(held, 4 * all.length);
  const most = Math.max(...all.map(({ retriesMs }) => retriesMs.length));
  const attempts = all.flatMap(({ retriesMs }) => retriesMs);
  const peak = Math.max(
    0,
    ...Map.groupBy(attempts, (atMs) => Math.floor(atMs / 100))
      .values()
      .map(({ length }) => length),
  );
  assert.ok(most <= MAX_ATTEMPTS_PER_REPLICA, `One replica tried to reconnect ${most} times.`);
  assert.ok(peak <= all.length * MAX_PEAK_SHARE, `${peak} replicas reconnected within 100 ms.`);
  console.log(`${REPLICAS} replicas on one store and ${STORES} more stores, through evictions and a restart:`);
  console.log(
    `  all ${held} acknowledged segments are held; all replicas were back ${recoveryMs.toFixed(0)} ms after the relay`,
  );
  console.log(`  at most ${most} attempts by one replica, and ${peak} by all in any 100 ms`);
  for (const replica of all) replica.close();
}

try {
  await latency();
  await throughput(20, 100, 150);
  await throughput(20, 1, 100_000);
  await survival();
  await boots();
} finally {
  await local.close();
  rmSync(data, { recursive: true, force: true });
}
process.exit();
