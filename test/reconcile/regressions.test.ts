// Faults that the simulator's runs of years have found.
import { expect, test } from 'vitest';
import { syncPastMigrations } from '../migrate/support.ts';
import { Network } from '../simulator/network.ts';
import { converge, later } from '../support/cluster.ts';
import { expectSales, expectSettled, sell, useShop } from './shop.ts';

const shop = useShop();
const migrate = (peer, sql) => peer.store.migrate(() => peer.exec(sql));

/** Gives the id of the conflict. */
async function raceForLabel(a, b) {
  b.exec("UPDATE stock SET label = 'loser'");
  await later();
  a.exec("UPDATE stock SET label = 'winner'");
  await converge([a, b]);
  return a.store.conflicts()[0].id;
}

test('a write to a dropped column that is set aside is the same conflict on its author and on the others', async () => {
  const [a, b] = await shop.open();
  b.exec("UPDATE stock SET label = 'dropped'");
  await migrate(a, 'ALTER TABLE stock DROP label');
  await shop.compact(a);
  await migrate(b, 'ALTER TABLE stock DROP label');
  await expectSettled([b, a], [], [{ changes: [{ lost: { label: 'dropped' } }] }]);
});

test('a retry of an edit from below the horizon spares a row that has taken its number since the horizon', async () => {
  const [a, b] = await shop.start("CREATE TABLE t(id INTEGER PRIMARY KEY, v); INSERT INTO t(v) VALUES ('first')");
  b.exec("UPDATE t SET v = 'edit'");
  a.exec("UPDATE t SET v = 'second'");
  await shop.compact(a);
  a.exec("DELETE FROM t; INSERT INTO t(v) VALUES ('another row')");
  await a.sync();
  await converge([b, a]);
  const [conflict] = a.store.conflicts();
  expect(conflict.changes).toMatchObject([{ key: { id: 1 }, lost: { v: 'edit' } }]);
  for (const { store } of [a, b]) await expect(store.retry(conflict.id)).rejects.toThrow('has been deleted');
});

test('a column that a guard reads can be renamed', async () => {
  const [a, b] = await shop.start(`CREATE TABLE t(k TEXT PRIMARY KEY, v);
    CREATE TRIGGER positive BEFORE INSERT ON t WHEN NEW.v < 0 BEGIN SELECT RAISE(ABORT, 'negative'); END`);
  for (const peer of [a, b]) await migrate(peer, 'ALTER TABLE t RENAME v TO w');
  a.exec("INSERT INTO t VALUES ('a', 1)");
  await converge([a, b]);
  expect(b.rows('SELECT w FROM t')).toEqual([[1]]);
});

test.each(['node:sqlite', 'better-sqlite3'])(
  'a full-text index survives a migration in the mirror: %s',
  async (driver) => {
    const [a, b] = await shop.start(
      `CREATE TABLE t(id INTEGER PRIMARY KEY, text, spare);
    CREATE VIRTUAL TABLE words USING fts5(text, content=t, content_rowid=id);
    CREATE TRIGGER added AFTER INSERT ON t BEGIN INSERT INTO words(rowid, text) VALUES (NEW.id, NEW.text); END;
    CREATE TRIGGER removed AFTER DELETE ON t BEGIN
      INSERT INTO words(words, rowid, text) VALUES ('delete', OLD.id, OLD.text); END;
    INSERT INTO t(text) VALUES ('one'), ('two')`,
      { driver },
    );
    for (const peer of [a, b]) await migrate(peer, 'ALTER TABLE t DROP spare');
    a.exec("DELETE FROM t WHERE text = 'one'");
    await converge([a, b]);
    expect(b.rows("SELECT rowid FROM words('one OR two')")).toEqual([[2]]);
  },
);

test('a retry from below the horizon, of a conflict that is gone, is a conflict and no write on its author alone', async () => {
  const [a, b] = await shop.open();
  const id = await raceForLabel(a, b);
  await b.store.retry(id);
  await a.store.dismiss(id);
  await shop.compact(a);
  await expectSettled([b, a], [], [{ changes: [{ lost: { label: 'loser' }, kept: { label: 'winner' } }] }]);
});

test('a file that is copied after a change outside migrate has its logged writes count once', async () => {
  const [a] = await shop.open(1);
  a.outside('ALTER TABLE sale ADD extra');
  sell(a, 'both');
  const copy = shop.copyOf(a);
  await copy.open();
  await expectSettled([a, copy], ['both']);
});

test('a retry that a horizon overtakes counts on every replica, and once', async () => {
  const [a, b] = await shop.open();
  const id = await raceForLabel(a, b);
  shop.relay.policy.retentionMs = 0;
  await a.store.checkpoint();
  await a.sync();
  for (const peer of [a, b]) await peer.store.retry(id);
  await expectSettled([a, b], []);
  expect(b.rows('SELECT label FROM stock')).toEqual([['loser']]);
});

test.each(['who TEXT', 'k TEXT PRIMARY KEY, who TEXT'])(
  'a keyless row from before an added column is reissued whole: %s',
  async (columns) => {
    const [a, b] = await shop.start(`CREATE TABLE t(${columns})`);
    b.exec("INSERT INTO t(who) VALUES ('b')");
    for (const peer of [a, b]) await migrate(peer, 'ALTER TABLE t ADD size INT DEFAULT 7');
    await shop.compact(a);
    await converge([b, a]);
    expect(a.rows('SELECT who, size FROM t')).toEqual([['b', 7]]);
  },
);

test('a keyless row from before an added column can be retried', async () => {
  const [a, b] = await shop.start('CREATE TABLE t(who TEXT UNIQUE)');
  for (const peer of [a, b]) peer.exec("INSERT INTO t VALUES ('both')");
  await converge([a, b]);
  for (const peer of [a, b]) await migrate(peer, 'ALTER TABLE t ADD size INT DEFAULT 7');
  await converge([a, b]);
  a.exec('DELETE FROM t');
  await a.store.retry(a.store.conflicts()[0].id);
  await converge([a, b]);
  expect(b.rows('SELECT * FROM t')).toEqual([['both', 7]]);
});

test('the delete of a keyless row from before an added column is a conflict that no retry sends', async () => {
  const [a, b] = await shop.start("CREATE TABLE t(who TEXT); INSERT INTO t VALUES ('old')");
  b.exec('DELETE FROM t');
  for (const peer of [a, b]) await migrate(peer, 'ALTER TABLE t ADD size INT');
  await shop.compact(a);
  await converge([b, a]);
  await expect(a.store.retry(a.store.conflicts()[0].id)).rejects.toMatchObject({ kind: 'conflict' });
});

test('a backfill that a file repeats counts once, though a change outside migrate follows it', async () => {
  const [a, b] = await shop.open();
  const backfill = 'ALTER TABLE sale ADD size; UPDATE stock SET qty = qty + 1; PRAGMA user_version = 1';
  await migrate(a, backfill);
  for (const peer of [a, b]) await syncPastMigrations(peer);
  await migrate(b, backfill);
  for (const peer of [a, b]) peer.outside('ALTER TABLE sale ADD extra');
  await converge([b, a]);
  expect(a.rows('SELECT qty FROM stock')).toEqual([[101]]);
});

test('with no journal, a migration stands that repeats an added column and goes on to a rename', async () => {
  const [a, b] = await shop.open();
  const [add, rename] = ['ALTER TABLE stock ADD extra', 'ALTER TABLE stock RENAME label TO title'];
  await migrate(a, `${add}; UPDATE stock SET extra = 'kept'`);
  await a.sync();
  await migrate(b, `${add}; ${rename}`);
  await b.sync();
  await migrate(a, rename);
  await expectSettled([a, b], []);
  expect(b.rows('SELECT title, extra FROM stock')).toEqual([['old', 'kept']]);
});

test('a file that has yet to drop a column does not bring it back after a reseed', async () => {
  const [a, b] = await shop.open();
  await migrate(a, 'ALTER TABLE stock DROP label');
  await shop.reseed(a);
  expect((await b.store.sync()).pull).toMatchObject({ kind: 'schema-ahead' });
  await migrate(b, 'ALTER TABLE stock DROP label');
  await expectSettled([b, a], []);
});

test('a file that follows a reseed only after compaction replaces no row that it never saw', async () => {
  const [a, b] = await shop.open();
  sell(b, 'away');
  b.exec("UPDATE stock SET label = 'away'");
  await shop.reseed(a);
  sell(a, 'home');
  a.exec("UPDATE stock SET label = 'home'");
  await shop.compact(a);
  await converge([b, a]);
  expect(a.rows('SELECT who FROM sale ORDER BY who').flat()).toEqual(['away', 'home']);
  const lost = a.store.conflicts().flatMap(({ changes }) => changes.map((change) => change.lost));
  expect([a.rows('SELECT label, qty FROM stock'), lost]).toEqual([
    [['away', 98]],
    expect.arrayContaining([{ label: 'home' }]),
  ]);
});

test('a file whose migration was void catches up when another brings the store to its schema', async () => {
  const [a, b] = await shop.open();
  const [index, drop] = ['CREATE UNIQUE INDEX once ON sale(who)', 'ALTER TABLE stock DROP label'];
  await migrate(b, index);
  await b.sync();
  await migrate(a, `${index}; ${drop}`);
  await migrate(b, drop);
  sell(a, 'one');
  await expectSettled([a, b], ['one']);
});

test('a file from below the lost stream’s horizon replaces no row that it never saw', async () => {
  const [a, b] = await shop.open();
  sell(b, 'away');
  sell(a, 'home');
  await shop.compact(a);
  await shop.reseed(a);
  await expectSettled([b, a], ['home', 'away']);
});

test('an edit that a reseed sets aside is whole in its conflict, though a lost migration has carried part of it', async () => {
  const [a, b] = await shop.start(`CREATE TABLE t(k TEXT PRIMARY KEY, note, up REFERENCES t, spare);
    INSERT INTO t(k) VALUES ('row'), ('parent')`);
  b.exec("UPDATE t SET note = 'lost', up = 'parent' WHERE k = 'row'");
  await migrate(b, 'ALTER TABLE t DROP spare');
  a.exec("DELETE FROM t WHERE k = 'parent'");
  await shop.reseed(a);
  a.exec("UPDATE t SET note = 'concurrent'");
  await b.sync();
  await migrate(a, 'ALTER TABLE t DROP spare');
  await converge([a, b]);
  expect(a.store.conflicts()).toMatchObject([{ changes: [{ lost: { note: 'lost', up: 'parent' } }] }]);
});

test('a reseed is followed by a file that has had the echo of only a first part', async () => {
  const [a, b] = await shop.open();
  const { store } = b.store.status();
  const network = new Network({ fetch: shop.relay.fetch, entries: () => shop.relay.entries(store) });
  network.faults = { pageSize: 1, pages: 1 };
  b.options.fetch = network.fetch;
  await b.reopen();
  b.exec(`BEGIN; UPDATE stock SET label = zeroblob(2100000); UPDATE stock SET label = 'large'; COMMIT`);
  expect(await b.store.sync()).toMatchObject({ push: { segments: 2 }, pull: { status: 'refused' } });
  network.faults = {};
  shop.relay.restore();
  await shop.reseed(a);
  await expectSettled([b, a], []);
  expect(a.rows('SELECT label FROM stock')).toEqual([['large']]);
});

test.each(['it has migrated', 'its copy has sent the row'])(
  'a row that moves while its file catches up says so and keeps its local values: %s',
  async (why) => {
    const [a, b] = await shop.start('CREATE TABLE sale(id INTEGER PRIMARY KEY, who, mine)', { local: ['sale.mine'] });
    a.exec("INSERT INTO sale(who) VALUES ('a')");
    await a.sync();
    b.exec("INSERT INTO sale(who, mine) VALUES ('b', 'kept')");
    if (why === 'it has migrated') await b.store.migrate(() => b.exec('ALTER TABLE sale ADD note'));
    else {
      const copy = shop.copyOf(b);
      await copy.open();
      await copy.sync();
    }
    await b.sync();
    expect(b.rows('SELECT id, who, mine FROM sale')).toEqual([
      [1, 'a', null],
      [2, 'b', 'kept'],
    ]);
    expect(b.store.renumbered('sale', 1)).toBe(2);
  },
);

test('a keyless row that is reissued as a conflict, for its value in a dropped column, is sent after a restart', async () => {
  const [a, b] = await shop.start('CREATE TABLE log(text, spare)');
  b.exec("INSERT INTO log VALUES ('late', 'no place')");
  await migrate(a, 'ALTER TABLE log DROP spare');
  await shop.compact(a);
  await migrate(b, 'ALTER TABLE log DROP spare');
  // The relay refuses what is below its horizon, and the network loses what is then reissued.
  let appends = 0;
  b.options.fetch = (url, init) =>
    init.method === 'POST' && appends++ > 0 ? Promise.reject(new Error('lost')) : shop.relay.fetch(url, init);
  await b.reopen();
  expect((await b.store.sync()).push.kind).toBe('relay-down');
  b.options.fetch = shop.relay.fetch;
  await b.reopen();
  await converge([b, a]);
  expect(a.store.conflicts()).toMatchObject([
    { changes: [{ lost: { text: 'late' } }, { lost: { spare: 'no place' } }] },
  ]);
});

test('a backfilled file that has missed writes below a reseed’s horizon waits until another has migrated', async () => {
  const [a, b] = await shop.open();
  const sql = 'ALTER TABLE stock ADD size INT; UPDATE stock SET size = qty, label = upper(label)';
  sell(b, 'unsent');
  await migrate(b, sql);
  await shop.reseed(a);
  a.exec("UPDATE stock SET label = 'missed'");
  await shop.compact(a);
  expect((await b.store.sync()).pull).toMatchObject({ kind: 'schema-changed', hint: expect.stringMatching(/another/) });
  await migrate(a, sql);
  await converge([a, b]);
  expectSales(a, ['unsent']);
});

test.each([
  ['IGNORE', 'node:sqlite', [[null, 'taken']]],
  ['IGNORE', 'better-sqlite3', [[null, 'taken']]],
  ['REPLACE', 'better-sqlite3', [['new', 'taken']]],
])('INSERT OR %s onto a row with NULL in its key syncs after an added column, on %s', async (how, driver, rows) => {
  const schema = "CREATE TABLE t(k TEXT PRIMARY KEY, u UNIQUE); INSERT INTO t VALUES (NULL, 'taken')";
  const [a, b] = await shop.start(schema, { driver });
  a.outside(`ALTER TABLE t ADD extra DEFAULT 1; INSERT OR ${how} INTO t(k, u) VALUES ('new', 'taken')`);
  await a.store.migrate(() => {});
  await a.sync();
  await migrate(b, 'ALTER TABLE t ADD extra DEFAULT 1');
  await converge([b, a]);
  expect([b.rows('SELECT k, u FROM t'), b.store.conflicts()]).toEqual([rows, []]);
});
