// The application's releases, which reach each device in its own time.
import { attempt } from '../world.ts';

/** A row under a fixed key, on which the tool fails if the file has it already. */
const SEEDS = { backfill: "; INSERT INTO bulk VALUES ('seed', NULL)" };

export async function upgrade(world, device, version) {
  for (const { kind, sql, outside, external } of world.schema.migrations.slice(device.version, version)) {
    const how = outside ? 'outside' : 'by migrate';
    world.log(device, `migration ${how}${external && !outside ? ', external' : ''}: ${sql.replace(/\s+/g, ' ')}`);
    world.count(`migration ${how}: ${kind}`);
    if (kind === 'dropTable') world.dropped.push(device.rows.memo);
    const run = (db) => db.exec(`BEGIN; ${sql}${SEEDS[kind] ?? ''}; COMMIT`);
    if (outside) run(device.outside);
    else await device.store.migrate(() => run(external ? device.outside : device.db), { external });
    world.version = Math.max(world.version, device.version);
    world.check(device);
  }
}

async function migrate(world, device, [dice]) {
  if (world.isBroken && device === world.owner) world.count('owner migrates while the relay is broken');
  await upgrade(world, device, dice.oneIn(2) ? device.version + 1 : Math.max(world.version, 1));
}

/** Writes a column that a migration brings, drops or makes unique. */
function writeChanged(world, device, [dice]) {
  const { changed } = world.schema;
  const column = dice.pick(
    ['code', 'code', !device.has('drop') && 'spare', device.has('additive') && 'extra'].filter(Boolean),
  );
  const row = dice.pick(device.rows[changed]);
  const sql = `UPDATE ${changed} SET ${column} = '${dice.pick(['p', 'q'])}' WHERE tag = '${row?.tag}'`;
  if (attempt(device.db, device.spell(sql))) world.log(device, sql);
  device.look();
}

export const MIGRATIONS = { migrate: { weight: 10, run: migrate }, writeChanged: { weight: 6, run: writeChanged } };
