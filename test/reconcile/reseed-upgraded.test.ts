// Release 0.1.0 keeps no links, and passes over the table if the file has one.
import { decode } from '@msgpack/msgpack';
import { expect, test } from 'vitest';
import { formatOf } from '../../client/checkpoint/file.ts';
import { encodeBody } from '../../client/seal/codec.ts';
import { Connection } from '../../client/sqlite/connection.ts';
import { converge } from '../support/cluster.ts';
import { expectSettled, sell, useShop } from './shop.ts';

const shop = useShop();

async function upgrade(peer, sql = 'DROP TABLE _tidemark_link') {
  peer.exec(sql);
  await peer.reopen();
}

async function send(peer, ...names) {
  for (const who of names) {
    sell(peer, who);
    peer.exec(`UPDATE stock SET label = '${who}'`);
    await peer.sync();
  }
}

test.each([
  ['whole', false],
  ['pruned', true],
])('files that were upgraded at three places in one chain get all back, with a %s history', async (_, compacts) => {
  const [a, b, c] = await shop.open(3);
  await send(b, 'old');
  await converge([a, b, c]);
  if (compacts) await shop.compact(a);
  await send(b, 'of all');
  await converge([a, b, c]);
  await send(b, 'of a 1', 'of a 2');
  await a.sync();
  await send(b, 'lost 1', 'lost 2');
  for (const peer of [a, b, c]) await upgrade(peer);
  await send(b, 'linked');
  shop.relay.restore();
  sell(b, 'unsent');
  c.exec("UPDATE sale SET note = 'by c' WHERE who = 'old'");
  await shop.reseed(a);
  await expectSettled([c, b, a], ['old', 'of all', 'of a 1', 'of a 2', 'lost 1', 'lost 2', 'linked', 'unsent']);
  expect(a.rows('SELECT label, note FROM stock, sale WHERE note NOT NULL')).toEqual([['linked', 'by c']]);
});

test('links that the earlier release has left behind count for nothing', async () => {
  const [a, b] = await shop.open();
  await send(b, 'old 1', 'old 2');
  await a.sync();
  await send(b, 'lost');
  await upgrade(b, "UPDATE _tidemark_link SET hash = 'of another'");
  shop.relay.restore();
  await shop.reseed(a);
  await expectSettled([b, a], ['old 1', 'old 2', 'lost']);
});

test('a checkpoint with gaps has format 2, since release 0.1.0 would drop the values that it alone holds there', async () => {
  const [a, b] = await shop.open();
  const formatAfterReseed = async () => {
    await shop.reseed(a);
    const db = new Connection(a.db, a.path);
    const format = formatOf(db);
    db.close();
    return format;
  };
  expect(await formatAfterReseed()).toBe(1);
  await b.sync();
  await b.store.migrate(() => b.exec('ALTER TABLE sale ADD size INT'));
  for (const peer of [b, a]) await peer.sync();
  expect(await formatAfterReseed()).toBe(2);
});

test.each([
  [1, []],
  [2, [['layout', 'sale', 'size']]],
])('a recovery has version %i with the gaps %j', (version, gaps) => {
  const recovery = { origins: [], writes: [], gaps };
  const transaction = {
    localSeq: 1,
    tag: 0,
    trail: new Uint8Array(6),
    follows: [],
    revives: [],
    changes: [],
    recovery,
  };
  expect(decode(encodeBody({ replica: 'a', layout: 'layout', transactions: [transaction] }))[0]).toBe(version);
});
