// Syncing as an operator would, who does what a refusal's hint says.
import { join } from '../../../client/index.ts';
import { sync } from '../events.ts';
import { STRANDED } from './device.ts';
import { upgrade } from './migrations.ts';

export const isRefused = ({ push, pull }) => push.status === 'refused' || pull.status === 'refused';

/** One round with a good network and a right clock. False if it was refused all the same. */
export async function syncWell(world, device) {
  Object.assign(device, { skewMs: 0, hoards: false });
  const report = await sync(world, device);
  world.check(device);
  const isStranded = !world.isBroken && [report.push, report.pull].some(({ kind }) => STRANDED.includes(kind));
  if (!isStranded) return !isRefused(report);
  if (device !== world.owner && !(await syncWell(world, world.owner))) return false;
  // A join is refused as `schema-ahead` across any other migration.
  const missed = world.schema.migrations.slice(device.version, world.version);
  if (missed.some(({ kind }) => kind !== 'additive')) await upgrade(world, device, world.version);
  world.log(device, 'joins again, as the relay has lost it');
  world.count('repair: stranded device joins again');
  await joinStore(world, device);
  return !isRefused(await sync(world, device));
}

/** Joins as a new device, with whatever the file holds. The owner uses the recovery code, and else must be in step with the relay. */
export async function joinStore(world, device, prepare = () => {}) {
  await device.stop();
  Object.assign(device, { skewMs: 0, isLate: true, db: device.connect() });
  prepare();
  const code = device === world.owner ? world.recoveryCode : await world.owner.store.invite();
  device.store = await joinAndMigrate(world, device, code);
  world.check(device);
}

/** A file that is refused for the migrations that it has missed joins again with its tool. */
function joinAndMigrate(world, device, code, migrate?) {
  return join(device.db, code, { ...device.options, migrate }).catch((error) => {
    const missed = world.schema.migrations.slice(device.version, world.version);
    if (error.kind !== 'schema-ahead' || missed.every(({ kind }) => kind === 'additive')) throw error;
    // Only a journal tells that a run of several migrations overlaps with another replica's.
    const run = missed.some(({ sql }) => sql.includes('user_version')) ? missed : missed.slice(0, 1);
    world.log(device, `migrates as it joins: ${run.map(({ kind }) => kind).join(', ')}`);
    world.count('migration by join');
    if (run.some(({ kind }) => kind === 'dropTable')) world.dropped.push(device.rows.memo);
    const sql = `BEGIN; ${run.map(({ sql }) => sql).join('; ')}; COMMIT`;
    return joinAndMigrate(world, device, code, () => device.db.exec(sql));
  });
}
