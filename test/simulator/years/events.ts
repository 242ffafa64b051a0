// The events of years, on top of the everyday ones. A run takes a few families of them, so that those meet often.
import assert from 'node:assert/strict';
import { EVENTS, play, write } from '../events.ts';
import { CHORES } from './chores.ts';
import { generationOf } from './device.ts';
import { BACKUPS, COPIES, JOINS } from './files.ts';
import { MIGRATIONS, upgrade } from './migrations.ts';
import { OBSTRUCTIONS } from './obstacles.ts';
import { COMPACTION, LOSSES, reseed } from './relay.ts';
import { syncWell } from './sync.ts';
import { TABLE_WRITES } from './tables.ts';
import { TOOLS } from './tools.ts';
import { WRONG_CHECKPOINTS } from './wrong-checkpoint.ts';

const MAX_ROUNDS = 4;
/** More bytes than the first part of a transaction takes. */
const PADDING = "INSERT INTO bulk VALUES ('pad', zeroblob(2100000)); DELETE FROM bulk";

async function tamper(world, device, [dice, ...others]) {
  const { changed } = world.schema;
  if (world.isBroken || !(await syncWell(world, device))) return;
  const row = dice.pick(device.rows[changed].filter(({ tag }) => tag));
  if (!row) return;
  const sql = `UPDATE OR IGNORE ${changed} SET code = 'hidden ${world.token()}' WHERE tag = '${row.tag}'`;
  if (others.length > 0) write(world, device, others);
  await device.store.migrate(() => {});
  world.log(device, `behind the triggers: ${sql}`);
  device.db.exec(`BEGIN; ${device.spell(sql)}; DELETE FROM _tidemark_log; COMMIT`);
  const isHidden = () => device.look()[changed].some(({ code }) => sql.includes(`'${code}'`));
  const wasHidden = isHidden();
  assert.equal((await device.store.verify({ repair: true })).repaired, wasHidden, 'verify is wrong');
  assert(!isHidden(), 'the repair has left the value');
  if (wasHidden) world.count('repair: verify');
  world.check(device);
}

function writeInParts(world, device, dice) {
  world.log(device, 'in parts:');
  world.count('transaction in parts');
  write(world, device, dice, { padding: PADDING });
}

export const FAMILIES = {
  compaction: { ...COMPACTION, ...WRONG_CHECKPOINTS },
  copies: COPIES,
  backups: BACKUPS,
  joins: JOINS,
  migrations: { ...MIGRATIONS, ...TABLE_WRITES },
  tools: TOOLS,
  chores: { ...CHORES, ...OBSTRUCTIONS },
  losses: LOSSES,
  oddities: { tamper: { weight: 2, run: tamper }, writeInParts: { weight: 2, run: writeInParts } },
};

/** `always` names the families that the run has besides its own. */
export function eventsOf(dice, always) {
  // A run has only some kinds of migration, so more runs must have that family.
  const names = [...Object.keys(FAMILIES), ...Array(3).fill('migrations')];
  const families = Array.from({ length: 2 + dice.below(4) }, () => dice.pick(names));
  return Object.assign({}, EVENTS, ...[...families, ...always].map((name) => FAMILIES[name]));
}

/** Runs `work`, and counts the repairs that show in the files afterwards. */
async function watch(world, work) {
  const before = world.devices.map((device) => device.state());
  const { horizon } = world;
  await work();
  world.noteExpiry();
  for (const [i, was] of before.entries()) {
    const now = world.devices[i].state();
    // After a reseed, a file can have other rows at the same `seq`.
    if (now.replica !== was.replica) world.check(world.devices[i]);
    if (generationOf(now) !== generationOf(was)) {
      if (i > 0 && now.replica !== was.replica) world.count('repair: follows a reseed');
    } else if (was.seq < horizon && now.seq >= horizon) world.count('repair: returns from below the horizon');
    else if (now.replica !== was.replica && now.seq > was.seq) world.count('repair: becomes a new replica');
  }
}

export const playYears = (world, event, events) => watch(world, () => play(world, event, events));

/** Mends the relay, migrates every file, and syncs until each is at the head with nothing to send. */
export async function comeToRest(world) {
  await reseed(world);
  for (const device of world.devices) await upgrade(world, device, world.version);
  const isAtRest = (device) => {
    const { seq, unsent } = device.position();
    return !unsent && seq === world.relay.entries().length;
  };
  for (let round = 0; round === 0 || !world.devices.every(isAtRest); round++) {
    assert(round < MAX_ROUNDS, 'the replicas do not come to rest');
    for (const device of world.devices) {
      if (round === 0 || !isAtRest(device)) await watch(world, () => syncWell(world, device));
    }
  }
}
