import { execFileSync } from 'node:child_process';
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { converge, DRIVERS, useCluster } from '../support/cluster.ts';

const cluster = useCluster();
const poll = (read) => expect.poll(read, { timeout: 30_000, interval: 10 });
const STAMPED = `CREATE TABLE t(id INTEGER PRIMARY KEY, v, touched);
  CREATE TRIGGER touch AFTER INSERT ON t BEGIN UPDATE t SET touched = random() WHERE id = NEW.id; END`;

function inAnotherProcess(peer, sql) {
  const script = `new (require('node:sqlite').DatabaseSync)(process.argv[1], { timeout: 30000 }).exec(process.argv[2])`;
  execFileSync(process.execPath, ['--no-warnings', '-e', script, peer.path, sql]);
}

test("no name or value can be found in the relay's data folder", async () => {
  const [a, b] = await cluster.start(
    `CREATE TABLE hidden_table(hidden_key TEXT PRIMARY KEY, hidden_column); CREATE INDEX hidden_index ON hidden_table(hidden_column);
     INSERT INTO hidden_table VALUES ('hidden_first', 0)`,
    { counters: ['hidden_table.hidden_column'], deviceName: 'hidden_device' },
  );
  a.exec("INSERT INTO hidden_table VALUES ('hidden_small', 1)");
  await a.sync();
  // Random bytes do not compress, so only encryption can hide them.
  b.exec("INSERT INTO hidden_table VALUES ('hidden_large', randomblob(1500000)), ('hidden_random', randomblob(64))");
  await converge([b, a]);
  const samples = a
    .rows("SELECT substr(hidden_column, 20, 16) FROM hidden_table WHERE typeof(hidden_column) = 'blob'")
    .flat();
  const files = readdirSync(join(cluster.folder, 'relay'), { recursive: true, withFileTypes: true }).filter((entry) =>
    entry.isFile(),
  );
  const held = Buffer.concat(
    files.flatMap(({ parentPath, name }) => [Buffer.from(name), readFileSync(join(parentPath, name))]),
  );
  expect(held.length).toBeGreaterThan(1_500_000);
  expect(held.includes(a.store.status().store)).toBe(true);
  const needles = ['hidden_', Buffer.from('hidden_', 'utf16le'), ...samples];
  expect(needles.map((needle) => held.includes(needle))).toEqual([false, false, false, false]);
});

describe.each(Object.keys(DRIVERS))('on %s', (driver) => {
  test('two idle replicas exchange no segments, even after writes that changed nothing', async () => {
    const peers = await cluster.start(STAMPED, { driver });
    for (const peer of peers) peer.exec('INSERT INTO t(v) VALUES (1)');
    await converge(peers);
    const { cursor } = peers[0].store.status();
    peers[0].exec(
      'UPDATE t SET v = v; INSERT OR IGNORE INTO t(id) VALUES (1); BEGIN; UPDATE t SET v = 2; UPDATE t SET v = 1; COMMIT',
    );
    for (const peer of [...peers, ...peers]) {
      expect(await peer.sync()).toMatchObject({ push: { segments: 0 }, pull: { transactions: 0 } });
      expect(peer.store.status()).toMatchObject({ cursor, unsent: 0 });
    }
  });

  test("live() carries the handle's and another process's writes both ways, one segment each, and says what changed", async () => {
    const [a, b] = await cluster.start(STAMPED, { driver });
    const { cursor } = a.store.status();
    const changes = [];
    b.store.on('change', (change) => changes.push(change));
    for (const { store } of [a, b]) store.live();
    const values = (peer) => peer.rows('SELECT v FROM t').flat();
    a.exec("INSERT INTO t(v) VALUES ('handle')");
    await poll(() => values(b)).toEqual(['handle']);
    inAnotherProcess(b, "INSERT INTO t(v) VALUES ('process')");
    await poll(() => values(a)).toEqual(['handle', 'process']);
    await converge([a, b]);
    expect(a.store.status().cursor).toBe(cursor + 2);
    expect(changes).toEqual([{ tables: ['t'] }]);
  });

  test('live() waits for a transaction that the application holds open, and does not fail it', async () => {
    const [a, b] = await cluster.start(STAMPED, { driver });
    b.store.live();
    await poll(() => b.store.status().connection.state).toBe('connected');
    b.exec('BEGIN; SELECT * FROM t');
    a.exec("INSERT INTO t(v) VALUES ('a')");
    await converge([a, await cluster.join(a)]);
    b.exec("INSERT INTO t(v) VALUES ('b'); COMMIT");
    await poll(() => b.rows('SELECT id, v FROM t')).toEqual([
      [1, 'a'],
      [2, 'b'],
    ]);
  });

  test('live() stops at its signal, and can start again at once', async () => {
    const [a, b] = await cluster.start(STAMPED, { driver });
    const stop = new AbortController();
    b.store.live({ signal: stop.signal });
    await poll(() => b.store.status().connection.state).toBe('connected');
    stop.abort();
    b.store.live();
    a.exec('INSERT INTO t(v) VALUES (1)');
    await a.sync();
    await poll(() => b.rows('SELECT v FROM t')).toEqual([[1]]);
    expect(b.store.status().connection.state).toBe('connected');
  });

  test('close({ flush: true }) sends first, and leaves the handle open with capture on', async () => {
    const [a, b] = await cluster.start(STAMPED, { driver });
    a.exec('INSERT INTO t(v) VALUES (1)');
    await a.store.close({ flush: true });
    await expect(a.store.sync()).rejects.toMatchObject({ kind: 'closed' });
    expect((await b.sync()).pull.transactions).toBe(1);
    a.exec('INSERT INTO t(v) VALUES (2)');
    await a.open();
    await converge([a, b]);
    expect(b.rows('SELECT v FROM t').flat()).toEqual([1, 2]);
  });
});
