import { randomBytes } from 'node:crypto';
import { expect, onTestFinished, test, vi } from 'vitest';
import type { Account, ApiKey, StoreSummary } from '../../protocol/accounts-api.ts';
import { newStoreId } from '../../protocol/ids.ts';
import { refuses } from '../support/relay-contract.ts';
import { api, WireDevice } from '../support/wire-device.ts';
import { admin, detailOf, env, newAccount, query, relay, relayWith, runAlarm, TestSocket } from './worker.ts';

const mint = (apiKey: string, body: object) =>
  api<{ ticket: string; store: string }>(relay, apiKey, 'POST /v1/tickets', body);
const redeem = ({ ticket, store }: { ticket: string; store: string }) =>
  WireDevice.found(relay, { token: ticket, store });
const tablesOf = (device: WireDevice) => query(device, 'SELECT name FROM sqlite_master');

test('an API key is kept as a hash, and works until it is revoked', async () => {
  const { id, apiKey } = await newAccount();
  expect(JSON.stringify((await env.DIRECTORY.prepare('SELECT * FROM api_keys').all()).results)).not.toContain(
    apiKey.slice(4),
  );
  const second = await api<ApiKey & { apiKey: string }>(relay, apiKey, `POST /v1/accounts/${id}/keys`, { name: 'ci' });
  expect(await api(relay, second.apiKey, 'GET /v1/account')).toMatchObject({ id });
  await api(relay, apiKey, `DELETE /v1/accounts/${id}/keys/${second.id}`);
  await refuses(api(relay, second.apiKey, 'GET /v1/account'), 'unauthorized');
  const keys = await api<ApiKey[]>(relay, apiKey, `GET /v1/accounts/${id}/keys`);
  expect(keys.filter(({ revokedAtMs }) => revokedAtMs !== null)).toEqual([expect.objectContaining({ name: 'ci' })]);
});

test("a key made for the admin's account does not get the admin's powers", async () => {
  const { apiKey } = await admin<{ apiKey: string }>('POST /v1/accounts/admin/keys');
  await refuses(api(relay, apiKey, 'GET /v1/accounts'), 'forbidden');
});

test('an account lists its own stores only, in pages', async () => {
  const [mine, theirs] = [await newAccount(), await newAccount()];
  const stores = await Promise.all(
    [mine, mine, theirs].map(({ apiKey }) => WireDevice.found(relay, { token: apiKey })),
  );
  const ids = stores
    .slice(0, 2)
    .map(({ store }) => store)
    .sort();
  const list = async (query: string) =>
    (await api<StoreSummary[]>(relay, mine.apiKey, `GET /v1/stores?${query}`)).map(({ id }) => id);
  expect(await list('')).toEqual(ids);
  expect([...(await list('limit=1')), ...(await list(`after=${ids[0]}`))]).toEqual(ids);
  await refuses(list(`account=${theirs.id}`), 'not-found');
});

test("deleting a store closes its sockets and removes its object's data, its chunks and its share of the account", async () => {
  const { id, apiKey } = await newAccount();
  const [owner, kept] = [await WireDevice.found(relay, { token: apiKey }), await WireDevice.found(relay)];
  const socket = await TestSocket.live(owner);
  await runAlarm(owner);
  await refuses(admin(`DELETE /v1/accounts/${id}`), 'forbidden');
  await api(relay, apiKey, `DELETE /v1/stores/${owner.store}`);
  expect(await socket.next('refused')).toMatchObject({ refusal: { kind: 'no-such-store' } });
  await refuses(owner.pull(), 'no-such-store');
  expect(await tablesOf(owner)).toEqual([]);
  expect((await env.CHUNKS.list({ prefix: owner.store })).objects).toHaveLength(0);
  expect((await env.CHUNKS.list({ prefix: kept.store })).objects).toHaveLength(1);
  expect(await api(relay, apiKey, 'GET /v1/account')).toMatchObject({ stores: 0, bytes: 0 });
  await admin(`DELETE /v1/accounts/${id}`);
  await refuses(api(relay, apiKey, 'GET /v1/account'), 'unauthorized');
});

test('a made-up store id creates no storage', async () => {
  const nobody = new WireDevice(relay);
  await refuses(nobody.pull(), 'no-such-store');
  await refuses(nobody.upload(), 'no-such-store');
  await refuses(TestSocket.open(nobody), 'no-such-store');
  expect(await tablesOf(nobody)).toEqual([]);
  expect(await runAlarm(nobody)).toBe(false);
});

test('a ticket makes its one named store and nothing else', async () => {
  const { id, apiKey } = await newAccount();
  const [first, second] = [await mint(apiKey, { name: 'user-17' }), await mint(apiKey, { name: 'user-17' })];
  const owner = await redeem(first);
  expect(await detailOf(owner)).toMatchObject({ account: id, name: 'user-17' });
  expect((await owner.create(first.ticket)).status).toBe(204);
  await refuses(redeem(first), 'store-exists');
  await refuses(redeem(second), 'store-exists');
  await admin(`DELETE /v1/stores/${owner.store}`);
  await refuses(redeem(first), 'unauthorized');
});

test("revoking an API key cancels its tickets, and leaves its stores and other keys' tickets", async () => {
  const { id, apiKey: kept } = await newAccount();
  const leaked = await admin<{ id: string; apiKey: string }>(`POST /v1/accounts/${id}/keys`);
  const owner = await redeem(await mint(leaked.apiKey, { name: 'in use' }));
  const history = await owner.pull();
  const unused = await mint(leaked.apiKey, { name: 'unused' });
  const reseeding = await mint(leaked.apiKey, { name: 'in use', store: owner.store });
  const { store } = await mint(leaked.apiKey, { name: 'replaced' });
  const others = [await mint(kept, { name: 'replaced', store }), await mint(kept, { name: 'other' })];
  await admin(`DELETE /v1/accounts/${id}/keys/${leaked.id}`);

  await refuses(redeem(unused), 'unauthorized');
  const request = { method: 'POST', headers: { Authorization: `Bearer ${reseeding.ticket}` } };
  const body = owner.reseedBody(history);
  expect((await relay.fetch(`${relay.url}/v1/stores/${owner.store}/reseed`, { ...request, body })).status).toBe(401);
  for (const ticket of others) expect(await detailOf(await redeem(ticket))).toMatchObject({ account: id });
  expect(await owner.pull()).toEqual([]);
});

test('an expired ticket is refused', async () => {
  const minted = await mint(relay.apiKey, { name: 'late' });
  await env.DIRECTORY.prepare('UPDATE tickets SET expires_at_ms = 1 WHERE store = ?').bind(minted.store).run();
  await refuses(redeem(minted), 'unauthorized');
});

test("a pinned store's object and chunks go to its jurisdiction, and it is refused where there is no bucket", async () => {
  const store = newStoreId(randomBytes(16), 'eu');
  await refuses(WireDevice.found(relayWith({ LOCAL: undefined }), { store }), 'forbidden');
  // Local workerd has no jurisdictions, so the namespace is a stand-in that only records the choice.
  const jurisdiction = vi.fn(() => env.STORES);
  const STORES = { jurisdiction } as unknown as typeof env.STORES;
  const pinned = relayWith({ LOCAL: undefined, STORES, CHUNKS_EU: env.CHUNKS, CHUNKS: undefined });
  expect(await detailOf(await WireDevice.found(pinned, { store }))).toMatchObject({ jurisdiction: 'eu' });
  expect(new Set(jurisdiction.mock.calls.flat())).toEqual(new Set(['eu']));
});

test.each([
  ['suspended', (owner: WireDevice) => `/v1/stores/${owner.store}`],
  ['blocked', (owner: WireDevice) => `/v1/stores/${owner.store}/devices/${owner.id}`],
] as const)(
  'an account with no replica can have a device refused as %s, socket and all, and undo it',
  async (kind, path) => {
    const { apiKey } = await newAccount();
    const owner = await WireDevice.found(relay, { token: apiKey });
    const socket = await TestSocket.live(owner);
    await api(relay, apiKey, `PATCH ${path(owner)}`, { [kind]: true });
    expect(await socket.next('refused')).toMatchObject({ refusal: { kind } });
    await refuses(owner.append(owner.draft()), kind);
    await api(relay, apiKey, `PATCH ${path(owner)}`, { [kind]: false });
    expect(await owner.append(owner.segment())).toHaveLength(1);
  },
);

test('the data path works with no D1, and usage reaches it with the alarm', async () => {
  const { apiKey } = await newAccount();
  const owner = await WireDevice.found(relay, { token: apiKey });
  const reader = await owner.addDevice();
  owner.relay = relayWith({ DIRECTORY: undefined, ACCOUNT_REQUESTS: undefined });
  await reader.pull();
  await owner.append(...owner.segments(5, 1000));
  await owner.pull();
  await owner.checkpoint();
  await runAlarm(owner);
  const detail = await detailOf(owner);
  expect(await api(relay, apiKey, 'GET /v1/stores')).toMatchObject([{ head: 8, bytes: detail.bytes }]);
  expect((await api<Account>(relay, apiKey, 'GET /v1/account')).bytes).toBeGreaterThan(5000);
  expect(detail.traffic.reduce((sum, { segments }) => sum + segments, 0)).toBe(5);
  expect(detail.checkpoint).toMatchObject({ seq: 8, bytes: 100 });
  const lags = Object.fromEntries(detail.replicas.map(({ id, lag }) => [id, lag]));
  expect(lags).toEqual({ [owner.replica]: 0, [reader.replica]: 5 });
});

test('each request logs one JSON line with its id, and no line holds a secret', async () => {
  const { apiKey } = await newAccount();
  const minted = await mint(apiKey, { name: 'logged' });
  const spies = [vi.spyOn(console, 'log'), vi.spyOn(console, 'error')];
  onTestFinished(() => void vi.restoreAllMocks());
  await redeem(minted);
  await refuses(api(relay, apiKey, `GET /v1/stores/${apiKey}?key=${apiKey}`), 'bad-request');
  const headers = { Authorization: `Bearer ${apiKey}` };
  const failed = await relayWith({ DIRECTORY: undefined }).fetch(`${relay.url}/v1/account`, { headers });
  expect(await failed.json()).toMatchObject({ error: { kind: 'relay-error' } });

  const lines = spies.flatMap(({ mock }) => mock.calls.flat()) as string[];
  const requestId = failed.headers.get('X-Request-Id');
  expect(lines.map((line) => JSON.parse(line)).filter((line) => line.requestId === requestId)).toMatchObject([
    { level: 'info', route: '/v1/account', status: 503 },
    { level: 'error' },
  ]);
  for (const secret of [apiKey.slice(-32), minted.ticket.slice(-32), 'Tidemark '])
    expect(lines.join()).not.toContain(secret);
});

test('the OpenAPI document describes the routes by their zod schemas', async () => {
  const { paths } = await admin<{ paths: Record<string, object> }>('GET /v1/openapi.json');
  const schema = { required: ['name'], properties: { jurisdiction: { enum: ['eu', 'fedramp'] } } };
  expect(paths['/v1/tickets']).toMatchObject({
    post: { requestBody: { content: { 'application/json': { schema } } } },
  });
  expect(paths['/v1/stores/{store}/entries']).toMatchObject({ get: { security: [{ device: [] }] }, post: {} });
});

test('a store that the directory has lost can not be claimed by creating it again', async () => {
  const owner = await WireDevice.found(relay);
  await env.DIRECTORY.prepare('DELETE FROM stores WHERE id = ?').bind(owner.store).run();
  const { apiKey } = await newAccount();
  // Every member, and every revoked one, has the true genesis entry.
  for (const claimant of [owner.stranger(), owner]) await refuses(claimant.create(apiKey), 'store-exists');
  await refuses(api(relay, apiKey, `DELETE /v1/stores/${owner.store}`), 'no-such-store');
  expect(await owner.append(owner.segment())).toHaveLength(1);
});
