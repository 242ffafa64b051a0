import { readdirSync, rmSync } from 'node:fs';
import { expect, onTestFinished, test, vi } from 'vitest';
import { join, open } from '../../client/index.ts';
import { Connection } from '../../client/sqlite/connection.ts';
import { DRIVERS } from '../support/cluster.ts';
import { expectSales, expectSettled, SCHEMA, seal, sell, useShop } from './shop.ts';

// The wait for a lock adds up its pauses, so without them it runs out at once.
vi.mock('node:timers/promises', async (original) => ({ ...(await original()), setTimeout: async () => {} }));

const shop = useShop();

test.each(Object.keys(DRIVERS))(
  'a full disk refuses the pull and no write, and the next sync goes on: %s',
  async (driver) => {
    const connections = [];
    const [a, b] = await shop.open(2, { driver });
    b.options.setup = (connection) => connections.push(connection);
    await b.reopen();
    const engine = connections[1];
    sell(b, 'mine');
    a.exec('BEGIN; UPDATE stock SET label = zeroblob(300000); COMMIT');
    sell(a, 'theirs');
    await a.sync();
    engine.exec('PRAGMA max_page_count = 1');
    expect((await b.store.sync()).pull).toMatchObject({ kind: 'disk-full', message: expect.stringContaining(b.path) });
    expectSales(b, ['mine']);
    engine.exec('PRAGMA max_page_count = 1000000');
    await expectSettled([b, a], ['mine', 'theirs']);
  },
);

test('a full disk in the middle of a repair is reported, and leaves no scratch file', async () => {
  const [a, b] = await shop.open();
  sell(b, 'away');
  a.exec('UPDATE stock SET label = zeroblob(300000)');
  await shop.compact(a);
  let pages = 60;
  b.options.setup = (connection) => connection.exec(`PRAGMA max_page_count = ${pages}`);
  await b.reopen();
  expect((await b.store.sync()).pull).toMatchObject({ kind: 'disk-full' });
  expect(readdirSync(shop.folder).filter((name) => /-tidemark-\d/.test(name))).toEqual([]);
  pages = 1_000_000;
  await b.reopen();
  await expectSettled([b, a], ['away']);
});

test.each([
  ['locked', 'BEGIN IMMEDIATE', 'COMMIT'],
  ['read-only', 'PRAGMA query_only = ON', 'PRAGMA query_only = OFF'],
])('a database that is %s is reported so, and the next sync goes on', async (kind, begin, end) => {
  const [a] = await shop.open(1);
  const connections = [];
  a.options.setup = (connection) => connections.push(connection);
  await a.reopen();
  const other = DRIVERS[a.driver](a.path);
  onTestFinished(() => other.close());
  const blocker = kind === 'locked' ? other : connections[1];
  for (const write of [(sql) => a.exec(sql), (sql) => other.exec(sql)]) {
    write('INSERT INTO stock VALUES (hex(randomblob(4)), 0, NULL)');
    blocker.exec(begin);
    expect((await a.store.sync()).push).toMatchObject({
      status: 'refused',
      kind,
      message: expect.stringContaining(a.path),
    });
    blocker.exec(end);
    expect((await a.sync()).push).toMatchObject({ status: 'done' });
  }
  await expectSettled([a], []);
});

/** Each sets a repair up, and returns the call that makes it and the outcome. `b` is the file under repair. */
const REPAIRS = {
  async 'a copy'(a, b) {
    sell(b, 'shared');
    const original = shop.copyOf(b);
    await original.open();
    sell(original, 'original');
    await original.sync();
    sell(b, 'own');
    return { peers: [b, a, original], names: ['shared', 'original', 'own'] };
  },
  async 'following a reseed'(a, b) {
    sell(b, 'lost');
    await b.sync();
    sell(b, 'unsent');
    sell(a, 'owner');
    shop.relay.restore();
    await shop.reseed(a);
    return { peers: [b, a], names: ['lost', 'unsent', 'owner'] };
  },
  async reseeding(a, b) {
    sell(a, 'unsent');
    sell(b, 'lost');
    await b.sync();
    shop.relay.restore();
    return { peer: a, run: () => shop.reseed(a), peers: [b, a], names: ['lost', 'unsent'] };
  },
  async 'joining again'(a, b) {
    sell(b, 'sealed');
    await seal(b);
    sell(b, 'unsealed');
    await b.store.close();
    b.store = undefined;
    rmSync(b.options.keys, { recursive: true });
    return { run: await joiner(a, b), peers: [b, a], names: ['sealed', 'unsealed'] };
  },
  async 'joining with data'(a) {
    const peer = shop.peer();
    peer.exec(`${SCHEMA}; INSERT INTO stock VALUES ('bolt', 1, NULL)`);
    return { peer, run: await joiner(a, peer), peers: [peer, a], names: [], items: 2 };
  },
};

async function joiner(owner, peer) {
  const code = await owner.store.invite();
  return async () => {
    peer.store ??= await join(peer.db, code, peer.options).catch(async (error) => {
      if (error.kind !== 'already-synced') throw error;
      return open(peer.db, peer.options);
    });
  };
}

// What outlasts a crash is what the file has committed and what the relay has taken. So the process is cut off from both
// after each such step in turn, and then starts again.
test.each(Object.keys(REPAIRS))(
  'a crash after any step of %s loses nothing and repeats nothing',
  async (name) => {
    const { run: execute } = Connection.prototype;
    onTestFinished(() => {
      Connection.prototype.run = execute;
    });
    let crashes = 0;
    for (let crashed = true; crashed; crashes++) {
      const [a, b] = await shop.open();
      const { peer = b, run = () => peer.sync(), peers, names, items = 1 } = await REPAIRS[name](a, b);
      let stepsLeft = crashes + 1;
      const step = (isDurable) => {
        if (stepsLeft <= 0) throw new Error('The process is gone.');
        if (isDurable) stepsLeft--;
      };
      peer.options.fetch = async (url, init) => {
        step(init.method === 'POST' || init.method === 'PUT');
        const response = await shop.relay.fetch(url, init);
        step(false);
        return response;
      };
      if (peer.store) await peer.reopen();
      Connection.prototype.run = function (sql, values) {
        if (sql === 'COMMIT' && this.path === peer.path && this.isWriting) step(true);
        if (sql.startsWith('BEGIN')) this.isWriting = sql === 'BEGIN IMMEDIATE';
        return execute.call(this, sql, values);
      };
      await run().catch((error) => expect(stepsLeft, error.stack).toBe(0));
      crashed = stepsLeft === 0;
      stepsLeft = Infinity;
      Connection.prototype.run = execute;
      if (peer.store) await peer.reopen();
      await run();
      await expectSettled(peers, names);
      expect(a.rows('SELECT count(*) FROM stock')).toEqual([[items]]);
    }
    expect(crashes).toBeGreaterThan(3);
  },
  180_000,
);
