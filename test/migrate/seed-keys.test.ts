// A tool must be able to run on a file that has synced since another replica ran it.
import { expect, test } from 'vitest';
import { migrate, pending, useMemoryCluster } from './support.ts';

const cluster = useMemoryCluster();
const SCHEMA = `CREATE TABLE setting(name TEXT PRIMARY KEY, value); CREATE TABLE role(id INTEGER PRIMARY KEY, name UNIQUE);
  CREATE TABLE level(id INTEGER PRIMARY KEY, name); INSERT INTO level VALUES (1, 'low'); CREATE TABLE note(text);
  CREATE TABLE access(level INT, what TEXT, PRIMARY KEY (level, what))`;
const SEEDS = {
  'a text key': ['setting', "INSERT INTO setting VALUES ('theme', 'dark')"],
  'a composite key': ['access', "INSERT INTO access VALUES (1, 'read')"],
  'a unique value': ['role', "INSERT INTO role(name) VALUES ('admin')"],
};

for (const external of [false, true]) {
  test.each(Object.keys(SEEDS))(`a seed with %s does not fail a later run (external: ${external})`, async (kind) => {
    const [table, step] = SEEDS[kind];
    const [a, b] = await cluster.start(SCHEMA);
    await migrate(a, step, { external });
    await a.sync();
    const seeded = a.rows(`SELECT * FROM ${table}`);
    b.exec("INSERT INTO note VALUES ('meanwhile')");
    const { push, pull } = await b.store.sync();
    expect([push.status, pull.kind]).toEqual(['done', 'schema-ahead']);
    expect(pull.message).toContain(table);
    await migrate(b, step, { external });
    await cluster.settle([b, a]);
    expect([b.rows(`SELECT * FROM ${table}`), a.rows('SELECT * FROM note')]).toEqual([seeded, [['meanwhile']]]);
    expect(b.store.conflicts()).toEqual([]);
  });
}

test('a seed in a new table, or with nothing to collide on, stops nobody', async () => {
  const [a, b] = await cluster.start(SCHEMA);
  const step = `CREATE TABLE tag(name TEXT PRIMARY KEY); INSERT INTO tag VALUES ('x');
    INSERT INTO level(name) VALUES ('high'); INSERT INTO note VALUES ('hello')`;
  await migrate(a, step);
  for (const peer of [a, b]) await peer.sync();
  expect(b.rows('SELECT name FROM level').flat()).toEqual(['low', 'high']);
  await migrate(b, step);
  await cluster.settle([b, a]);
  expect([b.rows('SELECT count(*) FROM level'), b.rows('SELECT * FROM note')]).toEqual([[[2]], [['hello']]]);
});

test.each(Object.keys(SEEDS))(
  'a longer run that repeats a seed with %s stops no file that has run it',
  async (kind) => {
    const steps = [SEEDS[kind][1], 'ALTER TABLE level ADD rank'];
    const [a, b] = await cluster.start(SCHEMA);
    await migrate(a, steps);
    await migrate(b, steps[0]);
    for (const peer of [b, a]) await peer.sync();
    a.exec("INSERT INTO note VALUES ('later')");
    for (const peer of [a, b]) await peer.sync();
    expect(b.rows('SELECT * FROM note')).toEqual([['later']]);
    await migrate(b, steps);
    await cluster.settle([b, a]);
  },
);

test.each(Object.keys(SEEDS))('a longer run still stops a file before a further seed with %s', async (kind) => {
  const steps = [
    "INSERT INTO setting VALUES ('font', 'serif'); INSERT INTO role(name) VALUES ('guest')",
    SEEDS[kind][1],
  ];
  const [a, b] = await cluster.start(SCHEMA);
  await migrate(a, steps);
  await migrate(b, steps[0]);
  for (const peer of [b, a]) await peer.sync();
  expect((await b.store.sync()).pull.kind).toBe('schema-ahead');
  await migrate(b, steps);
  await cluster.settle([b, a]);
});

test('a file goes on after its tool has run outside migrate, even if the seed is gone again', async () => {
  const [a, b] = await cluster.start(SCHEMA);
  const [, step] = SEEDS['a text key'];
  await migrate(a, step);
  await a.sync();
  expect((await b.store.sync()).pull.kind).toBe('schema-ahead');
  b.outside(pending(b, step));
  b.exec('DELETE FROM setting');
  a.exec("INSERT INTO note VALUES ('later')");
  await cluster.settle([b, a]);
  expect(b.rows('SELECT * FROM note')).toEqual([['later']]);
});
