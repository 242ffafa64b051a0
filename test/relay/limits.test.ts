import { evictDurableObject, runInDurableObject } from 'cloudflare:test';
import { randomBytes } from 'node:crypto';
import { expect, onTestFinished, test, vi } from 'vitest';
import type { Target } from '../../protocol/auth.ts';
import { START } from '../../protocol/cursor.ts';
import { ZERO_HASH } from '../../protocol/ids.ts';
import {
  MAX_CHUNK_BYTES,
  MAX_DEVICES,
  MAX_FRAME_BYTES,
  MAX_INLINE_BYTES,
  MAX_REPLICAS,
  READ_PAGES,
} from '../../protocol/limits.ts';
import { routes } from '../../protocol/routes.ts';
import { refuses } from '../support/relay-contract.ts';
import { api, randomId, WireDevice } from '../support/wire-device.ts';
import { admin, detailOf, env, newAccount, query, relay, relayWith, runAlarm, stubOf, TestSocket } from './worker.ts';

test('a segment costs at most 2 billable rows', async () => {
  const owner = await WireDevice.found(relay);
  await owner.append(owner.segment());
  const exec = await runInDurableObject(stubOf(owner), (_, { storage }) => vi.spyOn(storage.sql, 'exec'));
  for (const segment of owner.segments(10)) await owner.append(segment);
  const rows = await runInDurableObject(stubOf(owner), () =>
    exec.mock.results.reduce((sum, { value }) => sum + value.rowsWritten, 0),
  );
  expect(rows).toBe(20);
});

test('a batch that fails in storage leaves nothing behind, in the tables or in memory', async () => {
  const owner = await WireDevice.found(relay);
  await query(
    owner,
    "CREATE TRIGGER fail AFTER INSERT ON entries WHEN new.seq = 3 BEGIN SELECT RAISE(ABORT, 'full'); END",
  );
  const batch = owner.segments(3);
  await refuses(owner.append(...batch), 'relay-error');
  await query(owner, 'DROP TRIGGER fail');
  expect(await owner.append(...batch)).toEqual([2, 3, 4].map((seq) => ({ seq, duplicate: false })));
});

test('a store that a newer release has migrated is refused as such', async () => {
  const owner = await WireDevice.found(relay);
  await query(owner, "INSERT INTO __drizzle_migrations (hash, created_at) VALUES ('', 9e15)");
  await evictDurableObject(stubOf(owner));
  await refuses(owner.pull(), 'newer-format');
});

test('an oversized body is refused, whether or not it declares its length', async () => {
  const owner = await WireDevice.found(relay);
  await refuses(owner.call(routes.append(owner.store), new Uint8Array(MAX_FRAME_BYTES + 1)), 'too-large');
  await refuses(owner.upload(new Uint8Array(MAX_CHUNK_BYTES + 1)), 'too-large');
  const target = routes.putChunk(owner.store, ZERO_HASH);
  const endless = new ReadableStream({ pull: (controller) => controller.enqueue(new Uint8Array(65_536)) });
  const init = { method: 'PUT', headers: { Authorization: owner.authorization(target) }, body: endless };
  expect((await relay.fetch(relay.url + target.path, init)).status).toBe(413);
});

test('one read streams many pages, up to its bound', async () => {
  const owner = await WireDevice.found(relay);
  for (let batch = 0; batch < 6; batch++) await owner.append(...owner.segments(3, MAX_INLINE_BYTES));
  const pages = await owner.pages(START);
  expect(pages).toHaveLength(READ_PAGES);
  expect(pages.map(({ after }) => after)).toEqual([0, ...pages.slice(0, -1).map(({ end }) => end.seq)]);
});

test('devices and replicas have limits, against which the retired do not count', async () => {
  const owner = await WireDevice.found(relay);
  const fleet = await owner.invite({ reusable: true });
  const boots = Array.from({ length: MAX_DEVICES }, () => fleet.stranger());
  const joined = await fleet.offer(boots.map((boot) => fleet.joinEntry(boot, { ephemeral: true })));
  expect(joined.results).toHaveLength(MAX_DEVICES - 1);
  expect(joined.refusal).toMatchObject({ kind: 'limit', message: expect.stringContaining(`${MAX_DEVICES} devices`) });

  const [boot] = boots;
  for (let held = 0; held < MAX_REPLICAS; held += 1000) {
    await boot.append(...Array.from({ length: 1000 }, () => boot.draft({ replica: randomId() })));
  }
  await refuses(owner.append(owner.draft()), 'limit');
  await boot.append(boot.sign({ type: 'retire', replica: null }));
  await fleet.join();
  expect(await owner.append(owner.segment())).toHaveLength(1);
});

test('an account has a limit of stores', async () => {
  const { apiKey } = await newAccount({ maxStores: 2 });
  const tries = await Promise.allSettled([1, 2, 3, 4].map(() => WireDevice.found(relay, { token: apiKey })));
  expect(tries.flatMap((tried) => (tried.status === 'rejected' ? [tried.reason.kind] : []))).toEqual([
    'limit',
    'limit',
  ]);
  expect(await api(relay, apiKey, 'GET /v1/account')).toMatchObject({ stores: 2 });
});

test('a full store refuses new segments, but can be read, can revoke, and takes more once its quota is raised', async () => {
  const { id, apiKey } = await newAccount({ maxStoreBytes: 10_000 });
  const owner = await WireDevice.found(relay, { token: apiKey });
  const lost = await owner.addDevice();
  const batch = owner.segments(3, 4000);
  expect(await owner.offer(batch)).toMatchObject({ head: 5, refusal: { kind: 'quota', retryAfterMs: 60_000 } });
  await refuses(owner.upload(randomBytes(20_000)), 'quota');
  expect(await owner.pull()).toHaveLength(4);
  await admin(`PATCH /v1/accounts/${id}`, { maxStoreBytes: 14_000 });
  expect(await owner.append(...batch)).toHaveLength(3);
  await admin(`PATCH /v1/accounts/${id}`, { maxStoreBytes: 0 });
  await owner.revoke(lost.id);
});

test('a full store gets out by compacting, and keeps its members and chains', async () => {
  const { apiKey } = await newAccount({ maxStoreBytes: 20_000 });
  const owner = await WireDevice.found(relay, { token: apiKey });
  const writer = await owner.addDevice();
  const [dropped] = owner.segments(1);
  await owner.append(
    dropped,
    owner.segment({ body: { type: 'chunks', chunks: [await owner.upload(randomBytes(5000))] } }),
  );
  await writer.append(writer.segment());
  await owner.append(...owner.segments(10, 900));
  const large = () => owner.draft({ body: { type: 'inline', bytes: new Uint8Array(8000) } });
  await refuses(owner.append(large()), 'quota');

  await owner.pull();
  const { chunks } = await owner.checkpoint({ chunks: [await owner.upload(randomBytes(4000))] });
  await owner.append(owner.sign({ type: 'horizon', seq: owner.cursor.seq }));
  await runAlarm(owner);
  const { bytes } = await detailOf(owner);
  await evictDurableObject(stubOf(owner));

  expect((await detailOf(owner)).bytes).toBe(bytes);
  expect((await env.CHUNKS.list({ prefix: owner.store })).objects.map(({ key }) => key)).toEqual([
    `${owner.store}/${chunks[0].hash}`,
  ]);
  expect(await owner.append(large())).toHaveLength(1);
  await refuses(owner.append(dropped), 'below-horizon');
  writer.cursor = owner.cursor;
  expect(await writer.append(writer.segment())).toHaveLength(1);
  expect((await writer.roster()).devices.size).toBe(2);
});

test("an account's stores share its quota", async () => {
  const { apiKey } = await newAccount({ maxAccountBytes: 10_000 });
  const [first, second] = [
    await WireDevice.found(relay, { token: apiKey }),
    await WireDevice.found(relay, { token: apiKey }),
  ];
  await first.append(...first.segments(1, 8000));
  await runAlarm(first);
  await runAlarm(second);
  await refuses(second.append(...second.segments(1, 4000)), 'quota');
});

test('a device past its rate is told how long to wait, and the others go on', async () => {
  const owner = await WireDevice.found(relay);
  const writer = await owner.addDevice();
  const socket = await TestSocket.open(owner);
  // The object shares this isolate, so its clock stands still too, and the bucket does not refill.
  vi.spyOn(Date, 'now').mockReturnValue(Date.now());
  onTestFinished(() => void vi.restoreAllMocks());
  await runInDurableObject(stubOf(owner), (object, state) => {
    const credit = Uint8Array.of(1, 2, 0).buffer;
    const [ws] = state.getWebSockets();
    for (let sent = 0; sent <= 20 * Number(env.DEVICE_REQUESTS_PER_SECOND); sent++) object.webSocketMessage(ws, credit);
  });
  expect(await socket.next('refused')).toMatchObject({ refusal: { kind: 'rate-limited', retryAfterMs: 1000 } });
  const target = routes.members(owner.store);
  const response = await relay.fetch(relay.url + target.path, {
    headers: { Authorization: owner.authorization(target) },
  });
  expect([response.status, response.headers.get('Retry-After')]).toEqual([429, '1']);
  expect(await writer.pull()).toHaveLength(3);
});

test('an address past its rate is refused before D1 is asked', async () => {
  const flooded = relayWith({ DIRECTORY: undefined, ACCOUNT_REQUESTS: { limit: async () => ({ success: false }) } });
  await expect(api(flooded, 'tmk_guess', 'GET /v1/account')).rejects.toMatchObject({
    kind: 'rate-limited',
    retryAfterMs: 60_000,
  });
  const page = await flooded.fetch(`${relay.url}/console`, {});
  expect([page.status, page.headers.get('Retry-After')]).toEqual([429, '60']);
});

test('stores that have passed the quota of their account together can each still compact, and no more', async () => {
  const { apiKey } = await newAccount({ maxAccountBytes: 10_000 });
  const found = () => WireDevice.found(relay, { token: apiKey });
  const owners = [await found(), await found()];
  const shareUsage = async () => {
    for (const owner of [...owners, ...owners]) await owner.pull().then(() => runAlarm(owner));
  };
  for (const owner of owners) await owner.append(...owner.segments(8, 800));
  await shareUsage();
  for (const owner of owners) await refuses(owner.append(owner.draft()), 'quota');

  for (const owner of owners) {
    await owner.pull();
    await owner.checkpoint({ chunks: [await owner.upload(randomBytes(1000))] });
    await runAlarm(owner);
    await refuses(owner.upload(randomBytes(10_000)), 'quota');
    await owner.append(owner.sign({ type: 'horizon', seq: owner.cursor.seq }));
  }
  await shareUsage();
  for (const owner of owners) expect(await owner.append(owner.segment())).toHaveLength(1);
});

test('an address past its rate of refusals wakes no more objects, but keeps the stores that let it in', async () => {
  const owner = await WireDevice.found(relay);
  const ask = async (address: string, target: Target, changes = {}) => {
    const headers = { 'CF-Connecting-IP': address, Authorization: owner.authorization(target) };
    const response = await relayWith(changes).fetch(relay.url + target.path, { headers });
    return [response.status, response.headers.has('Retry-After')];
  };
  const spent = { ACCOUNT_REQUESTS: { limit: async () => ({ success: false }) } };
  for (const [index, route] of [routes.members, routes.socket].entries()) {
    const [address, madeUp] = [`192.0.2.${index}`, route('0'.repeat(32))];
    expect(await ask(address, routes.members(owner.store), spent)).toEqual([200, false]);
    expect(await ask(address, madeUp)).toEqual([404, false]);
    expect(await ask(address, madeUp, spent)).toEqual([404, false]);
    expect(await ask(address, madeUp, { STORES: undefined })).toEqual([429, true]);
    expect(await ask(address, routes.members(owner.store))).toEqual([200, false]);
  }
});
