// Each kind of schema change, made on both replicas while they are offline.
import { describe, expect, test } from 'vitest';
import { DRIVERS } from '../support/cluster.ts';
import { lost, migrate, NOTES, rebuild, useMemoryCluster } from './support.ts';

const cluster = useMemoryCluster();

async function both([a, b], steps, options = {}) {
  for (const peer of [a, b]) await migrate(peer, steps, options);
  return cluster.settle([a, b], options);
}

describe.each(
  Object.keys(DRIVERS).flatMap((driver) => [
    [driver, false],
    [driver, true],
  ]),
)('on %s, external: %s', (driver, external) => {
  test('renames with a backfill keep the writes before and after, and count once', async () => {
    const [a, b] = await cluster.notes({ driver });
    for (const [name, peer] of Object.entries({ a, b })) {
      peer.exec(`INSERT INTO note(text, mood) VALUES ('before ${name}', 'm')`);
      const sql = `ALTER TABLE note RENAME COLUMN text TO body; ALTER TABLE note ADD COLUMN size INT;
        UPDATE note SET size = length(body), hits = hits + 10, body = upper(body); ALTER TABLE note RENAME TO memo`;
      await migrate(peer, sql, { external });
      peer.exec(`INSERT INTO memo(body) VALUES ('after ${name}'); UPDATE memo SET hits = hits + 1 WHERE id = 1`);
    }
    await cluster.settle([a, b]);
    expect(a.rows('SELECT body, size, hits FROM memo')).toEqual([
      ['ONE', 3, 12],
      ['TWO', 3, 10],
      ['BEFORE A', 8, 10],
      ['after a', null, 0],
      ['BEFORE B', 8, 10],
      ['after b', null, 0],
    ]);
    expect(lost(a)).toEqual([]);
  });

  test('what the other replica wrote to a dropped column or table is a conflict', async () => {
    const [a, b] = await cluster.start(
      `${NOTES}; CREATE TABLE tag(name TEXT PRIMARY KEY); INSERT INTO tag VALUES ('old')`,
      { driver },
    );
    b.exec("UPDATE note SET mood = 'sent' WHERE id = 1; INSERT INTO tag VALUES ('sent')");
    await b.sync();
    b.exec("INSERT INTO note(text, mood) VALUES ('three', 'unsent'); INSERT INTO tag VALUES ('unsent')");
    await both([a, b], 'ALTER TABLE note DROP COLUMN mood; DROP TABLE tag', { external });
    expect(a.rows('SELECT text FROM note').flat()).toEqual(['one', 'two', 'three']);
    expect(lost(a)).toEqual([{ mood: 'sent' }, { name: 'sent' }, { mood: 'unsent' }, { name: 'unsent' }]);
  });

  test('a renamed local table and column stay local', async () => {
    const sql = `${NOTES}; CREATE TABLE cache(key TEXT PRIMARY KEY, value); INSERT INTO cache VALUES ('k', 'secret')`;
    const [a, b] = await cluster.start(sql, { driver, local: ['cache', 'note.mood'] });
    const step = `ALTER TABLE cache RENAME TO stash; ALTER TABLE stash RENAME key TO k; ALTER TABLE stash RENAME value TO v;
      ALTER TABLE note DROP COLUMN text; ALTER TABLE note RENAME mood TO feeling; UPDATE note SET feeling = upper(feeling)`;
    const c = await both([a, b], step, { external, except: ['stash', 'note.feeling'] });
    expect(a.rows('SELECT feeling FROM note').flat()).toEqual(['CALM', 'GLAD']);
    for (const peer of [b, c])
      expect(peer.rows('SELECT count(feeling), (SELECT count(*) FROM stash) FROM note')).toEqual([[0, 0]]);
  });
});

test('local data stays local when its old name is used again', async () => {
  const sql = `${NOTES}; CREATE TABLE cache(value); INSERT INTO cache VALUES ('secret')`;
  const [a, b] = await cluster.start(sql, { local: ['cache', 'note.mood'] });
  const step = `ALTER TABLE cache RENAME TO stale; CREATE TABLE cache(value);
    ALTER TABLE note RENAME mood TO former; ALTER TABLE note ADD COLUMN mood TEXT`;
  await both([a, b], step, { except: ['stale', 'note.former'] });
  expect(b.rows('SELECT count(former), (SELECT count(*) FROM stale) FROM note')).toEqual([[0, 0]]);
});

test('a table that is put away under another name leaves an empty one behind', async () => {
  const [a, b] = await cluster.notes();
  await both([a, b], `ALTER TABLE note RENAME TO archive; ${NOTES.split(';')[0]}`);
  expect(b.rows('SELECT text FROM archive UNION ALL SELECT count(*) FROM note').flat()).toEqual(['one', 'two', 0]);
});

test('a column that is added in the place of a dropped local one syncs', async () => {
  const [a, b] = await cluster.start(NOTES, { local: ['note.hits'] });
  await both([a, b], 'ALTER TABLE note DROP COLUMN hits; ALTER TABLE note ADD COLUMN size INT');
  a.exec('UPDATE note SET size = 4');
  await cluster.settle([a, b]);
  expect(b.rows('SELECT size FROM note').flat()).toEqual([4, 4]);
});

test.each([
  ['ALTER TABLE', 'ALTER TABLE note RENAME mood TO feeling; UPDATE note SET feeling = upper(feeling)', 'GLAD'],
  [
    'a copy',
    rebuild('note', 'id INTEGER PRIMARY KEY, hits INT, feeling TEXT, text TEXT', 'id, hits, mood, text'),
    'glad',
  ],
])("an edit follows its column through a rename by %s, and beats the tool's value", async (_, step, other) => {
  const [a, b] = await cluster.notes();
  b.exec("UPDATE note SET mood = 'EDITED' WHERE id = 1");
  await both([a, b], step);
  expect(a.rows('SELECT feeling FROM note').flat()).toEqual(['EDITED', other]);
  expect(lost(a)).toEqual([]);
});

test('a row that its author had not seen gives way to a new unique index, before it in the stream or after', async () => {
  const [a, b] = await cluster.notes();
  b.exec("INSERT INTO note(text, mood) VALUES ('one', 'sent')");
  await b.sync();
  b.exec("INSERT INTO note(text, mood) VALUES ('two', 'unsent')");
  await both([a, b], 'DELETE FROM note WHERE id > 2; CREATE UNIQUE INDEX once ON note(text)');
  expect(a.rows('SELECT mood FROM note').flat()).toEqual(['calm', 'glad']);
  expect(lost(a)).toMatchObject([{ mood: 'sent' }, { mood: 'unsent' }]);
});

test('a rebuilt table gets a NOT NULL column and another type', async () => {
  const [a, b] = await cluster.notes();
  b.exec("UPDATE note SET text = 'edited', hits = 3 WHERE id = 1; INSERT INTO note(text) VALUES ('three')");
  await both(
    [a, b],
    rebuild(
      'note',
      "id INTEGER PRIMARY KEY, text BLOB, mood TEXT, hits INT, slug TEXT NOT NULL DEFAULT ''",
      "id, text, mood, hits, 's' || id",
    ),
  );
  expect(a.rows('SELECT text, hits, slug FROM note')).toEqual([
    ['edited', 3, 's1'],
    ['two', 0, 's2'],
    ['three', 0, 's3'],
  ]);
  expect(lost(a)).toEqual([]);
});

test('an unseen row that lacks a value for a new NOT NULL column is a conflict', async () => {
  const [a, b] = await cluster.notes();
  b.exec("INSERT INTO note(text) VALUES ('three')");
  await both(
    [a, b],
    rebuild('note', 'id INTEGER PRIMARY KEY, text TEXT, mood TEXT, hits INT, slug TEXT NOT NULL', "*, 's' || id"),
  );
  expect(a.rows('SELECT slug FROM note').flat()).toEqual(['s1', 's2']);
  expect(lost(a)).toMatchObject([{ text: 'three' }]);
});

test.each([
  [
    'column',
    'code TEXT, name TEXT PRIMARY KEY',
    '*',
    [
      ['1', 'x'],
      ['a', 'y'],
      ['A', 'z'],
    ],
  ],
  [
    'type',
    'code INTEGER PRIMARY KEY, name TEXT',
    'unicode(code), name',
    [
      [49, 'x'],
      [97, 'y'],
      [65, 'z'],
    ],
  ],
  [
    'collation',
    'code TEXT PRIMARY KEY COLLATE NOCASE, name TEXT',
    'name, name',
    [
      ['x', 'x'],
      ['y', 'y'],
      ['z', 'z'],
    ],
  ],
])('a key of another %s replaces the rows, and an unseen one is a conflict', async (_, columns, select, rows) => {
  const [a, b] = await cluster.start(
    "CREATE TABLE item(code TEXT PRIMARY KEY, name TEXT); INSERT INTO item VALUES ('1', 'x'), ('a', 'y'), ('A', 'z')",
  );
  b.exec("INSERT INTO item VALUES ('u', 'unseen')");
  await b.sync();
  await both([a, b], rebuild('item', columns, select));
  expect(a.rows('SELECT * FROM item ORDER BY name')).toEqual(rows);
  expect(lost(a)).toEqual([{ code: 'u', name: 'unseen' }]);
});

test('a table without a key gains a column, and keeps every copy of every row', async () => {
  const [a, b] = await cluster.start("CREATE TABLE log(line TEXT); INSERT INTO log VALUES ('same'), ('same')");
  b.exec("INSERT INTO log VALUES ('same')");
  await b.sync();
  a.exec("INSERT INTO log VALUES ('a')");
  b.exec("INSERT INTO log VALUES ('b')");
  await both([a, b], 'ALTER TABLE log ADD COLUMN level INT DEFAULT 1');
  expect(a.rows('SELECT line || level FROM log ORDER BY 1').flat()).toEqual(['a1', 'b1', 'same1', 'same1', 'same1']);
  expect(lost(a)).toEqual([]);
});

test('foreign keys, triggers, views and a full-text index work after a migration', async () => {
  const [a, b] = await cluster.start(`${NOTES}; CREATE TABLE pin(id INTEGER PRIMARY KEY, note INT REFERENCES note)`);
  for (const [name, peer] of Object.entries({ a, b }))
    peer.exec(`INSERT INTO note(text) VALUES ('from ${name}'); INSERT INTO pin(note) VALUES (last_insert_rowid())`);
  const steps = [
    `CREATE VIRTUAL TABLE search USING fts5(text); INSERT INTO search(rowid, text) SELECT id, text FROM note;
    CREATE TRIGGER found AFTER INSERT ON note BEGIN INSERT INTO search(rowid, text) VALUES (NEW.id, NEW.text); END;
    CREATE TRIGGER gone AFTER DELETE ON note BEGIN DELETE FROM search WHERE rowid = OLD.id; END;
    CREATE TRIGGER edited AFTER UPDATE ON note BEGIN UPDATE search SET text = NEW.text WHERE rowid = NEW.id; END;
    CREATE TRIGGER counted AFTER INSERT ON pin BEGIN UPDATE note SET hits = hits + 1 WHERE id = NEW.note; END;
    CREATE VIEW pinned AS SELECT text, hits FROM pin JOIN note ON note.id = pin.note`,
    'ALTER TABLE note RENAME TO memo; ALTER TABLE memo DROP COLUMN mood',
  ];
  await both([a, b], steps.slice(0, 1));
  b.exec('INSERT INTO pin(note) VALUES (1)');
  const c = await both([a, b], steps);
  for (const peer of [a, b, c]) {
    expect(peer.rows('SELECT * FROM pinned')).toEqual([
      ['from a', 0],
      ['from b', 0],
      ['one', 1],
    ]);
    expect(peer.rows("SELECT rowid, text FROM search('from')")).toEqual([
      [3, 'from a'],
      [4, 'from b'],
    ]);
  }
});

test('a new foreign key sets aside the unseen row that dangles', async () => {
  const [a, b] = await cluster.start(`${NOTES}; CREATE TABLE pin(id INTEGER PRIMARY KEY, note INT)`);
  b.exec('INSERT INTO pin VALUES (1, 1), (2, 99)');
  await b.sync();
  await both(
    [a, b],
    `DELETE FROM pin WHERE note = 99; ${rebuild('pin', 'id INTEGER PRIMARY KEY, note INT REFERENCES note')}`,
  );
  expect(a.rows('SELECT * FROM pin')).toEqual([[1, 1]]);
  expect(lost(a)).toEqual([{ id: 2, note: 99 }]);
});

test('a migration can declare counters and local tables for what it brings', async () => {
  const [a, b] = await cluster.notes();
  const step = 'ALTER TABLE note ADD COLUMN likes INT DEFAULT 0; CREATE TABLE draft(text)';
  for (const peer of [a, b]) {
    await migrate(peer, step, { counters: ['note.likes'], local: ['draft'] });
    peer.exec("UPDATE note SET likes = likes + 1; INSERT INTO draft VALUES ('mine')");
  }
  await cluster.settle([a, b], { except: ['draft'] });
  expect(a.rows('SELECT likes, (SELECT count(*) FROM draft) FROM note')).toEqual([
    [2, 1],
    [2, 1],
  ]);
});

const REKEY = rebuild('note', 'id INT, text TEXT PRIMARY KEY, mood TEXT, hits INT DEFAULT 0');

test('a row that another replica deleted does not come back under a new key', async () => {
  const [a, b] = await cluster.notes();
  b.exec('DELETE FROM note WHERE id = 1');
  await b.sync();
  await both([a, b], REKEY);
  expect(a.rows('SELECT text FROM note')).toEqual([['two']]);
});

test('a new key that each replica makes outside migrate doubles no counter', async () => {
  const [a, b] = await cluster.notes();
  a.exec('UPDATE note SET hits = 5');
  for (const peer of [a, b]) await peer.sync();
  for (const peer of [a, b]) peer.outside(REKEY);
  b.outside("UPDATE note SET hits = hits + 1 WHERE id = 1; INSERT INTO note(text) VALUES ('three')");
  await cluster.settle([a, b]);
  expect(a.rows('SELECT hits FROM note ORDER BY text').flat()).toEqual([5, 0, 5]);
  expect(lost(a)).toEqual([{ hits: 6 }]);
  await a.store.retry(a.store.conflicts()[0].id);
  expect(a.rows('SELECT hits FROM note WHERE id = 1')).toEqual([[6]]);
});
