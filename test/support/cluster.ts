// Replicas in real files, on the real relay. `useCluster()` starts one relay for the test file.
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join as joinPath } from 'node:path';
import { DatabaseSync } from 'node:sqlite';
import Database from 'better-sqlite3';
import { afterAll, afterEach, beforeAll, expect } from 'vitest';
import { create, join, open } from '../../client/index.ts';
import { startRelay } from '../../client/testing.ts';

export const DRIVERS = {
  'node:sqlite': (path) => new DatabaseSync(path, { allowExtension: true }),
  'better-sqlite3': (path) => new Database(path),
};

/** Every row of every application table, as text that shows each value's bytes and storage class. */
export function dump(db, { except = [] } = {}) {
  const tables = db
    .prepare("SELECT name FROM pragma_table_list WHERE schema = 'main' AND type = 'table' ORDER BY name")
    .all()
    .map(({ name }) => name)
    .filter((name) => !/^(_tidemark_|sqlite_)/.test(name) && !except.includes(name));
  const quote = (name) => `"${name.replaceAll('"', '""')}"`;
  return Object.fromEntries(
    tables.map((table) => {
      const cells = db
        .prepare('SELECT name FROM pragma_table_xinfo(?) ORDER BY name')
        .all(table)
        .filter(({ name }) => !except.includes(`${table}.${name}`))
        .map(({ name }) => quote(name))
        .map((name) => `iif(typeof(${name}) = 'text', 't' || hex(${name}), quote(${name}))`);
      const rows = db.prepare(`SELECT ${cells.map((cell, i) => `${cell} AS c${i}`)} FROM ${quote(table)}`).all();
      return [table, rows.map((row) => Object.values(row).join()).sort()];
    }),
  );
}

export class Peer {
  /** Added to this device's clock. SQLite's own, which stamps captures, is not moved. */
  skewMs = 0;

  constructor(folder, name, driver, options) {
    this.path = joinPath(folder, `${name}.db`);
    this.driver = driver;
    this.options = { keys: joinPath(folder, `${name}-keys`), now: () => Date.now() + this.skewMs, ...options };
    this.connect();
  }

  connect() {
    this.db = DRIVERS[this.driver](this.path);
    this.options.setup?.(this.db);
  }

  exec(sql) {
    this.db.exec(sql);
  }

  /** Rows as arrays. */
  rows(sql, ...values) {
    return this.db
      .prepare(sql)
      .all(...values)
      .map(Object.values);
  }

  /** Runs SQL as another program would, on a connection that knows nothing of Tidemark. */
  outside(sql) {
    const other = DRIVERS[this.driver](this.path);
    try {
      other.exec(sql);
    } finally {
      other.close();
    }
  }

  /** One round that must not be refused. */
  async sync() {
    const report = await this.store.sync();
    for (const step of [report.push, report.pull]) expect(step.status, step.message).not.toBe('refused');
    return report;
  }

  async close() {
    await this.store?.close();
    this.db?.close();
    this.store = this.db = undefined;
  }

  /** As after a restart of the process. */
  async reopen() {
    await this.close();
    this.connect();
    await this.open();
  }

  async open() {
    this.store = await open(this.db, this.options);
  }
}

/** Syncs in the order given, which is then the order of their writes in the stream, and checks that all agree. */
export async function converge(peers, options) {
  for (const peer of [...peers, ...peers]) await peer.sync();
  const [first, ...others] = peers;
  for (const peer of others) {
    expect(dump(peer.db, options)).toEqual(dump(first.db, options));
    expect(peer.store.conflicts()).toEqual(first.store.conflicts());
  }
  for (const peer of peers) expect(peer.store.status().unsent).toBe(0);
}

/** Lets the clock move on, so that the next write is the later one. */
export const later = () => new Promise((resolve) => setTimeout(resolve, 3));

/** `relayIn` starts the relay, and is given a folder for its data. */
export function useCluster(relayIn = (data) => startRelay({ data })) {
  let peers = [];
  let count = 0;
  const cluster = {
    /** A database that is not yet a replica. */
    peer({ driver = 'node:sqlite', ...options } = {}) {
      const peer = new Peer(cluster.folder, `peer-${++count}`, driver, options);
      peers.push(peer);
      return peer;
    },
    /** Another handle and store on the same file, as a second process would have. */
    async beside({ path, driver, options }, more = {}) {
      const peer = cluster.peer({ driver, ...options, ...more });
      peer.path = path;
      await peer.reopen();
      return peer;
    },
    async create(peer, settings) {
      const { url: relay, apiKey } = cluster.relay;
      peer.store = await create(peer.db, { relay, apiKey, ...peer.options, ...settings });
      return peer;
    },
    async join(owner, peer = cluster.peer({ driver: owner.driver, setup: owner.options.setup }), options = {}) {
      peer.store = await join(peer.db, await owner.store.invite(), { ...peer.options, ...options });
      return peer;
    },
    /** `size` replicas of a store made from `sql`, all up to date. */
    async start(sql, { size = 2, driver, setup, ...settings } = {}) {
      const owner = cluster.peer({ driver, setup });
      owner.exec(sql);
      const all = [await cluster.create(owner, settings)];
      while (all.length < size) all.push(await cluster.join(owner));
      for (const peer of all) await peer.sync();
      return all;
    },
  };
  beforeAll(async () => {
    cluster.folder = mkdtempSync(joinPath(tmpdir(), 'tidemark-test-'));
    cluster.relay = await relayIn(joinPath(cluster.folder, 'relay'));
  });
  afterEach(async () => {
    for (const peer of peers) await peer.close();
    peers = [];
  });
  afterAll(async () => {
    await cluster.relay.close();
    rmSync(cluster.folder, { recursive: true, force: true });
  });
  return cluster;
}
