import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { Admin } from '../../client/admin.ts';
import { converge, useCluster } from '../support/cluster.ts';
import { allAt, BOOKS, COUNTERS, SELL, tallies } from './books.ts';
import { runClient, scratchOf } from './run-client.ts';

const cluster = useCluster();
const SLOW = { timeout: 240_000 };

/** Resolves with whether the client was killed. */
const run = async (peer, job, options) => (await runClient(peer, job, options)) === undefined;

/** Plays the scene with a kill at each step in turn, on alternate drivers, until the client gets through. */
async function atEveryStep(scene) {
  let killAt = 1;
  while (await scene(killAt, killAt % 2 ? 'node:sqlite' : 'better-sqlite3')) killAt++;
  expect(killAt).toBeGreaterThan(5);
}

/** What a user does next: runs the command again, and is told if it had got far enough. */
async function again(peer, command) {
  await command().catch((error) => {
    expect(error.kind, error.message).toBe('already-synced');
    return peer.open();
  });
}

test('kill -9 at any step of init loses nothing, and the same ticket ends in a recovery code that works', SLOW, () =>
  atEveryStep(async (killAt, driver) => {
    const a = cluster.peer({ driver });
    a.exec(`${BOOKS}; ${SELL}`);
    const { url: relay, apiKey } = cluster.relay;
    const { ticket } = await new Admin({ relay, apiKey }).createTicket({ name: `step ${killAt}` });
    const killed = await run(a, { command: 'create', killAt }, { relay, ticket, ...COUNTERS });
    a.exec(SELL);
    const shown = existsSync(`${a.path}.code`) ? readFileSync(`${a.path}.code`, 'utf8') : undefined;
    await again(a, () => cluster.create(a, { ticket, ...COUNTERS }));
    const code = shown ?? a.store.recoveryCode;
    expect(code, `step ${killAt}`).toMatch(/^tmi_/);
    const b = await cluster.join({ store: { invite: () => code } }, cluster.peer());
    await converge([a, b]);
    expect(tallies(b), `step ${killAt}`).toEqual(allAt(2));
    expect([...scratchOf(a), ...readdirSync(`${a.options.keys}/pending`)], `step ${killAt}`).toEqual([]);
    // A code that nobody saw would pass for the store's recovery code, and none would take this one's place.
    expect((await a.store.revoke(b.store.status().device)).recoveryCode, `step ${killAt}`).toMatch(/^tmi_/);
    return killed;
  }),
);

test('kill -9 at any step of join loses nothing, and the same code works again', SLOW, async () => {
  const [a] = await cluster.start(BOOKS, { size: 1, ...COUNTERS });
  a.exec(SELL);
  await a.sync();
  await atEveryStep(async (killAt, driver) => {
    const b = cluster.peer({ driver });
    const code = await a.store.invite();
    const killed = await run(b, { command: 'join', code, killAt });
    await again(b, () => cluster.join({ store: { invite: () => code } }, b));
    b.exec(SELL);
    await converge([b, a]);
    expect(tallies(b), `step ${killAt}`).toEqual(allAt(1 + killAt));
    expect(await a.store.devices()).toHaveLength(1 + killAt);
    expect(scratchOf(b), `step ${killAt}`).toEqual([]);
    return killed;
  });
});

test('kill -9 at any step of a sync that rewinds loses nothing and applies nothing twice', SLOW, async () => {
  const [a, b] = await cluster.start(BOOKS, COUNTERS);
  await atEveryStep(async (killAt, driver) => {
    a.exec(SELL);
    await a.sync();
    b.exec(SELL);
    const killed = await run({ ...b, driver }, { command: 'open', killAt });
    b.exec(SELL);
    await converge([b, a]);
    expect(tallies(b), `step ${killAt}`).toEqual(allAt(3 * killAt));
    return killed;
  });
  expect(a.store.conflicts()).toEqual([]);
});

test('two processes that write and sync one file lose nothing and apply nothing twice', SLOW, async () => {
  const [a, b] = await cluster.start(BOOKS, COUNTERS);
  const job = { command: 'open', rounds: 40, sql: SELL };
  b.store.live();
  await Promise.all([run(b, job), run({ ...b, driver: 'better-sqlite3' }, job), run(a, job)]);
  await converge([b, a]);
  expect(tallies(a)).toEqual(allAt(120));
  expect(a.store.conflicts()).toEqual([]);
});

test.each(['the next round', 'a new process'])(
  'after a lost acknowledgement, %s applies the write once',
  async (who) => {
    const [a, b] = await cluster.start(BOOKS, COUNTERS);
    let losing = true;
    a.options.fetch = async (url, init) => {
      const response = await fetch(url, init);
      if (losing && init?.method === 'POST') throw new TypeError('fetch failed');
      return response;
    };
    await a.reopen();
    a.exec(SELL);
    expect((await a.store.sync()).push).toMatchObject({ status: 'refused', kind: 'relay-down' });
    expect((await b.sync()).pull.transactions).toBe(1);
    losing = false;
    if (who === 'a new process') await a.reopen();
    a.exec(SELL);
    await converge([a, b]);
    expect(tallies(b)).toEqual(allAt(2));
  },
);
