import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import { Admin } from '../../client/admin.ts';
import { createStore, type Fetch, joinStore, openStore } from '../../client/stream/index.ts';
import { kind, useRelay } from './peer.ts';

const { relay, path, createOptions, found, enter } = useRelay();
const ticketFor = async (name: string) => {
  const { ticket } = await new Admin({ relay: relay().url, apiKey: relay().apiKey }).createTicket({ name });
  return { apiKey: undefined, ticket };
};

/** Lets the relay act on `count` requests, and loses the answer to the last. */
function dyingAfter(count: number): Fetch {
  let left = count;
  return async (url, init) => {
    const response = await fetch(url, init);
    if (--left > 0) return response;
    throw new Error('killed');
  };
}

describe('invites', () => {
  test('an invite is good once, even within one key folder', async () => {
    const keys = path();
    const code = await (await found({ keys })).member.invite();
    await enter(code, { keys });
    await expect(enter(code, { keys })).rejects.toMatchObject(kind('invite-used'));
  });

  test('an invite expires', async () => {
    const code = await (await found()).member.invite({ ttlMs: 1 });
    await setTimeout(5);
    await expect(enter(code)).rejects.toMatchObject(kind('invite-expired'));
  });

  test('a reusable invite lets a fleet in at once, each as a device of its own', async () => {
    const keys = path();
    const a = await found({ deviceName: 'laptop' });
    const code = await a.member.invite({ reusable: true });
    await Promise.all([1, 2, 3].map(() => enter(code, { keys, deviceName: 'server' })));
    const server = { name: 'server', role: 'writer', self: false };
    expect(await a.member.devices()).toMatchObject([
      { name: 'laptop', role: 'owner', self: true },
      server,
      server,
      server,
    ]);
  });

  test('a writer can neither invite nor revoke, and an invited owner can', async () => {
    const a = await found();
    const writer = await enter(a);
    const owner = await enter(await a.member.invite({ role: 'owner' }));
    await expect(writer.member.invite()).rejects.toMatchObject(kind('forbidden'));
    await expect(writer.member.revoke(a.member.deviceId)).rejects.toMatchObject(kind('forbidden'));
    expect(await owner.member.revoke(writer.member.deviceId)).toMatchObject({ epoch: 2 });
  });

  test('a store with no checkpoint does not use the invite up', async () => {
    const { member } = await createStore(createOptions());
    await expect(enter(await member.invite())).rejects.toMatchObject(kind('no-checkpoint'));
    expect(await member.devices()).toHaveLength(1);
  });

  test('a join that is killed after any request works when it is run again', async () => {
    const a = await found();
    let steps = 0;
    for (let isKilled = true; isKilled; ) {
      const options = { code: await a.member.invite(), keys: path(), path: path() };
      isKilled = await joinStore({ ...options, fetch: dyingAfter(++steps) }).then(
        () => false,
        () => true,
      );
      expect(await (await joinStore(options)).member.devices()).toHaveLength(steps + 1);
    }
    expect(steps).toBeGreaterThan(3);
  });
});

describe('creating', () => {
  test('a wrong or missing API key is refused', async () => {
    for (const apiKey of ['wrong', undefined, 'two\nlines']) {
      await expect(found({ apiKey })).rejects.toMatchObject(kind('unauthorized'));
    }
  });

  test('a ticket creates its store once, and survives a kill after any request', async () => {
    for (const steps of [1, 2, 3, 4]) {
      const options = { ...createOptions(), ...(await ticketFor(`user-${steps}`)) };
      await expect(createStore({ ...options, fetch: dyingAfter(steps) })).rejects.toMatchObject(kind('relay-down'));
      expect(options.ticket).toContain((await found(options)).member.storeId);
      await expect(found(options)).rejects.toMatchObject(kind('store-exists'));
    }
  });

  test('an attempt that was never settled does not hand its store to a later database at the same path', async () => {
    const options = createOptions();
    const { member, cursor } = await createStore(options);
    await member.putCheckpoint(import.meta.filename, cursor);
    expect((await createStore(options)).member.storeId).not.toBe(member.storeId);
  });

  test('a store opens with no network from its stored entries, and learns those that another process added', async () => {
    const keys = path();
    const a = await found({ keys });
    const b = await enter(a);
    const { relay, storeId, deviceId } = a.member;
    const offline = () => Promise.reject(new Error('offline'));
    const opened = await openStore({
      relay,
      storeId,
      deviceId,
      keys,
      membership: a.member.membership(),
      fetch: offline,
    });
    await a.member.revoke(b.member.deviceId);
    await opened.learn(a.member.membership(opened.membershipSeq));
    expect(Buffer.from(opened.unpack(a.pack('under the new key')).plaintext).toString()).toBe('under the new key');
  });
});

describe('revoking', () => {
  test('a revoked device is turned away, and has no key to what follows', async () => {
    const a = await found();
    const b = await enter(a);
    await b.pull();
    await a.member.revoke(b.member.deviceId);
    await a.push('a secret');
    await expect(b.pull()).rejects.toMatchObject(kind('revoked'));
    await expect(b.push('late')).rejects.toMatchObject(kind('revoked'));
    a.cursor = b.cursor;
    await expect(b.take(await a.peek())).rejects.toMatchObject(kind('revoked'));
    expect(b.texts).toEqual([]);
  });

  test('a device that was offline during the rotation packs its writes again and delivers them', async () => {
    const a = await found();
    const [b, offline] = [await enter(a), await enter(a)];
    const fields = offline.nextFields();
    const { bytes } = offline.member.pack(fields, Buffer.from('written offline'));
    await a.member.revoke(b.member.deviceId);
    expect((await offline.transport.append([bytes])).refusal).toMatchObject(kind('old-key'));
    await offline.pull();
    await offline.push(offline.member.unpack(bytes).plaintext);
    await a.pull();
    expect(a.texts).toEqual(['written offline']);
  });

  test('the recovery code alone reads everything, across rotations, and gets a successor when its maker goes', async () => {
    const a = await found();
    for (const body of ['epoch 1', 'epoch 2']) {
      await a.push(body);
      await a.member.revoke((await enter(a)).member.deviceId);
    }
    const pending = await a.member.invite();
    const heir = await enter(a.recoveryCode);
    await heir.pull();
    expect(heir.texts).toEqual(['epoch 1', 'epoch 2']);

    const { recoveryCode = '', cancelledInvites } = await heir.member.revoke(a.member.deviceId);
    expect(cancelledInvites).toBe(2);
    for (const code of [pending, a.recoveryCode])
      await expect(enter(code)).rejects.toMatchObject(kind('invite-cancelled'));
    expect((await enter(recoveryCode)).member.epoch).toBe(4);
  });

  test('revocations at the same time both take effect, and repeating one changes nothing', async () => {
    const a = await found();
    const ids = [await enter(a), await enter(a)].map(({ member }) => member.deviceId);
    await Promise.all(ids.map((id) => a.member.revoke(id)));
    expect(await a.member.revoke(ids[0])).toEqual({ device: ids[0], epoch: 3, cancelledInvites: 0 });
    await expect(a.member.revoke('nobody')).rejects.toMatchObject(kind('not-found'));
    await expect(a.member.revoke(a.member.deviceId)).rejects.toMatchObject(kind('forbidden'));
  });
});

test('an ephemeral device leaves its writes, and no keys or place in the list', async () => {
  const keys = path();
  const a = await found();
  const code = await a.member.invite({ reusable: true });
  const container = await enter(code, { ephemeral: true, keys });
  expect(container.member.ephemeral).toBe(true);
  await container.push('from a container');
  await container.member.retire();
  await container.member.retire();
  expect(readdirSync(join(keys, a.member.storeId))).toEqual([]);
  await expect(container.push('late')).rejects.toMatchObject(kind('retired'));
  await a.pull();
  expect(a.texts).toEqual(['from a container']);
  expect(await a.member.devices()).toHaveLength(1);

  await a.member.putCheckpoint(import.meta.filename, a.cursor);
  const next = await enter(code, { ephemeral: true });
  await a.push('later');
  await next.pull();
  expect(next.texts).toEqual(['later']);
  expect(next.member.membership().length).toBeLessThan(a.member.membership().length);
});
