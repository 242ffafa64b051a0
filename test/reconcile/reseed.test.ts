import { expect, test } from 'vitest';
import { join } from '../../client/index.ts';
import { Network } from '../simulator/network.ts';
import { Author } from '../support/author.ts';
import { converge, later } from '../support/cluster.ts';
import { expectSettled, refund, seal, sell, useShop } from './shop.ts';

const shop = useShop();
const note = (peer, who, text) => peer.exec(`UPDATE sale SET note = '${text}' WHERE who = '${who}'`);
const notes = (peer) => peer.rows('SELECT who, note FROM sale WHERE note NOT NULL ORDER BY who');

test.each([
  [1, 2, 3],
  [3, 2, 1],
  [2, 3, 1],
  [1, 3, 2],
])(
  'followers that are ahead by different amounts bring each write back once, in the order %i %i %i',
  async (...order) => {
    const peers = await shop.open(4);
    const [a, b, c, d] = peers;
    for (const who of ['old', 'old and refunded']) sell(a, who);
    await converge(peers);
    for (const who of ['first', 'refunded']) sell(b, who);
    await b.sync();
    await c.sync();
    note(c, 'first', 'by c');
    refund(c, 'old and refunded');
    sell(c, 'second');
    await c.sync();
    await d.sync();
    refund(d, 'refunded');
    note(d, 'second', 'by d');
    await d.sync();
    // Each of these takes a number that another row has elsewhere.
    for (const [i, peer] of peers.entries()) sell(peer, `unsent ${i}`);
    await seal(b);
    shop.relay.restore();
    await shop.reseed(a);
    sell(a, 'new');
    await expectSettled(
      [a, ...order.map((i) => peers[i])],
      ['old', 'first', 'second', 'new', 'unsent 0', 'unsent 1', 'unsent 2', 'unsent 3'],
    );
    expect(notes(a)).toEqual([
      ['first', 'by c'],
      ['second', 'by d'],
    ]);
  },
);

test('writes that raced across the fork end as they would have, with the loser as a conflict', async () => {
  const [a, b] = await shop.open();
  for (const who of ['both', 'gone']) sell(a, who);
  await converge([a, b]);
  note(a, 'both', 'earlier');
  refund(a, 'gone');
  await later();
  note(b, 'both', 'later');
  note(b, 'gone', 'orphan');
  await b.sync();
  shop.relay.restore();
  await shop.reseed(a);
  const heard = [];
  b.store.on('conflict', (conflict) => heard.push(conflict));
  await expectSettled(
    [b, a],
    ['both'],
    [{ changes: [{ lost: { note: 'earlier' } }] }, { changes: [{ lost: { note: 'orphan' } }] }],
  );
  expect(notes(a)).toEqual([['both', 'later']]);
  expect(heard).toHaveLength(2);
});

test('a keyless row that both forks inserted is not taken for one insert', async () => {
  const [a, b] = await shop.start('CREATE TABLE tick(what)');
  for (const peer of [a, b]) peer.exec("INSERT INTO tick VALUES ('same')");
  b.exec("INSERT INTO tick VALUES ('twice'), ('twice')");
  await b.sync();
  shop.relay.restore();
  await shop.reseed(a);
  await converge([b, a]);
  expect(a.rows('SELECT what FROM tick ORDER BY 1').flat()).toEqual(['same', 'twice', 'twice']);
  expect(a.store.conflicts()).toMatchObject([{ changes: [{ lost: { what: 'same' } }] }]);
});

test('open conflicts come back once, and one that was settled stays so', async () => {
  const [a, b, c] = await shop.open(3);
  async function race(loser, winner, label) {
    loser.exec(`UPDATE stock SET label = 'lost ${label}'`);
    await later();
    winner.exec(`UPDATE stock SET label = '${label}'`);
    await converge([loser, winner]);
  }
  await race(b, c, 'dismissed');
  await race(b, c, 'known');
  await a.sync();
  await b.store.dismiss(b.store.conflicts()[0].id);
  await race(b, c, 'unknown');
  shop.relay.restore();
  await shop.reseed(a);
  await expectSettled(
    [b, c, a],
    [],
    ['known', 'unknown'].map((label) => ({ changes: [{ lost: { label: `lost ${label}` } }] })),
  );
  expect(a.rows('SELECT label FROM stock')).toEqual([['unknown']]);
});

test('what a follower holds from below its horizon is kept as conflicts, where the owner was behind even that', async () => {
  const [a, b] = await shop.open();
  const other = shop.peer();
  other.store = await join(other.db, await a.store.invite({ role: 'owner' }), other.options);
  await a.sync();
  other.exec("INSERT INTO stock VALUES ('bolt', 1, 'pruned')");
  await shop.compact(other);
  await b.sync();
  shop.relay.restore();
  await shop.reseed(a);
  await expectSettled([b, other, a], [], [{ changes: [{ lost: { label: 'pruned' } }] }]);
});

test('two processes on one file follow a reseed at once, while it is written', async () => {
  const [a, b] = await shop.open();
  const second = shop.peer({ keys: b.options.keys });
  second.path = b.path;
  await second.reopen();
  sell(b, 'lost');
  await b.sync();
  shop.relay.restore();
  await shop.reseed(a);
  const names = ['lost'];
  const onProgress = () => names.length < 12 && sell(b, names[names.push(`during ${names.length}`) - 1]);
  await Promise.all([b.store.sync({ onProgress }), second.store.sync({ onProgress })]);
  await expectSettled([second, b, a], names);
});

test('a device that joined in the lost part joins again with its writes, or can be revoked', async () => {
  const [a] = await shop.open(1);
  const code = await a.store.invite({ reusable: true });
  const [b, c] = [shop.peer(), shop.peer()];
  for (const peer of [b, c]) peer.store = await join(peer.db, code, peer.options);
  sell(b, 'lost');
  await b.sync();
  shop.relay.restore();
  await shop.reseed(a);
  expect((await b.store.sync()).pull).toMatchObject({ status: 'refused' });
  await b.store.close();
  await shop.join(a, b);
  await expect(a.store.revoke(c.store.status().device)).resolves.toMatchObject({ epoch: 2 });
  await expectSettled([b, a], ['lost']);
});

test('a reseed leads the store past a segment that everyone refuses', async () => {
  const [a, b, c] = await shop.open(3);
  sell(b, 'before');
  await b.sync();
  const author = await Author.beside(c);
  await author.send([author.insert(1, 'event', ['forged'])], { replica: a.store.status().replica });
  for (const [i, peer] of [a, b].entries()) {
    sell(peer, `behind it ${i}`);
    expect(await peer.store.sync()).toMatchObject({ push: { status: 'done' }, pull: { kind: 'segment' } });
  }
  await a.store.revoke(c.store.status().device);
  await shop.reseed(a);
  await expectSettled([b, a], ['before', 'behind it 0', 'behind it 1']);
  expect((await c.store.sync()).pull).toMatchObject({ kind: 'revoked' });
});

test('a recovered row that gets another number says so, and keeps its local values and later writes', async () => {
  const schema = `CREATE TABLE sale(id INTEGER PRIMARY KEY, who TEXT, note TEXT, mine TEXT);
    CREATE TABLE line(sale INTEGER REFERENCES sale, n INT, mine TEXT, PRIMARY KEY (sale, n))`;
  const [a, b, c] = await shop.start(schema, { size: 3, local: ['sale.mine', 'line.mine'] });
  const add = (peer, who) =>
    peer.exec(`INSERT INTO sale(who) VALUES ('${who}'); INSERT INTO line(sale, n) VALUES (1, 1)`);
  add(b, 'lost');
  await converge([b, c]);
  shop.relay.restore();
  add(a, 'other');
  await shop.reseed(a);
  for (const peer of [b, c]) {
    const heard = [];
    peer.exec("UPDATE sale SET mine = 'of sale'; UPDATE line SET mine = 'of line'");
    // This write comes after the recovery has been worked out, and still names the row by its old number.
    const { fetch } = peer.options;
    peer.options.fetch = (url, init) => {
      if (peer === b && init?.method === 'POST' && heard.length === 0)
        b.exec("UPDATE sale SET note = 'late' WHERE who = 'lost'");
      return fetch(url, init);
    };
    await peer.reopen();
    peer.store.on('renumber', (move) => heard.push(move));
    await peer.sync();
    expect(heard).toEqual([{ table: 'sale', from: 1, to: 2 }]);
    expect(
      peer.rows('SELECT id, who, note, sale.mine AS a, line.mine AS b FROM sale JOIN line ON sale = id ORDER BY id'),
    ).toEqual([
      [1, 'other', null, null, null],
      [2, 'lost', 'late', 'of sale', 'of line'],
    ]);
  }
});

test('a lost edit does not land on the row that has taken its number since', async () => {
  const [a, b] = await shop.start(
    "CREATE TABLE sale(id INTEGER PRIMARY KEY, who, note); INSERT INTO sale(who) VALUES ('first')",
  );
  a.exec("DELETE FROM sale; INSERT INTO sale(who) VALUES ('second')");
  await later();
  note(b, 'first', 'lost');
  await b.sync();
  shop.relay.restore();
  await shop.reseed(a);
  await converge([b, a]);
  expect([notes(a), a.store.conflicts()]).toMatchObject([
    [],
    [{ changes: [{ lost: { who: 'first', note: 'lost' } }] }],
  ]);
});

test.each(['wiped', 'put back'])(
  'an owner that has lost its keys too reseeds a relay that was %s, by the recovery code',
  async (how) => {
    const [a, b] = await shop.open();
    const { recoveryCode } = a.store;
    const backup = how === 'wiped' ? undefined : shop.relay.backup();
    for (const peer of [a, b]) sell(peer, 'sent') ?? (await peer.sync());
    const invite = await a.store.invite();
    shop.relay.restore(backup);
    sell(a, 'unsent');
    await a.store.close();
    a.options.keys += '-new';
    await expect(join(a.db, invite, a.options)).rejects.toThrow();
    a.store = await join(a.db, recoveryCode, a.options);
    await a.reopen();
    expect((await a.store.sync()).pull).toMatchObject({ kind: 'relay-rolled-back' });
    await shop.reseed(a);
    await expectSettled([b, a], ['sent', 'sent', 'unsent']);
  },
);

test('a sale that the stream set aside before its author heard of that does not count in the recovery', async () => {
  const [a, b] = await shop.open();
  a.exec("INSERT INTO sale VALUES (7, 'parent', NULL)");
  await converge([a, b]);
  a.exec('DELETE FROM sale');
  await a.sync();
  b.exec("BEGIN; INSERT INTO line VALUES (7, 'orphan'); UPDATE stock SET qty = qty - 10; COMMIT");
  const stop = new AbortController();
  await expect(b.store.sync({ signal: stop.signal, onProgress: () => stop.abort() })).rejects.toMatchObject({
    kind: 'aborted',
  });
  await a.sync();
  shop.relay.restore();
  b.exec('UPDATE stock SET qty = qty - 1');
  await shop.reseed(a);
  await converge([b, a]);
  expect([a.rows('SELECT qty FROM stock'), a.store.conflicts().length]).toEqual([[[99]], 1]);
});

test('a retry keeps a recovered child from a row that has since taken the number of its deleted parent', async () => {
  const [a, b] = await shop.open();
  a.exec("INSERT INTO sale(who) VALUES ('gone')");
  await converge([a, b]);
  shop.relay.restore();
  a.exec('DELETE FROM sale');
  b.exec("INSERT INTO line VALUES (1, 'gone')");
  await shop.reseed(a);
  await converge([b, a]);
  a.exec("INSERT INTO sale(who) VALUES ('stranger')");
  await converge([a, b]);
  const [{ id }] = a.store.conflicts();
  await expect(a.store.retry(id)).rejects.toMatchObject({ kind: 'conflict' });
  expect([a.rows('SELECT id FROM sale'), a.rows('SELECT * FROM line')]).toEqual([[[1]], []]);
});

test.each([false, true])('a row that moved below the horizon is found by its values; reseeded: %s', async (reseeds) => {
  const [a] = await shop.start('CREATE TABLE sale(id INTEGER PRIMARY KEY, who, mine)', {
    size: 1,
    local: ['sale.mine'],
  });
  const network = new Network(shop.relay);
  const b = await shop.join(a, shop.peer({ fetch: network.fetch }));
  a.exec("INSERT INTO sale(who) VALUES ('a')");
  await a.sync();
  b.exec("INSERT INTO sale(who, mine) VALUES ('b', 'kept')");
  network.faults = { append: 'unanswered', pages: 0 };
  await b.store.sync();
  network.faults = {};
  await a.sync();
  expect([a, b].map((peer) => peer.rows("SELECT id FROM sale WHERE who = 'b'"))).toEqual([[[2]], [[1]]]);
  await shop.compact(a);
  if (reseeds) await shop.reseed(a);
  await b.sync();
  expect(b.rows('SELECT * FROM sale').flat()).toEqual([1, 'a', null, 2, 'b', 'kept']);
  expect(b.store.renumbered('sale', 1)).toBe(2);
});

test('a lost write stays a conflict if the write that beat it reached the new stream alone', async () => {
  const [a, c] = await shop.open();
  const network = new Network(shop.relay);
  const b = await shop.join(a, shop.peer({ fetch: network.fetch }));
  await converge([a, b, c]);
  const backup = shop.relay.backup();
  c.exec("UPDATE stock SET label = 'of c'");
  await c.sync();
  await later();
  b.exec("UPDATE stock SET label = 'of b'");
  network.faults = { append: 'unanswered', pages: 0 };
  await b.store.sync();
  network.faults = {};
  await c.sync();
  expect(c.store.conflicts()).toHaveLength(1);
  shop.relay.restore(backup);
  for (const peer of [b, a]) await peer.sync();
  await shop.reseed(a);
  await expectSettled([c, b, a], [], [{ changes: [{ lost: { label: 'of c' } }] }]);
});
