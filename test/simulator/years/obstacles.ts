// What keeps the engine from writing: a full disk, a file that it may only read, and another program's lock.
import assert from 'node:assert/strict';
import { readdirSync } from 'node:fs';
import { syncBuiltinESMExports } from 'node:module';
import { mock } from 'node:test';
import timers from 'node:timers/promises';
import { sync, write } from '../events.ts';
import { isRefused, syncWell } from './sync.ts';

/** More than the pages that a full disk has to spare. */
const BALLAST_BYTES = 60_000;
const MAX_SPARE_PAGES = 4;

/** Restarts the device, and returns a call that sets a pragma on the engine's connections, present and future. */
async function reachEngine(device) {
  const connections = [];
  let pragma = '';
  await device.stop();
  device.options.setup = (connection) => {
    connections.push(connection);
    connection.exec(pragma);
  };
  await device.start();
  delete device.options.setup;
  return (text) => {
    pragma = `PRAGMA ${text}`;
    for (const connection of connections) if (connection.isOpen ?? connection.open) connection.exec(pragma);
  };
}

/** By the kind of refusal that each must give. Each returns the calls that put it in the way and take it away. */
const OBSTACLES = {
  async 'disk-full'(device, dice) {
    // Free pages in the file would be room on the disk.
    device.db.exec('VACUUM');
    const set = await reachEngine(device);
    const spare = dice.below(MAX_SPARE_PAGES + 1);
    return {
      begin: () => set(`max_page_count = ${Number(device.query('PRAGMA page_count')[0].page_count) + spare}`),
      end: () => set('max_page_count = 1000000'),
    };
  },
  // A folder's permissions do not bind root, and this gives the same error.
  async 'read-only'(device) {
    const set = await reachEngine(device);
    return { begin: () => set('query_only = ON'), end: () => set('query_only = OFF') };
  },
  locked(device) {
    return { begin: () => device.outside.exec('BEGIN IMMEDIATE'), end: () => device.outside.exec('ROLLBACK') };
  },
};

/** The wait for a lock adds up its pauses, so without them it runs out at once. */
async function withoutPauses(work) {
  const pause = mock.method(timers, 'setTimeout', async () => {});
  syncBuiltinESMExports();
  try {
    return await work();
  } finally {
    pause.mock.restore();
    syncBuiltinESMExports();
  }
}

/**
 * The device has a write to send and a large row to receive. The obstacle is there from the start of its sync, or comes
 * while the first page is on its way.
 */
async function obstruct(world, device, [dice, ...others]) {
  const obstacle = dice.pick(Object.keys(OBSTACLES));
  const author = dice.pick(world.devices.filter((other) => other !== device));
  const ballast = world.token();
  write(world, device, [dice, ...others]);
  author.db.prepare('INSERT INTO bulk VALUES (?, ?)').run(ballast, world.random(BALLAST_BYTES));
  const isSent = await syncWell(world, author);

  const { begin, end } = await OBSTACLES[obstacle](device, dice);
  const isLate = dice.oneIn(2);
  let hasBegun = false;
  const beginOnce = () => {
    if (!hasBegun) begin();
    hasBegun = true;
  };
  world.log(device, `${obstacle}${isLate ? ' during the pull' : ''}, with a large row from ${author.name}`);
  Object.assign(device, { skewMs: 0, hoards: false });
  if (!isLate) beginOnce();
  const report = await withoutPauses(() => sync(world, device, { obstacle, meanwhile: beginOnce }));
  if (hasBegun) end();

  // After a rebuild, the author's writes are one transaction, which can be set aside.
  const lostRows = () => device.store.conflicts().flatMap(({ changes }) => changes.map(({ lost }) => lost));
  const isMissing = () =>
    isSent && ![...device.query('SELECT k FROM bulk'), ...lostRows()].some((row) => row?.k === ballast);
  // The row may fit after all, into pages that the sync has freed.
  assert(isRefused(report) || !isMissing(), `a sync has not reported ${obstacle}`);
  for (const { message, hint } of [report.push, report.pull].filter(({ kind }) => kind === obstacle)) {
    assert(message.includes(device.path) && hint, `the refusal does not name the file and a remedy: ${message}`);
  }
  const scratch = readdirSync(world.folder).filter((name) => /-tidemark-\d/.test(name));
  assert.deepEqual(scratch, [], 'a scratch folder is left');
  world.check(device);

  if (await syncWell(world, device)) assert(!isMissing(), `the sync after ${obstacle} has not gone on`);
  author.db.prepare('DELETE FROM bulk WHERE k = ?').run(ballast);
}

export const OBSTRUCTIONS = { obstruct: { weight: 5, run: obstruct } };
