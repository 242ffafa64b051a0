import { expect, test } from 'vitest';
import { rebuild } from '../migrate/support.ts';
import { converge } from '../support/cluster.ts';
import { useShop } from './shop.ts';

const shop = useShop();
const COLUMNS = { text: 'k TEXT PRIMARY KEY, v', integer: 'k INTEGER PRIMARY KEY, v', no: 'k, v' };

/** `b` loses its triggers and writes, and meets a reseeded stream before it has synced that. */
async function writeUncaptured(key, { synced, owner = '', uncaptured }) {
  const [a, b] = await shop.start(`CREATE TABLE t(${COLUMNS[key]})`);
  a.exec("INSERT INTO t VALUES (1, 'old')");
  await converge([a, b]);
  a.exec(synced);
  await converge([a, b]);
  b.outside(`${rebuild('t', COLUMNS[key])}; ${uncaptured}`);
  a.exec(owner);
  shop.relay.restore();
  await shop.reseed(a);
  await converge([b, a]);
  expect((await b.store.verify()).differences).toEqual([]);
  const lost = a.store.conflicts().flatMap(({ changes }) => changes.map(({ lost }) => lost?.v));
  return { rows: a.rows('SELECT v FROM t').flat(), lost };
}

test.each(Object.keys(COLUMNS))('an uncaptured insert of a deleted row outlasts a reseed: %s key', async (key) => {
  const v = key === 'no' ? 'old' : 'new';
  const writes = { synced: 'DELETE FROM t', uncaptured: `INSERT INTO t VALUES (1, '${v}')` };
  expect(await writeUncaptured(key, writes)).toEqual({ rows: [v], lost: [] });
});

test.each(['text', 'integer'])(
  'an uncaptured edit of a row that the owner has deleted is a conflict: %s key',
  async (key) => {
    const writes = { synced: '', owner: 'DELETE FROM t', uncaptured: "UPDATE t SET v = 'new'" };
    expect(await writeUncaptured(key, writes)).toEqual({ rows: [], lost: ['new'] });
  },
);

test('an uncaptured copy of a row without a key is not lost in a reseed', async () => {
  const { rows, lost } = await writeUncaptured('no', { synced: '', uncaptured: 'INSERT INTO t SELECT * FROM t' });
  expect([...rows, ...lost]).toEqual(['old', 'old']);
});

test.each([
  ['insert', "INSERT INTO t VALUES (2, 'theirs')", "INSERT INTO t VALUES (2, 'new')", ['old', 'theirs']],
  ['edit', "DELETE FROM t; INSERT INTO t VALUES (1, 'theirs')", "UPDATE t SET v = 'new'", ['theirs']],
])(
  'an uncaptured %s under a key that the owner has given to another row is a conflict',
  async (_, owner, uncaptured, rows) => {
    for (const key of ['text', 'integer'])
      expect(await writeUncaptured(key, { synced: '', owner, uncaptured })).toEqual({ rows, lost: ['new'] });
  },
);

test.each([
  ["UPDATE t SET v = 'theirs'", ['theirs'], [{ v: 'mine' }]],
  ['DELETE FROM t', ['mine'], [null]],
])('an owner’s uncaptured edit is not lost to a write that comes back: %s', async (sql, rows, lost) => {
  const [a, b] = await shop.start(`CREATE TABLE t(${COLUMNS.text}); INSERT INTO t VALUES (1, 'old')`);
  b.exec(sql);
  await b.sync();
  a.outside(`${rebuild('t', COLUMNS.text)}; UPDATE t SET v = 'mine'`);
  shop.relay.restore();
  await shop.reseed(a);
  await converge([b, a]);
  expect(a.rows('SELECT v FROM t').flat()).toEqual(rows);
  expect(a.store.conflicts().flatMap(({ changes }) => changes.map((change) => change.lost))).toEqual(lost);
});
