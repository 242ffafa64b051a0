import { describe, expect, test } from 'vitest';
import { converge, useCluster } from '../support/cluster.ts';
import { RelayProcess } from '../support/relay-process.ts';
import { allAt, BOOKS, COUNTERS, SELL, tallies } from './books.ts';

describe.skipIf(process.platform === 'win32')('kill -9 of the relay', { timeout: 240_000 }, () => {
  const cluster = useCluster((data) => new RelayProcess(data).start());

  test('at each request of init, join and sync that writes loses nothing and applies nothing twice', async () => {
    // The relay dies once at each kind of request, with its answer unheard.
    const met = new Set();
    let down = false;
    const dying = async (url, init) => {
      const response = await fetch(url, init);
      const kind = `${stage} ${init.method} ${new URL(url).pathname.split('/')[4]}`;
      if (['GET', 'HEAD'].includes(init.method ?? 'GET') || met.has(kind) || !response.ok) return response;
      met.add(kind);
      down = true;
      await cluster.relay.close();
      throw new TypeError('fetch failed');
    };
    let stage = '';
    async function persist(name, work) {
      stage = name;
      for (;;) {
        const error = await work().then(
          () => undefined,
          (failure) => failure,
        );
        if (error && !down) throw error;
        if (down) await cluster.relay.start();
        down = false;
        if (!error) return;
      }
    }
    const [a, b] = ['node:sqlite', 'better-sqlite3'].map((driver) => cluster.peer({ driver, fetch: dying }));
    a.exec(`${BOOKS}; ${SELL}`);
    await persist('init', () => cluster.create(a, COUNTERS));
    let code = '';
    await persist('invite', async () => {
      code = await a.store.invite();
    });
    await persist('join', () => cluster.join({ store: { invite: () => code } }, b));
    for (const peer of [a, b]) peer.exec(SELL);
    await persist('sync', () => converge([a, b]));
    expect(tallies(b)).toEqual(allAt(3));
    expect(await a.store.devices()).toHaveLength(2);
    expect(met.size).toBeGreaterThanOrEqual(5);
  });

  test('in the middle of live traffic ends in a reconnection, with every write applied once', async () => {
    const peers = await cluster.start(BOOKS, COUNTERS);
    const states = [];
    peers[0].store.on('status', ({ state }) => states.push(state));
    for (const { store } of peers) store.live();
    const poll = (read) => expect.poll(read, { timeout: 120_000 });
    await poll(() => peers.map(({ store }) => store.status().connection.state)).toEqual(['connected', 'connected']);
    for (let sale = 0; sale < 60; sale++) {
      peers[sale % 2].exec(SELL);
      await (sale === 40 ? cluster.relay.close() : new Promise((resolve) => setTimeout(resolve, 1)));
    }
    await poll(() => states.at(-1)).toBe('waiting');
    await cluster.relay.start();
    await poll(() => peers.map((peer) => [tallies(peer), peer.store.status().unsent])).toEqual([
      [allAt(60), 0],
      [allAt(60), 0],
    ]);
    expect(states.at(-1)).toBe('connected');
  });
});
