import { expect, test } from 'vitest';
import { converge } from '../support/cluster.ts';
import { rebuild, useMemoryCluster } from './support.ts';

const cluster = useMemoryCluster();
const FAMILY = `CREATE TABLE parent(id INTEGER PRIMARY KEY, name TEXT); CREATE TABLE child(id INTEGER PRIMARY KEY, parent INT REFERENCES parent);
  INSERT INTO parent VALUES (1, 'one'); INSERT INTO child VALUES (1, 1)`;

test.each([
  ['a foreign key', FAMILY, {}],
  ['a declared reference', FAMILY.replace(' REFERENCES parent', ''), { references: { 'child.parent': 'parent' } }],
])('a tool without a journal renames a table that %s names', async (_, sql, settings) => {
  const [a, b] = await cluster.start(sql, settings);
  a.exec("INSERT INTO parent(name) VALUES ('two')");
  b.exec("INSERT INTO parent(name) VALUES ('three'); INSERT INTO child(parent) VALUES (2)");
  for (const peer of [a, b]) await peer.store.migrate(() => peer.exec('ALTER TABLE parent RENAME TO mother'));
  await cluster.settle([a, b]);
  expect(a.rows('SELECT name FROM child JOIN mother ON mother.id = parent ORDER BY child.id')).toEqual([
    ['one'],
    ['three'],
  ]);
});

test.each(['in', 'outside'])(
  'a tool without a journal, %s migrate, refers an old table to a new one',
  async (where) => {
    const [a, b] = await cluster.notes();
    const step = 'CREATE TABLE folder(id INTEGER PRIMARY KEY); ALTER TABLE note ADD folder INT REFERENCES folder';
    for (const peer of [a, b]) await (where === 'in' ? peer.store.migrate(() => peer.exec(step)) : peer.outside(step));
    await cluster.settle([a, b]);
    a.exec('INSERT INTO folder VALUES (7); UPDATE note SET folder = 7');
    await converge([a, b]);
    expect(b.rows('SELECT DISTINCT folder FROM note')).toEqual([[7]]);
  },
);

test('a conflict has one reason on all replicas, whatever the order of their tables', async () => {
  const columns = 'id INTEGER PRIMARY KEY, parent INT REFERENCES parent';
  const [a, b] = await cluster.start(`${FAMILY}; CREATE TABLE ward(${columns}); DELETE FROM child`);
  a.outside(rebuild('child', columns));
  await converge([a, b]);
  a.exec('INSERT INTO child VALUES (1, 1); INSERT INTO ward VALUES (1, 1)');
  b.exec('DELETE FROM parent');
  await converge([a, b]);
  expect(a.store.conflicts()).toMatchObject([{ reason: expect.stringContaining('child') }]);
});
