import { expect, test } from 'vitest';
import { join } from '../../client/index.ts';
import { converge, dump } from '../support/cluster.ts';
import { expectSettled, SCHEMA, sell, useShop } from './shop.ts';

const shop = useShop();

function fileWith(sql) {
  const peer = shop.peer();
  peer.exec(sql);
  return peer;
}

test('equal rows are one row, new ones are added, and a differing value is a conflict', async () => {
  const [a] = await shop.open(1);
  const b = fileWith(`${SCHEMA}; UPDATE stock SET label = 'mine'; INSERT INTO stock VALUES ('bolt', 5, 'only here')`);
  for (const peer of [a, b]) sell(peer, 'both');
  await a.sync();
  await shop.join(a, b);
  await expectSettled([b, a], ['both'], [{ changes: [{ lost: { label: 'mine' }, kept: { label: 'old' } }] }]);
  expect(a.rows("SELECT qty, label FROM stock WHERE item = 'bolt'")).toEqual([[5, 'only here']]);
});

test('a row that breaks a unique value of the store is a conflict, and the others go in', async () => {
  const users = 'CREATE TABLE user(id TEXT PRIMARY KEY, mail UNIQUE); INSERT INTO user VALUES';
  const [a] = await shop.start(`${users} ('a', 'taken')`, { size: 1 });
  const b = await shop.join(a, fileWith(`${users} ('b', 'taken'), ('c', 'free')`));
  await converge([b, a]);
  expect(a.rows('SELECT id FROM user ORDER BY id').flat()).toEqual(['a', 'c']);
  expect(a.store.conflicts()).toMatchObject([{ changes: [{ lost: { mail: 'taken' } }] }]);
});

test('a file and the store can each have a table and a column that the other lacks', async () => {
  const table = (column) => `CREATE TABLE t(id TEXT PRIMARY KEY, ${column}); CREATE TABLE only_${column}(v);
    INSERT INTO only_${column} VALUES (1); INSERT INTO t VALUES ('both', '${column}'), ('${column}', '${column}')`;
  const [a] = await shop.start(table('x'), { size: 1 });
  const b = await shop.join(a, fileWith(table('y')));
  await a.sync();
  await a.store.migrate(() => a.exec('ALTER TABLE t ADD y; CREATE TABLE only_y(v)'));
  await converge([a, b]);
  expect(a.rows('SELECT id, x, y FROM t ORDER BY id')).toEqual([
    ['both', 'x', 'y'],
    ['x', 'x', null],
    ['y', null, 'y'],
  ]);
  expect(a.store.conflicts()).toEqual([]);
  expect(dump(a.db)).toMatchObject({ only_x: ['1'], only_y: ['1'] });
  for (const peer of [a, b]) expect(await peer.store.verify()).toMatchObject({ count: 0 });
});

test.each([
  ['a column that the store lacks', 'ALTER TABLE stock ADD extra'],
  ['fewer columns', 'ALTER TABLE stock DROP label'],
  ['fewer tables', 'DROP TABLE event'],
])('a file with %s joins', async (_, change) => {
  const [a] = await shop.open(1);
  const b = await shop.join(a, fileWith(`${SCHEMA}; ${change}`));
  sell(a, 'a');
  sell(b, 'b');
  for (const peer of [a, b, a]) await peer.sync();
  for (const peer of [a, b]) {
    expect(peer.rows('SELECT qty, (SELECT count(*) FROM event) FROM stock')).toEqual([[98, 2]]);
    expect(await peer.store.verify()).toMatchObject({ count: 0 });
  }
  expect(a.rows('SELECT label FROM stock')).toEqual([['old']]);
});

test('any other difference is shown, the file is untouched, and the invite is good for another device', async () => {
  const [a] = await shop.open(1);
  const b = fileWith('CREATE TABLE stock(item TEXT PRIMARY KEY, qty INT, label TEXT UNIQUE)');
  const code = await a.store.invite();
  await expect(join(b.db, code, b.options)).rejects.toMatchObject({
    kind: 'schema-changed',
    message: expect.stringContaining('stock'),
  });
  expect(b.rows('SELECT name FROM sqlite_master WHERE sql NOT NULL')).toEqual([['stock']]);
  expect(await a.store.devices()).toHaveLength(1);
  const c = shop.peer();
  c.store = await join(c.db, code, c.options);
  await expectSettled([a, c], []);
});

test('a table under a name that Tidemark keeps for its own is refused, not dropped', async () => {
  const peer = shop.peer();
  peer.exec('CREATE TABLE _tidemark_notes(x); INSERT INTO _tidemark_notes VALUES (1)');
  await expect(shop.create(peer)).rejects.toMatchObject({ kind: 'settings' });
  expect(peer.rows('SELECT x FROM _tidemark_notes')).toEqual([[1]]);
});
