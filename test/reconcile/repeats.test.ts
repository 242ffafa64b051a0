// The stream skips a transaction that an heir has sent before. The heir's rows then stand for the file's own.
import { describe, expect, test } from 'vitest';
import { Network } from '../simulator/network.ts';
import { converge } from '../support/cluster.ts';
import { backUp, restore, useShop } from './shop.ts';

const shop = useShop();
const LOCAL = ['list.mine', 'item.mine'];

/** `b` holds an unsent list that an heir has sent, under number 2. */
async function start(constraint) {
  const [a, b] = await shop.start(
    `CREATE TABLE list(id INTEGER PRIMARY KEY, name TEXT ${constraint}, mine TEXT);
     CREATE TABLE item(list INT REFERENCES list, name TEXT, mine TEXT, PRIMARY KEY (list, name))`,
    { local: LOCAL },
  );
  const { store } = b.store.status();
  const network = new Network({ fetch: shop.relay.fetch, entries: () => shop.relay.entries(store) });
  b.options.fetch = network.fetch;
  await b.reopen();
  b.exec(`BEGIN; INSERT INTO list(name, mine) VALUES ('shared', 'kept');
    INSERT INTO item VALUES (1, 'child', 'kept too'); COMMIT`);
  const heir = shop.copyOf(b, {});
  a.exec("INSERT INTO list(name) VALUES ('other')");
  await a.sync();
  await shop.join(a, heir);
  return { a, b, network };
}

async function syncWith(peer, network, faults) {
  network.faults = faults;
  await peer.store.sync();
  network.faults = {};
}

const HISTORIES = {
  async 'is restored from a backup after it has sent the row too'({ b }) {
    const backup = backUp(b);
    b.exec("INSERT INTO list(name) VALUES ('since')");
    await b.sync();
    await restore(b, backup);
    b.exec("INSERT INTO list(name) VALUES ('restored')");
  },
  async 'has sent the row too, and has its echo compacted'({ a, b, network }) {
    await syncWith(b, network, { append: 'unanswered', pages: 0 });
    await shop.compact(a);
  },
  async 'has pulled the heir’s row, and has its own echo compacted'({ a, b, network }) {
    await syncWith(b, network, { append: 'refused' });
    await syncWith(b, network, { append: 'unanswered', pages: 0 });
    await shop.compact(a);
  },
  async 'has pulled the heir’s row, and follows a reseed'({ a, b, network }) {
    await syncWith(b, network, { append: 'refused' });
    await shop.reseed(a);
  },
  async 'has pulled the heir’s row, and returns from below the horizon'({ a, b, network }) {
    await syncWith(b, network, { append: 'refused' });
    a.exec("INSERT INTO list(name) VALUES ('since')");
    await shop.compact(a);
  },
  async 'has pulled the heir’s row, and sends its own'({ b, network }) {
    await syncWith(b, network, { append: 'refused' });
  },
};

describe.each(['', 'UNIQUE'])('a row that an heir has sent keeps its local values %s', (constraint) => {
  test.each(Object.keys(HISTORIES))('in a file that %s', async (history) => {
    const { a, b, network } = await start(constraint);
    await HISTORIES[history]({ a, b, network });
    await converge([b, a], { except: LOCAL });
    expect(b.rows("SELECT * FROM list WHERE mine NOT NULL OR name = 'shared'")).toEqual([[2, 'shared', 'kept']]);
    expect(b.store.renumbered('list', 1)).toBe(2);
    expect(b.rows('SELECT * FROM item')).toEqual([[2, 'child', 'kept too']]);
  });
});
