// What the relay itself holds a reseed to, whatever the client does.
import { expect, test } from 'vitest';
import { advance, START } from '../../protocol/cursor.ts';
import { AUTH_WINDOW_MS } from '../../protocol/limits.ts';
import { encodeReseed } from '../../protocol/reseed.ts';
import { routes } from '../../protocol/routes.ts';
import { api, call, WireDevice } from '../support/wire-device.ts';
import { admin, detailOf, env, newAccount, relay, runAlarm, TestSocket } from './worker.ts';

const send = ({ store }: WireDevice, body: Uint8Array, token = relay.apiKey) =>
  call(relay, routes.reseed(store), `Bearer ${token}`, body);
const refuses = (work: Promise<unknown>, kind: string) => expect(work).rejects.toMatchObject({ kind });
const historyOf = (device: WireDevice) => Object.assign(device, { cursor: START }).pull();

/** Puts the device just after the reseed entry. */
async function enter(device: WireDevice) {
  device.cursor = (await device.roster()).prefix;
}

test('a reseed drops segments, replicas, checkpoints and chunks, and closes the sockets', async () => {
  const owner = await WireDevice.found(relay);
  await owner.append(...owner.segments(3));
  const socket = await TestSocket.live(owner);
  const history = await historyOf(owner);
  await send(owner, owner.reseedBody(history));
  expect(await socket.next('refused')).toMatchObject({ refusal: { kind: 'relay-rolled-back' } });
  await socket.closed;
  await runAlarm(owner);
  expect(await detailOf(owner)).toMatchObject({ head: 2, checkpoint: null, replicas: [] });
  expect((await env.CHUNKS.list({ prefix: owner.store })).objects).toEqual([]);

  for (const cursor of [START, advance(START, history[0].hash), owner.cursor]) {
    await refuses(owner.pages(cursor), 'relay-rolled-back');
  }
  await refuses(owner.append(owner.draft()), 'relay-rolled-back');
  await enter(owner);
  owner.last = undefined;
  await refuses(owner.append(owner.draft()), 'no-checkpoint');
  await owner.checkpoint();
  expect(await owner.append(owner.segment())).toEqual([{ seq: 3, duplicate: false }]);
});

test('a request that is sent again changes nothing, and an earlier or stale one is refused', async () => {
  const owner = await WireDevice.found(relay);
  const history = await historyOf(owner);
  const [first, second] = [-1000, 0].map((ms) => owner.reseedBody(history, { atMs: Date.now() + ms }));
  await send(owner, first);
  await send(owner, second);
  await enter(owner);
  await owner.checkpoint();
  await owner.append(owner.segment());
  await send(owner, second);
  await refuses(send(owner, first), 'forbidden');
  expect(await detailOf(owner)).toMatchObject({ head: 3 });

  await admin(`DELETE /v1/stores/${owner.store}`);
  await refuses(send(owner, owner.reseedBody(history, { atMs: Date.now() - AUTH_WINDOW_MS - 1 })), 'forbidden');
  await refuses(detailOf(owner), 'no-such-store');
});

test('only an owner reseeds, over exactly the entries that it signed, and never by an append', async () => {
  const owner = await WireDevice.found(relay);
  const writer = await owner.addDevice();
  const history = await historyOf(owner);
  await refuses(send(owner, writer.reseedBody(history)), 'forbidden');
  const entry = owner.sign({ type: 'reseed', cursor: owner.cursor });
  await refuses(send(owner, encodeReseed([history[0].bytes, entry.bytes])), 'membership');
  await refuses(send(owner, encodeReseed(history.map(({ bytes }) => bytes))), 'membership');
  await refuses(owner.append(entry), 'forbidden');
  await admin(`PATCH /v1/stores/${owner.store}`, { suspended: true });
  await refuses(send(owner, owner.reseedBody(history)), 'suspended');
});

test('a reseed undoes no revocation, even by way of a device that the revoked one invites', async () => {
  const owner = await WireDevice.found(relay);
  const lost = await owner.addDevice({ role: 'owner' });
  const before = await historyOf(owner);
  await owner.revoke(lost.id);
  await refuses(send(owner, owner.reseedBody(before)), 'roster-moved');
  await refuses(send(owner, lost.reseedBody(before)), 'revoked');

  const [invite, heir] = [lost.stranger(), lost.stranger()];
  const terms = { role: 'owner', reusable: false, recovery: true, expiresAtMs: null };
  const grants = [owner, heir].map(({ id }) => ({ to: id, grant: Uint8Array.of(2) }));
  const detour = [
    lost.sign({ type: 'invite', ...invite.keys, ...terms }),
    invite.joinEntry(heir),
    heir.sign({ type: 'revoke', device: lost.id, link: Uint8Array.of(3), grants }),
  ];
  await refuses(send(owner, heir.reseedBody([...before, ...detour])), 'revoked');
  await refuses(send(owner, owner.reseedBody([...before, ...detour])), 'roster-moved');
  expect(await detailOf(owner)).toMatchObject({ head: 4 });
});

test("a ticket for the store's id reseeds it, and another account gets none", async () => {
  const [mine, other] = [await newAccount(), await newAccount()];
  const owner = await WireDevice.found(relay, { token: mine.apiKey });
  const history = await historyOf(owner);
  const mint = ({ apiKey }: typeof mine) =>
    api<{ ticket: string }>(relay, apiKey, 'POST /v1/tickets', { name: 'back', store: owner.store });
  await refuses(mint(other), 'store-exists');
  await refuses(send(owner, owner.reseedBody(history), other.apiKey), 'store-exists');
  await admin(`DELETE /v1/stores/${owner.store}`);
  await mint(mine);
  const { ticket } = await mint(mine);
  await refuses(mint(other), 'store-exists');
  await send(owner, owner.reseedBody(history), ticket);
  expect(await detailOf(owner)).toMatchObject({ account: mine.id, name: 'back', head: 2 });
});
