// One suite for both transports, and then what only a socket does.
import { randomBytes } from 'node:crypto';
import { describe, expect, test } from 'vitest';
import type { LiveTransport } from '../../client/stream/index.ts';
import { kind, type Peer, useRelay } from '../stream/peer.ts';

const { relay, found, enter } = useRelay();
const MIB = 1024 * 1024;
const HOUR_MS = 3_600_000;

async function goLive(peer: Peer): Promise<LiveTransport & Disposable> {
  const socket = await peer.member.connect(peer.replica);
  peer.transport = socket;
  return Object.assign(socket, { [Symbol.dispose]: () => socket.close() });
}

describe.each(['http', 'socket'])('over %s', (name) => {
  const use = async (peer: Peer) => (name === 'socket' ? goLive(peer) : undefined);

  test('segments reach another device in order, and their author gets echoes', async () => {
    const a = await found();
    const b = await enter(a);
    using _a = await use(a);
    using _b = await use(b);
    await a.push('one', '', 'three');
    await b.pull();
    await b.push('four');
    await Promise.all([a.pull(), b.pull()]);
    expect([a.texts, b.texts]).toEqual([['four'], ['one', '', 'three']]);
    expect(a.cursor).toEqual(b.cursor);
  });

  test('more segments than fit one batch or page, and a body of several chunks, arrive whole', async () => {
    const a = await found();
    const b = await enter(a);
    using _a = await use(a);
    using _b = await use(b);
    const bodies = Array.from({ length: 1100 }, (_, i) => Buffer.from(`${i}`));
    bodies.push(randomBytes(5 * MIB), ...Array.from({ length: 10 }, () => randomBytes(MIB - 1000)));
    await a.push(...bodies);
    await b.pull();
    expect(b.received.length).toBe(bodies.length);
    expect(b.received.every((body, i) => body.equals(bodies[i]))).toBe(true);
  });

  test('sending again succeeds with the same numbers, and a gap stops the batch', async () => {
    const a = await found();
    using _a = await use(a);
    const [first, second, , fourth] = ['1', '2', '3', '4'].map((body) => a.pack(body));
    const { seqs } = await a.transport.append([first]);
    expect(await a.transport.append([first, second, fourth])).toMatchObject({
      accepted: 2,
      seqs: [seqs[0], seqs[0] + 1],
      refusal: kind('relay-rolled-back'),
    });
  });

  test('a conditional append is refused once the head has moved', async () => {
    const a = await found();
    using _a = await use(a);
    await a.pull();
    const packed = [a.pack('small'), a.pack(randomBytes(2 * MIB))];
    expect((await a.transport.append(packed, { ifHead: 1 })).refusal).toMatchObject(kind('head-moved'));
    expect(await a.transport.append(packed, { ifHead: a.cursor.seq })).toMatchObject({ accepted: 2 });
  });

  test('a device whose clock jumps by a day still gets in, and hears the time', async () => {
    const times: number[] = [];
    let skewMs = 0;
    const a = await found({ now: () => Date.now() + skewMs, onTime: (relayMs) => times.push(relayMs) });
    skewMs = -24 * HOUR_MS;
    times.length = 0;
    using _a = await use(a);
    times.push(await a.transport.time());
    expect(times.length).toBeGreaterThanOrEqual(3);
    for (const time of times) expect(Math.abs(time - Date.now())).toBeLessThan(HOUR_MS);
  });

  test('a cursor that the relay does not have is reported as a rollback', async () => {
    const a = await found();
    using _a = await use(a);
    a.cursor = { ...a.cursor, seq: 99 };
    await expect(a.pull()).rejects.toMatchObject(kind('relay-rolled-back'));
  });

  test('an aborted call fails as aborted', async () => {
    const a = await found();
    using _a = await use(a);
    const signal = AbortSignal.abort();
    await expect(Array.fromAsync(a.transport.read(a.cursor, { signal }))).rejects.toMatchObject(kind('aborted'));
    expect((await a.transport.append([a.pack('x')], { signal })).refusal).toMatchObject(kind('aborted'));
  });
});

describe('a socket', () => {
  test('pushes new segments by itself, also after the store was put out of memory', async () => {
    const a = await found();
    const b = await enter(a);
    using socket = await goLive(b);
    const later = ['first', 'second'];
    for await (const page of socket.subscribe(b.cursor)) {
      await b.take(page);
      const body = later.shift();
      if (!body) break;
      if (body === 'second') await relay().evict(a.member.storeId);
      await a.push(body);
    }
    expect(b.texts).toEqual(['first', 'second']);
  });

  test('ends a waiting subscription when it is closed', async () => {
    const a = await found();
    const socket = await goLive(a);
    const follow = async () => {
      for await (const _ of socket.subscribe(a.cursor)) socket.close();
    };
    await expect(follow()).rejects.toMatchObject(kind('closed'));
    expect(await socket.closed).toMatchObject(kind('closed'));
  });

  test('is cut off when its device is revoked, and does not open again', async () => {
    const a = await found();
    const b = await enter(a);
    using socket = await goLive(b);
    await a.member.revoke(b.member.deviceId);
    expect(await socket.closed).toMatchObject(kind('revoked'));
    await expect(b.member.connect()).rejects.toMatchObject(kind('revoked'));
  });
});
