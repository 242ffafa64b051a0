// A program that knows nothing of Tidemark writes while a tool runs on its own connection.
import { DatabaseSync } from 'node:sqlite';
import { describe, expect, test } from 'vitest';
import { cutCheckpoint } from '../../client/checkpoint/cut.ts';
import { readEnrolled } from '../../client/replica/state.ts';
import { readSchema } from '../../client/schema/schema.ts';
import { Connection } from '../../client/sqlite/connection.ts';
import { lost, migrate, mishapsOn, NOTES, pending, useMemoryCluster } from './support.ts';

const cluster = useMemoryCluster();
const EXTERNAL = { external: true };
const BACKFILL = `ALTER TABLE note ADD COLUMN size INT; UPDATE note SET size = length(text), hits = hits + 10;
  INSERT INTO note(text) VALUES ('welcome')`;
const WRITES = `UPDATE note SET hits = hits + 1, mood = 'busy' WHERE id = 1; DELETE FROM note WHERE id = 2;
  INSERT INTO note(text) VALUES ('mine')`;

function migrateBeside(peer, step, { before = '', after = '' }) {
  const run = () => {
    for (const sql of [before, pending(peer, step), after]) peer.outside(sql);
  };
  return peer.store.migrate(run, EXTERNAL);
}

async function retryOnly(peers) {
  const conflicts = peers[0].store.conflicts();
  expect(conflicts).toHaveLength(1);
  await peers[0].store.retry(conflicts[0].id);
  await cluster.settle(peers);
  expect(lost(peers[1])).toEqual([]);
}

const situations = { 'is in step': () => {}, ...mishapsOn(cluster) };

describe.each(Object.keys(situations))('on a file that %s', (situation) => {
  test.each(['first', 'second'])('its writes stand or are one conflict, if the file migrates %s', async (order) => {
    const [a, b] = await cluster.notes();
    await situations[situation](a, b);
    await migrateBeside(b, BACKFILL, { after: WRITES });
    if (order === 'first') await b.sync();
    await migrate(a, BACKFILL, EXTERNAL);
    await cluster.settle([a, b]);
    // A replica that comes second cannot tell why the store lacks some of what its tool did.
    const own = a.store.conflicts().filter(({ device }) => device === a.store.status().device);
    for (const { id } of own) await a.store.dismiss(id);
    if (order === 'second') {
      expect(own).toEqual([]);
      expect(lost(a)).toEqual([{ mood: 'busy', hits: 11 }, null, expect.objectContaining({ text: 'mine' })]);
      await retryOnly([a, b]);
    }
    expect(a.rows('SELECT text, mood, size, hits FROM note')).toEqual([
      ['one', 'busy', 3, 11],
      ['welcome', null, null, 0],
      ['mine', null, null, 0],
    ]);
  });
});

test.each([
  ['keeps a journal', (peer) => pending(peer, BACKFILL)],
  ['keeps none', () => BACKFILL],
])('a tool that %s leaves no conflict when nobody else writes', async (_, sqlFor) => {
  const [a, b] = await cluster.notes();
  for (const peer of [a, b]) await peer.store.migrate(() => peer.outside(sqlFor(peer)), EXTERNAL);
  await cluster.settle([a, b]);
  expect(a.rows('SELECT hits FROM note').flat()).toEqual([10, 10, 0]);
  expect(lost(a)).toEqual([]);
});

test('random values in several commits are one conflict for each later replica, and a random row is not there twice', async () => {
  const [a, b] = await cluster.notes();
  const step = `ALTER TABLE note ADD COLUMN uid TEXT; UPDATE note SET uid = hex(randomblob(8));
    INSERT INTO note(text) VALUES (hex(randomblob(8)))`;
  for (const peer of [a, b]) await peer.store.migrate(() => peer.outside(step), EXTERNAL);
  const rows = a.rows('SELECT * FROM note');
  await cluster.settle([a, b]);
  expect(b.rows('SELECT * FROM note')).toEqual(rows);
  expect(b.store.conflicts().map(({ changes }) => changes.length)).toEqual([3]);
  await b.store.dismiss(b.store.conflicts()[0].id);
  await cluster.settle([b, a]);
  expect(lost(a)).toEqual([]);
});

test.each([40, 2500])(
  'a longer run that replaces %i random values of an earlier one leaves one conflict',
  async (count) => {
    const [a, b] = await cluster.start(`CREATE TABLE note(id INTEGER PRIMARY KEY, text TEXT);
    WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ${count}) INSERT INTO note SELECT i, i FROM n`);
    const first = 'ALTER TABLE note ADD uid TEXT; UPDATE note SET uid = hex(randomblob(8)); PRAGMA user_version = 1';
    const second = 'ALTER TABLE note ADD size INT; PRAGMA user_version = 2';
    await a.store.migrate(() => a.outside(first), EXTERNAL);
    await a.sync();
    const earlier = a.rows('SELECT uid FROM note');
    await b.store.migrate(() => b.outside(`${first}; ${second}`), EXTERNAL);
    await b.sync();
    await a.store.migrate(() => a.outside(second), EXTERNAL);
    await cluster.settle([a, b]);
    expect(lost(a)).toHaveLength(count);
    await retryOnly([a, b]);
    expect(b.rows('SELECT uid FROM note')).toEqual(earlier);
  },
);

test("random values are no conflict if the only commit was the tool's", async () => {
  const [a, b] = await cluster.notes();
  const step = 'ALTER TABLE note ADD COLUMN uid TEXT; UPDATE note SET uid = hex(randomblob(8))';
  b.outside('PRAGMA wal_checkpoint(TRUNCATE)');
  for (const peer of [a, b]) await migrate(peer, step, EXTERNAL);
  await cluster.settle([a, b]);
  expect(lost(a)).toEqual([]);
});

test('an insert that looks like an old row is not taken for it', async () => {
  const [a, b] = await cluster.start(`${NOTES}; CREATE TABLE ping(what TEXT); INSERT INTO ping VALUES ('up')`);
  const step = 'ALTER TABLE note ADD COLUMN size INT';
  await migrate(a, step);
  await migrateBeside(b, step, {
    before: "INSERT INTO note(text, mood) VALUES ('one', 'calm'); INSERT INTO ping VALUES ('up')",
  });
  await cluster.settle([a, b]);
  await retryOnly([a, b]);
  expect(b.rows('SELECT text FROM note').flat()).toEqual(['one', 'two', 'one']);
  expect(b.rows('SELECT what FROM ping').flat()).toEqual(['up', 'up']);
});

test("its rows keep their ties on a retry, and a later edit does not land on the tool's row", async () => {
  const [a, b] = await cluster.start(`${NOTES}; CREATE TABLE pin(id INTEGER PRIMARY KEY, note INT REFERENCES note)`);
  const step = "INSERT INTO note(text) VALUES ('welcome')";
  await migrate(a, step);
  await migrateBeside(b, step, { before: "INSERT INTO note(text) VALUES ('mine'); INSERT INTO pin(note) VALUES (3)" });
  b.exec("UPDATE note SET mood = 'later' WHERE text = 'mine'");
  await cluster.settle([a, b]);
  const [group, edit] = a.store.conflicts();
  expect(edit.changes[0].lost).toEqual({ mood: 'later' });
  await a.store.retry(group.id);
  await cluster.settle([a, b]);
  expect(b.rows('SELECT text FROM pin JOIN note ON note.id = pin.note')).toEqual([['mine']]);
  expect(b.rows("SELECT mood FROM note WHERE text = 'welcome'")).toEqual([[null]]);
});

test('its write to a column that the store has dropped since is in the conflict', async () => {
  const [a, b] = await cluster.notes();
  const steps = ['ALTER TABLE note ADD COLUMN size INT', 'ALTER TABLE note DROP COLUMN mood'];
  await migrate(a, steps);
  await migrateBeside(b, steps.slice(0, 1), { after: "UPDATE note SET mood = 'busy' WHERE id = 1" });
  await migrate(b, steps);
  await cluster.settle([a, b]);
  expect(lost(a)).toEqual([{ mood: 'busy' }]);
});

test.each(['before', 'after'])('its write is a conflict if it loses to one that arrives %s it', async (when) => {
  const [a, b] = await cluster.notes();
  const step = 'ALTER TABLE note ADD COLUMN size INT; UPDATE note SET size = length(text)';
  await migrateBeside(a, step, { after: "UPDATE note SET mood = 'busy' WHERE id = 1" });
  b.exec("UPDATE note SET mood = 'sad' WHERE id = 1; DELETE FROM note WHERE id = 2");
  await (when === 'before' ? b : a).sync();
  await migrate(b, step);
  await cluster.settle([a, b]);
  expect(a.rows('SELECT mood FROM note')).toEqual([['sad']]);
  // The deleted row's size may be the other program's too.
  expect(lost(a)).toEqual([{ mood: 'busy' }, expect.objectContaining({ size: 3 })]);
});

test("its write to a new table is kept beside a tool on the application's handle too", async () => {
  const [a, b] = await cluster.notes();
  const step = "CREATE TABLE tag(name TEXT PRIMARY KEY); INSERT INTO tag VALUES ('seed')";
  await migrate(a, step);
  await b.store.migrate(() => {
    b.exec(pending(b, step));
    b.outside("INSERT INTO tag VALUES ('mine')");
  });
  await cluster.settle([a, b]);
  expect(lost(a)).toEqual([{ name: 'mine' }]);
});

test('a checkpoint has format 2 while it holds such doubts, and 3 while it follows rows without a key', async () => {
  const [a] = await cluster.start(`${NOTES}; CREATE TABLE ping(what TEXT)`);
  const formatAfter = async (steps, after = '') => {
    await migrateBeside(a, steps, { after });
    await a.sync();
    const db = new Connection(a.db, a.path);
    const path = `${a.path}-checkpoint-${steps.length}`;
    await cutCheckpoint(db, readSchema(db, readEnrolled(db).definition.settings), path);
    db.close();
    using file = new DatabaseSync(path);
    return file.prepare('SELECT format FROM about').get().format;
  };
  const steps = [
    'ALTER TABLE note ADD size INT; UPDATE note SET size = 1',
    'SELECT 1',
    'ALTER TABLE ping ADD size INT',
  ];
  expect(await formatAfter(steps.slice(0, 1))).toBe(1);
  expect(await formatAfter(steps.slice(0, 2), 'UPDATE note SET text = upper(text)')).toBe(2);
  expect(await formatAfter(steps)).toBe(3);
  await cluster.settle([a]);
});
