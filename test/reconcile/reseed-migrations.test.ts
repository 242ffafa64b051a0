// Applications migrate at every start, so around a relay's loss the files are on any mix of schemas.
import { describe, expect, test } from 'vitest';
import { syncPastMigrations } from '../migrate/support.ts';
import { converge } from '../support/cluster.ts';
import { expectSettled, refund, SCHEMA, sell, useShop } from './shop.ts';

const shop = useShop();
const BONUS = "CREATE TABLE bonus(k TEXT PRIMARY KEY, n INT); INSERT INTO bonus VALUES ('all', 0)";
const open = (size) => shop.start(`${SCHEMA}; ${BONUS}`, { size, counters: ['stock.qty', 'bonus.n'] });
const migrate = (peer, sql, version = 1) =>
  peer.store.migrate(() => peer.exec(`${sql}; UPDATE bonus SET n = n + 100; PRAGMA user_version = ${version}`));
const ADDITIVE = 'ALTER TABLE sale ADD size INT; CREATE TABLE memo(id INTEGER PRIMARY KEY, text TEXT)';

const MIGRATIONS = {
  'adds and backfills': {
    sql: `${ADDITIVE}; UPDATE sale SET size = length(who); INSERT INTO memo(text) VALUES ('first')`,
    check: "SELECT (SELECT count(*) FROM memo) = 1 AND size = 4 FROM sale WHERE who = 'lost'",
  },
  'renames and drops': {
    sql: 'ALTER TABLE bonus RENAME k TO kind; ALTER TABLE stock RENAME label TO title; ALTER TABLE sale DROP note',
    check: "SELECT title = 'of b' FROM stock",
  },
  'rewrites values under a new index': {
    sql: 'UPDATE stock SET label = upper(label); CREATE UNIQUE INDEX by_who ON sale(who)',
    check: "SELECT label = 'OF B' FROM stock",
  },
};

describe.each(Object.entries(MIGRATIONS))('with a migration that %s', (_, { sql, check }) => {
  /** `b` and `c` hold what the relay has lost, and each file has an unsent sale. */
  async function lose() {
    const peers = await open(3);
    const [a, b, c] = peers;
    for (const who of ['old', 'refunded']) sell(a, who);
    await converge(peers);
    sell(b, 'lost');
    refund(b, 'refunded');
    b.exec("UPDATE stock SET label = 'of b'; UPDATE bonus SET n = n + 1");
    await b.sync();
    await c.sync();
    shop.relay.restore();
    for (const [i, peer] of peers.entries()) sell(peer, `unsent ${i}`);
    return peers;
  }

  async function expectWhole(peers, more) {
    const [a] = peers;
    await expectSettled([...peers, await shop.join(a)], ['old', 'lost', 'unsent 0', 'unsent 1', 'unsent 2', ...more]);
    expect([a.rows('SELECT n FROM bonus'), a.rows(check)]).toEqual([[[101]], [[1]]]);
  }

  test('all migrate after the loss, and the owner reseeds', async () => {
    const peers = await lose();
    for (const [i, peer] of peers.entries()) {
      await migrate(peer, sql);
      sell(peer, `after ${i}`);
    }
    await shop.reseed(peers[0]);
    await expectWhole(peers, ['after 0', 'after 1', 'after 2']);
  });

  test('the others meet the reseed before they migrate', async () => {
    const [a, b, c] = await lose();
    await migrate(a, sql);
    await shop.reseed(a);
    for (const peer of [c, b]) {
      const { pull } = await peer.store.sync();
      expect(pull.kind).toBe('schema-ahead');
      await migrate(peer, sql);
    }
    await expectWhole([a, b, c], []);
  });

  test('the owner is the last to migrate', async () => {
    const [a, b, c] = await lose();
    await shop.reseed(a);
    for (const peer of [b, c]) {
      await migrate(peer, sql);
      await peer.sync();
    }
    await migrate(a, sql);
    await expectWhole([a, b, c], []);
  });

  test('the migration itself was lost with the relay', async () => {
    const [a, b, c] = await open(3);
    for (const who of ['old', 'lost']) sell(b, who);
    b.exec("UPDATE stock SET label = 'of b'; UPDATE bonus SET n = n + 1");
    for (const peer of [b, c]) await migrate(peer, sql);
    await converge([b, c]);
    shop.relay.restore();
    for (const [i, peer] of [a, b, c].entries()) sell(peer, `unsent ${i}`);
    await shop.reseed(a);
    for (const peer of [c, b]) await peer.sync();
    await migrate(a, sql);
    await expectWhole([a, b, c], []);
  });
});

test.each([true, false])(
  'what the owner passed over on its older schema comes back; it migrates first: %s',
  async (first) => {
    const [a, b, c] = await open(3);
    sell(a, 'old');
    await converge([a, b, c]);
    for (const peer of [b, c]) await migrate(peer, ADDITIVE);
    b.exec("UPDATE sale SET size = 1; INSERT INTO memo(text) VALUES ('one')");
    await converge([b, c]);
    b.exec("UPDATE sale SET size = 2; INSERT INTO memo(text) VALUES ('two')");
    await b.sync();
    await syncPastMigrations(a);
    shop.relay.restore();
    if (first) await migrate(a, ADDITIVE);
    await shop.reseed(a);
    for (const peer of [c, b]) await peer.sync();
    if (!first) await migrate(a, ADDITIVE);
    await expectSettled([a, b, c], ['old']);
    expect(a.rows('SELECT size, n, (SELECT group_concat(text) FROM memo) FROM sale, bonus')).toEqual([
      [2, 100, 'one,two'],
    ]);
  },
);

test('a keyless table gets a column on both sides, and its lost rows come back once', async () => {
  const [a, b] = await shop.start("CREATE TABLE tick(what); INSERT INTO tick VALUES ('old'), ('gone'), ('gone later')");
  b.exec("INSERT INTO tick VALUES ('lost'); DELETE FROM tick WHERE what = 'gone'");
  await b.sync();
  shop.relay.restore();
  a.exec("INSERT INTO tick VALUES ('of a')");
  b.exec("INSERT INTO tick VALUES ('unsent'); DELETE FROM tick WHERE what = 'gone later'");
  for (const peer of [a, b]) await peer.store.migrate(() => peer.exec('ALTER TABLE tick ADD at DEFAULT 0'));
  await shop.reseed(a);
  await converge([b, a]);
  expect([a.rows('SELECT what FROM tick ORDER BY 1').flat(), a.store.conflicts()]).toEqual([
    ['lost', 'of a', 'old', 'unsent'],
    [],
  ]);
});

test('schemas that were changed outside migrate since the loss are reseeded and followed, with the writes that capture missed', async () => {
  const [a, b] = await open(2);
  sell(a, 'old');
  await converge([a, b]);
  shop.relay.restore();
  for (const [i, peer] of [a, b].entries()) {
    peer.outside(`${ADDITIVE}; INSERT INTO memo(text) VALUES ('memo ${i}')`);
    sell(peer, `unsent ${i}`);
  }
  b.outside(`UPDATE sale SET size = 7 WHERE who = 'old';
    CREATE TABLE new(k TEXT PRIMARY KEY, n INT); INSERT INTO new SELECT * FROM bonus; DROP TABLE bonus;
    ALTER TABLE new RENAME TO bonus; UPDATE bonus SET n = 5`);
  await shop.reseed(a);
  await expectSettled([b, a], ['old', 'unsent 0', 'unsent 1']);
  expect(a.rows('SELECT max(size), n, (SELECT count(*) FROM memo) FROM sale, bonus')).toEqual([[7, 5, 2]]);
});

test("a follower's migration keeps as conflicts the owner's values that it drops unseen", async () => {
  const [a, b] = await open(2);
  shop.relay.restore();
  a.exec("UPDATE stock SET label = 'unseen'");
  await shop.reseed(a);
  for (const peer of [b, a]) {
    await migrate(peer, 'ALTER TABLE stock DROP label');
    await peer.sync();
  }
  await converge([b, a]);
  expect(a.store.conflicts()[0]).toMatchObject({ changes: [{ lost: { label: 'unseen' } }] });
});

test('with no journal, a follower that ran two migrations at once migrates a stream that has the first', async () => {
  const [a, b] = await open(2);
  shop.relay.restore();
  sell(b, 'unsent');
  const INDEX = 'CREATE UNIQUE INDEX by_who ON sale(who)';
  await a.store.migrate(() => a.exec(ADDITIVE));
  await b.store.migrate(() => b.exec(`${ADDITIVE}; ${INDEX}`));
  await shop.reseed(a);
  await b.sync();
  await a.store.migrate(() => a.exec(INDEX));
  await expectSettled([a, b], ['unsent']);
});

test('with no journal, a follower between two migrations that the stream took at once waits for its own', async () => {
  const [a, b] = await open(2);
  const [FIRST, SECOND] = [
    'ALTER TABLE stock RENAME label TO title',
    `${ADDITIVE}; CREATE UNIQUE INDEX by_who ON sale(who)`,
  ];
  sell(b, 'lost');
  await b.store.migrate(() => b.exec(FIRST));
  await b.sync();
  shop.relay.restore();
  await a.store.migrate(() => a.exec(`${FIRST}; ${SECOND}`));
  await shop.reseed(a);
  expect((await b.store.sync()).pull.kind).toBe('schema-ahead');
  await b.store.migrate(() => b.exec(SECOND));
  await expectSettled([b, a], ['lost']);
});

test('a lost migration brings no rows of a replaced table whose parent the reseeded store has deleted', async () => {
  const [a, b] = await shop.start(`CREATE TABLE shelf(k TEXT PRIMARY KEY); INSERT INTO shelf VALUES ('gone'), ('kept');
    CREATE TABLE tick(what, spare, shelf REFERENCES shelf ON DELETE CASCADE);
    INSERT INTO tick VALUES ('old', 1, 'gone'), ('stays', 1, 'kept')`);
  const drop = (peer) => peer.store.migrate(() => peer.exec('ALTER TABLE tick DROP spare; PRAGMA user_version = 1'));
  await b.sync();
  a.exec("DELETE FROM shelf WHERE k = 'gone'");
  b.exec("INSERT INTO tick VALUES ('unsent', 1, 'gone')");
  await drop(b);
  shop.relay.restore();
  await shop.reseed(a);
  await b.sync();
  await drop(a);
  await converge([b, a]);
  expect(a.rows('SELECT * FROM tick')).toEqual([['stays', 'kept']]);
  expect(a.store.conflicts().flatMap(({ changes }) => changes.map(({ lost }) => lost.what))).toContain('unsent');
});

test('a follower that lacks a column brings back its changes to rows with NULL for a key', async () => {
  const [a, b] = await shop.start("CREATE TABLE t(k TEXT PRIMARY KEY, v); INSERT INTO t VALUES (NULL, 'gone')");
  shop.relay.restore();
  b.exec("DELETE FROM t; INSERT INTO t VALUES (NULL, 'new')");
  await a.store.migrate(() => a.exec('ALTER TABLE t ADD extra'));
  await shop.reseed(a);
  for (const peer of [b, a]) await peer.sync();
  expect([a.rows('SELECT v FROM t'), a.store.conflicts()]).toEqual([[['new']], []]);
});

test("a follower's migration does not bring back a row whose number the owner has given to another", async () => {
  const [a, b] = await shop.start("CREATE TABLE t(id INTEGER PRIMARY KEY, v); INSERT INTO t(v) VALUES ('deleted')");
  shop.relay.restore();
  a.exec("DELETE FROM t; INSERT INTO t(v) VALUES ('new')");
  await shop.reseed(a);
  await b.store.migrate(() => b.exec('ALTER TABLE t ADD extra'));
  await b.sync();
  expect(b.rows('SELECT v FROM t')).toEqual([['new']]);
});
