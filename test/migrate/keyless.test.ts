// Migrations of a table whose rows only their values name.
import { DatabaseSync } from 'node:sqlite';
import { describe, expect, test } from 'vitest';
import { withAffinity } from '../../client/schema/affinity.ts';
import { decodeBody } from '../../client/seal/codec.ts';
import { Author } from '../support/author.ts';
import { converge } from '../support/cluster.ts';
import { lost, migrate, pending, rebuild, syncPastMigrations, useMemoryCluster } from './support.ts';

const cluster = useMemoryCluster();
const LOG = "CREATE TABLE log(what TEXT, who); INSERT INTO log VALUES ('a', 1), ('bb', 1), ('bb', 1), ('ccc', 2)";
const FILL = 'ALTER TABLE log ADD size INT; UPDATE log SET size = length(what)';
const rows = (peer) => peer.rows('SELECT * FROM log ORDER BY what');

test.each(['ALTER TABLE log ADD size INT', FILL, 'ALTER TABLE log DROP who'])(
  'rows that another replica deleted do not come back with %s',
  async (step) => {
    const [a, b] = await cluster.start(LOG);
    b.exec('DELETE FROM log WHERE rowid <= 2');
    await b.sync();
    for (const peer of [a, b]) await migrate(peer, step);
    await cluster.settle([a, b]);
    expect(rows(a).map(([what]) => what)).toEqual(['bb', 'ccc']);
    expect(lost(a)).toEqual([]);
  },
);

test('a column that each replica adds outside migrate doubles no row', async () => {
  const [a, b] = await cluster.start(LOG);
  for (const peer of [a, b]) peer.outside('ALTER TABLE log ADD size INT');
  await cluster.settle([a, b]);
  expect(rows(a)).toHaveLength(4);
});

test.each(['inside', 'outside'])('a column that gets another type %s migrate doubles no row', async (where) => {
  const [a, b] = await cluster.start(LOG);
  const step = rebuild('log', 'what TEXT, who TEXT');
  for (const peer of [a, b]) await (where === 'inside' ? migrate(peer, step) : peer.outside(step));
  await cluster.settle([a, b]);
  expect(rows(a).map(([, who]) => who)).toEqual(['1', '1', '1', '2']);
});

describe.each([false, true])('external: %s', (external) => {
  test.each(['sent', 'unsent'])("another replica's %s rows get their backfill when it migrates", async (how) => {
    const [a, b] = await cluster.start(LOG);
    b.exec("INSERT INTO log VALUES ('bb', 1), ('dddd', 3)");
    if (how === 'sent') await b.sync();
    for (const peer of [a, b]) await migrate(peer, FILL, { external });
    await cluster.settle([a, b]);
    expect(rows(a).map(([, , size]) => size)).toEqual([1, 2, 2, 2, 3, 4]);
    expect(lost(a)).toEqual([]);
  });
});

test("another replica's value in a dropped column is a conflict, and its row stays", async () => {
  const [a, b] = await cluster.start(LOG);
  b.exec("INSERT INTO log VALUES ('dddd', 3)");
  await b.sync();
  for (const peer of [a, b]) await migrate(peer, 'ALTER TABLE log DROP who');
  await cluster.settle([a, b]);
  expect(rows(a).flat()).toEqual(['a', 'bb', 'bb', 'ccc', 'dddd']);
  expect(lost(a)).toEqual([{ what: 'dddd', who: 3 }]);
});

test('with no journal, a change that goes on from a column which the store has just got takes effect', async () => {
  const [a, b] = await cluster.start(LOG);
  const [column, index] = ['ALTER TABLE log ADD code TEXT', 'CREATE UNIQUE INDEX by_code ON log(code)'];
  a.outside(column);
  await a.sync();
  b.outside(`${column}; ${index}`);
  await b.sync();
  a.outside(index);
  await cluster.settle([a, b]);
  expect(rows(a)).toHaveLength(4);
});

const UPPER = 'UPDATE log SET what = upper(what)';
const STEPS = {
  'a backfill of old values': UPPER,
  'a backfill that gives rows the values of others': "UPDATE log SET what = what || 'b'",
  'a new column': 'ALTER TABLE log ADD size REAL DEFAULT 0',
  'a filled column': FILL,
  'a dropped column and a backfill': `ALTER TABLE log DROP who; ${UPPER}`,
  'a new type': rebuild('log', 'what TEXT, who TEXT'),
  'a rebuild that changes values': rebuild('log', 'what TEXT, who REAL', "what || '!', who"),
};
const WRITES = {
  deletes: 'DELETE FROM log WHERE rowid <= 2',
  edits: "UPDATE log SET what = 'edited' WHERE rowid = 2",
  inserts: "INSERT INTO log VALUES ('bb', 1), ('bb', 1), ('dddd', 3)",
};
const sorted = (db) => db.map((row) => JSON.stringify(row)).sort();

/** The rows of one file that runs all of this in order. */
function expected(...statements) {
  using db = new DatabaseSync(':memory:');
  db.exec(statements.join(';'));
  return sorted(db.prepare('SELECT * FROM log').all().map(Object.values));
}

describe.each(Object.entries(STEPS))('%s', (_, step) => {
  describe.each(Object.entries(WRITES))("and another replica's %s", (_, write) => {
    test.each(['before', 'after'])('that arrive %s it end as if they came first', async (when) => {
      const [a, b] = await cluster.start(LOG);
      const own = "INSERT INTO log VALUES ('bb', 1), ('b', 1)";
      a.exec(own);
      b.exec(write);
      await migrate(a, step);
      await (when === 'before' ? b : a).sync();
      await migrate(b, step);
      await cluster.settle([b, a]);
      expect(sorted(rows(a))).toEqual(expected(LOG, own, write, step));
      if (!step.includes('DROP who')) expect(lost(a)).toEqual([]);
    });
  });
});

test.each(["UPDATE log SET what = what || '!'", 'UPDATE log SET who = who + 1'])(
  'a replica that has pulled %s does not make it again',
  async (step) => {
    const [a, b] = await cluster.start(`${LOG}; INSERT INTO log VALUES ('bb', 2), ('bb', 3)`);
    await migrate(a, step);
    const made = sorted(rows(a));
    for (const peer of [a, b]) await syncPastMigrations(peer);
    await migrate(b, step);
    await cluster.settle([b, a]);
    expect(sorted(rows(a))).toEqual(made);
  },
);

test('a row that is written after the migration gets no backfill, though it looks like an old one', async () => {
  const [a, b] = await cluster.start(LOG);
  for (const peer of [a, b]) await migrate(peer, UPPER);
  const again = "INSERT INTO log VALUES ('a', 1)";
  a.exec(again);
  await cluster.settle([a, b]);
  expect(sorted(rows(a))).toEqual(expected(LOG, UPPER, again));
});

test.each(['before', 'after'])('a delete %s its own migration takes the row that it meant', async (when) => {
  const [a, b] = await cluster.start(
    "CREATE TABLE log(what, who); INSERT INTO log VALUES ('a', 1), ('a', 2), ('a', 3)",
  );
  const [step, remove] = ['UPDATE log SET who = who + 1', 'DELETE FROM log WHERE who = 2'];
  if (when === 'before') b.exec(remove);
  for (const peer of [a, b]) await migrate(peer, step);
  if (when === 'after') b.exec(remove);
  await cluster.settle([a, b]);
  expect(a.rows('SELECT who FROM log ORDER BY 1').flat()).toEqual(when === 'before' ? [2, 4] : [3, 4]);
});

test('a delete follows its row through several backfills, on a replica that has run none', async () => {
  const [a, b] = await cluster.start(LOG);
  const steps = [UPPER, "UPDATE log SET what = what || '!'"];
  b.exec(WRITES.deletes);
  for (const version of [1, 2]) await migrate(a, steps.slice(0, version));
  for (const peer of [a, b]) await syncPastMigrations(peer);
  expect([sorted(rows(b)), lost(b)]).toEqual([expected(LOG, WRITES.deletes, ...steps), []]);
});

test('a delete whose row cannot be followed is a conflict', async () => {
  const [a, b] = await cluster.start(LOG);
  const steps = [UPPER, 'ALTER TABLE log DROP who'];
  b.exec("DELETE FROM log WHERE what = 'a'");
  for (const version of [1, 2]) await migrate(a, steps.slice(0, version));
  await migrate(b, steps);
  await cluster.settle([a, b]);
  expect(a.store.conflicts()).toMatchObject([{ kind: 'no-place', changes: [{ operation: 'delete' }] }]);
});

test('a row that may be new, or made of one that another replica deleted, is a conflict', async () => {
  const [a, b] = await cluster.start("CREATE TABLE log(what TEXT); INSERT INTO log VALUES ('old')");
  b.exec('DELETE FROM log');
  await b.sync();
  for (const peer of [a, b]) await migrate(peer, "DELETE FROM log; INSERT INTO log VALUES ('new')");
  await cluster.settle([a, b]);
  expect([rows(a), lost(a)]).toEqual([[], [{ what: 'new' }]]);
});

test('a large backfill keeps its pairs together across parts, also where they pass on unique values', async () => {
  const [a, b] = await cluster.start(`CREATE TABLE log(what TEXT, who INT UNIQUE);
    WITH n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 3000) INSERT INTO log SELECT 'r' || i, i FROM n`);
  b.exec('DELETE FROM log WHERE who % 1000 = 0');
  await b.sync();
  for (const peer of [a, b]) await migrate(peer, 'UPDATE log SET who = -who; UPDATE log SET who = 1 - who');
  await cluster.settle([a, b]);
  expect(a.rows("SELECT count(*), sum(what = 'r' || (who - 1)) FROM log")).toEqual([[2997, 2997]]);
  expect(lost(a)).toEqual([]);
});

describe('a primary key gets another type', () => {
  const ITEMS = "CREATE TABLE item(code TEXT PRIMARY KEY, name TEXT); INSERT INTO item VALUES ('1', 'x'), ('2', 'y')";

  async function rekey(select) {
    const [a, b] = await cluster.start(ITEMS);
    b.exec("DELETE FROM item WHERE code = '1'");
    await b.sync();
    for (const peer of [a, b]) await migrate(peer, rebuild('item', 'code INTEGER PRIMARY KEY, name TEXT', select));
    await cluster.settle([a, b]);
    return a;
  }

  test('a row that another replica deleted stays deleted', async () => {
    const a = await rekey('*');
    expect([a.rows('SELECT * FROM item'), lost(a)]).toEqual([[[2, 'y']], []]);
  });

  test('the delete is a conflict if the key has other values too', async () => {
    const a = await rekey('unicode(code), name');
    expect(a.store.conflicts()).toMatchObject([{ changes: [{ operation: 'delete', key: { code: '1' } }] }]);
  });
});

test.each([
  ['what, who', ['bb', 'ccc'], 0],
  ["what || '!', who", ['a!', 'bb!', 'bb!', 'ccc!'], 2],
])(
  'when the table gets a key and the values %s, deleted rows stay deleted or are conflicts',
  async (values, left, count) => {
    const [a, b] = await cluster.start(LOG);
    b.exec(WRITES.deletes);
    await b.sync();
    const step = rebuild('log', 'what TEXT, who, id INTEGER PRIMARY KEY', `${values}, rowid`);
    for (const peer of [a, b]) await migrate(peer, step);
    await cluster.settle([a, b]);
    expect(rows(a).map(([what]) => what)).toEqual(left);
    expect(a.store.conflicts()).toMatchObject(Array(count).fill({ changes: [{ table: 'log', operation: 'delete' }] }));
    for (const { id } of a.store.conflicts()) await a.store.dismiss(id);
    await cluster.settle([a, b]);
  },
);

test('a rebuild that leaves rows out still pairs the others', async () => {
  const [a, b] = await cluster.start(LOG);
  const step = `CREATE TABLE fresh(what TEXT, who); INSERT INTO fresh SELECT upper(what), who FROM log WHERE what <> 'a';
    DROP TABLE log; ALTER TABLE fresh RENAME TO log`;
  b.exec("DELETE FROM log WHERE what = 'ccc'");
  await b.sync();
  for (const peer of [a, b]) await migrate(peer, step);
  await cluster.settle([a, b]);
  expect([rows(a).map(([what]) => what), lost(a)]).toEqual([['BB', 'BB'], []]);
});

test("a delete after a void backfill of random values finds the store's row", async () => {
  const [a, b] = await cluster.start(LOG);
  for (const peer of [a, b]) await migrate(peer, 'ALTER TABLE log ADD uid; UPDATE log SET uid = hex(random())');
  b.exec(WRITES.deletes);
  await cluster.settle([a, b]);
  expect([rows(a).map(([what]) => what), lost(a)]).toEqual([['bb', 'ccc'], []]);
});

test('a migration in the second format has the outcome that it always had', async () => {
  const [a, b] = await cluster.start(LOG);
  const author = await Author.beside(a);
  b.exec("DELETE FROM log WHERE what = 'a'");
  await b.sync();
  await migrate(a, UPPER);
  const [[bytes]] = a.rows('SELECT bytes FROM _tidemark_outbox');
  const [{ migration, changes, ...rest }] = decodeBody(author.member.unpack(bytes).plaintext, null).transactions;
  const unpaired = changes.map((change) => ({ ...change, own: false }));
  await author.send([{ ...rest, changes: unpaired, migration: { ...migration, format: 2 } }]);
  await syncPastMigrations(b);
  expect(rows(b).map(([what]) => what)).toEqual(['A', 'BB', 'BB', 'CCC']);
});

test.each(['INT', 'TEXT', 'REAL', 'NUMERIC', 'BLOB', ''])(
  'a value is converted as a column of type "%s" stores it',
  (type) => {
    using db = new DatabaseSync(':memory:');
    db.exec(`CREATE TABLE given(v); CREATE TABLE stored(v ${type});
    INSERT INTO given VALUES (NULL), (1), (1.0), (1.5), (1e30), ('1'), (' 01 '), ('1.0'), ('1e3'), ('1.5'), ('1x'), (''),
      ('0x10'), (x'31'), (9223372036854775807), ('9223372036854775807'), ('9223372036854775808');
    INSERT INTO stored SELECT v FROM given`);
    const quoted = (value, table) => db.prepare(`SELECT quote(${value}) AS v FROM ${table}`).all();
    expect(quoted(withAffinity('v', type), 'given')).toEqual(quoted('v', 'stored'));
  },
);

test('a table that is rebuilt on its old page is paired by order', async () => {
  const [a, b] = await cluster.start(`${LOG}; INSERT INTO log VALUES ('dddd', 3); DELETE FROM log WHERE rowid < 3`);
  const step = `CREATE TABLE kept AS SELECT * FROM log; DROP TABLE log; CREATE TABLE log(what TEXT, who);
    INSERT INTO log SELECT upper(what), who FROM kept; DROP TABLE kept`;
  a.exec("INSERT INTO log VALUES ('e', 4)");
  await converge([a, b]);
  b.exec("DELETE FROM log WHERE what = 'bb'");
  await b.sync();
  for (const peer of [a, b]) await migrate(peer, step);
  await cluster.settle([a, b]);
  expect([rows(a).map(([what]) => what), lost(a)]).toEqual([['CCC', 'DDDD', 'E'], []]);
});

test.each(['before', 'after'])(
  'writes that arrive %s a rebuild which reorders columns end as if they came first',
  async (when) => {
    const [a, b] = await cluster.start(LOG);
    const step = rebuild('log', 'who, what TEXT', 'who, upper(what)');
    const write = `${WRITES.deletes}; INSERT INTO log VALUES ('dddd', 3)`;
    b.exec(write);
    await migrate(a, step);
    await (when === 'before' ? b : a).sync();
    await migrate(b, step);
    await cluster.settle([b, a]);
    expect([sorted(rows(a)), lost(a)]).toEqual([expected(LOG, write, step), []]);
  },
);

test('a row that gets the old name of another keeps its own history', async () => {
  const table = 'CREATE TABLE log(x, y)';
  const peers = await cluster.start(table);
  const step = 'ALTER TABLE log DROP x; ALTER TABLE log ADD z; UPDATE log SET y = y + 100';
  const writes = ['INSERT INTO log VALUES (1, 2)', 'INSERT INTO log VALUES (2, NULL)'];
  peers[1].exec(writes[0]);
  await peers[1].sync();
  peers[0].exec(writes[1]);
  for (const peer of peers) await migrate(peer, step);
  await cluster.settle(peers);
  expect(sorted(peers[0].rows('SELECT * FROM log'))).toEqual(expected(table, ...writes, step));
});

test("the rows that a run lacks are listed in one order, whatever a replica's own indexes", async () => {
  const [a, b] = await cluster.start('CREATE TABLE old(x)');
  const step = 'CREATE TABLE log(id INTEGER PRIMARY KEY, what, draft); INSERT INTO log(what) VALUES (1), (2), (3)';
  const local = ['log.draft'];
  await migrate(a, step, { local });
  await a.sync();
  await a.store.migrate(() => a.exec('CREATE INDEX mine ON log(what DESC)'));
  const tool = () => {
    b.outside(pending(b, step));
    b.outside('DELETE FROM log');
  };
  await b.store.migrate(tool, { external: true, local });
  await cluster.settle([a, b]);
  expect(a.store.conflicts()).toMatchObject([{ changes: Array(3).fill({ operation: 'delete' }) }]);
});
