import { expect, onTestFinished, test } from 'vitest';
import { Admin } from '../../client/admin.ts';
import { startRelay } from '../../client/testing.ts';
import { churn, WORKLOADS } from './growth.ts';
import { eventually, expectSettled, seal, sell, useShop } from './shop.ts';

const shop = useShop((data) => startRelay({ data, vars: { RETENTION_DAYS: 0 } }));

test('storage follows the live data by itself', () =>
  Promise.all(
    Object.keys(WORKLOADS).map(async (workload) => {
      // The updates' values alone are 1.5 MB that do not compress. Less than 1 MiB of plaintext may wait for the next checkpoint.
      const sizes = { operations: 30_000, rows: 200, perSync: 5000 };
      const { relayBytes, bookkeepingBytes, differences, close } = await churn(
        shop.relay,
        shop.folder,
        workload,
        sizes,
      );
      onTestFinished(close);
      expect(differences).toEqual([0, 0]);
      expect(Math.max(...bookkeepingBytes)).toBeLessThan(900_000);
      await eventually(async () => expect(await relayBytes()).toBeLessThan(1_000_000));
    }),
  ));

async function smallStore(name) {
  const admin = new Admin({ relay: shop.relay.url, apiKey: shop.relay.apiKey });
  const { apiKey } = await admin.createAccount(name, { maxStoreBytes: 200_000 });
  const [peer] = await shop.open(1, { apiKey });
  for (let i = 0; i < 8; i++) peer.exec('UPDATE stock SET label = randomblob(30000)') ?? (await seal(peer));
  return { peer, checkpointSeq: async () => (await admin.getStore(peer.store.status().store)).checkpoint.seq };
}

test('a full store gets out by compacting', async () => {
  const { peer } = await smallStore('syncing');
  expect((await peer.store.sync()).push).toMatchObject({ kind: 'quota' });
  sell(peer, 'waiting');
  await eventually(async () => expect((await peer.store.sync()).push.status).toBe('done'));
  await expectSettled([peer], ['waiting']);
});

test('a live replica of a full store writes the checkpoint that compacting starts with', async () => {
  const { peer, checkpointSeq } = await smallStore('live');
  peer.store.live();
  await eventually(async () => expect(await checkpointSeq()).toBeGreaterThan(1));
  expect(peer.store.status().connection).toMatchObject({ paused: { kind: 'quota' } });
});
