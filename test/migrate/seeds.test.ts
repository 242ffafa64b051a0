// One replica stops at the migration that inserts a row, and another goes on in the same run to one that changes it.
import { describe, expect, test } from 'vitest';
import { lost, migrate, syncPastMigrations, useMemoryCluster } from './support.ts';

const cluster = useMemoryCluster();
const SEED = "INSERT INTO item(text) VALUES ('welcome'), ('help')";
const UPPER = 'UPDATE item SET text = upper(text)';
const texts = (peer) => peer.rows('SELECT text FROM item ORDER BY text').flat();
const start = (key) => cluster.start(`CREATE TABLE item(${key} text TEXT); INSERT INTO item(text) VALUES ('old')`);
const NUMBERED = 'id INTEGER PRIMARY KEY,';

/** `a` runs the first step alone, and `b` all of them at once. */
async function race([a, b], steps, order, options = {}) {
  await migrate(a, steps.slice(0, 1), options);
  if (order === 'has pulled it') for (const peer of [a, b]) await syncPastMigrations(peer);
  await migrate(b, steps, options);
  for (const peer of order === 'is first' ? [b, a] : [a, b]) await peer.store.sync();
  await migrate(a, steps, options);
  await cluster.settle([a, b]);
}

describe.each([
  ['an assigned number', NUMBERED],
  ['no key', ''],
])('a row with %s', (_, key) => {
  describe.each(['is first', 'is second', 'has pulled it'])('when the longer run %s', (order) => {
    test.each([
      [UPPER, ['HELP', 'OLD', 'WELCOME']],
      [`ALTER TABLE item ADD size INT; ${UPPER}`, ['HELP', 'OLD', 'WELCOME']],
      [`${UPPER} WHERE text = 'help'; INSERT INTO item(text) VALUES ('news')`, ['HELP', 'news', 'old', 'welcome']],
      ["DELETE FROM item WHERE text = 'welcome'", ['help', 'old']],
    ])('is there once after %s', async (step, rows) => {
      const peers = await start(key);
      await race(peers, [SEED, step], order);
      expect([texts(peers[0]), lost(peers[0])]).toEqual([rows, []]);
    });
  });

  test('is there once after an external tool', async () => {
    const peers = await start(key);
    await race(peers, [SEED, UPPER], 'is second', { external: true });
    expect([texts(peers[0]), lost(peers[0])]).toEqual([['HELP', 'OLD', 'WELCOME'], []]);
  });

  test('is a conflict if it may be made of a write that the longer run had not seen', async () => {
    const [a, b] = await start(key);
    a.exec("INSERT INTO item(text) VALUES ('a')");
    b.exec("INSERT INTO item(text) VALUES ('b')");
    const copy = "INSERT INTO item(text) SELECT 'copy of ' || text FROM item WHERE text <> 'old'";
    await race([a, b], [copy, 'CREATE TABLE other(x)'], 'is second');
    expect(lost(a)).toMatchObject([{ text: 'copy of a' }]);
    await a.store.retry(a.store.conflicts()[0].id);
    await cluster.settle([a, b]);
    expect(texts(b)).toEqual(['a', 'b', 'copy of a', 'copy of b', 'old']);
  });
});

test.each(['is first', 'is second'])(
  'rows that refer to it, and edits, find it when the longer run %s',
  async (order) => {
    const [a, b] = await cluster.start(`CREATE TABLE item(${NUMBERED} text TEXT, mood TEXT);
    CREATE TABLE pin(id INTEGER PRIMARY KEY, item INT REFERENCES item)`);
    const pin = "INSERT INTO pin(item) SELECT id FROM item WHERE text LIKE 'welcome'";
    b.exec("INSERT INTO item(text) VALUES ('mine')");
    await migrate(a, SEED);
    a.exec(`${pin}; UPDATE item SET mood = 'warm' WHERE text = 'welcome'`);
    await migrate(b, [SEED, UPPER]);
    b.exec(pin);
    await race([a, b], [SEED, UPPER], order);
    expect(a.rows('SELECT text, mood FROM pin JOIN item ON item.id = pin.item')).toEqual(
      Array(2).fill(['WELCOME', 'warm']),
    );
    expect([texts(a), lost(a)]).toEqual([['HELP', 'MINE', 'WELCOME'], []]);
  },
);

test("the application's edit of it stands though the longer run had pulled that", async () => {
  const [a, b] = await start(NUMBERED);
  await migrate(a, SEED);
  a.exec("UPDATE item SET text = 'edited' WHERE text = 'welcome'");
  await race([a, b], [SEED, 'CREATE TABLE other(x)'], 'has pulled it');
  expect([texts(a), lost(a)]).toEqual([['edited', 'help', 'old'], []]);
});

test('rows that two runs have made for different parents both stay', async () => {
  const [a, b] = await cluster.start(`CREATE TABLE item(${NUMBERED} text TEXT);
    CREATE TABLE pin(id INTEGER PRIMARY KEY, item INT REFERENCES item, label TEXT)`);
  a.exec("INSERT INTO item(text) VALUES ('a')");
  b.exec("INSERT INTO item(text) VALUES ('b')");
  await race([a, b], ['INSERT INTO pin(item, label) SELECT id, text FROM item', 'CREATE TABLE other(x)'], 'is second');
  expect(a.rows('SELECT text || label FROM pin JOIN item ON item.id = pin.item').flat()).toEqual(['aa', 'bb']);
  expect(lost(a)).toEqual([]);
});

test("which of two equal rows it is taken for does not depend on a replica's own index", async () => {
  const [a, b, c] = await cluster.start(`CREATE TABLE item(${NUMBERED} text TEXT, draft TEXT)`, {
    size: 3,
    local: ['item.draft'],
  });
  await c.store.migrate(() => c.exec('CREATE INDEX mine ON item(text, id DESC)'));
  const seed = "INSERT INTO item(text) VALUES ('same'), ('same')";
  for (const peer of [a, b]) await migrate(peer, seed);
  b.exec('DELETE FROM item WHERE id = 1');
  for (const peer of [a, b, c]) await syncPastMigrations(peer);
  await migrate(c, seed);
  await cluster.settle([a, b, c], { except: ['item.draft'] });
  expect(a.rows('SELECT count(*) FROM item')).toEqual([[1]]);
});

test.each([
  ['an assigned number', 'INTEGER PRIMARY KEY', 'NULL'],
  ['a random key', 'TEXT PRIMARY KEY', 'hex(randomblob(16))'],
])("a void run's delete of a row with %s leaves no orphan", async (_, type, key) => {
  const [a, b] = await cluster.start(`CREATE TABLE item(id ${type}, text TEXT);
    CREATE TABLE pin(name TEXT PRIMARY KEY, item REFERENCES item)`);
  const steps = [`INSERT INTO item VALUES (${key}, 'welcome')`, 'DELETE FROM pin; DELETE FROM item'];
  await migrate(a, steps.slice(0, 1));
  a.exec("INSERT INTO pin SELECT 'mine', id FROM item");
  await race([a, b], steps, 'is second');
  expect(a.rows('PRAGMA foreign_key_check')).toEqual([]);
  expect(a.store.conflicts()).toMatchObject([{ kind: 'set-aside' }]);
});

test.each([
  ['an assigned number', NUMBERED, () => 'NULL'],
  ['no key', 'id,', () => 'NULL'],
  ['a random key', 'id TEXT PRIMARY KEY,', () => 'hex(randomblob(16))'],
  ['a fixed UUID', 'id TEXT PRIMARY KEY,', (n) => `'00000000-0000-4000-8000-00000000000${n}'`],
])('a row with %s stays when a run that starts after its migration inserts another', async (_, column, key) => {
  const [a, b] = await cluster.start(`CREATE TABLE item(${column} text TEXT)`);
  const steps = [
    `INSERT INTO item VALUES (${key(1)}, 'welcome')`,
    'CREATE TABLE other(x)',
    `INSERT INTO item VALUES (${key(2)}, 'news')`,
  ];
  await migrate(a, steps.slice(0, 2));
  await a.sync();
  for (const version of [1, 3]) await migrate(b, steps.slice(0, version));
  await migrate(a, steps);
  await cluster.settle([b, a]);
  expect([texts(a), lost(a)]).toEqual([['news', 'welcome'], []]);
});
