// A write means a row, not its number, however long ago the number went to another.
import { describe, expect, test } from 'vitest';
import { MAY_BE_REUSED } from '../../client/reconcile/reused.ts';
import { converge } from '../support/cluster.ts';
import { seal, useShop } from './shop.ts';

const shop = useShop();
const SCHEMA = `CREATE TABLE list(id INTEGER PRIMARY KEY, name TEXT UNIQUE, size INT, up INT REFERENCES list, mine TEXT);
  CREATE TABLE item(list INT REFERENCES list ON DELETE CASCADE, name TEXT, size INT, PRIMARY KEY (list, name));
  CREATE TABLE slot(name TEXT UNIQUE)`;
const start = (size = 2) =>
  shop.start(`${SCHEMA}; INSERT INTO list(name) VALUES ('first'), ('last')`, { size, local: ['list.mine'] });
const DELETE = 'DELETE FROM list WHERE id = 2;';
const INSERT = "INSERT INTO list(name) VALUES ('other');";
const EDIT = 'UPDATE list SET size = 9 WHERE id = 2;';
const CHILD = "INSERT INTO item VALUES (2, 'child', 0);";
const WRITES = { 'an edit': EDIT, 'a child': CHILD };
const TAKE_SLOT = "INSERT INTO slot VALUES ('only');";
const REFUSED = { kind: 'conflict' };

const touched = (peer) => peer.rows('SELECT name FROM list WHERE size OR id IN (SELECT list FROM item)').flat();
const retry = (peer, index = 0) => peer.store.retry(peer.store.conflicts()[index].id);

async function reseed(...peers) {
  shop.relay.restore();
  await shop.reseed(peers[0]);
  await converge(peers);
}

/** Leaves `sql` as a conflict that would fit by now. */
async function setAside([a, b], sql) {
  b.exec(`BEGIN; ${sql} ${TAKE_SLOT} COMMIT`);
  a.exec(TAKE_SLOT);
  await converge([a, b]);
  a.exec('DELETE FROM slot');
  await converge([a, b]);
}

async function send(peer, sql) {
  peer.exec(sql);
  await peer.sync();
}

const FORGETTINGS = {
  'a horizon': (a) => shop.compact(a),
  'a reseed': (a, b) => reseed(a, b),
  'a horizon and a reseed': (a, b) => shop.compact(a).then(() => reseed(a, b)),
};

describe.each(Object.entries(WRITES))('%s', (_, sql) => {
  describe.each(Object.entries(FORGETTINGS))('across %s', (_, forget) => {
    test.each([
      ['before', DELETE + INSERT, ''],
      ['after', DELETE, INSERT],
    ])('is not retried on the row that took its number %s', async (_, before, after) => {
      const [a, b] = await start();
      await setAside([a, b], sql);
      await send(a, before);
      await forget(a, b);
      await send(a, after);
      await shop.compact(a);
      for (const peer of [a, await shop.join(a)]) await expect(retry(peer)).rejects.toMatchObject(REFUSED);
    });

    test('is retried on its own row, which has a number that was used before', async () => {
      const [a, b] = await start();
      await send(a, DELETE + INSERT);
      await b.sync();
      await setAside([a, b], sql);
      await forget(a, b);
      await retry(a);
      expect(touched(a)).toEqual(['other']);
    });
  });

  test('from below the horizon does not land on a row that has the same number and the same values', async () => {
    const [a, b] = await start();
    b.exec(sql);
    await send(a, DELETE);
    await shop.compact(a);
    await send(a, "INSERT INTO list(name) VALUES ('last')");
    await shop.compact(a);
    await converge([b, a]);
    await expect(retry(a)).rejects.toMatchObject(REFUSED);
    expect(touched(a)).toEqual([]);
  });

  test('from below the horizon stands on a last row that was only edited', async () => {
    const [a, b] = await start();
    b.exec(sql);
    await send(a, "UPDATE list SET name = 'renamed' WHERE id = 2");
    await shop.compact(a);
    await converge([b, a]);
    expect([touched(a), a.store.conflicts()]).toEqual([['renamed'], []]);
  });

  test('is not retried on a row that its own file has reissued under the number', async () => {
    const [a, b] = await start();
    b.exec(`${sql} DELETE FROM item; ${DELETE} ${INSERT}`);
    await send(a, DELETE);
    await shop.compact(a);
    await converge([b, a]);
    await expect(retry(a)).rejects.toMatchObject(REFUSED);
  });

  test('is not retried on a row that a file has joined with', async () => {
    const [a, b] = await start();
    await setAside([a, b], sql);
    await send(a, DELETE);
    const joiner = shop.peer();
    joiner.exec(`${SCHEMA}; INSERT INTO list(name) VALUES ('first'), ('other')`);
    await converge([await shop.join(a, joiner), a]);
    expect(a.rows('SELECT id, name FROM list WHERE id > 1')).toEqual([[2, 'other']]);
    await expect(retry(a)).rejects.toMatchObject(REFUSED);
  });

  test('that lost on a stream which the relay has lost is not retried on the number’s new row', async () => {
    const [a, b] = await start();
    b.exec(sql);
    await send(a, DELETE + INSERT);
    await converge([b]);
    await reseed(a, b);
    await expect(retry(a)).rejects.toMatchObject(REFUSED);
  });

  test('is retried on a row that a settled and pruned conflict has brought back under another number', async () => {
    const [a, b] = await start();
    b.exec(`BEGIN; INSERT INTO list(name) VALUES ('new'); ${TAKE_SLOT} COMMIT; ${sql.replace('2', '3')}`);
    a.exec(TAKE_SLOT + INSERT);
    await converge([a, b]);
    a.exec('DELETE FROM slot');
    await retry(a);
    await a.sync();
    await shop.compact(a);
    await retry(a);
    expect(touched(a)).toEqual(['new']);
  });
});

test('the edit of a deleted child is not retried on its namesake under the parent that took the number', async () => {
  const [a, b] = await start();
  await send(a, CHILD);
  await b.sync();
  b.exec('UPDATE item SET size = 9');
  await send(a, `DELETE FROM item; ${DELETE} ${INSERT} ${CHILD}`);
  await converge([b, a]);
  await expect(retry(a)).rejects.toMatchObject(REFUSED);
});

test('a copy’s row does not become its own parent by taking the number of the parent that it had sent', async () => {
  const [a, b] = await start();
  b.exec("INSERT INTO list(name) VALUES ('parent')");
  await seal(b);
  const copy = shop.copyOf(b);
  await copy.open();
  await send(a, INSERT);
  await b.sync();
  await send(b, "DELETE FROM list WHERE name = 'parent'");
  copy.exec("INSERT INTO list(name, up) VALUES ('child', 3)");
  await converge([copy, a, b]);
  expect(a.rows('SELECT name FROM list WHERE up')).toEqual([]);
  expect(a.store.conflicts()).toMatchObject([{ changes: [{ lost: { name: 'child' } }] }]);
});

test('a recovered row does not take over the child that the deleted row of its number got meanwhile', async () => {
  const [a, b] = await start();
  a.exec(CHILD);
  b.exec(DELETE + INSERT);
  await reseed(a, b);
  expect(touched(a)).toEqual(['last']);
  expect(a.rows("SELECT id FROM list WHERE name = 'other'")).toEqual([[3]]);
});

test('nor do two recovered rows, where a cascade had freed both numbers', async () => {
  const [a, b] =
    await shop.start(`CREATE TABLE node(id INTEGER PRIMARY KEY, name TEXT, up INT REFERENCES node ON DELETE CASCADE);
    INSERT INTO node(name, up) VALUES ('root', NULL), ('branch', 1), ('twig', 2)`);
  b.exec('DELETE FROM node WHERE id = 2');
  a.exec("INSERT INTO node(name, up) VALUES ('leaf', 3)");
  b.exec("INSERT INTO node(name, up) VALUES ('second', 1), ('third', NULL)");
  await reseed(a, b);
  expect(a.rows("SELECT name FROM node WHERE id = (SELECT up FROM node WHERE name = 'leaf')")).toEqual([['twig']]);
});

test('a row that an heir has sent keeps its local value in the original, which returns from below the horizon', async () => {
  const [a, b] = await start();
  b.exec("INSERT INTO list(name, mine) VALUES ('shared', 'kept')");
  await seal(b);
  const heir = shop.copyOf(b, {});
  await send(a, INSERT);
  await converge([await shop.join(a, heir), a], { except: ['list.mine'] });
  await shop.compact(a);
  await converge([b, a], { except: ['list.mine'] });
  expect(b.rows('SELECT id, name FROM list WHERE mine NOT NULL')).toEqual([[4, 'shared']]);
});

test('a delete that a repair has undone is retried on the row that the repair put back', async () => {
  const [a] = await start(1);
  await send(a, INSERT);
  a.exec("BEGIN; DELETE FROM list WHERE name = 'other'; DELETE FROM _tidemark_log; COMMIT");
  await a.store.verify({ repair: true });
  await a.sync();
  await retry(a);
  expect(a.rows('SELECT name FROM list ORDER BY id').flat()).toEqual(['first', 'last']);
});

test('births go with their rows and tables', async () => {
  const [a] = await start(1);
  const kept = () => a.rows('SELECT count(*) FROM _tidemark_born WHERE birth')[0][0];
  await send(a, "INSERT INTO list(name) VALUES ('x'), ('y'), ('z')");
  await shop.compact(a);
  expect(kept()).toBe(3);
  await send(a, "DELETE FROM list WHERE name = 'y'");
  await shop.compact(a);
  expect(kept()).toBe(2);
  await a.store.migrate(() => a.exec('DROP TABLE item; DROP TABLE list'));
  await a.sync();
  await shop.compact(a);
  expect(kept()).toBe(0);
});

describe('where an earlier release has pruned the births', () => {
  async function upgrade(peer) {
    peer.exec('DROP TABLE _tidemark_born; UPDATE _tidemark_store SET format = 1');
    await peer.reopen();
    await peer.sync();
  }

  const pruneAsBefore = (peer) => shop.compact(peer).then(() => upgrade(peer));

  test.each([
    ['an edit', EDIT, { id: 2 }, 'SELECT id FROM list WHERE size = 9', [[2]]],
    ['a delete', DELETE, { id: 2 }, 'SELECT id FROM list', [[1]]],
    ['a child', CHILD, { list: 2 }, 'SELECT list FROM item', [[2]]],
  ])('%s is retried once the values vouch for its row', async (_, sql, key, query, rows) => {
    const [a, b] = await start();
    await setAside([a, b], sql);
    await pruneAsBefore(a);
    await expect(retry(a)).rejects.toThrow(`give ${Object.keys(key)} in the retry's values`);
    await a.store.retry(a.store.conflicts()[0].id, { values: [key] });
    await converge([a, b]);
    expect([b.rows(query), b.store.conflicts()]).toEqual([rows, []]);
  });

  test('values neither change a key, nor vouch for a row that is known to be another', async () => {
    const [a, b] = await start();
    await setAside([a, b], EDIT);
    await pruneAsBefore(a);
    await send(a, DELETE + INSERT);
    const [{ id }] = a.store.conflicts();
    await expect(a.store.retry(id, { values: [{ id: 1 }] })).rejects.toMatchObject({ kind: 'usage' });
    await expect(a.store.retry(id, { values: [{ id: 2 }] })).rejects.toMatchObject(REFUSED);
  });

  test('the checkpoint of a file that followed a reseed before its upgrade is a right one', async () => {
    const [a, b] = await start();
    await send(a, INSERT);
    await shop.compact(a);
    await reseed(a, b);
    await upgrade(b);
    await send(b, TAKE_SLOT);
    await b.store.checkpoint();
    shop.relay.policy.retentionMs = 0;
    for (let i = 0; i < 2; i++) expect((await a.sync()).upkeep).toBeUndefined();
  });

  test('a retry that names an older row is refused, unless it is given the parent', async () => {
    const [a, b] = await start();
    await setAside([a, b], 'INSERT INTO list(name, up) VALUES (NULL, 2);');
    await pruneAsBefore(a);
    const [{ id }] = a.store.conflicts();
    await expect(retry(a)).rejects.toThrow('may have gone to another row');
    await a.store.retry(id, { values: [{ up: 1 }] });
    expect(a.rows('SELECT up FROM list WHERE up')).toEqual([[1]]);
    expect(a.rows('SELECT format FROM _tidemark_store')).toEqual([[2]]);
  });

  test.each(Object.entries(WRITES))(
    '%s from below the horizon is a conflict if the last row differs',
    async (_, sql) => {
      const [a, b] = await start();
      b.exec(sql);
      await send(a, DELETE + INSERT);
      await pruneAsBefore(a);
      await send(a, TAKE_SLOT);
      await shop.compact(a);
      await converge([b, a]);
      expect([touched(a), a.store.conflicts()]).toMatchObject([[], [{ reason: MAY_BE_REUSED }]]);
    },
  );
});

describe('rows that a reseed sets aside, one of them under a number that it has made up', () => {
  /** `b` has edited a row and given it descendants, where `a` has deleted it and used its number again. */
  async function fork() {
    const [a, b, c] = await start(3);
    b.exec(`UPDATE list SET size = 1 WHERE id = 2;
      INSERT INTO list(name, up) VALUES ('child', 2); INSERT INTO list(name, up) VALUES ('grandchild', 3)`);
    c.exec('UPDATE list SET size = 2 WHERE id = 2');
    a.exec(DELETE);
    a.exec(INSERT);
    await reseed(a, c, b);
    const idOf = (name, size = null) =>
      a.store.conflicts().find(({ changes: [{ lost }] }) => lost.name === name && lost.size === size).id;
    const parents = () =>
      a.rows('SELECT one.name, up.name AS parent FROM list one JOIN list up ON up.id = one.up ORDER BY 1');
    return { a, b, c, idOf, parents };
  }

  test('do not take another such row for their parent', async () => {
    const { a, idOf, parents } = await fork();
    await a.store.retry(idOf('last', 2));
    await expect(a.store.retry(idOf('grandchild'))).rejects.toMatchObject(REFUSED);
    expect(parents()).toEqual([]);
  });

  test('come back under their own parents, though their numbers are taken by then', async () => {
    const { a, b, c, idOf, parents } = await fork();
    await send(a, "INSERT INTO list(name) VALUES ('3'), ('4'), ('5'), ('6')");
    for (const id of [idOf('last', 1), idOf('child'), idOf('grandchild')]) await a.store.retry(id);
    await converge([a, b, c]);
    expect(parents()).toEqual([
      ['child', 'last'],
      ['grandchild', 'child'],
    ]);
  });

  test('can be given another parent in place of one that is still a conflict', async () => {
    const { a, idOf, parents } = await fork();
    await a.store.retry(idOf('grandchild'), { values: { up: 1 } });
    expect(parents()).toEqual([['grandchild', 'first']]);
  });
});
