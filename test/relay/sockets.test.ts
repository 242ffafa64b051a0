import { evictDurableObject, runInDurableObject } from 'cloudflare:test';
import { expect, test } from 'vitest';
import { totalBytes } from '../../protocol/codec.ts';
import { START } from '../../protocol/cursor.ts';
import { CLOSE_REFUSED, type Page, PING, PONG } from '../../protocol/frames.ts';
import { ZERO_HASH } from '../../protocol/ids.ts';
import { MAX_FRAME_BYTES, MAX_INLINE_BYTES, SOCKET_WINDOW_BYTES } from '../../protocol/limits.ts';
import { WireDevice } from '../support/wire-device.ts';
import { detailOf, relay, runAlarm, stubOf, TestSocket } from './worker.ts';

test('a segment goes down to every socket, its author included, whether it came by socket or by HTTP', async () => {
  const owner = await WireDevice.found(relay);
  const writer = await owner.addDevice();
  const [author, other] = [await TestSocket.live(owner), await TestSocket.live(writer)];
  const [first, second] = owner.segments(2);
  author.append(first);
  expect(await author.next('appended')).toMatchObject({ id: 7, head: 4, results: [{ seq: 4 }], refusal: null });
  await owner.append(second);
  for (const socket of [author, other]) {
    expect(await socket.drain()).toMatchObject([
      { after: 3, entries: [first.bytes] },
      { after: 4, entries: [second.bytes] },
    ]);
  }
});

test('a refused segment leaves the socket open', async () => {
  const owner = await WireDevice.found(relay);
  const socket = await TestSocket.live(owner);
  socket.append(owner.draft({ replicaSeq: 5 }));
  socket.append(owner.segment());
  expect(await socket.drain()).toMatchObject([
    { refusal: { kind: 'replica-gap' } },
    { refusal: null },
    { type: 'page' },
  ]);
});

test('a socket that gives no credit is sent one window, and the rest when it does, also across an eviction', async () => {
  const owner = await WireDevice.found(relay);
  for (let batch = 0; batch < 2; batch++) await owner.append(...owner.segments(3, MAX_INLINE_BYTES));
  const socket = await TestSocket.open(owner);
  socket.send({ type: 'subscribe', cursor: START, replica: null });
  const window = (await socket.drain()) as Page[];
  const bytes = totalBytes(window.flatMap(({ entries }) => entries));
  expect(bytes).toBeLessThan(SOCKET_WINDOW_BYTES + MAX_INLINE_BYTES);
  await evictDurableObject(stubOf(owner));
  await owner.append(owner.segment());
  expect(await socket.drain()).toEqual([]);
  socket.send({ type: 'credit', bytes });
  const pages = [...window, ...((await socket.drain()) as Page[])];
  expect(pages.map(({ after }) => after)).toEqual([0, ...pages.slice(0, -1).map(({ end }) => end.seq)]);
  expect(pages.at(-1)?.end.seq).toBe(8);
});

test('an idle store with open sockets holds no alarm, hibernates, answers pings and goes on where it was', async () => {
  const owner = await WireDevice.found(relay);
  const socket = await TestSocket.live(owner);
  await runAlarm(owner);
  expect(await runInDurableObject(stubOf(owner), (_, { storage }) => storage.getAlarm())).toBeNull();
  await evictDurableObject(stubOf(owner));
  socket.ws.send(PING);
  expect(await socket.message()).toBe(PONG);
  expect(await runAlarm(owner)).toBe(false);
  socket.append(owner.segment());
  expect(await socket.drain()).toMatchObject([
    { type: 'appended', head: 2 },
    { after: 1, end: { seq: 2 } },
  ]);
});

test("a revoked device's socket is closed at once, and is sent nothing of the batch that revoked it", async () => {
  const owner = await WireDevice.found(relay);
  const lost = await owner.addDevice();
  const [mine, theirs] = [await TestSocket.live(owner), await TestSocket.live(lost)];
  await evictDurableObject(stubOf(owner));
  mine.append(await owner.revocation(lost.id), owner.segment({ epoch: 2 }));
  expect(await theirs.next('refused')).toMatchObject({ refusal: { kind: 'revoked' } });
  expect(await theirs.closed).toBe(CLOSE_REFUSED);
  expect(await mine.drain()).toMatchObject([{ head: 5, refusal: null }, { end: { seq: 5 } }]);
});

test('a device that retires over its socket gets the answer before the socket closes', async () => {
  const boot = await (await (await WireDevice.found(relay)).invite()).join({ ephemeral: true });
  const socket = await TestSocket.live(boot);
  socket.append(boot.sign({ type: 'retire', replica: null }));
  expect(await socket.next('appended')).toMatchObject({ refusal: null });
  expect(await socket.next('refused')).toMatchObject({ refusal: { kind: 'retired' } });
});

test('a socket that has closed does not get in the way of an append', async () => {
  const owner = await WireDevice.found(relay);
  (await TestSocket.live(owner)).ws.close(1000);
  expect(await owner.append(owner.segment())).toHaveLength(1);
});

test.each<[string, string, (socket: TestSocket) => void]>([
  ['text', 'malformed', ({ ws }) => ws.send('hello')],
  ['an oversized frame', 'too-large', ({ ws }) => ws.send(new Uint8Array(MAX_FRAME_BYTES + 1))],
  ['a frame of a newer version', 'newer-format', ({ ws }) => ws.send(Uint8Array.of(2, 0))],
  [
    'a cursor off the stream',
    'relay-rolled-back',
    (socket) => socket.send({ type: 'subscribe', cursor: { seq: 1, hash: ZERO_HASH }, replica: null }),
  ],
])('%s closes the socket as %s', async (_, kind, send) => {
  const socket = await TestSocket.open(await WireDevice.found(relay));
  send(socket);
  expect(await socket.next('refused')).toMatchObject({ refusal: { kind } });
  expect(await socket.closed).toBe(CLOSE_REFUSED);
});

test("a connected replica is listed as live, at its socket's position", async () => {
  const owner = await WireDevice.found(relay);
  await TestSocket.live(owner);
  await runAlarm(owner);
  await owner.append(...owner.segments(3));
  expect((await detailOf(owner)).replicas).toMatchObject([{ id: owner.replica, live: true, lag: 0 }]);
});
