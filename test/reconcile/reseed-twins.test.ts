// A file and its copy have both sent under one replica id, one before the relay's loss and one after.
import { expect, test } from 'vitest';
import { converge, later } from '../support/cluster.ts';
import { backUp, expectSettled, restore, seal, sell, useShop } from './shop.ts';

const shop = useShop();
const stock = (peer, item) => peer.exec(`INSERT INTO stock VALUES ('${item}', 0, NULL)`);
const items = (peer) => peer.rows("SELECT item FROM stock WHERE item != 'nut' ORDER BY 1").flat();
const lostIn = (peer, table) =>
  peer.store.conflicts().flatMap(({ changes }) => changes.filter((one) => one.table === table).map(({ lost }) => lost));
const names = (prefix, count) => Array.from({ length: count }, (_, i) => `${prefix} ${i}`);

/** `b` sends `lost`, which the witnesses pull. Then it and the relay are put back, and it sends `kept`. */
async function fork(lost, kept, write = stock) {
  const [a, b, ...witnesses] = await shop.open(4);
  stock(b, 'shared');
  await converge([b, a, ...witnesses]);
  const [file, relay] = [backUp(b), shop.relay.backup()];
  for (const name of lost) write(b, name) ?? (await b.sync());
  for (const peer of witnesses) await peer.sync();
  await later();
  shop.relay.restore(relay);
  await restore(b, file);
  for (const name of kept) write(b, name) ?? (await b.sync());
  return [a, b, ...witnesses];
}

const COUNTS = [
  [1, 1],
  [1, 3],
  [3, 1],
];

test.each(COUNTS)('%i segments that only other replicas hold, against %i, are one conflict', async (before, after) => {
  const [lost, kept] = [names('lost', before), names('kept', after)];
  const peers = await fork(lost, kept);
  await shop.reseed(peers[0]);
  await expectSettled(peers, [], [{ changes: lost.map((item) => ({ lost: { item } })) }]);
  expect(items(peers[0])).toEqual([...kept, 'shared']);
});

test.each(COUNTS)(
  'the owner holds the %i first segments, and the %i later ones are a conflict',
  async (before, after) => {
    const [a] = await shop.open(1);
    const b = await shop.join(a);
    stock(b, 'shared');
    const copy = shop.copyOf(b);
    await copy.open();
    const backup = shop.relay.backup();
    for (const item of names('first', before)) stock(b, item) ?? (await b.sync());
    await a.sync();
    shop.relay.restore(backup);
    // It stays on the old chain for as long as it has not seen its own segments come back.
    for (const item of names('second', after)) stock(copy, item) ?? (await copy.store.migrate(() => {}));
    await copy.sync();
    await shop.reseed(a);
    await expectSettled([copy, b, a], [], [{ changes: names('second', after).map((item) => ({ lost: { item } })) }]);
    expect(items(a)).toEqual([...names('first', before), 'shared']);
  },
);

test('a value that both branches wrote is kept, though the later one has the higher count and clock', async () => {
  const label = (peer, text) => peer.exec(`UPDATE stock SET label = '${text}' WHERE item = 'nut'`);
  const peers = await fork(['lost'], ['kept', 'kept again'], label);
  await shop.reseed(peers[0]);
  await expectSettled(peers, [], [{ changes: [{ lost: { label: 'lost' }, kept: { label: 'kept again' } }] }]);
});

test('a retry brings a branch back with its children, and a counter that both changed is named', async () => {
  const peers = await fork(['lost'], ['kept 0', 'kept 1'], sell);
  const [a, , c] = peers;
  c.exec("UPDATE sale SET note = 'by c'");
  await shop.reseed(a);
  await converge(peers);
  const [branch, counter, ...others] = a.store.conflicts();
  expect([counter, others]).toMatchObject([{ reason: expect.stringContaining('counter') }, []]);
  expect(lostIn(a, 'stock')).toEqual([{ qty: 99 }]);
  await a.store.retry(branch.id);
  await a.store.dismiss(counter.id);
  a.exec("UPDATE stock SET qty = qty - 1 WHERE item = 'nut'");
  await expectSettled(peers, ['lost', 'kept 0', 'kept 1']);
  expect(a.rows('SELECT who FROM sale WHERE note NOT NULL')).toEqual([['lost']]);
});

test('a file without links keeps as conflicts what it cannot place', async () => {
  const peers = await fork(names('lost', 3), ['kept']);
  for (const peer of peers.slice(2)) {
    peer.exec('DROP TABLE _tidemark_link');
    await peer.reopen();
  }
  await shop.reseed(peers[0]);
  await converge(peers);
  expect(lostIn(peers[0], 'stock').map(({ item }) => item)).toEqual(names('lost', 3));
});

test('a replica that returns from below the horizon notices that the relay has lost its writes', async () => {
  const [a, b] = await shop.open();
  const backup = shop.relay.backup();
  sell(b, 'lost');
  await b.sync();
  shop.relay.restore(backup);
  for (const who of ['one', 'two']) sell(a, who) ?? (await a.sync());
  await shop.compact(a);
  expect((await b.store.sync()).pull).toMatchObject({ kind: 'relay-rolled-back' });
  await shop.reseed(a);
  await converge([b, a]);
  expect(a.rows('SELECT who FROM sale ORDER BY 1').flat()).toEqual(['lost', 'one', 'two']);
  expect(a.rows('SELECT qty FROM stock')).toEqual([[97]]);
});

test('rows that two copies reissue after a reseed keep their local values in both, and both tell of the move', async () => {
  const sql = 'CREATE TABLE sale(id INTEGER PRIMARY KEY, who, mine); CREATE TABLE item(k TEXT PRIMARY KEY, mine)';
  const [a, b] = await shop.start(sql, { local: ['sale.mine', 'item.mine'] });
  shop.relay.restore();
  b.exec("INSERT INTO item VALUES ('shared', NULL)");
  await seal(b);
  const first = shop.copyOf(b);
  b.exec("INSERT INTO sale(who) VALUES ('of b')");
  await later();
  await first.open();
  first.exec("INSERT INTO sale(who, mine) VALUES ('one', 1), ('two', 2); INSERT INTO item VALUES ('nut', 3)");
  const second = shop.copyOf(first);
  await second.open();
  await shop.reseed(a);
  for (const peer of [b, first]) await peer.sync();
  first.exec("UPDATE sale SET who = 'edited' WHERE who = 'two'");
  await converge([first, second, b, a], { except: ['sale.mine', 'item.mine'] });
  for (const peer of [first, second]) {
    const locals = 'SELECT * FROM (SELECT who, mine FROM sale UNION ALL SELECT * FROM item) WHERE mine ORDER BY 2';
    expect(peer.rows(locals).flat()).toEqual(['one', 1, 'edited', 2, 'nut', 3]);
    expect(peer.rows('SELECT who FROM sale WHERE id = ?', peer.store.renumbered('sale', 1))).toEqual([['one']]);
  }
});
