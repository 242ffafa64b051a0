// Every route and frame, tried by everyone who must not get in. The routes come from the Worker itself, so one that is
// added without a guard fails here.

import { evictDurableObject } from 'cloudflare:test';
import { beforeAll, describe, expect, test } from 'vitest';
import type { Target } from '../../protocol/auth.ts';
import { START } from '../../protocol/cursor.ts';
import type { UpFrame } from '../../protocol/frames.ts';
import { app } from '../../worker/app.ts';
import { api, WireDevice } from '../support/wire-device.ts';
import { admin, newAccount, query, relay, relayWith, stubOf, TestSocket } from './worker.ts';

const PUBLIC = ['GET /health', 'POST /console/sign-out'];
/** These act on the caller's own account, so another account's key is as good as any. */
const OWN_ACCOUNT = ['GET /v1/account', 'GET /v1/stores', 'POST /v1/tickets', 'GET /v1/openapi.json'];
const ROUTES = [
  ...app.routes.filter(({ method }) => method !== 'ALL'),
  { method: 'HEAD', path: '/v1/stores/:store/chunks/:hash' },
]
  .map(({ method, path }) => `${method} ${path}`)
  .filter((route) => !PUBLIC.includes(route));

const BODIES: Record<string, object> = {
  'POST /v1/accounts': { name: 'x' },
  'POST /v1/tickets': { name: 'x' },
  'PATCH /v1/stores/:store': { suspended: true },
  'PATCH /v1/stores/:store/devices/:device': { blocked: true },
};

async function setUp() {
  const [victim, other] = [await newAccount(), await newAccount()];
  const owner = await WireDevice.found(relay, { token: victim.apiKey });
  const { hash } = await owner.upload();
  const [revoked, blocked, usedInvite] = [await owner.addDevice(), await owner.addDevice(), await owner.invite()];
  await usedInvite.join();
  await owner.revoke(revoked.id);
  await admin(`PATCH /v1/stores/${owner.store}/devices/${blocked.id}`, { blocked: true });
  const oldKey = await admin<{ id: string; apiKey: string }>(`POST /v1/accounts/${victim.id}/keys`);
  await admin(`DELETE /v1/accounts/${victim.id}/keys/${oldKey.id}`);
  const { ticket } = await api<{ ticket: string }>(relay, victim.apiKey, 'POST /v1/tickets', { name: 'another store' });
  const outsider = await WireDevice.found(relay, { token: other.apiKey });
  const values = { account: victim.id, key: oldKey.id, store: owner.store, device: owner.id, hash };
  const history = await Object.assign(owner, { cursor: START }).pull();
  return { history, other, owner, revoked, blocked, usedInvite, oldKey, ticket, outsider, values };
}

let world: Awaited<ReturnType<typeof setUp>>;
beforeAll(async () => {
  world = await setUp();
});

function attempt(route: string, credentials: (target: Target) => string | undefined, to = relay): Promise<Response> {
  const [method, pattern] = route.split(' ');
  const path = pattern.replaceAll(/:(\w+)/g, (_, name: keyof typeof world.values) => world.values[name]);
  const authorization = credentials({ method, path });
  const headers = {
    ...(authorization && { Authorization: authorization }),
    ...(path.endsWith('/socket') && { Upgrade: 'websocket' }),
  };
  const { outsider, owner } = world;
  const genesis = route === 'PUT /v1/stores/:store' && owner.sign({ type: 'genesis', ...owner.keys, epoch: 1 }).bytes;
  const reseed = route === 'POST /v1/stores/:store/reseed' && owner.reseedBody(world.history);
  const body =
    method === 'GET' || method === 'HEAD' ? undefined : genesis || reseed || JSON.stringify(BODIES[route] ?? {});
  return to.fetch(`${to.url}${path}?after=0&hash=${outsider.cursor.hash}`, { method, headers, body });
}

const INTRUDERS: Record<string, (target: Target) => string | undefined> = {
  'no credentials': () => undefined,
  'a made-up key': () => 'Bearer tmk_0123',
  'a revoked key': () => `Bearer ${world.oldKey.apiKey}`,
  "another account's key": () => `Bearer ${world.other.apiKey}`,
  'a ticket for another store': () => `Bearer ${world.ticket}`,
  "another store's device": (target) => world.outsider.authorization(target),
  'a revoked device': (target) => world.revoked.authorization(target),
  'a blocked device': (target) => world.blocked.authorization(target),
  'a used invite': (target) => world.usedInvite.authorization(target),
  "a member's id with another's signature": (target) =>
    world.outsider.authorization(target).replace(world.outsider.id, world.owner.id),
};

test('the table covers the routes of devices, of accounts and of the console', () => {
  expect(ROUTES.length).toBeGreaterThanOrEqual(29);
  expect(ROUTES).toContain('POST /v1/stores/:store/reseed');
});

test.each(Object.keys(INTRUDERS))('every route refuses %s', async (who) => {
  const before = await admin(`GET /v1/accounts/${world.values.account}/keys`);
  for (const route of ROUTES) {
    if (who === "another account's key" && OWN_ACCOUNT.includes(route)) continue;
    const response = await attempt(route, INTRUDERS[who]);
    // A valid key learns nothing of what is not its own, except that a store id is taken.
    const allowed = who === "another account's key" ? [401, 403, 404, 409] : [401, 403];
    expect(allowed, route).toContain(response.status);
    expect(response.headers.get('Date'), route).toMatch(/ GMT$/);
  }
  expect(await admin(`GET /v1/accounts/${world.values.account}/keys`)).toEqual(before);
  await world.owner.pull();
  expect(world.owner.cursor.seq).toBe(8);
});

test("not even the admin key reads a store's stream", async () => {
  for (const route of ROUTES.filter((route) => /entries|members|chunks|checkpoint|socket/.test(route))) {
    expect((await attempt(route, () => `Bearer ${relay.apiKey}`)).status, route).toBe(401);
  }
});

test('a relay with no admin key answers /health and refuses all else', async () => {
  const bare = relayWith({ TIDEMARK_ADMIN_KEY: '' });
  expect((await attempt('GET /health', () => undefined, bare)).status).toBe(200);
  for (const route of ROUTES) {
    expect((await attempt(route, (target) => world.owner.authorization(target), bare)).status, route).toBe(401);
    expect((await attempt(route, () => `Bearer ${world.other.apiKey}`, bare)).status, route).toBe(401);
  }
});

describe('a frame from a device that has lost its place', () => {
  const frames: UpFrame[] = [
    { type: 'subscribe', cursor: START, replica: null },
    { type: 'append', id: 1, ifHead: null, entries: [] },
    { type: 'credit', bytes: 1 },
    { type: 'time' },
  ];
  test.each(frames)('$type is refused, even if the socket was left open', async (frame) => {
    const owner = await WireDevice.found(relay);
    const socket = await TestSocket.open(owner);
    await query(owner, 'INSERT INTO blocked VALUES (?)', owner.id);
    await evictDurableObject(stubOf(owner));
    socket.send(frame);
    expect(await socket.next('refused')).toMatchObject({ refusal: { kind: 'blocked' } });
  });
});
