// Each repair is killed at a few seeded steps. TIDEMARK_RUNS=1000 kills it at every one.
import { once } from 'node:events';
import { createServer } from 'node:http';
import { buffer } from 'node:stream/consumers';
import * as fc from 'fast-check';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { expectSettled, seal, sell, useShop } from '../reconcile/shop.ts';
import { converge } from '../support/cluster.ts';
import { SEED } from '../support/damage.ts';
import { runClient, scratchOf } from './run-client.ts';

const shop = useShop();
const KILLS = Number(process.env.TIDEMARK_RUNS ?? 4);

// The relay is the one in memory, which can be put back at will. The child reaches it over loopback.
const server = createServer(async (request, response) => {
  const { method, headers, url } = request;
  const body = await buffer(request);
  const answer = await shop.relay.fetch(shop.relay.url + url, {
    method,
    headers,
    body: body.length > 0 ? body : undefined,
  });
  response.writeHead(answer.status, Object.fromEntries(answer.headers)).end(await answer.bytes());
});
beforeAll(() => once(server.listen(0, '127.0.0.1'), 'listening'));
afterAll(() => void server.close());

/** `b` and `c` hold a sale that the relay has lost, under the number of one that `a` has not sent. */
async function loseRelay() {
  const peers = await shop.open(3);
  const [a, b, c] = peers;
  sell(b, 'lost');
  await converge([b, c]);
  shop.relay.restore();
  for (const [i, peer] of [a, b].entries()) sell(peer, `unsent ${i}`);
  return { peers, sales: ['lost', 'unsent 0', 'unsent 1'] };
}

const migrate = (peer) =>
  peer.store.migrate(() => peer.exec('ALTER TABLE stock RENAME label TO title; PRAGMA user_version = 1'));

/** Each sets the scene up to the repair that `victim` is about to make. */
const SCENES = {
  async 'a reseed'() {
    const scene = await loseRelay();
    const [a] = scene.peers;
    for (const peer of scene.peers) await migrate(peer);
    // If the relay does not have the whole new stream yet, the owner runs the command again.
    const resume = async () => (await a.store.sync()).pull.status === 'done' || shop.reseed(a);
    return { ...scene, victim: a, command: 'reseed', resume };
  },

  async 'following a reseed'() {
    const scene = await loseRelay();
    const [a, b, c] = scene.peers;
    await shop.reseed(a);
    await migrate(b);
    return { ...scene, victim: b, resume: () => Promise.all([a, c].map(migrate)) };
  },

  async 'a restore from below the horizon'() {
    const [a, b] = await shop.open();
    sell(b, 'sealed');
    await seal(b);
    sell(b, 'unsealed');
    sell(a, 'compacted');
    await shop.compact(a);
    return { peers: [b, a], sales: ['sealed', 'unsealed', 'compacted'], victim: b };
  },

  async "a copied file's takeover"() {
    const [a, b] = await shop.open();
    sell(b, 'sealed');
    await seal(b);
    sell(b, 'unsealed');
    const copy = shop.copyOf(b);
    await copy.open();
    sell(b, 'original');
    await b.sync();
    sell(copy, 'copy');
    return { peers: [copy, b, a], sales: ['sealed', 'unsealed', 'original', 'copy'], victim: copy };
  },
};

/** Returns what {@link runClient} does. */
async function play(setUp, killAt) {
  const { peers, sales, victim, command = 'open', resume } = await setUp();
  const via = [shop.relay.url, `http://127.0.0.1:${server.address().port}`];
  const driver = killAt % 2 ? 'node:sqlite' : 'better-sqlite3';
  await victim.close();
  const steps = await runClient({ ...victim, driver }, { command, killAt, via, apiKey: shop.relay.apiKey });
  await victim.reopen();
  sell(victim, 'afterwards');
  await resume?.();
  await expectSettled(peers, [...sales, 'afterwards']);
  expect(scratchOf(victim)).toEqual([]);
  for (const peer of peers) await peer.close();
  return steps;
}

test.each(Object.keys(SCENES))(
  'kill -9 during %s loses nothing and counts nothing twice',
  { timeout: 600_000 },
  async (name) => {
    const all = Array.from({ length: await play(SCENES[name], 0) }, (_, i) => i + 1);
    const count = Math.min(KILLS, all.length);
    const [points] = await fc.sample(fc.subarray(all, { minLength: count, maxLength: count }), {
      seed: SEED,
      numRuns: 1,
    });
    expect(all.length).toBeGreaterThan(10);
    for (const killAt of points) await expect(play(SCENES[name], killAt), `step ${killAt}`).resolves.toBeUndefined();
  },
);
