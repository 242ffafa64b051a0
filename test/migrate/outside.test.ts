// Schema changes by tools that know nothing of Tidemark.
import { copyFileSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { Logged } from '../../client/capture/log.ts';
import { lost, migrate, mishapsOn, NOTES, rebuild, useMemoryCluster } from './support.ts';

const cluster = useMemoryCluster();

test('a new table joins the store with the rows that each replica gave it', async () => {
  const [a, b] = await cluster.notes();
  for (const [name, peer] of Object.entries({ a, b }))
    peer.outside(`CREATE TABLE tag(id INTEGER PRIMARY KEY, name TEXT); INSERT INTO tag(name) VALUES ('${name}')`);
  await cluster.settle([a, b]);
  expect(a.rows('SELECT * FROM tag')).toEqual([
    [1, 'a'],
    [2, 'b'],
  ]);
});

test('an added column syncs with what was written to it, once the other replica has it too', async () => {
  const [a, b] = await cluster.notes();
  a.outside(
    "ALTER TABLE note ADD COLUMN size INT; UPDATE note SET size = 7, hits = hits + 1 WHERE id = 1; INSERT INTO note(text, size) VALUES ('three', 8)",
  );
  for (const peer of [a, b]) await peer.sync();
  expect(b.rows('SELECT hits FROM note').flat()).toEqual([1, 0, 0]);
  b.outside('ALTER TABLE note ADD COLUMN size INT; UPDATE note SET size = 9 WHERE id = 2');
  await cluster.settle([b, a]);
  expect(a.rows('SELECT size, hits FROM note')).toEqual([
    [7, 1],
    [9, 0],
    [8, 0],
  ]);
});

test('two replicas that add different columns meet once one has both', async () => {
  const [a, b] = await cluster.notes();
  a.outside('ALTER TABLE note ADD COLUMN x INT; UPDATE note SET x = 1');
  b.outside('ALTER TABLE note ADD COLUMN y INT');
  await a.sync();
  expect((await b.store.sync()).pull).toMatchObject({ kind: 'schema-ahead' });
  b.outside('ALTER TABLE note ADD COLUMN x INT; UPDATE note SET y = 2');
  await b.sync();
  a.outside('ALTER TABLE note ADD COLUMN y INT');
  await cluster.settle([a, b]);
  expect(a.rows('SELECT x, y FROM note')).toEqual([
    [1, 2],
    [1, 2],
  ]);
});

test('a rebuilt table loses none of the writes that followed, and is captured again', async () => {
  const [a, b] = await cluster.notes();
  a.exec("UPDATE note SET mood = 'early' WHERE id = 2");
  a.outside(`${rebuild('note', 'id INTEGER PRIMARY KEY, text TEXT, mood TEXT, hits INT DEFAULT 0')};
    INSERT INTO note(text) VALUES ('blind'); UPDATE note SET hits = 5 WHERE id = 1`);
  b.exec("INSERT INTO note(text) VALUES ('other'); UPDATE note SET hits = 2 WHERE id = 1");
  await cluster.settle([b, a]);
  a.outside('UPDATE note SET hits = hits + 1 WHERE id = 2');
  await cluster.settle([a, b]);
  expect(b.rows('SELECT text, mood, hits FROM note')).toEqual([
    ['one', 'calm', 7],
    ['two', 'early', 1],
    ['other', null, 0],
    ['blind', null, 0],
  ]);
});

test('a drop waits until migrate confirms it', async () => {
  const [a, b] = await cluster.start(`${NOTES}; CREATE TABLE tag(name TEXT PRIMARY KEY); INSERT INTO tag VALUES ('x')`);
  a.outside("DROP TABLE tag; UPDATE note SET mood = 'kept'");
  expect((await a.store.sync()).pull).toMatchObject({
    kind: 'schema-changed',
    message: expect.stringContaining('tag'),
    hint: expect.stringContaining('migrate'),
  });
  await b.sync();
  expect(b.rows('SELECT * FROM tag')).toEqual([['x']]);
  await migrate(a, []);
  await a.sync();
  await b.store.migrate(() => b.exec('DROP TABLE tag'));
  await cluster.settle([a, b]);
  expect(b.rows('SELECT mood FROM note').flat()).toEqual(['kept', 'kept']);
});

test('renames are told by the capture triggers, and local ones stay local', async () => {
  const sql = `${NOTES}; CREATE TABLE cache(key TEXT, value); INSERT INTO cache VALUES ('k', 'secret')`;
  const [a, b] = await cluster.start(sql, { local: ['cache', 'note.mood'], counters: ['note.hits'] });
  b.exec("UPDATE note SET text = 'edited', hits = 1 WHERE id = 2");
  const renames = `ALTER TABLE note RENAME text TO body; ALTER TABLE note RENAME hits TO views;
    ALTER TABLE note RENAME mood TO feeling; ALTER TABLE note RENAME TO memo; ALTER TABLE cache RENAME TO stash`;
  a.outside(`${renames}; UPDATE memo SET body = 'ONE' WHERE id = 1; UPDATE memo SET views = views + 5`);
  b.outside(renames);
  for (const peer of [a, b]) await migrate(peer, []);
  await cluster.settle([a, b], { except: ['stash', 'memo.feeling'] });
  expect(b.rows('SELECT body, feeling, views FROM memo')).toEqual([
    ['ONE', null, 5],
    ['edited', null, 6],
  ]);
  expect(b.rows('SELECT * FROM stash')).toEqual([]);
  expect(lost(a)).toEqual([]);
});

test('a change made outside is published with the migration that follows it', async () => {
  const [a, b] = await cluster.notes();
  const step = 'ALTER TABLE note RENAME text TO body; UPDATE note SET hits = hits + 10';
  for (const peer of [a, b]) {
    peer.outside('CREATE TABLE tag(name TEXT PRIMARY KEY)');
    peer.exec(`INSERT INTO tag VALUES ('${peer === a ? 'a' : 'b'}'); UPDATE note SET hits = hits + 1`);
    await migrate(peer, step);
  }
  await cluster.settle([a, b]);
  expect(a.rows('SELECT body, hits FROM note')).toEqual([
    ['one', 12],
    ['two', 12],
  ]);
  expect(a.rows('SELECT name FROM tag').flat()).toEqual(['a', 'b']);
  expect(lost(a)).toEqual([]);
});

const COLUMNS = 'id INTEGER PRIMARY KEY, text TEXT, mood TEXT, hits INT DEFAULT 0';
const CHANGES = {
  'a unique index': 'CREATE UNIQUE INDEX once ON note(text)',
  'a rebuild': rebuild('note', `${COLUMNS}, CHECK (hits >= 0)`),
};
const WRITES = "INSERT INTO note(text) VALUES ('three'); UPDATE note SET hits = hits + 1 WHERE id = 1";

test.each(Object.keys(CHANGES))(
  'after %s outside, the backfill of a tool with no journal counts once',
  async (name) => {
    const [a, b] = await cluster.notes();
    for (const peer of [a, b]) {
      peer.outside(CHANGES[name]);
      await peer.store.migrate(() => peer.exec('ALTER TABLE note ADD size INT; UPDATE note SET hits = hits + 10'));
    }
    await cluster.settle([a, b]);
    expect(a.rows('SELECT hits FROM note').flat()).toEqual([10, 10]);
    expect(lost(a)).toEqual([]);
  },
);

test('a rebuild that copies the capture triggers keeps the values that it changed', async () => {
  const [a] = await cluster.notes({ size: 1 });
  const triggers = a.rows("SELECT sql FROM sqlite_master WHERE type = 'trigger' AND tbl_name = 'note'");
  a.outside(`${rebuild('note', `${COLUMNS}, size INT`, 'id, upper(text), mood, hits, 0')}; ${triggers.join(';')}`);
  await migrate(a, []);
  const b = await cluster.settle([a]);
  expect(b.rows('SELECT text FROM note').flat()).toEqual(['ONE', 'TWO']);
});

test('a table that was made outside stays local if the next migrate says so', async () => {
  const [a] = await cluster.notes({ size: 1 });
  a.outside("CREATE TABLE cache(value); INSERT INTO cache VALUES ('secret')");
  await migrate(a, 'ALTER TABLE note ADD size INT', { local: ['cache'] });
  const b = await cluster.settle([a], { except: ['cache'] });
  expect(b.rows('SELECT * FROM cache')).toEqual([]);
});

describe('a change that is not additive, and not yet published,', () => {
  const away = mishapsOn(cluster)['was away past the retention'];
  const expectWrites = async (a, b, change) => {
    a.outside(change);
    await cluster.settle([b, a]);
    expect(a.rows('SELECT text, hits FROM note')).toEqual([
      ['one', 1],
      ['two', 0],
      ['three', 0],
    ]);
    expect(lost(a)).toEqual([]);
  };

  test('goes out with the unsent writes of a file that was away past the retention', async () => {
    const [a, b] = await cluster.notes();
    await away(a, b);
    b.outside(`${WRITES}; ${CHANGES['a unique index']}`);
    await b.sync();
    await expectWrites(a, b, CHANGES['a unique index']);
  });

  test.each(Object.keys(CHANGES))('goes out with those of a file that has lost its keys: %s', async (name) => {
    const [a, b] = await cluster.notes();
    await b.close();
    b.outside(`${CHANGES[name]}; ${WRITES}`);
    b.options.keys += '-new';
    b.connect();
    await cluster.join(a, b);
    await expectWrites(a, b, CHANGES[name]);
  });

  test('waits for another replica if it left writes uncaptured past the retention, and those are conflicts', async () => {
    const [a, b] = await cluster.notes();
    await away(a, b);
    b.outside(`${CHANGES['a rebuild']}; ${WRITES}`);
    const hint = expect.stringContaining('same change on a replica that is in step');
    expect((await b.store.sync()).pull).toMatchObject({ kind: 'schema-changed', hint });
    a.outside(CHANGES['a rebuild']);
    await cluster.settle([a, b]);
    expect(lost(a)).toMatchObject([{ hits: 1 }, { text: 'three' }]);
  });
});

test("an offline sync ends a program's run of writes, also after the engine has merged", async () => {
  const [a] = await cluster.notes({ size: 1 });
  a.options.fetch = () => Promise.reject(new TypeError('offline'));
  await a.reopen();
  await migrate(a, []);
  a.outside("UPDATE note SET mood = 'later'");
  await a.store.sync();
  expect(a.rows('SELECT kind FROM _tidemark_log').at(-1)).toEqual([Logged.cut]);
});

test('an index or a view is no change to the store', async () => {
  const [a] = await cluster.notes({ size: 1 });
  a.outside('CREATE INDEX by_mood ON note(mood); CREATE VIEW moods AS SELECT mood FROM note');
  expect((await a.sync()).push.status).toBe('skipped');
});

test('writes before a change outside count once in a copy, also behind an unsent migration', async () => {
  const [a] = await cluster.notes({ size: 1 });
  await migrate(a, 'ALTER TABLE note ADD size INT');
  a.exec(WRITES);
  await a.close();
  const b = Object.assign(cluster.peer(), { options: a.options });
  await b.close();
  copyFileSync(a.path, b.path);
  for (const peer of [a, b]) {
    await peer.reopen();
    peer.outside(CHANGES['a unique index']);
  }
  await cluster.settle([a, b]);
  expect(b.rows('SELECT hits FROM note').flat()).toEqual([1, 0, 0]);
  expect(lost(a)).toEqual([]);
});
