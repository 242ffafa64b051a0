import { cpSync, renameSync, rmSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { converge, later } from '../support/cluster.ts';
import { backUp, expectSales, expectSettled, restore, sale, seal, sell, useShop } from './shop.ts';

const shop = useShop();
const HELD = ['sealed', 'sealed outside', 'unsealed', 'unsealed outside'];

async function leaveUnsent(peer) {
  sell(peer, 'sealed');
  peer.outside(sale('sealed outside'));
  await seal(peer);
  sell(peer, 'unsealed');
  peer.outside(sale('unsealed outside'));
}

const lostSales = (peer) =>
  peer.store
    .conflicts()
    .flatMap(({ changes }) => changes.flatMap(({ table, lost }) => (table === 'sale' ? lost.who : [])));

describe.each(['original', 'copy'])('with the %s first', (first) => {
  const inOrder = (original, copy) => (first === 'copy' ? [copy, original] : [original, copy]);

  test.each(['shared', 'cloned'])('writes that a file and its copy both hold count once: %s keys', async (keys) => {
    const [a, b] = await shop.open();
    await leaveUnsent(a);
    const copy = shop.copyOf(a, keys === 'shared' ? undefined : {});
    if (keys === 'cloned') cpSync(a.options.keys, copy.options.keys, { recursive: true });
    await copy.open();
    sell(b, 'other');
    await b.sync();
    for (const [peer, who] of [
      [a, 'original'],
      [copy, 'copy'],
    ]) {
      sell(peer, who);
      peer.exec(`INSERT INTO stock VALUES ('${who}', 0, NULL)`);
    }
    copy.exec("UPDATE sale SET note = 'edited' WHERE who = 'unsealed'");
    await expectSettled([...inOrder(a, copy), b], [...HELD, 'other', 'original', 'copy']);
    expect(b.rows('SELECT who FROM sale WHERE note NOT NULL')).toEqual([['unsealed']]);
    expect(copy.store.status().replica).not.toBe(a.store.status().replica);
  });

  test('an unframed run that goes on in the original after the copy counts once', async () => {
    const [a, b] = await shop.open();
    await a.close();
    a.connect();
    sell(a, 'before');
    const copy = shop.copyOf(a);
    sell(a, 'after');
    a.exec("UPDATE sale SET note = 'edited' WHERE who = 'before'");
    for (const peer of [a, copy]) await peer.open();
    sell(b, 'other');
    await expectSettled([b, ...inOrder(a, copy)], ['before', 'after', 'other']);
    expect(b.rows('SELECT who FROM sale WHERE note NOT NULL')).toEqual([['before']]);
  });

  test('another program that writes to both files after the copy has each write count once', async () => {
    const [a] = await shop.open(1);
    await a.close();
    a.connect();
    sell(a, 'before');
    const copy = shop.copyOf(a);
    sell(a, 'original');
    sell(copy, 'copy');
    for (const peer of [a, copy]) await peer.open();
    // The copy's connection is a new one, which ends its run where the original's goes on.
    await expectSettled(inOrder(a, copy), ['before', 'original', 'copy']);
  });

  test.each([false, true])(
    'a copy joins as another device while the original lives; compacted: %s',
    async (compacts) => {
      const [a, b] = await shop.open();
      await leaveUnsent(b);
      const copy = shop.copyOf(b, {});
      sell(b, 'original');
      sell(a, 'other');
      await a.sync();
      if (first === 'original') await b.sync();
      await expect(copy.open()).rejects.toMatchObject({ kind: 'no-keys' });
      await shop.join(a, copy);
      if (compacts) await shop.compact(a);
      sell(copy, 'copy');
      if (first === 'copy') {
        await converge([copy, b, a]);
        // It builds on writes that the stream has under another name.
        expect(lostSales(b)).toEqual(['original']);
        await b.store.retry(b.store.conflicts()[0].id);
      }
      await expectSettled([copy, b, a], [...HELD, 'other', 'original', 'copy']);
    },
  );
});

test.each([
  [0, 1, 2],
  [2, 1, 0],
  [1, 0, 2],
])('three copies, taken at different times, sync as %i %i %i', async (...order) => {
  const [a, b] = await shop.open();
  await leaveUnsent(a);
  const second = shop.copyOf(a);
  await second.open();
  sell(second, 'second and third');
  const third = shop.copyOf(second);
  await third.open();
  const files = [a, second, third];
  for (const [i, peer] of files.entries()) sell(peer, `own ${i}`);
  sell(b, 'other');
  await expectSettled(
    [b, ...order.map((i) => files[i])],
    [...HELD, 'second and third', 'own 0', 'own 1', 'own 2', 'other'],
  );
});

test.each([true, false])('a restored backup sends nothing twice; same inode: %s', async (sameInode) => {
  const [a, b] = await shop.open();
  await leaveUnsent(a);
  const backup = backUp(a);
  sell(a, 'since');
  await converge([a, b]);
  const { replica } = a.store.status();
  await restore(a, backup, { sameInode });
  sell(a, 'restored');
  await expectSettled([a, b], [...HELD, 'since', 'restored']);
  expect(a.store.status().replica).not.toBe(replica);
});

test.each(['compaction', 'a reseed'])(
  'a backup restored after %s keeps new writes, and doubts old ones',
  async (event) => {
    const [a, b] = await shop.open();
    sell(b, 'sent since');
    const backup = backUp(b);
    for (const who of ['second', 'third']) {
      sell(b, who);
      await converge([b, a]);
    }
    await (event === 'compaction' ? shop.compact(a) : shop.reseed(a));
    await restore(b, backup);
    await later();
    sell(b, 'restored');
    await expectSettled([b, a], ['sent since', 'second', 'third', 'restored'], [{ kind: 'set-aside' }]);
    expect(lostSales(a)).toEqual(['sent since']);
  },
);

test.each([
  ['VACUUM', (peer) => peer.exec('VACUUM')],
  [
    'a move',
    async (peer) => {
      await peer.close();
      renameSync(peer.path, `${peer.path}.moved`);
      peer.path += '.moved';
      await peer.reopen();
    },
  ],
])('%s leaves the replica what it was', async (_, act) => {
  const [a, b] = await shop.open();
  const { replica } = a.store.status();
  await leaveUnsent(a);
  await act(a);
  sell(a, 'after');
  sell(b, 'other');
  await expectSettled([b, a], [...HELD, 'after', 'other']);
  expect(a.store.status().replica).toBe(replica);
});

test('a file whose keys are gone says so, and joins again with its unsent writes', async () => {
  const [a, b] = await shop.open();
  await leaveUnsent(b);
  rmSync(b.options.keys, { recursive: true });
  await expect(b.reopen()).rejects.toMatchObject({ kind: 'no-keys', hint: expect.stringContaining('join') });
  sell(b, 'keyless');
  sell(a, 'other');
  await a.sync();
  await shop.join(a, b);
  expectSales(b, [...HELD, 'keyless', 'other']);
  await expectSettled([b, a], [...HELD, 'keyless', 'other']);
});

test('two processes that repair one copy at once reissue its writes once', async () => {
  const [a] = await shop.open(1);
  await leaveUnsent(a);
  const [copy, second] = [shop.copyOf(a), shop.peer({ keys: a.options.keys })];
  second.path = copy.path;
  for (const peer of [copy, second]) await peer.reopen();
  sell(copy, 'copy');
  sell(a, 'original');
  await a.sync();
  await Promise.all([copy.sync(), second.sync()]);
  await expectSettled([copy, second, a], [...HELD, 'copy', 'original']);
});

test('an unsent row whose number was taken during a long absence keeps its local values and its index entry', async () => {
  const [a, b] = await shop.start(
    `CREATE TABLE t(id INTEGER PRIMARY KEY, text, mine);
    CREATE VIRTUAL TABLE words USING fts5(text, content=t, content_rowid=id);
    CREATE TRIGGER added AFTER INSERT ON t BEGIN INSERT INTO words(rowid, text) VALUES (NEW.id, NEW.text); END;
    CREATE TRIGGER removed AFTER DELETE ON t BEGIN
      INSERT INTO words(words, rowid, text) VALUES ('delete', OLD.id, OLD.text); END`,
    { local: ['t.mine'] },
  );
  a.exec("INSERT INTO t(text) VALUES ('first')");
  b.exec("INSERT INTO t(text, mine) VALUES ('second', 'of b')");
  await shop.compact(a);
  await b.sync();
  expect(b.rows('SELECT * FROM t')).toEqual([
    [1, 'first', null],
    [2, 'second', 'of b'],
  ]);
  expect(b.rows("SELECT rowid FROM words('first') UNION ALL SELECT rowid FROM words('second')")).toEqual([[1], [2]]);
});
