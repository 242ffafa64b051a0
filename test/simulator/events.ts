// What can happen to a device. To add an event, add an entry to EVENTS: `run` gets the world, the device, and one to
// three dice. All choices must come from those, and all time from the world, or the seed no longer replays the run.
import assert from 'node:assert/strict';
import * as fc from 'fast-check';
import { Dice } from './dice.ts';
import { attempt } from './world.ts';
import { statements } from './writes.ts';

const FRAME = 'INSERT INTO _tidemark_frame DEFAULT VALUES';
const MINUTE_MS = 60_000;
const SKEWS_MS = [0, 0, -40, 40, 4 * MINUTE_MS, 10 * MINUTE_MS, -10 * MINUTE_MS, 3000 * MINUTE_MS, -3000 * MINUTE_MS];

/** One transaction, with a statement or a few for each of the dice, each time followed by `padding`. */
export function write(world, device, allDice, { outside = false, framed = false, end = 'COMMIT', padding = '' } = {}) {
  const db = outside ? device.outside : device.db;
  const before = device.rows;
  const done = [];
  db.exec(framed ? `BEGIN; ${FRAME}` : 'BEGIN');
  for (const dice of allDice) {
    const rows = outside || done.length === 0 ? before : device.look();
    for (const sql of statements(world.habits, { dice, rows, token: world.token, device: device.name })) {
      if (attempt(db, device.spell(sql))) done.push(sql);
    }
    if (padding) db.exec(padding);
  }
  // SQLite only counts deferred violations, and a row that refers to itself can make up for another's.
  const dangles =
    world.schema.tables.some(({ sql }) => sql[0].includes('DEFERRED')) && db.prepare('PRAGMA foreign_key_check').get();
  const ended = !dangles && attempt(db, framed ? `${FRAME}; ${end}` : end);
  if (!ended) db.exec('ROLLBACK');
  const who = outside ? `(${framed ? 'framed' : 'unframed'}) ` : '';
  world.log(device, `${who}${[...done, ended ? end : 'ROLLBACK'].join('; ')}`);
  world.journal.wrote(device, before, device.look());
}

/** One round, which only the faults or the device's clock may refuse. */
export async function sync(world, device, given = {}) {
  const { network, store } = device;
  const faults = device.hoards ? { append: 'refused', ...given } : given;
  const excuses = [
    (faults.append || faults.pages !== undefined) && 'relay-down',
    faults.append === 'refused' && 'quota',
    device.skewMs > 0 && 'clock-ahead',
    ...device.excuses(faults),
  ];
  world.log(device, `sync ${JSON.stringify(faults)}`);
  const look = () => world.check(device);
  const beforePage = () => {
    if (faults.pageSize || faults.meanwhile) look();
    faults.meanwhile?.();
  };
  network.faults = { ...faults, beforePage };
  const from = device.position().seq;
  const report = await store.sync();
  network.faults = {};
  for (const { status, kind, message } of [report.push, report.pull]) {
    if (status !== 'refused') continue;
    assert(excuses.includes(kind), `a sync was refused as ${kind}: ${message}`);
    world.count(`refused: ${kind}`);
    world.log(device, `  ${kind}`);
  }
  const { seq, unsent } = device.position();
  world.log(device, `  is at ${seq}`);
  if (seq === from) return report;
  look();
  if (!unsent) world.journal.sightings.push({ name: device.name, seq, rows: device.rows });
  return report;
}

function paging(dice) {
  return { pageSize: 1 + dice.below(2), pages: dice.pick([1, 1, 2, undefined]) };
}

async function settle(world, device, dice, how) {
  const conflict = dice.pick(device.store.conflicts().slice(0, 3));
  if (!conflict) return;
  const before = device.rows;
  world.log(device, `settle ${conflict.id} (${conflict.kind})`);
  try {
    await how(conflict);
  } catch (error) {
    if (!['conflict', ...device.excuses({ settling: true })].includes(error.kind)) throw error;
    world.log(device, `  ${error.message}`);
    world.count('retry refused');
    assert.deepEqual(device.look(), before, 'a refused retry has changed rows');
    return;
  }
  world.journal.committed(device, before, device.look());
  world.journal.settled(conflict);
  world.check(device);
}

function retry(world, device, [dice]) {
  return settle(world, device, dice, ({ id, changes }) => {
    // Half of a booking would unbalance the bank by the application's own choice.
    const partial = dice.oneIn(2) && changes.every(({ table }) => table !== 'account');
    const values = changes.map(({ lost }) => (lost?.a !== undefined && dice.oneIn(4) ? { a: 0 } : undefined));
    world.log(device, `  retry ${JSON.stringify({ partial, values })}`);
    return device.store.retry(id, { partial, values });
  });
}

export const EVENTS = {
  write: { weight: 30, run: write },
  framedWrite: { weight: 3, run: (world, device, dice) => write(world, device, dice, { outside: true, framed: true }) },
  unframedWrite: { weight: 4, run: (world, device, dice) => write(world, device, dice, { outside: true }) },
  rollback: { weight: 1, run: (world, device, dice) => write(world, device, dice, { end: 'ROLLBACK' }) },
  sync: { weight: 7, run: (world, device) => sync(world, device) },
  partialSync: { weight: 4, run: (world, device, [dice]) => sync(world, device, paging(dice)) },
  pushOnly: { weight: 2, run: (world, device) => sync(world, device, { pages: 0 }) },
  pullOnly: {
    weight: 6,
    run: (world, device, [dice]) => sync(world, device, { append: 'refused', ...(dice.oneIn(2) && paging(dice)) }),
  },
  faultyPush: {
    weight: 2,
    run: (world, device, [dice]) =>
      sync(world, device, { append: dice.pick(['lost', 'unanswered', 'repeated', 'delayed']) }),
  },
  writeDuringPull: {
    weight: 2,
    run: (world, device, dice) =>
      sync(world, device, { pageSize: 1, pages: 2, meanwhile: () => write(world, device, dice) }),
  },
  lateAppend: {
    weight: 2,
    async run(world) {
      for (const device of world.devices) {
        for (const deliver of device.network.delayed.splice(0).reverse()) {
          world.log(device, 'a delayed append arrives');
          await deliver();
        }
      }
    },
  },
  crash: {
    weight: 1,
    async run(world, device) {
      world.log(device, 'restart');
      await device.stop();
      await device.start();
    },
  },
  setClock: {
    weight: 2,
    run(world, device, [dice]) {
      device.skewMs = dice.pick(SKEWS_MS);
      world.log(device, `the clock is off by ${device.skewMs} ms`);
    },
  },
  retry: { weight: 5, run: retry },
  retryEverywhere: {
    weight: 2,
    async run(world, _, dice) {
      for (const device of world.devices) await retry(world, device, dice);
    },
  },
  dismiss: {
    weight: 1,
    run: (world, device, [dice]) => settle(world, device, dice, ({ id }) => device.store.dismiss(id)),
  },
};

export const eventOf = (events) =>
  fc.record({
    kind: fc.noShrink(
      fc.constantFrom(...Object.entries(events).flatMap(([kind, { weight }]) => Array(weight).fill(kind))),
    ),
    device: fc.noShrink(fc.nat(59)),
    /** Zero makes clocks tie. */
    afterMs: fc.noShrink(fc.constantFrom(0, 1, 20)),
    rolls: fc.array(fc.noShrink(fc.integer()), { minLength: 1, maxLength: 3 }),
  });

export const scripts = fc.array(eventOf(EVENTS), { maxLength: 56, size: 'max' });

export async function play(world, { kind, device, afterMs, rolls }, events = EVENTS) {
  world.nowMs += afterMs;
  const dice = rolls.map((roll) => new Dice(roll));
  await events[kind].run(world, world.devices[device % world.devices.length], dice);
}

/** Puts the clocks right, and syncs until every replica is at the head with nothing to send. */
export async function comeToRest(world) {
  const { devices, relay, journal } = world;
  for (const device of devices) Object.assign(device, { skewMs: 0, hoards: false });
  for (const device of devices) if (device.position().unsent) await sync(world, device);
  const seq = relay.entries().length;
  for (const device of devices) {
    if (device.position().seq < seq) await sync(world, device);
    assert.deepEqual(device.position(), { seq, unsent: false }, `${device.name} does not come to rest`);
    journal.sightings.push({ name: device.name, seq, rows: device.look() });
  }
}
