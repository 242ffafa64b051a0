import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { basename } from 'node:path';
import { DatabaseSync } from 'node:sqlite';
import Database from 'better-sqlite3';
import { describe, expect, test } from 'vitest';
import { create, join, open } from '../../client/index.ts';
import { converge, DRIVERS, dump, useCluster } from '../support/cluster.ts';

const cluster = useCluster();
const SCHEMA = "CREATE TABLE t(id INTEGER PRIMARY KEY, v); INSERT INTO t VALUES (1, 'kept')";
const READ_ONLY = {
  'node:sqlite': (path) => new DatabaseSync(path, { readOnly: true }),
  'better-sqlite3': (path) => new Database(path, { readonly: true }),
};

describe.each(Object.keys(DRIVERS))('on %s', (driver) => {
  /** Each way in fails with the kind, calls no relay, and leaves the invite good. */
  async function expectRefused(db, kind, ways = ['create', 'join', 'open']) {
    const [owner] = await cluster.start(SCHEMA, { size: 1 });
    const code = await owner.store.invite();
    const calls = [];
    const guest = cluster.peer();
    const options = { keys: guest.options.keys, fetch: (url) => Promise.reject(calls.push(url)) };
    const attempts = {
      create: () => create(db, { ...options, relay: cluster.relay.url, apiKey: cluster.relay.apiKey }),
      join: () => join(db, code, options),
      open: () => open(db, options),
    };
    for (const way of ways)
      await expect(attempts[way](), way).rejects.toMatchObject({ kind, hint: expect.any(String) });
    expect(calls).toEqual([]);
    guest.store = await join(guest.db, code, guest.options);
  }

  /** The file's bytes and its neighbours stay as they were. */
  async function expectUntouched(path, connect, kind, ways) {
    const look = () => [
      readFileSync(path),
      readdirSync(cluster.folder).filter((name) => name.startsWith(basename(path))),
    ];
    const before = look();
    const db = connect(path);
    await expectRefused(db, kind, ways).finally(() => db.close());
    expect(look()).toEqual(before);
  }

  async function closedFile(sql) {
    const peer = cluster.peer({ driver });
    peer.exec(sql);
    await peer.close();
    return peer.path;
  }

  test('a file that is not SQLite is refused, and left as it was', async () => {
    const path = await closedFile('');
    writeFileSync(path, 'name,age\n'.repeat(100));
    await expectUntouched(path, DRIVERS[driver], 'not-sqlite');
  });

  test('a read-only handle is refused, and its file left as it was', async () => {
    await expectUntouched(await closedFile(SCHEMA), READ_ONLY[driver], 'read-only');
  });

  test('a file that is no replica cannot be opened, and is left as it was', async () => {
    await expectUntouched(await closedFile(SCHEMA), DRIVERS[driver], 'not-synced', ['open']);
  });

  test.each([':memory:', ''])('the database %j has no file, and is refused', async (name) => {
    await expectRefused(DRIVERS[driver](name), 'in-memory');
  });

  test('a closed handle, and a path in place of a handle, are refused', async () => {
    const db = DRIVERS[driver](await closedFile(SCHEMA));
    db.close();
    await expectRefused(db, 'closed');
    await expectRefused('app.db', 'usage');
  });

  test('a replica cannot be made or joined again, and goes on syncing', async () => {
    const [a, b] = await cluster.start(SCHEMA, { driver });
    a.exec("INSERT INTO t VALUES (2, 'unsent')");
    await expectRefused(a.db, 'already-synced', ['create', 'join']);
    await converge([a, b]);
    expect(b.rows('SELECT v FROM t').flat()).toEqual(['kept', 'unsent']);
  });

  test('a create whose upload fails leaves no trace, keeps writes made meanwhile, and works when run again', async () => {
    const peer = cluster.peer({ driver });
    peer.exec(SCHEMA);
    const objects = peer.rows('SELECT sql FROM sqlite_schema');
    const failing = (url, init) => {
      if (!String(url).includes('/checkpoint')) return fetch(url, init);
      peer.exec("INSERT OR IGNORE INTO t VALUES (2, 'meanwhile')");
      return Promise.reject(new TypeError('fetch failed'));
    };
    await expect(cluster.create(peer, { fetch: failing })).rejects.toMatchObject({ kind: 'relay-down' });
    expect(peer.rows('SELECT sql FROM sqlite_schema')).toEqual(objects);
    await cluster.create(peer);
    expect(dump((await cluster.join(peer)).db)).toEqual(dump(peer.db));
    expect(peer.rows('SELECT count(*) FROM t')).toEqual([[2]]);
  });
});
