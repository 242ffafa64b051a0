// What people do to a file in place: they vacuum it, move it, and take Tidemark out of it.
import assert from 'node:assert/strict';
import { renameSync } from 'node:fs';
import { dump } from '../../support/cluster.ts';
import { write } from '../events.ts';
import { canInvite, noteUnsent } from './files.ts';
import { joinStore, syncWell } from './sync.ts';

const objectsOf = (device) =>
  device.query('SELECT name, sql FROM sqlite_master UNION ALL SELECT name, sql FROM sqlite_temp_master ORDER BY name');

async function keepingAll(device, what, work) {
  const look = () => ({ rows: dump(device.db), conflicts: device.store.conflicts(), ...device.position() });
  const before = look();
  await work();
  assert.deepEqual(look(), before, `${what} has changed what the file holds`);
}

/** It renumbers the rows of a table without an integer key, under the captures that name them. */
async function vacuum(world, device, [dice]) {
  await noteUnsent(world, device, dice, 'vacuum');
  await keepingAll(device, 'VACUUM', () => dice.pick([device.db, device.outside]).exec('VACUUM'));
}

async function move(world, device, [dice]) {
  await noteUnsent(world, device, dice, 'move');
  await keepingAll(device, 'a move', async () => {
    await device.stop();
    const from = device.path;
    device.path += '~';
    renameSync(from, device.path);
    await device.start();
  });
}

/** The file is written as a plain database, and then joins with its data, so that the run keeps its device. */
async function detach(world, device, [dice, ...others]) {
  const { owner, journal } = world;
  if (device === owner || device.version < world.version) return;
  if (device.store.status().unsent > 0) {
    await keepingAll(device, 'a refused detach', () => assert.rejects(device.store.detach(), { kind: 'unsent' }));
    world.count('detach refused');
  }
  if (!((await syncWell(world, device)) && (await canInvite(world)) && (await syncWell(world, device)))) return;
  world.log(device, 'detach');
  world.count('detach');
  const [objects, rows] = [objectsOf(device).filter(({ name }) => !name.includes('_tidemark_')), dump(device.db)];
  await device.store.detach();
  assert.deepEqual(objectsOf(device), objects, 'the schema is not the application’s alone');
  assert.deepEqual(dump(device.db), rows, 'detach has changed rows');
  write(world, device, [dice, ...others]);
  journal.joined(device.rows, owner.rows);
  world.log(device, 'joins with that');
  await joinStore(world, device);
}

export const CHORES = {
  vacuum: { weight: 4, run: vacuum },
  move: { weight: 3, run: move },
  detach: { weight: 3, run: detach },
};
