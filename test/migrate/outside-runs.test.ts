import { expect, test, vi } from 'vitest';
import { converge, useCluster } from '../support/cluster.ts';

const cluster = useCluster();

const SCHEMA = 'CREATE TABLE item(id INTEGER PRIMARY KEY, price); INSERT INTO item VALUES (1, 3)';
const TO_CENTS = 'UPDATE item SET price = price * 100';
const stateOf = (peer) => [peer.rows('PRAGMA user_version'), peer.rows('SELECT price FROM item')].flat(2);

test.each([TO_CENTS, `${TO_CENTS}; CREATE VIEW dear AS SELECT * FROM item; CREATE INDEX by_price ON item(price)`])(
  'a joiner gets the journal of a tool that ran outside migrate and left the tables as they were: %s',
  async (sql) => {
    const [a, b] = await cluster.start(SCHEMA);
    a.outside(`BEGIN; ${sql}; PRAGMA user_version = 1; COMMIT`);
    await converge([a, b]);
    const c = await cluster.join(a);
    expect([a, b, c].map(stateOf)).toEqual([
      [1, 300],
      [0, 300],
      [1, 300],
    ]);
    expect([(await a.sync()).push.segments, a.store.conflicts()]).toEqual([0, []]);
  },
);

test('a store that only runs live tells of such a run when it connects', async () => {
  const [a, b] = await cluster.start(SCHEMA);
  for (const peer of [a, b]) peer.outside(`BEGIN; ${TO_CENTS}; PRAGMA user_version = 1; COMMIT`);
  const { cursor } = a.store.status();
  a.store.live();
  await vi.waitFor(() => expect(a.store.status()).toMatchObject({ unsent: 0, cursor: cursor + 2 }), {
    timeout: 20_000,
  });
  expect(stateOf(await cluster.join(a))).toEqual([1, 300]);
  await converge([b, a]);
  expect([a, b].map(stateOf)).toEqual([
    [1, 300],
    [1, 300],
  ]);
});

test('a live store tells of a run that came while it was connected', async () => {
  const [a] = await cluster.start(SCHEMA, { size: 1 });
  const { cursor } = a.store.status();
  a.store.live();
  await vi.waitFor(() => expect(a.store.status().connection.state).toBe('connected'), { timeout: 20_000 });
  a.outside(`PRAGMA busy_timeout = 10000; BEGIN IMMEDIATE; ${TO_CENTS}; PRAGMA user_version = 1; COMMIT`);
  await vi.waitFor(() => expect(a.store.status()).toMatchObject({ unsent: 0, cursor: cursor + 2 }), {
    timeout: 40_000,
  });
  expect(stateOf(await cluster.join(a))).toEqual([1, 300]);
});
