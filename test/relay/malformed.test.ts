import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { accountsApi } from '../../protocol/accounts-api.ts';
import type { Target } from '../../protocol/auth.ts';
import { START } from '../../protocol/cursor.ts';
import { TidemarkError } from '../../protocol/errors.ts';
import { encodeUp } from '../../protocol/frames.ts';
import { routes } from '../../protocol/routes.ts';
import { damaged, SEED } from '../support/damage.ts';
import { call, WireDevice } from '../support/wire-device.ts';
import { newAccount, query, relay, TestSocket } from './worker.ts';

const forAll = <T>(inputs: fc.Arbitrary<T>, numRuns: number, check: (input: T) => Promise<void>) =>
  fc.assert(fc.asyncProperty(inputs, check), { seed: SEED, numRuns, endOnFailure: true });

/** The kind of the refusal, which must be one that the relay meant. */
async function kindOf(attempt: Promise<unknown>): Promise<string> {
  const kind = await attempt.then(
    () => 'accepted',
    (error) => (error instanceof TidemarkError ? error.kind : 'relay-error'),
  );
  expect(kind).not.toBe('relay-error');
  return kind;
}

test('no damaged entry is stored', async () => {
  const owner = await WireDevice.found(relay);
  const writer = await owner.addDevice();
  const invite = {
    type: 'invite',
    ...owner.stranger().keys,
    role: 'owner',
    reusable: true,
    recovery: true,
    expiresAtMs: null,
  } as const;
  const samples = [owner.draft(), owner.sign(invite), await owner.revocation(writer.id)].map(({ bytes }) => bytes);
  await forAll(damaged(samples), 300, async (bytes) => {
    expect(await kindOf(owner.append({ bytes }))).not.toBe('accepted');
  });
  expect(await owner.pull()).toHaveLength(2);
});

test('no damaged genesis entry makes a store', async () => {
  const owner = new WireDevice(relay);
  await forAll(damaged([owner.sign({ type: 'genesis', ...owner.keys }).bytes]), 100, async (bytes) => {
    expect(await kindOf(call(relay, routes.create(owner.store), `Bearer ${relay.apiKey}`, bytes))).not.toBe('accepted');
  });
  expect(await query(owner, 'SELECT name FROM sqlite_master')).toEqual([]);
});

test('no damaged manifest is taken', async () => {
  const owner = await WireDevice.found(relay);
  await forAll(damaged([(await owner.checkpoint()).bytes]), 100, async (bytes) => {
    expect(await kindOf(owner.call(routes.putCheckpoint(owner.store), bytes))).not.toBe('accepted');
  });
});

test('a damaged frame gets an answer or a typed refusal, by HTTP and on a socket', async () => {
  const owner = await WireDevice.found(relay);
  const samples = [
    encodeUp({ type: 'append', id: 1, ifHead: 1, entries: [owner.draft().bytes] }),
    encodeUp({ type: 'subscribe', cursor: START, replica: owner.replica }),
    encodeUp({ type: 'credit', bytes: 1000 }),
  ];
  await forAll(damaged(samples), 100, async (bytes) => {
    await kindOf(owner.call(routes.append(owner.store), bytes));
    const socket = await TestSocket.open(owner);
    socket.ws.send(bytes);
    socket.send({ type: 'time' });
    expect(await Promise.race([socket.message(), socket.closed])).toHaveProperty('nowMs');
    socket.ws.close(1000);
  });
});

test('any query or Authorization header gets an answer or a typed refusal', async () => {
  const owner = await WireDevice.found(relay);
  const word = fc.oneof(fc.string(), fc.double().map(String), fc.bigInt().map(String), fc.constant(START.hash));
  const resource = fc.constantFrom('entries', 'members', 'checkpoint', 'socket', 'chunks/%ff');
  await forAll(
    fc.tuple(resource, fc.dictionary(fc.constantFrom('after', 'hash', 'from', 'seq', 'replica'), word), word),
    200,
    async ([name, values, header]) => {
      const target: Target = {
        method: 'GET',
        path: `/v1/stores/${owner.store}/${name}?${new URLSearchParams(values)}`,
      };
      await kindOf(owner.call(target));
      expect(await kindOf(call(relay, target, `Tidemark ${header}`))).toBe('unauthorized');
    },
  );
});

test('any JSON body gets an answer or a typed refusal', async () => {
  const { id } = await newAccount();
  const { store, id: device } = await WireDevice.found(relay);
  const values: Record<string, string> = { account: id, store, device };
  const field = fc.constantFrom('name', 'maxStores', 'ttlMs', 'jurisdiction', 'suspended', 'blocked', '__proto__');
  const bodies = fc.oneof(
    fc.string(),
    fc.json(),
    fc.dictionary(field, fc.jsonValue(), { maxKeys: 2 }).map((value) => JSON.stringify(value)),
  );
  const specs = fc.constantFrom(...Object.values(accountsApi).filter((spec) => 'body' in spec));
  await forAll(fc.tuple(specs, bodies), 200, async ([{ method, path }, body]) => {
    const target = { method: method.toUpperCase(), path: path.replaceAll(/\{(\w+)\}/g, (_, name) => values[name]) };
    expect(['accepted', 'bad-request']).toContain(await kindOf(call(relay, target, `Bearer ${relay.apiKey}`, body)));
  });
});
