// A file whose chain cannot carry its unsent writes any more has run the tool over them.
import { describe, expect, test } from 'vitest';
import { lost, migrate, mishapsOn, NOTES, useMemoryCluster } from './support.ts';

const cluster = useMemoryCluster();
const mishaps = mishapsOn(cluster);
const SCHEMA = `${NOTES}; CREATE TABLE word(k TEXT PRIMARY KEY, v TEXT);
  CREATE TABLE log(what TEXT); INSERT INTO log VALUES ('old'), ('gone')`;
const STEPS = [
  `ALTER TABLE note ADD size INT; ALTER TABLE note ADD stars INT DEFAULT 0; UPDATE word SET v = upper(v);
  UPDATE note SET size = length(text), hits = hits + 10, stars = 5; UPDATE log SET what = upper(what)`,
  "ALTER TABLE note RENAME text TO body; UPDATE note SET body = body || '!', hits = hits + 100",
];
const upto = (peer, version) => migrate(peer, STEPS.slice(0, version), { counters: ['note.stars'] });

describe.each(Object.keys(mishaps))('a file that %s', (mishap) => {
  async function start() {
    const [a, b] = await cluster.start(SCHEMA, { counters: ['note.hits'] });
    await mishaps[mishap](a, b);
    return [a, b];
  }

  test.each(['first', 'second'])('gives its unsent writes their backfill when it migrates %s', async (order) => {
    const [a, b] = await start();
    b.exec(`INSERT INTO note(text) VALUES ('mine'); INSERT INTO word VALUES ('k', 'mine');
      INSERT INTO log VALUES ('mine'), ('old'); DELETE FROM log WHERE what = 'gone'`);
    b.exec("UPDATE note SET text = 'edited', hits = hits + 1 WHERE id = 1");
    await upto(b, 1);
    b.exec("UPDATE note SET stars = stars + 1 WHERE text = 'mine'");
    await upto(b, 2);
    if (order === 'first') await b.sync();
    for (const version of [1, 2]) await upto(a, version);
    await cluster.settle([a, b]);
    // With the history gone, the store's 'one!' may be made of another replica's edit.
    const isDecided = order === 'first' || mishap === 'was restored from a backup';
    expect(lost(a)).toEqual(isDecided ? [] : [{ body: 'edited', hits: 1 }]);
    expect(a.rows('SELECT body, size, hits, stars FROM note')).toEqual([
      isDecided ? ['edited!', 6, 111, 5] : ['one!', 3, 110, 5],
      ['two!', 3, 110, 5],
      ['mine!', 4, 110, 6],
    ]);
    expect(a.rows('SELECT v FROM word').flat()).toEqual(['MINE']);
    expect(a.rows('SELECT what FROM log ORDER BY 1').flat()).toEqual(['MINE', 'OLD', 'OLD']);
  });

  test("leaves another replica's later value in a new column alone", async () => {
    const [a, b] = await start();
    b.exec("UPDATE note SET text = 'edited' WHERE id = 1");
    for (const peer of [a, b]) await upto(peer, 1);
    a.exec('UPDATE note SET size = 99 WHERE id = 1');
    await cluster.settle([a, b]);
    expect([a.rows('SELECT text, size FROM note WHERE id = 1'), lost(a)]).toEqual([[['edited', 99]], []]);
  });

  test('counts nothing twice on a row that another replica has inserted too', async () => {
    const [a, b] = await start();
    for (const peer of [a, b]) peer.exec("INSERT INTO note(id, text) VALUES (9, 'both')");
    for (const peer of [a, b]) await migrate(peer, 'UPDATE note SET hits = hits + 10');
    await cluster.settle([a, b]);
    expect(a.rows('SELECT hits FROM note').flat()).toEqual([10, 10, 10]);
  });
});

test('a value that may be a backfill or a write, of which the history is gone, is a conflict', async () => {
  const [a, b] = await cluster.start(SCHEMA, { counters: ['note.hits'] });
  b.exec("UPDATE note SET text = 'edited' WHERE id = 1");
  for (const peer of [a, b]) await upto(peer, 1);
  a.exec('UPDATE note SET size = 99 WHERE id = 1');
  await mishaps['was away past the retention'](a, b);
  await cluster.settle([a, b]);
  expect([a.rows('SELECT text, size FROM note WHERE id = 1'), lost(a)]).toEqual([[['edited', 99]], [{ size: 6 }]]);
});

test('a restored file goes on where a write names a row whose insert is set aside', async () => {
  const schema = `${NOTES}; CREATE UNIQUE INDEX once ON note(text)`;
  const [a, b] = await cluster.start(schema, { counters: ['note.hits'] });
  await mishaps['was restored from a backup'](a, b);
  for (const peer of [a, b]) peer.exec("INSERT INTO note(text) VALUES ('same')");
  b.exec("UPDATE note SET mood = 'later' WHERE text = 'same'");
  for (const peer of [a, b]) await migrate(peer, 'UPDATE note SET hits = hits + 10');
  await cluster.settle([a, b]);
  expect(a.rows('SELECT hits FROM note').flat()).toEqual([10, 10, 10]);
  expect(lost(a)).toMatchObject([{ text: 'same' }, { mood: 'later' }]);
});
