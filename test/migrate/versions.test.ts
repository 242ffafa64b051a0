// Replicas that migrate at different times.
import { describe, expect, test } from 'vitest';
import { decodeBody } from '../../client/seal/codec.ts';
import { Author } from '../support/author.ts';
import { converge, later } from '../support/cluster.ts';
import { lost, migrate, mishapsOn, NOTES, pending, syncPastMigrations, useMemoryCluster } from './support.ts';

const cluster = useMemoryCluster();
const mishaps = mishapsOn(cluster);
const STEPS = [
  `ALTER TABLE note ADD COLUMN size INT; UPDATE note SET size = length(text), hits = hits + 10;
  CREATE TABLE tag(name TEXT PRIMARY KEY); INSERT INTO tag VALUES ('seed'); INSERT INTO note(text) VALUES ('welcome')`,
  'ALTER TABLE note RENAME text TO body; UPDATE note SET hits = hits + 100',
  'ALTER TABLE note DROP COLUMN mood',
];
const upto = (peer, version) => migrate(peer, STEPS.slice(0, version));

test('a migration that changes nothing publishes nothing, and leaves the schema alone', async () => {
  const [a] = await cluster.notes({ size: 1 });
  const version = a.rows('PRAGMA schema_version');
  expect(await upto(a, 0)).toMatchObject({ changed: false });
  expect(a.rows('PRAGMA schema_version')).toEqual(version);
  expect(await migrate(a, [], { external: true })).toMatchObject({ changed: false });
  expect((await a.sync()).push.status).toBe('skipped');
});

test('the old schema keeps syncing across an addition, and catches up when it migrates', async () => {
  const [a, b] = await cluster.notes();
  const step = `ALTER TABLE note ADD COLUMN size INT; UPDATE note SET size = length(text);
    CREATE TABLE tag(name TEXT PRIMARY KEY); INSERT INTO tag VALUES ('seed')`;
  await migrate(a, step);
  a.exec("INSERT INTO note(text, size) VALUES ('new', 99); INSERT INTO tag VALUES ('x')");
  b.exec("UPDATE note SET mood = 'sad' WHERE id = 1; INSERT INTO note(text) VALUES ('older')");
  for (const peer of [a, b, a]) await peer.sync();
  expect(b.rows('SELECT id, text, mood, hits FROM note')).toEqual(a.rows('SELECT id, text, mood, hits FROM note'));
  expect(
    b.store
      .status()
      .unsynced.map(({ name }) => name)
      .sort(),
  ).toEqual(['note.size', 'tag']);
  expect(b.rows('PRAGMA user_version')).toEqual([[0]]);
  expect((await b.store.verify()).differences).toEqual([]);

  await migrate(b, step);
  await cluster.settle([b, a]);
  expect(b.rows('SELECT text, mood, size FROM note')).toEqual([
    ['one', 'sad', 3],
    ['two', 'glad', 3],
    ['new', null, 99],
    ['older', null, 5],
  ]);
  expect(b.rows('SELECT name FROM tag').flat()).toEqual(['seed', 'x']);
  expect(lost(b)).toEqual([]);
});

test('the old schema stops pulling at a rename, goes on pushing, and loses nothing', async () => {
  const [a, b] = await cluster.notes();
  await upto(a, 2);
  await a.sync();
  b.exec("UPDATE note SET text = 'edited' WHERE id = 1");
  expect(await b.store.sync()).toMatchObject({ push: { status: 'done' }, pull: { kind: 'schema-ahead' } });
  await a.sync();
  expect(a.rows('SELECT body FROM note WHERE id = 1')).toEqual([['edited']]);
  await upto(b, 1);
  expect(await b.store.sync()).toMatchObject({ pull: { kind: 'schema-ahead' } });
  b.exec('UPDATE note SET hits = hits + 1 WHERE id = 1');
  await upto(b, 2);
  await cluster.settle([b, a]);
  expect(b.rows('SELECT body, hits FROM note')).toEqual([
    ['edited', 111],
    ['two', 110],
    ['welcome', 100],
  ]);
});

test.each([
  [
    [1, 2, 3],
    [1, 2, 3],
  ],
  [[1, 2, 3], [3]],
  [[3], [1, 2, 3]],
  [[1], [3]],
  [[1], [2, 3]],
  [[2], [1, 3]],
])('offline, one goes through versions %j and the other through %j', async (first, second) => {
  const [a, b] = await cluster.notes();
  let writes = 0;
  const write = (peer) => {
    peer.exec('UPDATE note SET hits = hits + 1 WHERE id = 1');
    writes++;
  };
  for (const [peer, versions] of [
    [a, first],
    [b, second],
  ]) {
    write(peer);
    for (const version of versions) {
      await upto(peer, version);
      write(peer);
    }
  }
  for (const peer of [a, b]) await peer.store.sync();
  await upto(a, 3);
  await cluster.settle([a, b]);
  expect(a.rows('SELECT body, size, hits FROM note')).toEqual([
    ['one', 3, 110 + writes],
    ['two', 3, 110],
    ['welcome', null, 100],
  ]);
  expect(a.rows('SELECT name FROM tag')).toEqual([['seed']]);
  expect(lost(a)).toEqual([]);
});

test('writes at versions that the store skipped follow the renames of the run that took effect', async () => {
  const [a, b] = await cluster.notes();
  const steps = [
    'ALTER TABLE note ADD COLUMN size INT',
    'ALTER TABLE note RENAME text TO body',
    'ALTER TABLE note RENAME body TO title; ALTER TABLE note RENAME TO memo',
  ];
  await migrate(b, steps.slice(0, 1));
  b.exec("INSERT INTO note(text, size) VALUES ('at one', 1)");
  await migrate(b, steps.slice(0, 2));
  b.exec("INSERT INTO note(body, size) VALUES ('at two', 2)");
  for (const peer of [a, b]) await migrate(peer, steps);
  await cluster.settle([a, b]);
  expect(a.rows('SELECT title, size FROM memo WHERE id > 2')).toEqual([
    ['at one', 1],
    ['at two', 2],
  ]);
  expect(lost(a)).toEqual([]);
});

test('a data-only migration counts once, and a joiner knows that it has run', async () => {
  const [a, b] = await cluster.notes();
  const step = 'UPDATE note SET hits = hits + 10';
  await migrate(a, step);
  for (const peer of [a, b]) await peer.store.sync();
  expect(b.rows('PRAGMA user_version')).toEqual([[0]]);
  await migrate(b, step);
  await cluster.settle([b, a]);
  expect(a.rows('SELECT hits FROM note').flat()).toEqual([10, 10]);
});

test('a replica that has pulled a backfill, and then runs it with a later one, counts it once', async () => {
  const [a, b] = await cluster.notes();
  const steps = ['UPDATE note SET hits = hits + 10', 'UPDATE note SET hits = hits + 100'];
  await migrate(a, steps.slice(0, 1));
  for (const peer of [a, b]) await syncPastMigrations(peer);
  for (const peer of [b, a]) await migrate(peer, steps);
  await cluster.settle([b, a]);
  expect(a.rows('SELECT hits FROM note').flat()).toEqual([110, 110]);
});

test.each([[['UPDATE note SET hits = 10']], [STEPS.slice(0, 1)], [STEPS]])(
  'a joiner gets the newest schema and journal though no checkpoint has them (%#)',
  async (steps) => {
    const [a] = await cluster.notes({ size: 1 });
    const { fetch } = a.options;
    a.options.fetch = (url, init) =>
      init?.method === 'PUT' ? Promise.reject(new TypeError('down')) : fetch(url, init);
    await a.reopen();
    await migrate(a, steps);
    const b = await cluster.settle([a]);
    expect(await migrate(b, steps)).toMatchObject({ changed: false });
  },
);

test("join's migrate option takes a new file, and the store, to a later version", async () => {
  const [a] = await cluster.notes({ size: 1 });
  await upto(a, 1);
  await a.sync();
  const b = cluster.peer();
  await cluster.join(a, b, { migrate: () => b.exec(pending(b, STEPS)) });
  expect(b.rows('SELECT body, hits FROM note')).toEqual([
    ['one', 110],
    ['two', 110],
    ['welcome', 100],
  ]);
  await upto(a, 3);
  await cluster.settle([a, b]);
});

test('rows can refer to one that the migration inserted, under whatever number it has in the store', async () => {
  const [a, b] = await cluster.start(`${NOTES}; CREATE TABLE pin(id INTEGER PRIMARY KEY, note INT REFERENCES note)`);
  a.exec("INSERT INTO note(text) VALUES ('three')");
  for (const peer of [a, b]) {
    await upto(peer, 1);
    peer.exec("INSERT INTO pin(note) SELECT id FROM note WHERE text = 'welcome'");
  }
  b.exec("UPDATE note SET mood = 'warm' WHERE text = 'welcome'");
  await cluster.settle([a, b]);
  expect(b.rows('SELECT note.id, text, mood FROM pin JOIN note ON note.id = pin.note')).toEqual([
    [4, 'welcome', 'warm'],
    [4, 'welcome', 'warm'],
  ]);
  expect(lost(a)).toEqual([]);
});

test("a restored file's backfill leaves alone what was written since the backup", async () => {
  const [a, b] = await cluster.notes();
  await mishaps['was restored from a backup'](a, b);
  a.exec("UPDATE note SET text = 'edited' WHERE id = 1");
  await a.sync();
  const step = 'ALTER TABLE note RENAME text TO body; UPDATE note SET body = upper(body), mood = NULL';
  for (const peer of [b, a]) await migrate(peer, step);
  await cluster.settle([b, a]);
  expect(a.rows('SELECT body, mood FROM note')).toEqual([
    ['edited', null],
    ['TWO', null],
  ]);
});

test('a backfill stands though a write before it is set aside', async () => {
  const [a, b] = await cluster.start(`${NOTES}; CREATE UNIQUE INDEX once ON note(text)`, { counters: ['note.hits'] });
  for (const peer of [a, b]) peer.exec("INSERT INTO note(text) VALUES ('same')");
  await b.sync();
  for (const peer of [a, b]) await upto(peer, 2);
  await cluster.settle([a, b]);
  expect(a.rows('SELECT body, hits FROM note')).toEqual([
    ['one', 110],
    ['two', 110],
    ['same', 110],
    ['welcome', 100],
  ]);
  expect(lost(a)).toMatchObject([{ text: 'same' }]);
});

test('a conflict that was open before a rename can be retried after it', async () => {
  const [a, b] = await cluster.notes();
  a.exec("UPDATE note SET text = 'early' WHERE id = 1");
  await later();
  b.exec("UPDATE note SET text = 'late' WHERE id = 1");
  await converge([a, b]);
  for (const peer of [a, b]) await upto(peer, 3);
  await cluster.settle([a, b]);
  expect(lost(b)).toEqual([{ text: 'early' }]);
  await b.store.retry(b.store.conflicts()[0].id);
  await cluster.settle([b, a]);
  expect(a.rows('SELECT body FROM note WHERE id = 1')).toEqual([['early']]);
  expect(lost(a)).toEqual([]);
});

test.each(
  Object.keys(mishaps).flatMap((name) => [
    [name, 'first'],
    [name, 'second'],
  ]),
)('a file that %s migrates %s, and keeps its unsent writes', async (name, order) => {
  const [a, b] = await cluster.notes();
  if (order === 'second') await upto(a, 2);
  await a.sync();
  await mishaps[name](a, b);
  b.exec("INSERT INTO note(text) VALUES ('before'); UPDATE note SET hits = hits + 1 WHERE id = 1");
  await upto(b, 2);
  b.exec("INSERT INTO note(body) VALUES ('after'); UPDATE note SET hits = hits + 1 WHERE id = 1");
  await b.sync();
  await upto(a, 2);
  await cluster.settle([a, b]);
  expect(a.rows('SELECT body, size FROM note ORDER BY 1')).toEqual([
    ['after', null],
    ['before', 6],
    ['one', 3],
    ['two', 3],
    ['welcome', null],
  ]);
  expect(a.rows('SELECT hits FROM note WHERE id < 3').flat()).toEqual([112, 110]);
  expect(lost(a)).toEqual([]);
});

test('an edit that the first migration had not seen gets its backfill when its own replica migrates', async () => {
  const [a, b] = await cluster.notes();
  const steps = [
    'ALTER TABLE note ADD COLUMN size INT; UPDATE note SET size = length(text), text = upper(text), hits = hits + 10',
    "UPDATE note SET text = text || '!'",
  ];
  b.exec("UPDATE note SET text = 'edited' WHERE id = 1");
  await migrate(a, steps);
  await a.sync();
  for (const version of [1, 2]) await migrate(b, steps.slice(0, version));
  await cluster.settle([b, a]);
  expect(a.rows('SELECT text, size, hits FROM note')).toEqual([
    ['EDITED!', 6, 10],
    ['TWO!', 3, 10],
  ]);
  expect(lost(a)).toEqual([]);
});

test('a replica that has pulled a backfill does not make it again on a row that it then edits', async () => {
  const [a, b] = await cluster.notes();
  const step =
    "ALTER TABLE note ADD COLUMN size INT; UPDATE note SET text = text || '!'; UPDATE note SET size = length(text)";
  await migrate(a, step);
  for (const peer of [a, b]) await syncPastMigrations(peer);
  b.exec("UPDATE note SET mood = 'sad' WHERE id = 1");
  await migrate(b, step);
  await cluster.settle([b, a]);
  expect(a.rows('SELECT text, mood, size FROM note WHERE id = 1')).toEqual([['one!', 'sad', 4]]);
});

test("a random key that other rows may name stays the first migration's, in an edited row too", async () => {
  const [a, b] = await cluster.notes();
  const step = `ALTER TABLE note ADD COLUMN uid TEXT; UPDATE note SET uid = hex(randomblob(8));
    CREATE UNIQUE INDEX by_uid ON note(uid)`;
  b.exec("UPDATE note SET mood = 'sad' WHERE id = 1");
  for (const peer of [a, b]) await migrate(peer, step);
  const uids = a.rows('SELECT uid FROM note ORDER BY id');
  await cluster.settle([a, b]);
  expect(b.rows('SELECT uid FROM note ORDER BY id')).toEqual(uids);
});

test('a migration in the first format has the outcome that it always had', async () => {
  const [a, b] = await cluster.notes();
  const step = 'UPDATE note SET text = upper(text), hits = hits + 10';
  b.exec("UPDATE note SET text = 'edited' WHERE id = 1");
  for (const peer of [a, b]) {
    const author = await Author.beside(peer);
    await migrate(peer, step, { external: true });
    for (const [bytes] of peer.rows('SELECT bytes FROM _tidemark_outbox')) {
      const [{ migration, ...transaction }] = decodeBody(author.member.unpack(bytes).plaintext, null).transactions;
      const first = migration && { ...migration, format: undefined, unwatched: undefined };
      await author.send([{ ...transaction, migration: first }]);
    }
  }
  const joiner = await cluster.join(a);
  expect(joiner.rows('SELECT text, hits FROM note')).toEqual([
    ['edited', 10],
    ['TWO', 10],
  ]);
  expect(lost(joiner)).toEqual([]);
});

test('a restored file that migrated while its clock was ahead sends the migration once it is put right', async () => {
  const [a, b] = await cluster.notes();
  await mishaps['was restored from a backup'](a, b);
  b.skewMs = 3_600_000;
  await upto(b, 2);
  b.skewMs = 0;
  await b.sync();
  await upto(a, 2);
  await cluster.settle([a, b]);
  expect(a.rows('SELECT hits FROM note').flat()).toEqual([110, 110, 100]);
});

describe('a backfill does not hide the write that it worked on from a concurrent one', () => {
  const WORDS = "CREATE TABLE word(k TEXT PRIMARY KEY, v TEXT); INSERT INTO word VALUES ('old', 'start')";
  const UPPER = 'UPDATE word SET v = upper(v)';
  const edit = (v) => `UPDATE word SET v = '${v}'`;
  const insert = (v) => `INSERT INTO word VALUES ('new', '${v}')`;

  test.each([
    ['an edit', edit('theirs'), edit('ours'), ['OURS'], ['theirs']],
    ['a delete', 'DELETE FROM word', edit('ours'), ['OURS'], [undefined]],
    ['an insert of the same key', insert('theirs'), insert('ours'), ['OURS', 'START'], ['theirs']],
  ])('%s', async (_, theirs, ours, values, losses) => {
    const [a, b] = await cluster.start(WORDS);
    b.exec(theirs);
    await later();
    a.exec(ours);
    for (const peer of [a, b]) await migrate(peer, UPPER);
    await cluster.settle([a, b]);
    expect([a.rows('SELECT v FROM word ORDER BY k').flat(), lost(a).map((row) => row?.v)]).toEqual([values, losses]);
  });

  test('an edit that had seen it stands with no conflict', async () => {
    const [a, b] = await cluster.start(WORDS);
    a.exec(edit('ours'));
    for (const peer of [a, b]) await peer.sync();
    b.exec(edit('theirs'));
    for (const peer of [a, b]) await migrate(peer, UPPER);
    await cluster.settle([a, b]);
    expect([a.rows('SELECT v FROM word'), lost(a)]).toEqual([[['THEIRS']], []]);
  });
});
