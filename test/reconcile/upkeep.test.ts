import { writeFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { join } from '../../client/index.ts';
import { readEnrolled, readMembers, readState } from '../../client/replica/state.ts';
import { Connection } from '../../client/sqlite/connection.ts';
import { openStore } from '../../client/stream/index.ts';
import { converge } from '../support/cluster.ts';
import { expectSales, expectSettled, seal, sell, useShop } from './shop.ts';

const shop = useShop();
const hide = (peer, sql) => peer.exec(`BEGIN; ${sql}; DELETE FROM _tidemark_log; COMMIT`);
const horizons = (peer) => shop.relay.entries(peer.store.status().store).filter(({ type }) => type === 'horizon');

test('a replica that returns after compaction keeps its unsent writes, and a stale one is a conflict', async () => {
  const [a, b] = await shop.open();
  sell(b, 'sealed');
  await seal(b);
  sell(b, 'unsealed');
  b.exec("UPDATE sale SET note = 'edited' WHERE who = 'sealed'");
  b.exec("UPDATE stock SET label = 'stale'");
  sell(a, 'home');
  a.exec("UPDATE stock SET label = 'new'");
  await shop.compact(a);
  const stale = { kind: 'set-aside', changes: [{ lost: { label: 'stale' }, kept: { label: 'new' } }] };
  await expectSettled([b, a], ['sealed', 'unsealed', 'home'], [stale]);
  expect(a.rows('SELECT who FROM sale WHERE note NOT NULL')).toEqual([['sealed']]);
});

test('a write whose answer was lost before compaction is not sent again', async () => {
  const [a, b] = await shop.open();
  b.options.fetch = (url, init) =>
    url.includes('/entries?') && init.method === 'GET'
      ? Promise.reject(new Error('down'))
      : shop.relay.fetch(url, init);
  await b.reopen();
  sell(b, 'sent');
  expect(await b.store.sync()).toMatchObject({ push: { status: 'done' }, pull: { status: 'refused' } });
  await shop.compact(a);
  b.options.fetch = shop.relay.fetch;
  await b.reopen();
  sell(b, 'unsent');
  await expectSettled([b, a], ['sent', 'unsent']);
});

async function publishRubbish(peer) {
  const db = new Connection(peer.db, peer.path);
  const member = await openStore({ ...peer.options, ...readEnrolled(db), membership: readMembers(db) });
  const { seq, hash } = readState(db);
  db.close();
  writeFileSync(`${peer.path}.rubbish`, 'no database'.repeat(100));
  await member.putCheckpoint(`${peer.path}.rubbish`, { seq, hash });
}

test.each([
  ['the table stock', (peer) => hide(peer, "UPDATE stock SET label = 'wrong'") ?? peer.store.checkpoint()],
  ['its bookkeeping', (peer) => peer.exec('UPDATE _tidemark_top SET number = 9') ?? peer.store.checkpoint()],
  ['its form', publishRubbish],
])('a checkpoint that is wrong in %s is replaced before anything is dropped', async (fault, publish) => {
  const [a, b] = await shop.open();
  sell(b, 'one');
  await converge([b, a]);
  await publish(b);
  shop.relay.policy.retentionMs = 0;
  expect((await a.sync()).upkeep).toMatchObject({ kind: 'bad-checkpoint', message: expect.stringContaining(fault) });
  expect(horizons(a)).toEqual([]);
  const c = await shop.join(a);
  await expectSettled([a, c], ['one']);
  expect(horizons(a)).toHaveLength(1);
});

test('a horizon rids the file of the records of ephemeral devices that are gone', async () => {
  const [a] = await shop.open(1);
  const code = await a.store.invite({ reusable: true });
  const records = () => a.rows('SELECT count(*) FROM _tidemark_member')[0][0];
  await a.sync();
  const before = records();
  for (const who of ['one', 'two', 'three']) {
    const worker = shop.peer();
    worker.store = await join(worker.db, code, { ...worker.options, ephemeral: true });
    sell(worker, who);
    await worker.close();
  }
  await shop.compact(a);
  sell(a, 'four');
  await a.sync();
  expect(records()).toBe(before + 1);
  await a.reopen();
  await expectSettled([a, await shop.join(a)], ['one', 'two', 'three', 'four']);
});

test('verify names what was changed behind the triggers, and a repair keeps it as conflicts', async () => {
  const [a, b] = await shop.open();
  sell(a, 'one');
  await converge([a, b]);
  hide(a, "UPDATE stock SET label = 'hidden'; DELETE FROM line; INSERT INTO event VALUES ('extra')");
  sell(a, 'two');
  expect((await a.store.verify()).differences).toEqual(
    expect.arrayContaining([
      { table: 'stock', key: { item: 'nut' }, found: { label: 'hidden' }, expected: { label: 'old' } },
      expect.objectContaining({ table: 'line', key: { sale: 1, who: 'one' }, found: null }),
      expect.objectContaining({ table: 'event', key: { who: 'extra' }, expected: null }),
    ]),
  );
  expect(await a.store.verify({ repair: true })).toMatchObject({ count: 3, repaired: true });
  await expectSettled([a, b], ['one', 'two'], [{}, {}, {}]);
  expect(b.store.conflicts().flatMap(({ changes }) => changes)).toContainEqual(
    expect.objectContaining({ lost: { label: 'hidden' }, kept: { label: 'old' } }),
  );
});

test.each([false, true])(
  'detach refuses while writes are unsent, then leaves only the data; ephemeral: %s',
  async (ephemeral) => {
    const [a] = await shop.open(1);
    const b = await shop.join(a, undefined, { ephemeral });
    sell(b, 'before');
    await expect(b.store.detach()).rejects.toMatchObject({ kind: 'unsent' });
    await b.sync();
    await b.store.detach();
    const objects = 'SELECT name FROM sqlite_master WHERE sql NOT NULL UNION SELECT name FROM sqlite_temp_master';
    expect(b.rows(objects).flat()).toEqual(['event', 'line', 'sale', 'stock']);
    sell(b, 'after');
    expectSales(b, ['before', 'after']);
    await expectSettled([a], ['before']);
  },
);
