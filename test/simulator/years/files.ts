// What happens to files and keys.
import { write } from '../events.ts';
import { sqlOf } from '../schema.ts';
import { attempt } from '../world.ts';
import { insertInto } from '../writes.ts';
import { joinStore, syncWell } from './sync.ts';

/** Before a file is handled, its unsent writes may be sealed, and it may get another. */
export async function noteUnsent(world, device, dice, what) {
  if (dice.oneIn(2)) await device.store.migrate(() => {});
  if (dice.oneIn(2)) write(world, device, [dice]);
  const [{ sealed, unsealed }] = device.query(`SELECT EXISTS (SELECT 1 FROM _tidemark_outbox) AS sealed,
    EXISTS (SELECT 1 FROM _tidemark_log) AS unsealed`);
  if (sealed) world.count(`${what} with sealed writes`);
  if (unsealed) world.count(`${what} with unsealed writes`);
  world.log(device, `${what}${sealed ? ', sealed writes' : ''}${unsealed ? ', unsealed writes' : ''}`);
}

async function bytesOf(world, device, dice, what) {
  await noteUnsent(world, device, dice, what);
  return device.bytes();
}

async function copy(world, device, [dice]) {
  const twin = world.addDevice();
  if (!twin) return;
  const bytes = await bytesOf(world, device, dice, 'copy');
  world.log(twin, `is the copy of ${device.name}`);
  Object.assign(twin, { isLate: device.isLate }).options.keys = device.options.keys;
  world.journal.copied(device, twin);
  await twin.startFrom(bytes);
}

async function backUp(world, device, [dice]) {
  device.backup = { bytes: await bytesOf(world, device, dice, 'backup'), keys: device.options.keys };
}

async function restore(world, _, [dice]) {
  const device = dice.pick(world.devices.filter((one) => one.backup));
  if (!device) return;
  if (world.isBroken && device === world.owner) world.count('owner restored while the relay is broken');
  const where = dice.pick(['in place', 'to a new file']);
  world.log(device, `restore ${where}`);
  world.count(`restore ${where}`);
  const destroys = device.position().unsent || world.losses > 0;
  await device.stop();
  // The old file stays, so that the new one cannot get its inode.
  if (where !== 'in place') device.path += '+';
  device.options.keys = device.backup.keys;
  await device.startFrom(device.backup.bytes);
  if (destroys) world.journal.keepOnly(world.devices);
}

export const canInvite = async (world) => !world.isBroken && (await syncWell(world, world.owner));

async function loseKeys(world, device) {
  const isOwner = device === world.owner;
  if (isOwner && world.isBroken) world.count('owner loses its keys while the relay is broken');
  else if (!(isOwner || (await canInvite(world)))) return;
  world.log(device, 'loses its keys, and joins again');
  world.count(device.position().unsent ? 'keys lost with unsent writes' : 'keys lost');
  device.options.keys += `-${world.token()}`;
  await joinStore(world, device);
}

async function joinBlank(world) {
  const device = (await canInvite(world)) && world.addDevice();
  if (!device) return;
  world.log(device, 'joins, blank');
  world.count('join blank');
  await joinStore(world, device);
}

async function joinWithData(world, _, [dice]) {
  const { schema, owner, journal, token } = world;
  const device = (await canInvite(world)) && owner.version === world.version && world.addDevice();
  if (!device) return;
  world.count('join with data');

  await joinStore(world, device, () => {
    device.db.exec(sqlOf(schema, { triggers: true }));
    const blank = device.look();
    for (const table of [...schema.tables, ...schema.tables]) {
      const sql = insertInto(table, { dice, rows: device.look(), token, device: device.name });
      if (attempt(device.db, sql)) world.log(device, sql);
    }
    journal.wrote(device, blank, device.look());
    journal.joined(device.rows, owner.rows);
    for (const { sql } of schema.migrations.slice(0, world.version)) device.db.exec(sql);
    world.log(device, 'joins with that');
  });
}

export const COPIES = { copy: { weight: 5, run: copy } };
export const BACKUPS = { backUp: { weight: 5, run: backUp }, restore: { weight: 6, run: restore } };
export const JOINS = {
  loseKeys: { weight: 4, run: loseKeys },
  joinBlank: { weight: 2, run: joinBlank },
  joinWithData: { weight: 2, run: joinWithData },
};
