// Things that happen to a file while a store has it open.
import { renameSync, rmSync } from 'node:fs';
import { backup, DatabaseSync } from 'node:sqlite';
import { expect, onTestFinished, test, vi } from 'vitest';
import { detach } from '../../client/index.ts';
import { converge, DRIVERS, useCluster } from '../support/cluster.ts';

const cluster = useCluster();
const TABLE = 'CREATE TABLE t(id INTEGER PRIMARY KEY, v)';
const eventually = (check) => vi.waitFor(check, { timeout: 20_000, interval: 25 });

test('an idle live store catches up after a backup is restored over it', async () => {
  const [a, b] = await cluster.start(TABLE);
  await backup(a.db, `${a.path}.backup`);
  a.store.live();
  b.exec("INSERT INTO t VALUES (1, 'later')");
  await b.sync();
  await eventually(() => expect(a.rows('SELECT v FROM t')).toEqual([['later']]));
  using saved = new DatabaseSync(`${a.path}.backup`);
  await backup(saved, a.path);
  await eventually(() => expect(a.rows('SELECT v FROM t')).toEqual([['later']]));
  await converge([a, b]);
});

test.each(['deleted', 'replaced'])('a live store whose file is %s sends what it has, and stops', async (how) => {
  const [a, b] = await cluster.start(TABLE);
  await backup(a.db, `${a.path}.backup`);
  if (how === 'deleted') rmSync(a.path);
  else renameSync(`${a.path}.backup`, a.path);
  a.exec("INSERT INTO t VALUES (1, 'last')");
  a.store.live();
  await eventually(() =>
    expect(a.store.status().connection).toMatchObject({
      state: 'stopped',
      error: { kind: 'closed', message: expect.stringContaining('replaced or deleted') },
    }),
  );
  await b.sync();
  expect(b.rows('SELECT v FROM t')).toEqual([['last']]);
});

test.each(Object.keys(DRIVERS))(
  'on %s, a handle that last saw a narrower log can write after it opens beside a writer',
  async (driver) => {
    const [a] = await cluster.start(TABLE, { size: 1, driver });
    await a.store.close();
    const other = await cluster.beside(a);
    a.rows('SELECT * FROM t');
    await other.store.migrate(() => other.exec('ALTER TABLE t ADD w'));
    other.exec('BEGIN IMMEDIATE');
    const timer = setTimeout(() => other.exec('COMMIT'), 50);
    onTestFinished(() => clearTimeout(timer));
    await a.open();
    await eventually(() => expect(other.db.isTransaction ?? other.db.inTransaction).toBe(false));
    a.exec("INSERT INTO t(v) VALUES ('mine')");
    await a.sync();
    expect(a.rows('SELECT v, w FROM t')).toEqual([['mine', null]]);
  },
);

test('detach refuses while a table has lost its triggers, since its writes are unsent', async () => {
  const [a, b] = await cluster.start(TABLE);
  a.outside(`CREATE TABLE n(id INTEGER PRIMARY KEY, v); DROP TABLE t; ALTER TABLE n RENAME TO t;
    INSERT INTO t VALUES (1, 'uncaptured')`);
  await expect(a.store.detach()).rejects.toMatchObject({
    kind: 'unsent',
    message: expect.stringContaining('t has lost'),
  });
  await a.sync();
  await a.store.detach();
  await b.sync();
  expect(b.rows('SELECT v FROM t')).toEqual([['uncaptured']]);
});

test('detach needs no extension that a virtual table was made with', async () => {
  const [a] = await cluster.start(`${TABLE}; CREATE VIRTUAL TABLE found USING fts5(v)`, { size: 1 });
  await a.store.close();
  a.db.enableDefensive?.(false);
  a.exec(
    "PRAGMA writable_schema = ON; UPDATE sqlite_master SET sql = replace(sql, 'fts5', 'vec0') WHERE name = 'found'",
  );
  await a.close();
  a.connect();
  await detach(a.db);
  expect(a.rows("SELECT name FROM sqlite_master WHERE name GLOB '_tidemark*'")).toEqual([]);
});
