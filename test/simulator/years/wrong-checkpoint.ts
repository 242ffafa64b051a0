// A replica writes a checkpoint while its rows are not the stream's.
import assert from 'node:assert/strict';
import { syncWell } from './sync.ts';
import { RETENTION_MS } from './world.ts';

/** Each spoils the row `key` of `bulk`, and mends it again. */
const FAULTS = {
  'a wrong value': (key) => ['1', 'NULL'].map((v) => `UPDATE bulk SET v = ${v} WHERE k = '${key}'`),
  'a missing row': (key) => [`DELETE FROM bulk WHERE k = '${key}'`, `INSERT INTO bulk VALUES ('${key}', NULL)`],
  'an extra row': (key) => [`INSERT INTO bulk VALUES ('${key}+', NULL)`, `DELETE FROM bulk WHERE k = '${key}+'`],
};

const hide = (device, sql) => device.db.exec(`BEGIN; ${sql}; DELETE FROM _tidemark_log; COMMIT`);

async function wrongCheckpoint(world, device, [dice]) {
  const { owner } = world;
  const isBehind = ({ version }) => version < world.version;
  if (world.isBroken || [owner, device].some(isBehind)) return;
  if (!((await syncWell(world, owner)) && (await syncWell(world, device)))) return;
  const key = world.token();
  device.db.exec(`INSERT INTO bulk VALUES ('${key}', NULL)`);
  if (!(await syncWell(world, device))) return;

  const fault = dice.pick(Object.keys(FAULTS));
  const [spoil, mend] = FAULTS[fault](key);
  hide(device, spoil);
  const { seq } = await device.store.checkpoint();
  hide(device, mend);
  world.log(device, `checkpoint at ${seq} with ${fault}, and the retention passes`);
  world.count('wrong checkpoint');

  const { horizon } = world;
  world.nowMs += RETENTION_MS + 1000;
  const { upkeep } = await owner.store.sync();
  world.check(owner);
  assert.equal(upkeep?.kind, 'bad-checkpoint', 'a wrong checkpoint has passed');
  assert.match(upkeep.message, /the table bulk/);
  assert.equal(world.horizon, horizon, 'the horizon has moved to a wrong checkpoint');
}

export const WRONG_CHECKPOINTS = { wrongCheckpoint: { weight: 2, run: wrongCheckpoint } };
