import { execFileSync, spawnSync } from 'node:child_process';
import { join } from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import { converge, DRIVERS, useCluster } from '../support/cluster.ts';

const HEADERS = join(import.meta.dirname, '../../node_modules/better-sqlite3/deps/sqlite3');

describe.skipIf(spawnSync('cc', ['--version']).status !== 0)('an extension that setup loads', () => {
  const cluster = useCluster();
  const library = () => join(cluster.folder, 'extension.so');
  const setup = (db) => db.loadExtension(library());
  beforeAll(() => {
    execFileSync('cc', ['-shared', '-fPIC', '-I', HEADERS, '-o', library(), join(import.meta.dirname, 'extension.c')]);
  });

  test.each(Object.keys(DRIVERS))('keeps a unique index with its collation through a merge, on %s', async (driver) => {
    const [a, b] = await cluster.start('CREATE TABLE t(id TEXT PRIMARY KEY, name TEXT COLLATE initial UNIQUE)', {
      driver,
      setup,
    });
    a.exec("INSERT INTO t VALUES ('a', 'apple')");
    b.exec("INSERT INTO t VALUES ('b', 'avocado')");
    await converge([a, b]);
    expect(b.rows('SELECT name FROM t')).toEqual([['apple']]);
    b.exec("REPLACE INTO t VALUES ('c', 'apricot')");
    await converge([b, a]);
    expect(a.rows('SELECT name FROM t')).toEqual([['apricot']]);
    await expect(cluster.join(a, cluster.peer({ driver }))).rejects.toMatchObject({
      kind: 'setup-needed',
      message: expect.stringContaining('initial'),
    });
  });

  test.each([
    ['a primary key', 'CREATE TABLE t(id TEXT COLLATE initial PRIMARY KEY)'],
    [
      "a foreign key's parent",
      'CREATE TABLE t(name TEXT COLLATE initial UNIQUE); CREATE TABLE c(name REFERENCES t(name))',
    ],
  ])('cannot order %s, and init says so', async (_, schema) => {
    await expect(cluster.start(schema, { setup })).rejects.toMatchObject({
      kind: 'settings',
      message: expect.stringMatching(/^t cannot sync.*INITIAL/),
    });
  });
});
