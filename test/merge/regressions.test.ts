// Faults that the simulator, or a reading of the merge, has found.
import { describe, expect, test } from 'vitest';
import { converge, later, useCluster } from '../support/cluster.ts';

const cluster = useCluster();
const kinds = (peer) => peer.store.conflicts().map(({ kind }) => kind);
const retry = (peer, index = 0) => peer.store.retry(peer.store.conflicts()[index].id);

/** A clock that is ahead pauses push, so the peer's own writes are rewound and replayed, and stay unsent. */
async function pullOnly(peer) {
  peer.skewMs = 600_000;
  const { pull } = await peer.store.sync();
  peer.skewMs = 0;
  expect(pull.status, pull.message).toBe('done');
}

/** The peer's writes are sequenced, and it does not learn so. */
async function pushOnly(peer) {
  const stop = new AbortController();
  const round = peer.store.sync({ signal: stop.signal, onProgress: () => stop.abort() });
  await expect(round).rejects.toMatchObject({ kind: 'aborted' });
}

const ITEMS = "CREATE TABLE item(id INTEGER PRIMARY KEY, name UNIQUE, note); INSERT INTO item VALUES (1, 'old', NULL);";
const PARTS = `CREATE TABLE part(id INTEGER PRIMARY KEY, item REFERENCES item ON DELETE CASCADE, note);
  INSERT INTO part VALUES (1, 1, NULL);`;
const add = (name) => `INSERT INTO item(name) VALUES ('${name}');`;
const items = (peer) => peer.rows('SELECT * FROM item ORDER BY id');

describe('rewinding', () => {
  test('a keyless row that two replicas delete does not come back', async () => {
    const [a, b] = await cluster.start("CREATE TABLE tag(name UNIQUE, uses); INSERT INTO tag VALUES ('x', 0)");
    a.exec('UPDATE tag SET uses = 1');
    b.exec("UPDATE tag SET name = 'y'");
    await a.sync();
    await pullOnly(b);
    await converge([b, a]);
    expect(a.rows('SELECT * FROM tag ORDER BY name')).toEqual([
      ['x', 1],
      ['y', 0],
    ]);
  });

  test.each([
    ['before it is sent', pullOnly],
    ['on its echo', () => {}],
  ])('an edit that only names a new row’s number falls with the insert, %s', async (_, step) => {
    const [a, b] = await cluster.start(`${ITEMS}
      CREATE TABLE detail(item INTEGER PRIMARY KEY REFERENCES item DEFERRABLE INITIALLY DEFERRED, note);
      INSERT INTO detail VALUES (1, 'first')`);
    a.exec("INSERT INTO item VALUES (7, 'new', NULL)");
    b.exec(`BEGIN; DELETE FROM item WHERE id = 1; ${add('new')} COMMIT`);
    b.exec("BEGIN; UPDATE detail SET note = 'second'; COMMIT");
    await a.sync();
    await step(b);
    if (step === pullOnly) expect(b.rows('SELECT * FROM detail')).toEqual([[1, 'first']]);
    await converge([b, a]);
    expect(b.rows('SELECT * FROM detail')).toEqual([[1, 'first']]);
    expect(kinds(b)).toEqual(['set-aside', 'set-aside']);
  });

  test('a replay does not judge a transaction that the stream will take as written', async () => {
    const [a, b] = await cluster.start(`${ITEMS} ${PARTS} CREATE UNIQUE INDEX folded ON item(lower(name))`);
    a.exec("INSERT INTO item VALUES (7, 'a', NULL)");
    b.exec(`PRAGMA foreign_keys = OFF; BEGIN; ${add('b')} INSERT INTO part VALUES (2, 99, 'orphan'); COMMIT`);
    await a.sync();
    await pullOnly(b);
    expect(b.rows('SELECT note FROM part WHERE id = 2')).toEqual([['orphan']]);
    await converge([b, a]);
    expect(kinds(a)).toEqual([]);
  });
});

describe('a delete that rests on an earlier transaction having moved the child away', () => {
  const TWO_ITEMS = `${ITEMS} ${PARTS} ${add('other')}`;

  test('is judged when that one uses a row whose insert was set aside', async () => {
    const [a, b] = await cluster.start(TWO_ITEMS);
    a.exec("UPDATE item SET name = 'b' WHERE id = 2");
    b.exec(add('b'));
    b.exec('UPDATE part SET item = 3');
    b.exec('DELETE FROM item WHERE id = 1');
    await converge([a, b]);
    expect(a.rows('PRAGMA foreign_key_check')).toEqual([]);
    expect(kinds(a)).toEqual(['set-aside', 'set-aside', 'set-aside']);
  });

  test('is judged when that one is a retry that came second', async () => {
    const [a, b] = await cluster.start(`${TWO_ITEMS} ${add('third')}`);
    a.exec('UPDATE part SET item = 2');
    await later();
    b.exec('UPDATE part SET item = 3');
    await converge([a, b]);
    await a.store.dismiss(a.store.conflicts()[0].id);
    await retry(b);
    b.exec('DELETE FROM item WHERE id = 3');
    await converge([a, b]);
    expect(a.rows('PRAGMA foreign_key_check')).toEqual([]);
    expect(kinds(a)).toEqual(['set-aside']);
  });
});

test('emptying a counter shows an unseen addition, even one that is older than the author’s own', async () => {
  const [a, b] = await cluster.start(
    "CREATE TABLE stock(id TEXT PRIMARY KEY, qty INT); INSERT INTO stock VALUES ('s', 0)",
    {
      counters: ['stock.qty'],
    },
  );
  a.exec('UPDATE stock SET qty = qty + 5');
  await later();
  b.exec('UPDATE stock SET qty = qty + 1');
  b.exec('UPDATE stock SET qty = NULL');
  await converge([a, b]);
  expect(a.store.conflicts()).toMatchObject([{ changes: [{ lost: { qty: 6 }, kept: { qty: null } }] }]);
});

describe('capturing', () => {
  test.each(['', 'WITHOUT ROWID'])('a row that refers to itself survives a change of its key %s', async (suffix) => {
    const [a, b] = await cluster.start(`
      CREATE TABLE node(id TEXT PRIMARY KEY, up REFERENCES node ON UPDATE CASCADE) ${suffix};
      INSERT INTO node VALUES ('a', 'a')`);
    a.exec("UPDATE node SET id = 'b'");
    await converge([a, b]);
    expect(b.rows('SELECT * FROM node')).toEqual([['b', 'b']]);
  });

  test.each(["DELETE FROM node WHERE id = 'b'; UPDATE", 'UPDATE OR REPLACE'])(
    'a row that refers to itself takes the key of its own child, by %s',
    async (statement) => {
      const [a, b] = await cluster.start(`
        CREATE TABLE node(id TEXT PRIMARY KEY, up REFERENCES node ON DELETE SET NULL ON UPDATE CASCADE);
        INSERT INTO node VALUES ('a', 'a'), ('b', 'a')`);
      a.exec(`BEGIN; ${statement} node SET id = 'b' WHERE id = 'a'; COMMIT`);
      await converge([a, b]);
      expect(b.rows('SELECT * FROM node')).toEqual([['b', 'b']]);
    },
  );
});

describe('a number that is used again', () => {
  test('an insert can take the number that a moved row frees later in the same transaction', async () => {
    const [a, b] = await cluster.start(ITEMS);
    a.exec(add('a'));
    b.exec(add('moved'));
    b.exec(`BEGIN; ${add('b')} DELETE FROM item WHERE name = 'moved'; COMMIT`);
    b.exec("UPDATE item SET note = 'edited' WHERE name = 'b'");
    await converge([a, b]);
    expect(items(a).at(-1)).toEqual([3, 'b', 'edited']);
    expect(kinds(a)).toEqual([]);
  });

  test('an edit to a row with a supplied number does not land on its successor', async () => {
    const [a, b] = await cluster.start(ITEMS);
    a.exec("INSERT INTO item VALUES (2, 'a', NULL)");
    await pushOnly(a);
    await b.sync();
    b.exec('DELETE FROM item WHERE id = 2');
    b.exec(add('b'));
    await b.sync();
    a.exec("UPDATE item SET note = 'for a' WHERE id = 2");
    await converge([a, b]);
    expect(items(a).at(-1)).toEqual([2, 'b', null]);
    expect(kinds(a)).toEqual(['row-deleted']);
  });

  test('a child whose delete loses does not pass to the successor of its parent', async () => {
    const [a, b] = await cluster.start(ITEMS + PARTS);
    b.exec(`BEGIN; DELETE FROM item; ${add('successor')} COMMIT`);
    await later();
    a.exec("UPDATE part SET note = 'edited'");
    await converge([a, b]);
    expect(items(a)).toEqual([[1, 'old', null]]);
    expect(kinds(a)).toEqual(['set-aside']);
  });

  test('a child means the parent that its transaction supplies, not a deleted row of that number', async () => {
    const [a, b] = await cluster.start(ITEMS + PARTS);
    a.exec("UPDATE item SET note = 'edited'");
    b.exec(add('doomed'));
    b.exec('DELETE FROM item WHERE id = 2');
    b.exec("BEGIN; INSERT INTO item VALUES (2, 'b', NULL); UPDATE part SET item = 2; COMMIT");
    await converge([a, b]);
    expect(a.rows('SELECT item FROM part')).toEqual([[2]]);
    expect(kinds(a)).toEqual([]);
  });

  test('a grandchild does not pass to the successor of the row whose number it holds', async () => {
    const [a, b] = await cluster.start(`${ITEMS}
      CREATE TABLE detail(id INTEGER PRIMARY KEY REFERENCES item ON DELETE CASCADE); INSERT INTO detail VALUES (1);
      CREATE TABLE remark(detail REFERENCES detail)`);
    a.exec('DELETE FROM item');
    a.exec(`${add('a')} INSERT INTO detail VALUES (1)`);
    b.exec('INSERT INTO remark VALUES (1)');
    await converge([a, b]);
    expect(a.rows('SELECT * FROM remark')).toEqual([]);
    expect(kinds(a)).toEqual(['set-aside']);
  });
});

describe('retrying', () => {
  test('a deleted row does not come back under the successor of a parent that was deleted with it', async () => {
    const [a, b] = await cluster.start(ITEMS + PARTS);
    a.exec("UPDATE part SET note = 'edited'");
    await later();
    b.exec('DELETE FROM item');
    await converge([a, b]);
    a.exec(add('successor'));
    await a.sync();
    await expect(retry(a)).rejects.toThrow('a row of item that is gone');
  });

  test('a keyless child does not come back under the successor of its parent', async () => {
    const [a, b] = await cluster.start(`${ITEMS} CREATE TABLE remark(item REFERENCES item)`);
    a.exec('DELETE FROM item');
    a.exec(add('successor'));
    b.exec('INSERT INTO remark VALUES (1)');
    await converge([a, b]);
    await expect(retry(a)).rejects.toThrow('a row of item that is gone');
  });

  test('an edit finds its author’s own row, although that row has the number of a deleted one', async () => {
    const [a, b] = await cluster.start(`${ITEMS} ${add('doomed')}`);
    a.exec("UPDATE item SET name = 'taken' WHERE id = 1");
    b.exec('DELETE FROM item WHERE id = 2');
    b.exec(add('b'));
    b.exec("UPDATE item SET name = 'taken' WHERE id = 2");
    await converge([a, b]);
    a.exec("UPDATE item SET name = 'a' WHERE id = 1");
    await retry(a);
    expect(items(a).at(-1)).toEqual([2, 'taken', null]);
  });

  test('an edit to a row that a retry brought back does not land on its successor', async () => {
    const [a, b] = await cluster.start(ITEMS);
    a.exec("UPDATE item SET name = 'b'");
    b.exec(add('b'));
    b.exec("UPDATE item SET note = 'for b' WHERE id = 2");
    await converge([a, b]);
    a.exec("UPDATE item SET name = 'a'");
    await retry(a);
    await a.sync();
    a.exec('DELETE FROM item WHERE id = 2');
    a.exec(add('successor'));
    await a.sync();
    await expect(retry(a)).rejects.toThrow('has been deleted');
  });
});

test('a bulk insert under keys that the stream has known races as the new rows that it makes', async () => {
  const fill = (value) =>
    `WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 60) INSERT INTO t SELECT 'k' || i, '${value}' FROM n`;
  const [a, b] = await cluster.start("CREATE TABLE t(k TEXT PRIMARY KEY, v); INSERT INTO t VALUES ('k7', 'first')");
  a.exec('DELETE FROM t');
  await converge([a, b]);
  b.exec(fill('earlier'));
  await later();
  a.exec(fill('later'));
  await converge([a, b]);
  expect(b.rows('SELECT v, count(*) FROM t GROUP BY v')).toEqual([['later', 60]]);
});
