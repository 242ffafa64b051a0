import { copyFileSync, rmSync } from 'node:fs';
import { expect, test } from 'vitest';
import { open } from '../../client/index.ts';
import { startRelay } from '../../client/testing.ts';
import { converge, dump, useCluster } from '../support/cluster.ts';

const cluster = useCluster((data) => startRelay({ data, vars: { RETENTION_DAYS: 0 } }));
const SCHEMA = `CREATE TABLE sale(id INTEGER PRIMARY KEY, who TEXT); CREATE TABLE stock(item TEXT PRIMARY KEY, qty INT, label TEXT);
  INSERT INTO stock VALUES ('nut', 100, 'old')`;
const start = (size = 2) => cluster.start(SCHEMA, { size, counters: ['stock.qty'] });
const sell = (peer, who) =>
  peer.exec(`BEGIN; INSERT INTO sale(who) VALUES ('${who}'); UPDATE stock SET qty = qty - 1; COMMIT`);

function expectSales(peer, names) {
  expect(peer.rows('SELECT who FROM sale ORDER BY who').flat()).toEqual(names);
  expect(peer.rows('SELECT qty FROM stock')).toEqual([[100 - names.length]]);
}

async function copyOf(peer) {
  const copy = cluster.peer({ keys: peer.options.keys });
  await peer.close();
  copy.db.close();
  copyFileSync(peer.path, copy.path);
  for (const one of [peer, copy]) {
    one.connect();
    one.store = await open(one.db, one.options);
  }
  return copy;
}

test.each(['original', 'copy'])(
  'writes that a file and its copy both hold count once, with the %s first',
  async (first) => {
    const [a, b] = await start();
    sell(a, 'sealed');
    await a.store.migrate(() => {});
    sell(a, 'unsealed');
    const copy = await copyOf(a);
    sell(a, 'original');
    sell(copy, 'copy');
    await converge(first === 'copy' ? [copy, a, b] : [a, copy, b]);
    expectSales(b, ['copy', 'original', 'sealed', 'unsealed']);
    expect(b.store.conflicts()).toEqual([]);
    expect(copy.store.status().replica).not.toBe(a.store.status().replica);
  },
);

test('a replica that returns after compaction keeps its unsent writes', async () => {
  const [a, b] = await start();
  sell(b, 'away');
  b.exec("UPDATE stock SET label = 'stale'");
  sell(a, 'home');
  a.exec("UPDATE stock SET label = 'new'");
  await a.store.checkpoint();
  expect((await a.sync()).upkeep).toBeUndefined();
  await converge([b, a]);
  expectSales(a, ['away', 'home']);
  expect(a.store.conflicts()).toMatchObject([
    { kind: 'set-aside', changes: [{ lost: { label: 'stale' }, kept: { label: 'new' } }] },
  ]);
});

test('verify names a value that was changed behind the triggers, and repair keeps it as a conflict', async () => {
  const [a, b] = await start();
  expect(await a.store.verify()).toMatchObject({ count: 0 });
  a.exec("BEGIN; UPDATE stock SET label = 'hidden'; DELETE FROM _tidemark_log; COMMIT");
  expect((await a.store.verify()).differences).toEqual([
    { table: 'stock', key: { item: 'nut' }, found: { label: 'hidden' }, expected: { label: 'old' } },
  ]);
  expect(await a.store.verify({ repair: true })).toMatchObject({ repaired: true });
  await converge([a, b]);
  expect(b.store.conflicts()).toMatchObject([{ changes: [{ lost: { label: 'hidden' }, kept: { label: 'old' } }] }]);
});

test('a file that joins with rows merges them, and no differing value vanishes', async () => {
  const [a] = await start(1);
  const b = cluster.peer();
  b.exec(`${SCHEMA}; UPDATE stock SET label = 'mine'; INSERT INTO sale VALUES (7, 'b')`);
  await cluster.join(a, b);
  await converge([b, a]);
  expect(dump(a.db)).toMatchObject({ sale: ['7,t62'] });
  expect(a.store.conflicts()).toMatchObject([{ changes: [{ lost: { label: 'mine' }, kept: { label: 'old' } }] }]);
});

test('a file whose keys are gone joins again with its unsent writes', async () => {
  const [a, b] = await start();
  sell(b, 'sealed');
  await b.store.migrate(() => {});
  sell(b, 'unsealed');
  await b.close();
  rmSync(b.options.keys, { recursive: true });
  b.connect();
  await expect(open(b.db, b.options)).rejects.toMatchObject({ kind: 'no-keys' });
  await cluster.join(a, b);
  await converge([b, a]);
  expectSales(a, ['sealed', 'unsealed']);
});

test('after a reseed from a replica that was behind, the others bring back the rest once', async () => {
  const [a, b, c] = await start(3);
  sell(b, 'lost');
  await converge([b, c]);
  sell(c, 'unsent');
  sell(a, 'owner');
  // The owner gets no further, as when the relay has lost what it had not read.
  a.options.fetch = (url, init) =>
    url.includes('/entries?') || (init.method === 'POST' && !a.reseeding)
      ? Promise.reject(new Error('down'))
      : fetch(url, init);
  await a.reopen();
  await a.store.reseed({ apiKey: cluster.relay.apiKey }).catch(() => {});
  a.options.fetch = undefined;
  await a.reopen();
  await converge([a, b, c]);
  expectSales(a, ['lost', 'owner', 'unsent']);
  expect(a.store.conflicts()).toEqual([]);
});

test('a large transaction travels in parts, and stands or falls whole', async () => {
  const [a, b] = await cluster.start('CREATE TABLE t(id INTEGER PRIMARY KEY, v TEXT UNIQUE)');
  const fill = (prefix) =>
    `WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 45000) INSERT INTO t(v) SELECT '${prefix}' || i FROM n`;
  a.exec(fill('a'));
  await converge([a, b]);
  a.exec("INSERT INTO t(v) VALUES ('b44000')");
  b.exec(fill('b'));
  await converge([a, b]);
  expect(b.rows('SELECT count(*) FROM t')).toEqual([[45001]]);
  const [conflict, ...others] = b.store.conflicts();
  expect([conflict.changes.length, others]).toEqual([45000, []]);

  a.exec("DELETE FROM t WHERE v = 'b44000'");
  await a.store.retry(conflict.id);
  await converge([a, b]);
  expect([b.rows('SELECT count(*) FROM t'), b.store.conflicts()]).toEqual([[[90000]], []]);
});

test('a table under a name that Tidemark keeps for its own is refused, not dropped', async () => {
  const peer = cluster.peer();
  peer.exec('CREATE TABLE _tidemark_notes(x); INSERT INTO _tidemark_notes VALUES (1)');
  await expect(cluster.create(peer)).rejects.toMatchObject({ kind: 'settings' });
  expect(peer.rows('SELECT x FROM _tidemark_notes')).toEqual([[1]]);
});

test('detach refuses while writes are unsent, and then leaves the application alone', async () => {
  const [a] = await start(1);
  sell(a, 'x');
  await expect(a.store.detach()).rejects.toMatchObject({ kind: 'unsent' });
  await a.sync();
  await a.store.detach();
  expect(
    a.rows('SELECT name FROM sqlite_master WHERE sql NOT NULL UNION ALL SELECT name FROM sqlite_temp_master').flat(),
  ).toEqual(['sale', 'stock']);
  sell(a, 'y');
  expectSales(a, ['x', 'y']);
});
