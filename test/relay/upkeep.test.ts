import { evictDurableObject, runInDurableObject } from 'cloudflare:test';
import { expect, onTestFinished, test, vi } from 'vitest';
import { EPHEMERAL_IDLE_MS, UNNAMED_CHUNK_MS } from '../../protocol/limits.ts';
import { refuses } from '../support/relay-contract.ts';
import { WireDevice } from '../support/wire-device.ts';
import { detailOf, env, query, relay, runAlarm, stubOf, TestSocket } from './worker.ts';

const alarmOf = (device: WireDevice) => runInDurableObject(stubOf(device), (_, { storage }) => storage.getAlarm());

test('an idle ephemeral device is retired; a connected one, a busy one and a lasting one are not', async () => {
  const owner = await WireDevice.found(relay);
  const fleet = await owner.invite({ reusable: true });
  const [idle, connected, busy] = await Promise.all([1, 2, 3].map(() => fleet.join({ ephemeral: true })));
  await idle.append(idle.segment());
  const socket = await TestSocket.live(connected);
  await runAlarm(owner);
  expect(await alarmOf(owner)).toBeGreaterThan(Date.now() + EPHEMERAL_IDLE_MS / 4);

  await query(owner, 'UPDATE contacts SET at_ms = at_ms - ?', EPHEMERAL_IDLE_MS);
  await evictDurableObject(stubOf(owner));
  await busy.pull();
  await runAlarm(owner);

  await refuses(idle.pull(), 'retired');
  expect((await socket.next('page')).entries).toHaveLength(1);
  const { devices, replicas } = await detailOf(owner);
  expect(devices.map(({ id }) => id).sort()).toEqual([owner.id, connected.id, busy.id].sort());
  expect(replicas.map(({ id }) => id)).not.toContain(idle.replica);
});

test('an upload that nothing names is removed after a while, and named chunks stay', async () => {
  const owner = await WireDevice.found(relay);
  const { hash } = await owner.upload();
  const keys = async () => (await env.CHUNKS.list({ prefix: owner.store })).objects.map(({ key }) => key);
  await runAlarm(owner);
  expect(await keys()).toHaveLength(2);
  await query(owner, 'UPDATE chunks SET at_ms = at_ms - ?', UNNAMED_CHUNK_MS + 1);
  await runAlarm(owner);
  expect(await keys()).toEqual([expect.not.stringContaining(hash)]);
});

test('when D1 fails, the alarm is set again and the usage is reported later', async () => {
  const owner = await WireDevice.found(relay);
  await owner.append(...owner.segments(3));
  const logged = vi.spyOn(console, 'error');
  onTestFinished(() => logged.mockRestore());
  await env.DIRECTORY.exec('ALTER TABLE traffic RENAME TO away');
  await runAlarm(owner);
  await env.DIRECTORY.exec('ALTER TABLE away RENAME TO traffic');
  expect(logged).toHaveBeenCalledWith(expect.stringContaining('"event":"upkeep"'));
  expect(await runAlarm(owner)).toBe(true);
  const reported = env.DIRECTORY.prepare('SELECT sum(segments) AS segments FROM traffic WHERE store = ?').bind(
    owner.store,
  );
  expect(await reported.first('segments')).toBe(3);
});

test('an object that wakes without its gone devices still judges them as every replica does', async () => {
  const owner = await WireDevice.found(relay);
  const fleet = await owner.invite({ reusable: true });
  const gone = await fleet.join({ ephemeral: true });
  await gone.append(gone.sign({ type: 'retire', replica: null }));
  const revocation = await owner.revocation(gone.id);

  await evictDurableObject(stubOf(owner));
  await refuses(gone.pull(), 'retired');
  await evictDurableObject(stubOf(owner));
  await refuses(fleet.append(fleet.joinEntry(gone)), 'retired');
  await evictDurableObject(stubOf(owner));
  await owner.append(revocation);
  await evictDurableObject(stubOf(owner));
  await refuses(fleet.join(), 'invite-cancelled');
  await refuses(gone.pull(), 'revoked');
});

test('a request does not put off an alarm that is late', async () => {
  const owner = await WireDevice.found(relay);
  const clock = vi.spyOn(Date, 'now').mockReturnValue(Date.now() + 60_000);
  onTestFinished(() => clock.mockRestore());
  await runAlarm(owner);
  await owner.pull();
  const dueMs = Number(await alarmOf(owner));
  clock.mockReturnValue(dueMs + 1);
  await owner.pull();
  expect(await alarmOf(owner)).toBe(dueMs);
});
