import { expect, test, vi } from 'vitest';
import { converge, useCluster } from '../support/cluster.ts';
import { migrate, NOTES } from './support.ts';

const cluster = useCluster();
const STEPS = [
  'ALTER TABLE note ADD COLUMN size INT; UPDATE note SET size = 1',
  'ALTER TABLE note RENAME text TO body; UPDATE note SET hits = hits + 10',
];
const until = (check) => vi.waitFor(check, { timeout: 20_000 });

test('old and new versions run side by side under live()', async () => {
  const [a, b] = await cluster.start(NOTES, { counters: ['note.hits'] });
  const first = (peer, columns) => peer.rows(`SELECT ${columns} FROM note WHERE id = 1`)[0];
  for (const peer of [a, b]) peer.store.live();

  await migrate(a, STEPS.slice(0, 1));
  a.exec('UPDATE note SET size = 2, hits = hits + 1 WHERE id = 1');
  await until(() => expect(first(b, 'hits')).toEqual([1]));
  b.exec('UPDATE note SET hits = hits + 1 WHERE id = 1');
  await until(() => expect(first(a, 'size, hits')).toEqual([2, 2]));

  await migrate(a, STEPS);
  await until(() => expect(JSON.stringify(b.store.status().connection)).toContain('schema-ahead'));
  b.exec("UPDATE note SET text = 'old version' WHERE id = 1");
  await until(() => expect(first(a, 'body')).toEqual(['old version']));

  await migrate(b, STEPS);
  a.exec("UPDATE note SET mood = 'new version' WHERE id = 1");
  await until(() => expect(first(b, 'body, mood, size, hits')).toEqual(['old version', 'new version', 2, 12]));
  await converge([a, b]);
  for (const peer of [a, b]) expect((await peer.store.verify()).differences).toEqual([]);
  expect(a.store.conflicts()).toEqual([]);
});

test('a live replica waits before a seed, keeps pushing, and goes on once it has migrated', async () => {
  const [a, b] = await cluster.start('CREATE TABLE setting(name TEXT PRIMARY KEY)');
  const step = "INSERT INTO setting VALUES ('seed')";
  const names = (peer) => peer.rows('SELECT name FROM setting ORDER BY name').flat();
  for (const peer of [a, b]) peer.store.live();
  await migrate(a, step);
  a.exec("INSERT INTO setting VALUES ('a')");
  await until(() => expect(JSON.stringify(b.store.status().connection)).toContain('schema-ahead'));
  b.exec("INSERT INTO setting VALUES ('b')");
  await until(() => expect(names(a)).toEqual(['a', 'b', 'seed']));
  await migrate(b, step);
  await until(() => expect(names(b)).toEqual(['a', 'b', 'seed']));
});
