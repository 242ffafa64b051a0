import { expect, test } from 'vitest';
import { MemoryRelay } from '../support/memory-relay.ts';
import { refuses, relayContract } from '../support/relay-contract.ts';
import { WireDevice } from '../support/wire-device.ts';

relayContract(new MemoryRelay());

test('the relay goes by the clock that it is handed', async () => {
  const relay = new MemoryRelay({ now: () => 86_400_000 });
  expect((await relay.fetch(`${relay.url}/health`)).headers.get('Date')).toBe('Fri, 02 Jan 1970 00:00:00 GMT');
});

test('a restored backup shows as a rollback, and a wipe as a missing store', async () => {
  const relay = new MemoryRelay();
  const owner = await WireDevice.found(relay);
  const backup = relay.backup();
  await owner.append(owner.segment());
  await owner.pull();
  relay.restore(backup);
  expect(relay.entries().map(({ type }) => type)).toEqual(['genesis']);
  await refuses(owner.pages(owner.cursor), 'relay-rolled-back');
  relay.restore();
  await refuses(owner.pages(owner.cursor), 'no-such-store');
});
