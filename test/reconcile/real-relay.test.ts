import { cpSync, readdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { Admin } from '../../client/admin.ts';
import { startRelay } from '../../client/testing.ts';
import { migrate } from '../migrate/support.ts';
import { converge } from '../support/cluster.ts';
import { backUp, eventually, expectSales, expectSettled, restore, sale, seal, sell, useShop } from './shop.ts';

const vars = { RETENTION_DAYS: 0 };
const shop = useShop((data) => startRelay({ data, vars }));

/** `change` gets the data folder while the relay is stopped. */
async function restartRelay(change) {
  const { url, apiKey: adminKey } = shop.relay;
  const data = join(shop.folder, 'relay');
  await shop.relay.close();
  change(data);
  shop.relay = await startRelay({ data, vars, adminKey, port: Number(new URL(url).port) });
}
const wipe = (data) => {
  for (const name of readdirSync(data)) rmSync(join(data, name), { recursive: true });
};
const expectStopped = async (peer) =>
  expect((await peer.store.sync()).pull).toMatchObject({ kind: 'relay-rolled-back' });

test('a data folder is put back, and the stream grows to and past the cursors', async () => {
  const [a, b, c, d] = await shop.open(4);
  const backup = join(shop.folder, 'backup');
  await restartRelay((data) => cpSync(data, backup, { recursive: true }));
  sell(b, 'lost 1');
  await converge([b, a]);
  sell(c, 'lost 2');
  await converge([c, b]);
  await restartRelay((data) => {
    wipe(data);
    cpSync(backup, data, { recursive: true });
  });
  for (const who of ['fork 1', 'fork 2', 'fork 3']) {
    for (const peer of [a, b, c]) await expectStopped(peer);
    sell(d, who);
    await d.sync();
  }
  sell(b, 'unsent');
  await expectStopped(b);
  await shop.reseed(a);
  await expectSettled([d, b, c, a], ['lost 1', 'lost 2', 'fork 1', 'fork 2', 'fork 3', 'unsent']);
});

test('after a reseed the relay lists one replica for each file, whatever the files have brought back', async () => {
  const [a, b] = await shop.open();
  sell(a, 'kept');
  await converge([a, b]);
  sell(b, 'lost');
  await migrate(b, 'ALTER TABLE sale ADD due TEXT');
  await b.sync();
  await restartRelay(wipe);
  sell(a, 'unsent');
  await shop.reseed(a);
  await b.sync();
  await migrate(a, 'ALTER TABLE sale ADD due TEXT');
  await expectSettled([b, a], ['kept', 'lost', 'unsent']);
  const { url: relay, apiKey } = shop.relay;
  const { replicas } = await new Admin({ relay, apiKey }).getStore(a.store.status().store);
  expect(replicas.map(({ id }) => id).sort()).toEqual([a, b].map(({ store }) => store.status().replica).sort());
});

test('live replicas wait on a wiped relay, and follow the reseed by themselves', async () => {
  const [a, b, c] = await shop.open(3);
  for (const peer of [b, c]) peer.store.live();
  sell(b, 'lost');
  await eventually(() => expectSales(c, ['lost']));
  await restartRelay(wipe);
  sell(c, 'unsent');
  await eventually(() => expect(b.store.status().connection).toMatchObject({ error: { kind: 'relay-rolled-back' } }));
  await expectStopped(a);
  await shop.reseed(a);
  for (const peer of [b, c]) await eventually(() => expectSales(peer, ['lost', 'unsent']));
  await expectSettled([a, b, c], ['lost', 'unsent']);
});

test('a file, its copy and its restored backup sort themselves out while live', async () => {
  const [a, b] = await shop.open();
  sell(b, 'sealed');
  await seal(b);
  b.outside(sale('unsealed'));
  const [copy, backup] = [shop.copyOf(b), backUp(b)];
  await copy.open();
  const names = ['sealed', 'unsealed'];
  for (const peer of [b, copy]) peer.store.live();
  for (let i = 0; i < 6; i++) {
    names.push(`sale ${i}`);
    sell([b, copy][i % 2], `sale ${i}`);
    await new Promise(setImmediate);
  }
  for (const peer of [b, copy]) await eventually(() => expectSales(peer, names));
  await restore(b, backup);
  sell(b, 'restored');
  b.store.live();
  await eventually(() => expectSales(copy, [...names, 'restored']));
  await expectSettled([a, b, copy], [...names, 'restored']);
});

test('a replica that goes live after compaction keeps its unsent writes', async () => {
  const [a, b] = await shop.open();
  sell(b, 'away');
  sell(a, 'home');
  await shop.compact(a);
  for (const peer of [a, b]) peer.store.live();
  await eventually(() => expectSales(a, ['away', 'home']));
  await expectSettled([a, b], ['away', 'home']);
});
