// What the third format's rules lead to where docs/migrations.md names a limit. Replicas agree, and a stream must go on ending so.
import { expect, test, vi } from 'vitest';
import { lost, migrate, useMemoryCluster } from './support.ts';

// Release 0.3.0 sends no migration in version 4.
vi.mock('../../client/migrate/parts.ts', async (original) => {
  const { partsOf } = await original();
  return { partsOf: (...given) => partsOf(...given).map((part) => ({ ...part, moves: false })) };
});

const cluster = useMemoryCluster();

/** `a` runs the seed alone and then writes. The longer run of `b` arrives after that. */
async function repeat(columns, seed, write = '') {
  const [a, b] = await cluster.start(`CREATE TABLE item(${columns})`);
  const steps = [`INSERT INTO item VALUES (${seed})`, 'CREATE TABLE other(x)'];
  await migrate(a, steps.slice(0, 1));
  a.exec(write);
  await a.sync();
  for (const peer of [b, a]) await migrate(peer, steps);
  await cluster.settle([b, a]);
  return [a.rows('SELECT text FROM item').flat(), lost(a)];
}

test.each([
  ['an assigned number', 'id INTEGER PRIMARY KEY', 'NULL'],
  ['a fixed key', 'id TEXT PRIMARY KEY', "'first'"],
  ['a random key', 'id TEXT PRIMARY KEY', 'hex(randomblob(16))'],
  ['no key', 'id', 'NULL'],
])('a deleted row with %s comes back with a longer run', async (_, column, key) => {
  expect(await repeat(`${column}, text`, `${key}, 'welcome'`, 'DELETE FROM item')).toEqual([['welcome'], []]);
});

test.each([
  ['a short random key', 'id TEXT PRIMARY KEY, text', 'hex(randomblob(6))'],
  ['a random key of two columns', 'kind, id, text, PRIMARY KEY (kind, id)', '1, hex(randomblob(16))'],
])('a row with %s is there twice after a longer run', async (_, columns, key) => {
  expect(await repeat(columns, `${key}, 'welcome'`)).toEqual([['welcome', 'welcome'], []]);
});

test("a void run clears its replica's own value, and the row that it moved that to does not count", async () => {
  const [a, b] = await cluster.start('CREATE TABLE note(id INTEGER PRIMARY KEY, tag)');
  const step = 'CREATE TABLE tag(note, name); INSERT INTO tag SELECT id, tag FROM note; UPDATE note SET tag = NULL';
  b.exec("INSERT INTO note(tag) VALUES ('mine')");
  for (const peer of [a, b]) await migrate(peer, step);
  await cluster.settle([a, b]);
  expect([a.rows('SELECT tag FROM note'), a.rows('SELECT * FROM tag'), lost(a)]).toEqual([[[null]], [], []]);
});
