import { describe, expect, test } from 'vitest';
import { converge, DRIVERS, dump, useCluster } from '../support/cluster.ts';

const cluster = useCluster();
const SCHEMA = `CREATE TABLE note(id INTEGER PRIMARY KEY, text TEXT, mood TEXT, hits INT DEFAULT 0);
  INSERT INTO note(text, mood) VALUES ('one', 'calm'), ('two', 'glad')`;

/** As a tool that keeps its version in `user_version`. */
const step = (peer, version, sql) =>
  peer.store.migrate(() => {
    if (peer.rows('PRAGMA user_version')[0][0] < version)
      peer.exec(`BEGIN; ${sql}; PRAGMA user_version = ${version}; COMMIT`);
  });

describe.each(Object.keys(DRIVERS))('on %s', (driver) => {
  const start = (size = 2) => cluster.start(SCHEMA, { driver, size, counters: ['note.hits'] });

  test('a migration that changes nothing publishes nothing', async () => {
    const [a] = await start();
    expect(await step(a, 0, '')).toMatchObject({ changed: false });
    expect((await a.sync()).push.status).toBe('skipped');
  });

  test('a replica on the old schema keeps syncing across an added column, and catches up when it migrates', async () => {
    const [a, b] = await start();
    const sql =
      'ALTER TABLE note ADD COLUMN size INT; UPDATE note SET size = length(text); CREATE TABLE tag(name TEXT PRIMARY KEY)';
    await step(a, 1, sql);
    a.exec("INSERT INTO note(text, size) VALUES ('three', 99); INSERT INTO tag VALUES ('x')");
    b.exec("UPDATE note SET mood = 'sad' WHERE id = 1");
    for (const peer of [a, b, a]) await peer.sync();
    expect(b.rows('SELECT text, mood FROM note')).toEqual(a.rows('SELECT text, mood FROM note'));
    expect(
      b.store
        .status()
        .unsynced.map(({ name }) => name)
        .sort(),
    ).toEqual(['note.size', 'tag']);

    await step(b, 1, sql);
    await converge([b, a]);
    expect(b.rows('SELECT text, mood, size FROM note')).toEqual([
      ['one', 'sad', 3],
      ['two', 'glad', 3],
      ['three', null, 99],
    ]);
    expect(b.store.conflicts()).toEqual([]);
  });

  test('both migrate offline, and a backfill of a counter counts once', async () => {
    const [a, b] = await start();
    for (const [peer, name] of [
      [a, 'a'],
      [b, 'b'],
    ]) {
      peer.exec(`INSERT INTO note(text, mood) VALUES ('before ${name}', 'm')`);
      await step(
        peer,
        1,
        `ALTER TABLE note RENAME COLUMN text TO body; ALTER TABLE note ADD COLUMN size INT;
        UPDATE note SET size = length(body), hits = hits + 10; ALTER TABLE note RENAME TO memo`,
      );
      peer.exec(`INSERT INTO memo(body) VALUES ('after ${name}'); UPDATE memo SET hits = hits + 1 WHERE id = 1`);
    }
    await converge([a, b]);
    expect(a.rows('SELECT body, size, hits FROM memo')).toEqual([
      ['one', 3, 12],
      ['two', 3, 10],
      ['before a', 8, 10],
      ['after a', null, 0],
      ['before b', 8, 10],
      ['after b', null, 0],
    ]);
    expect(a.store.conflicts()).toEqual([]);
    const c = await cluster.join(a);
    expect(dump(c.db)).toEqual(dump(a.db));
    expect(c.rows('PRAGMA user_version')).toEqual([[1]]);
  });

  test('a dropped column stops the old schema from pulling, and what it writes there is a conflict', async () => {
    const [a, b] = await start();
    await step(a, 1, 'ALTER TABLE note DROP COLUMN mood');
    await a.sync();
    b.exec("INSERT INTO note(text, mood) VALUES ('three', 'lost')");
    expect(await b.store.sync()).toMatchObject({ push: { status: 'done' }, pull: { kind: 'schema-ahead' } });
    await step(b, 1, 'ALTER TABLE note DROP COLUMN mood');
    await converge([b, a]);
    expect(a.rows('SELECT text FROM note').flat()).toEqual(['one', 'two', 'three']);
    expect(a.store.conflicts()).toMatchObject([
      { kind: 'no-place', changes: [{ table: 'note', lost: { mood: 'lost' } }] },
    ]);
  });

  test('a row that its author had not seen gives way to a new unique index', async () => {
    const [a, b] = await start();
    b.exec("INSERT INTO note(text) VALUES ('one')");
    await b.sync();
    for (const peer of [a, b])
      await step(peer, 1, 'DELETE FROM note WHERE id = 3; CREATE UNIQUE INDEX once ON note(text)');
    await converge([a, b]);
    expect(a.rows('SELECT id FROM note').flat()).toEqual([1, 2]);
    expect(a.store.conflicts()).toMatchObject([{ kind: 'no-place', changes: [{ lost: { id: 3, text: 'one' } }] }]);
  });

  test('a table that was rebuilt outside migrate loses none of the writes that followed', async () => {
    const [a, b] = await start();
    a.exec("UPDATE note SET mood = 'early' WHERE id = 2");
    a.outside(`BEGIN; CREATE TABLE fresh(id INTEGER PRIMARY KEY, text TEXT, mood TEXT, hits INT DEFAULT 0);
      INSERT INTO fresh SELECT * FROM note; DROP TABLE note; ALTER TABLE fresh RENAME TO note; COMMIT;
      INSERT INTO note(text) VALUES ('blind'); UPDATE note SET hits = 5 WHERE id = 1`);
    b.exec("INSERT INTO note(text) VALUES ('other'); UPDATE note SET hits = 2 WHERE id = 1");
    await converge([b, a]);
    expect(a.rows('SELECT text, mood, hits FROM note')).toEqual([
      ['one', 'calm', 7],
      ['two', 'early', 0],
      ['other', null, 0],
      ['blind', null, 0],
    ]);
  });

  test('a table made outside migrate joins the store with its rows', async () => {
    const [a, b] = await start();
    a.outside("CREATE TABLE tag(name TEXT PRIMARY KEY); INSERT INTO tag VALUES ('a')");
    b.outside("CREATE TABLE tag(name TEXT PRIMARY KEY); INSERT INTO tag VALUES ('b')");
    await converge([a, b]);
    expect(a.rows('SELECT name FROM tag').flat()).toEqual(['a', 'b']);
  });

  test('a failed migration leaves capture on', async () => {
    const [a, b] = await start();
    await expect(step(a, 1, 'ALTER TABLE note DROP COLUMN mood; SELECT nonsense')).rejects.toThrow('nonsense');
    a.exec("UPDATE note SET mood = 'still here'");
    await converge([a, b]);
    expect(b.rows('SELECT DISTINCT mood FROM note')).toEqual([['still here']]);
  });
});
