// Replicas have the same columns in different orders, which no layout tells apart.
import { describe, expect, test } from 'vitest';
import { converge } from '../support/cluster.ts';
import { lost, migrate, rebuild, syncPastMigrations, useMemoryCluster } from './support.ts';

const cluster = useMemoryCluster();
const ROWS = "INSERT INTO log(what, who) VALUES ('a', 1), ('bb', 1), ('bb', 1), ('ccc', 2)";
const [USUAL, OTHER] = ['what TEXT, who', 'who, what TEXT'];
const REORDER = rebuild('log', OTHER, 'who, what');
const UPPER = 'UPDATE log SET what = upper(what)';
const WRITE = `DELETE FROM log WHERE what = 'a'; UPDATE log SET what = 'edited' WHERE what = 'ccc';
  INSERT INTO log(what, who) VALUES ('dddd', 3)`;
const whats = (peer) => peer.rows('SELECT what FROM log ORDER BY 1').flat();
const start = (size = 2) => cluster.start(`CREATE TABLE log(${USUAL}); ${ROWS}`, { size });

/** Each gives the founder, and a replica with the other order. */
const WAYS = {
  async 'joined with its own table'() {
    const [usual] = await start(1);
    const other = cluster.peer();
    other.exec(`CREATE TABLE log(${OTHER}); ${ROWS}`);
    return [usual, await cluster.join(usual, other)];
  },
  async 'reordered outside migrate'() {
    const peers = await start();
    peers[1].outside(REORDER);
    return peers;
  },
  async 'reordered with no journal'() {
    const peers = await start();
    await peers[1].store.migrate(() => peers[1].exec(REORDER));
    return peers;
  },
};

describe.each(Object.keys(WAYS))('a replica has %s', (way) => {
  describe.each([UPPER, `ALTER TABLE log ADD size INT; ${UPPER}`])('and %s', (step) => {
    test.each([
      ['it', 'before'],
      ['it', 'after'],
      ['the other', 'before'],
      ['the other', 'after'],
    ])('meets writes that %s sends %s', async (who, when) => {
      const peers = await WAYS[way]();
      await converge(peers);
      const [writer, first] = who === 'it' ? peers.toReversed() : peers;
      writer.exec(WRITE);
      await migrate(first, step);
      for (const peer of when === 'before' ? [writer, first] : [first, writer]) await peer.store.sync();
      if (step === UPPER) for (const peer of [first, writer, first]) await syncPastMigrations(peer);
      await migrate(writer, step);
      await cluster.settle(peers);
      expect([whats(first), lost(first)]).toEqual([['BB', 'BB', 'DDDD', 'EDITED'], []]);
    });
  });
});

test('a joiner gets the newest order, and names rows as the others do', async () => {
  const [a, b] = await WAYS['reordered outside migrate']();
  await converge([a, b]);
  await migrate(b, UPPER);
  await b.sync();
  await b.store.checkpoint();
  const c = await cluster.join(a);
  expect(c.rows("SELECT name FROM pragma_table_info('log')").flat()).toEqual(['who', 'what']);
  a.exec(WRITE);
  await migrate(a, UPPER);
  await cluster.settle([a, b, c]);
  expect([whats(c), lost(c)]).toEqual([['BB', 'BB', 'DDDD', 'EDITED'], []]);
});

test('a checkpoint by a replica with the other order has the history that the stream leads to', async () => {
  const [a, b] = await WAYS['joined with its own table']();
  b.exec(WRITE);
  await converge([b, a]);
  const marks = (peer) => peer.rows('SELECT mark FROM _tidemark_history ORDER BY 1');
  expect(marks(b)).toEqual(marks(a));
});

test("a longer run's row takes the place of the same seed on every replica", async () => {
  const [a, b, c] = await start(3);
  c.outside(REORDER);
  await converge([c, a, b]);
  const steps = [
    "INSERT INTO log(what, who) VALUES ('x', 9), ('y', 8)",
    "DELETE FROM log WHERE who = 8; UPDATE log SET what = 'z', who = 7 WHERE who = 9",
  ];
  await migrate(a, steps.slice(0, 1));
  await migrate(b, steps);
  for (const peer of [a, b, c, a]) await syncPastMigrations(peer);
  await converge([a, b, c]);
  expect(whats(c)).toContain('z');
});

test.each(['usual', 'other'])('a reseed by the replica with the %s order keeps each row once', async (order) => {
  const [a, b] = await start();
  (order === 'usual' ? b : a).outside(REORDER);
  await converge([a, b]);
  a.exec("INSERT INTO log(what, who) VALUES ('e', 4)");
  await converge([a, b]);
  b.exec(WRITE);
  await b.sync();
  await a.store.reseed({ apiKey: cluster.relay.apiKey });
  await cluster.settle([a, b]);
  expect([whats(a), lost(a)]).toEqual([['bb', 'bb', 'dddd', 'e', 'edited'], []]);
});

const KEYED = rebuild('log', `id INTEGER PRIMARY KEY, ${USUAL}`, 'rowid, what, who');

test.each(Object.keys(WAYS))('a replica that has %s gives the table a key', async (way) => {
  const [a, b] = await WAYS[way]();
  await converge([a, b]);
  for (const peer of [b, a]) await migrate(peer, KEYED);
  await cluster.settle([b, a]);
  expect([whats(a), lost(a)]).toEqual([['a', 'bb', 'bb', 'ccc'], []]);
});

test('the table gets another order and then a key, in two runs offline', async () => {
  const [a, b] = await start();
  for (const peer of [a, b]) for (const steps of [[REORDER], [REORDER, KEYED]]) await migrate(peer, steps);
  await cluster.settle([a, b]);
  expect([whats(a), lost(a)]).toEqual([['a', 'bb', 'bb', 'ccc'], []]);
});
