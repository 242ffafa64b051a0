// Every run of a migration inserts its rows under other random keys.
import { describe, expect, test } from 'vitest';
import { decodeBody } from '../../client/seal/codec.ts';
import { Author } from '../support/author.ts';
import { lost, migrate, mishapsOn, NOTES, syncPastMigrations, useMemoryCluster } from './support.ts';

const cluster = useMemoryCluster();
const KEY = 'lower(hex(randomblob(16)))';
const FIXED = ['00000000000000000000000000000001', 'ffffffffffffffffffffffffffffff02'];
const TABLES = `CREATE TABLE item(id PRIMARY KEY, text TEXT, mood TEXT);
  CREATE TABLE pin(id INTEGER PRIMARY KEY, item REFERENCES item);
  CREATE TABLE tag(item REFERENCES item, name TEXT, PRIMARY KEY (item, name));
  CREATE TABLE log(item);
  CREATE TABLE part(id TEXT PRIMARY KEY, item REFERENCES item, parent REFERENCES part, name TEXT)`;
const insert = (text, key = KEY) => `INSERT OR IGNORE INTO item(id, text) VALUES (${key}, '${text}')`;
const SEED = `${insert('welcome')}; ${insert('help')}`;
const UPPER = 'UPDATE item SET text = upper(text)';
const OTHER = 'CREATE TABLE other(x)';
const WELCOME = "FROM item WHERE text LIKE 'welcome'";
const children = (name) => `INSERT INTO pin(item) SELECT id ${WELCOME}; INSERT INTO tag SELECT id, '${name}' ${WELCOME};
  INSERT INTO log SELECT id ${WELCOME}; INSERT INTO part SELECT ${KEY}, id, NULL, '${name}' ${WELCOME}`;
const texts = (peer) => peer.rows('SELECT text FROM item ORDER BY text').flat();
const parents = (peer) =>
  ['pin', 'tag', 'log', 'part'].map((table) =>
    peer.rows(`SELECT text FROM ${table} LEFT JOIN item ON item.id = ${table}.item`).flat(),
  );

/** `a` runs the first step alone, and `b` all of them at once. `meanwhile` comes before either hears of the other. */
async function race([a, b], steps, order, meanwhile = () => {}, options = {}) {
  await migrate(a, steps.slice(0, 1), options);
  if (order === 'has pulled it') for (const peer of [a, b]) await syncPastMigrations(peer);
  await migrate(b, steps, options);
  if (order === 'overtakes') await a.sync();
  await meanwhile();
  for (const peer of ['is first', 'overtakes'].includes(order) ? [b, a] : [a, b]) await peer.store.sync();
  await migrate(a, steps, options);
  await cluster.settle([a, b]);
  expect(a.rows('PRAGMA foreign_key_check')).toEqual([]);
}

describe.each(['is first', 'is second', 'has pulled it'])('when the longer run %s', (order) => {
  test.each([
    [OTHER, ['help', 'welcome']],
    [`ALTER TABLE item DROP mood; ${UPPER}`, ['HELP', 'WELCOME']],
    [`${insert('news')}; ${UPPER}`, ['HELP', 'NEWS', 'WELCOME']],
    [`${insert('a', `'${FIXED[0]}'`)}; ${insert('b', "'b'")}`, ['a', 'b', 'help', 'welcome']],
    ["DELETE FROM item WHERE text = 'welcome'", ['help']],
  ])('a row is there once after %s', async (step, rows) => {
    const peers = await cluster.start(TABLES);
    await race(peers, [SEED, step], order);
    expect([texts(peers[0]), lost(peers[0])]).toEqual([rows, []]);
  });
});

describe.each(['is first', 'is second', 'overtakes'])('when the longer run %s', (order) => {
  test.each([UPPER, `${UPPER}; CREATE UNIQUE INDEX by_text ON item(text)`])(
    'children and edits find the row after %s',
    async (step) => {
      const [a, b] = await cluster.start(TABLES);
      await race([a, b], [`${SEED}; ${children('seed')}`, step], order, () => {
        a.exec(`${children('a')}; UPDATE item SET mood = 'warm' WHERE text = 'welcome'`);
        b.exec(`${children('b')}; UPDATE item SET mood = 'kind' WHERE text = 'HELP'`);
      });
      expect(a.rows('SELECT text, mood FROM item ORDER BY 1').flat()).toEqual(['HELP', 'kind', 'WELCOME', 'warm']);
      expect([parents(a), lost(a)]).toEqual([Array(4).fill(Array(3).fill('WELCOME')), []]);
    },
  );

  test('a row that has changed beyond recognition leaves a conflict, and no orphan', async () => {
    const [a, b] = await cluster.start(TABLES);
    await race([a, b], [insert('welcome'), "UPDATE item SET text = 'hello'"], order, () =>
      a.exec(`INSERT INTO pin(item) SELECT id ${WELCOME}`),
    );
    expect(texts(a)).toEqual(['hello']);
    expect([parents(a)[0], lost(a)]).toMatchObject(
      order === 'is first' ? [[], [{ item: expect.any(String) }]] : [['hello'], [{ text: 'welcome' }]],
    );
  });
});

test.each(['is first', 'overtakes'])('a delete finds the row when the longer run %s', async (order) => {
  const [a, b] = await cluster.start(TABLES);
  await race([a, b], [SEED, UPPER], order, () => a.exec(`DELETE ${WELCOME}`));
  expect([texts(a), lost(a)]).toEqual([['HELP'], []]);
});

test('a delete of a row that cannot be recognised is a conflict', async () => {
  const [a, b] = await cluster.start(TABLES);
  await race([a, b], [insert('welcome'), "UPDATE item SET text = 'hello'"], 'is first', () =>
    a.exec('DELETE FROM item'),
  );
  expect([texts(a), a.store.conflicts()]).toMatchObject([['hello'], [{ changes: [{ operation: 'delete' }] }]]);
});

test("the longer run's author cannot delete the row from under children that it has not seen", async () => {
  const [a, b] = await cluster.start(TABLES);
  await race([a, b], [SEED, OTHER], 'is second', () => {
    a.exec(children('a'));
    b.exec(`DELETE ${WELCOME}`);
  });
  expect([texts(a), a.store.conflicts()]).toMatchObject([['help', 'welcome'], [{ kind: 'set-aside' }]]);
});

test.each([
  ['blobs', 'randomblob(16)', {}],
  ['text, from an external tool', KEY, { external: true }],
])('a new table has its rows once, under keys that are %s', async (_, key, options) => {
  const [a, b] = await cluster.start('CREATE TABLE old(x)');
  const steps = [`${TABLES}; ${insert('welcome', key)}; ${children('seed')}`, UPPER];
  await race([a, b], steps, 'overtakes', () => a.exec(children('a')), options);
  expect([texts(a), parents(a), lost(a)]).toEqual([['WELCOME'], Array(4).fill(['WELCOME', 'WELCOME']), []]);
});

test('a fixed key that the longer run gives the row stands', async () => {
  const [a, b] = await cluster.start(TABLES.replaceAll('REFERENCES item', 'REFERENCES item ON UPDATE CASCADE'));
  await race([a, b], [insert('welcome'), `UPDATE item SET id = '${FIXED[0]}'`], 'is second', () =>
    a.exec(children('a')),
  );
  expect([a.rows('SELECT id FROM item'), parents(a), lost(a)]).toEqual([[[FIXED[0]]], Array(4).fill(['welcome']), []]);
});

test('equal rows under different fixed keys both stay', async () => {
  const [a, b] = await cluster.start(TABLES);
  await race(
    [a, b],
    FIXED.map((key) => insert('same', `'${key}'`)),
    'is second',
  );
  expect([a.rows('SELECT id FROM item ORDER BY 1').flat(), lost(a)]).toEqual([FIXED, []]);
});

test("rows under keys that each run has copied from its own replica's writes both stay", async () => {
  const [a, b] = await cluster.start(TABLES);
  for (const peer of [a, b]) peer.exec(`INSERT INTO log VALUES (${KEY})`);
  await race([a, b], ["INSERT INTO item(id, text) SELECT item, 'same' FROM log", OTHER], 'is second');
  expect([texts(a), parents(a)[2], lost(a)]).toEqual([['same', 'same'], ['same', 'same'], []]);
});

test('a row that may be made of a write that the longer run had not seen is a conflict', async () => {
  const [a, b] = await cluster.start(TABLES);
  a.exec("INSERT INTO log VALUES ('a')");
  b.exec("INSERT INTO log VALUES ('b')");
  await race([a, b], [`INSERT INTO item(id, text) SELECT ${KEY}, item FROM log`, OTHER], 'is second');
  expect(lost(a)).toMatchObject([{ text: 'a' }]);
  await a.store.retry(a.store.conflicts()[0].id);
  await cluster.settle([a, b]);
  expect(texts(b)).toEqual(['a', 'b']);
});

test('a tree is there once', async () => {
  const [a, b] = await cluster.start(TABLES);
  const under = (name, parent) =>
    `INSERT INTO part VALUES (${KEY}, NULL, (SELECT id FROM part WHERE name = '${parent}'), '${name}')`;
  await race([a, b], [[under('x', ''), under('y', 'x'), under('z', 'y')].join(';'), OTHER], 'is second');
  const paths = a.rows(
    "SELECT ifnull(p.name, '') || c.name FROM part c LEFT JOIN part p ON p.id = c.parent ORDER BY 1",
  );
  expect([paths.flat(), lost(a)]).toEqual([['x', 'xy', 'yz'], []]);
});

test('a row is found under a parent that the two runs have numbered differently', async () => {
  const [a, b] = await cluster.start(`CREATE TABLE list(id INTEGER PRIMARY KEY, name TEXT);
    CREATE TABLE item(id TEXT PRIMARY KEY, list INT REFERENCES list, text TEXT)`);
  b.exec("INSERT INTO list(name) VALUES ('mine')");
  const seed = `INSERT INTO list(name) VALUES ('inbox'); INSERT INTO item VALUES (${KEY}, last_insert_rowid(), 'welcome')`;
  await race([a, b], [seed, UPPER], 'is second');
  expect([a.rows('SELECT name, text FROM item JOIN list ON list.id = list'), lost(a)]).toEqual([
    [['inbox', 'WELCOME']],
    [],
  ]);
});

test('a counter counts once through three ever longer runs, and a write follows both new keys', async () => {
  const peers = await cluster.start('CREATE TABLE item(id TEXT PRIMARY KEY, text TEXT, n INT)', {
    size: 3,
    counters: ['item.n'],
  });
  const steps = [`INSERT INTO item VALUES (${KEY}, 'welcome', 5)`, ...Array(2).fill('UPDATE item SET n = n + 10')];
  for (const [i, peer] of peers.entries()) {
    await migrate(peer, steps.slice(0, i + 1));
    await peer.sync();
  }
  for (const peer of peers) {
    peer.exec('UPDATE item SET n = n + 100');
    await migrate(peer, steps);
  }
  await cluster.settle(peers);
  expect([peers[0].rows('SELECT n FROM item'), lost(peers[0])]).toEqual([[[325]], []]);
});

test('a file that has not migrated further keeps its local values of the row', async () => {
  const [a, b] = await cluster.start(TABLES, { local: ['item.mood'] });
  await migrate(a, insert('welcome'));
  await a.sync();
  a.exec("UPDATE item SET mood = 'mine'");
  await migrate(b, [insert('welcome'), UPPER]);
  for (const peer of [b, a]) await syncPastMigrations(peer);
  expect(a.rows('SELECT text, mood FROM item')).toEqual([['WELCOME', 'mine']]);
});

test.each(Object.entries(mishapsOn(cluster)))(
  'an unsent child is no orphan on a file that %s',
  async (name, mishap) => {
    const [a, b] = await cluster.start(`${NOTES}; ${TABLES}`, { counters: ['note.hits'] });
    const steps = [insert('welcome'), UPPER];
    await migrate(b, steps.slice(0, 1));
    await b.sync();
    await migrate(a, steps);
    if (name.includes('retention')) await a.sync();
    await mishap(a, b);
    await a.sync();
    b.exec('INSERT INTO pin(item) SELECT id FROM item');
    await syncPastMigrations(b);
    await migrate(b, steps);
    await cluster.settle([a, b]);
    expect([texts(a), parents(a)[0], lost(a)]).toMatchObject(
      name.includes('retention') ? [['WELCOME'], [], [{ item: expect.any(String) }]] : [['WELCOME'], ['WELCOME'], []],
    );
  },
);

test.each(['shorter', 'longer'])('a reseed by the replica with the %s run keeps the row once', async (run) => {
  const peers = await cluster.start(TABLES);
  const [short, long] = run === 'shorter' ? peers : peers.toReversed();
  const steps = [insert('welcome'), UPPER];
  await migrate(short, steps.slice(0, 1));
  short.exec(children('a'));
  await short.sync();
  await migrate(long, steps);
  await long.sync();
  await peers[0].store.reseed({ apiKey: cluster.relay.apiKey });
  for (const peer of peers) await peer.store.sync();
  await migrate(short, steps);
  await cluster.settle(peers);
  expect([texts(short), parents(short), lost(short)]).toEqual([['WELCOME'], Array(4).fill(['WELCOME']), []]);
});

test('rows that travel in parts keep their own children', async () => {
  const [a, b] = await cluster.start(TABLES);
  const seed = `WITH n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 1200)
    INSERT INTO item(id, text) SELECT ${KEY}, 'r' || i FROM n`;
  await race([a, b], [seed, UPPER], 'is second', () => a.exec('INSERT INTO tag SELECT id, upper(text) FROM item'));
  expect(a.rows('SELECT count(*), sum(name = text) FROM item LEFT JOIN tag ON item = id')).toEqual([[1200, 1200]]);
  expect(lost(a)).toEqual([]);
}, 60_000);

test('a longer run in the second format has the outcome that it always had', async () => {
  const [a, b] = await cluster.start(TABLES);
  const author = await Author.beside(b);
  await migrate(b, [insert('welcome'), UPPER]);
  await migrate(a, insert('welcome'));
  await a.sync();
  const [[bytes]] = b.rows('SELECT bytes FROM _tidemark_outbox');
  const [{ migration, ...rest }] = decodeBody(author.member.unpack(bytes).plaintext, null).transactions;
  await author.send([{ ...rest, migration: { ...migration, format: 2 } }]);
  await syncPastMigrations(a);
  expect(texts(a)).toEqual(['WELCOME', 'welcome']);
});
