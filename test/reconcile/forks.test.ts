// Random sales, refunds and notes that never race, so that whatever forks, all of them must be there once in the end.
import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { SEED } from '../support/damage.ts';
import { expectSettled, refund, seal, sell, useShop } from './shop.ts';

const shop = useShop();
const RUNS = { seed: SEED, numRuns: Number(process.env.TIDEMARK_RUNS ?? 3), endOnFailure: true };
const TIMEOUT_MS = RUNS.numRuns * 30_000;
const MAX_FILES = 5;

class Game {
  sales = new Set();
  notes = new Set();
  #touched = new Set();
  #count = 0;

  constructor(peers) {
    this.peers = peers;
  }

  async play(acts) {
    for (const { what, who, which } of acts) await this[what](this.peers[who % this.peers.length], which);
  }

  sell(peer) {
    const name = `sale ${this.#count++}`;
    sell(peer, name);
    this.sales.add(name);
  }

  refund(peer, which) {
    const name = this.#claim(peer, which);
    if (this.sales.delete(name)) refund(peer, name);
  }

  note(peer, which) {
    const name = this.#claim(peer, which);
    if (!name) return;
    peer.exec(`UPDATE sale SET note = who WHERE who = '${name}'`);
    this.notes.add(name);
  }

  seal = seal;
  sync = (peer) => peer.store.sync();

  /** A sync that ends before it has seen its echo. */
  async push(peer) {
    const stop = new AbortController();
    await peer.store.sync({ signal: stop.signal, onProgress: () => stop.abort() }).catch((error) => {
      if (error.kind !== 'aborted') throw error;
    });
  }

  async copy(peer) {
    if (this.peers.length === MAX_FILES) return;
    const copy = shop.copyOf(peer);
    await copy.open();
    this.peers.push(copy);
  }

  #claim(peer, which) {
    const free = peer
      .rows('SELECT who FROM sale ORDER BY who')
      .flat()
      .filter((name) => !this.#touched.has(name));
    const name = free[which % free.length];
    this.#touched.add(name);
    return name;
  }

  async finish() {
    const { peers, sales, notes } = this;
    await expectSettled(peers, [...sales]);
    expect(peers[0].rows('SELECT who, note FROM sale WHERE note NOT NULL ORDER BY who')).toEqual(
      [...notes].sort().map((name) => [name, name]),
    );
    for (const peer of peers) await peer.close();
    shop.relay.restore();
  }
}

function actsWith(...more) {
  const what = fc.constantFrom('sell', 'sell', 'sell', 'refund', 'note', 'seal', 'sync', 'sync', 'push', ...more);
  return fc.noBias(fc.array(fc.record({ what, who: fc.nat(59), which: fc.nat(59) }), { minLength: 12, maxLength: 25 }));
}

test(
  'what was written before and after the relay went back is there once after a reseed',
  async () => {
    const acts = actsWith('sync');
    const property = fc.asyncProperty(acts, acts, acts, acts, async (early, lost, forked, following) => {
      const game = new Game(await shop.open(4));
      await game.play(early);
      const backup = shop.relay.backup();
      await game.play(lost);
      shop.relay.restore(backup);
      await game.play(forked);
      await shop.reseed(game.peers[0]);
      await game.play(following);
      await game.finish();
    });
    await fc.assert(property, RUNS);
  },
  TIMEOUT_MS,
);

test(
  'what was written to files that are copied at any time is there once',
  async () => {
    const acts = actsWith('copy', 'sell');
    const property = fc.asyncProperty(fc.tuple(acts, acts, acts), async (lists) => {
      const game = new Game(await shop.open(2));
      await game.play(lists.flat());
      await game.finish();
    });
    await fc.assert(property, RUNS);
  },
  TIMEOUT_MS,
);
