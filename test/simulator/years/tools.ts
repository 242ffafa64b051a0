// Migration tools that fail, or that rebuild a table and know nothing of Tidemark.
import assert from 'node:assert/strict';
import { write } from '../events.ts';
import { attempt } from '../world.ts';
import { insertInto } from '../writes.ts';
import { syncWell } from './sync.ts';

/** SQLite's own recipe. The table's indexes and the application's triggers are made again, and Tidemark's are lost. */
function rebuildSql(device, name) {
  const [table, ...others] = device.query(`SELECT sql FROM sqlite_master
    WHERE tbl_name = '${name}' AND sql NOT NULL AND name NOT GLOB '_tidemark_*' ORDER BY type != 'table', rowid`);
  return [
    table.sql.replace(/^[^(]*/, 'CREATE TABLE fresh'),
    `INSERT INTO fresh SELECT * FROM ${name}`,
    `DROP TABLE ${name}`,
    `ALTER TABLE fresh RENAME TO ${name}`,
    ...others.map(({ sql }) => sql),
  ].join('; ');
}

async function withoutForeignKeys(db, work) {
  db.exec('PRAGMA foreign_keys = OFF');
  await work();
  db.exec('PRAGMA foreign_keys = ON');
}

/** An insert, an edit and a delete, in this order so that no number is used twice. */
function writeWithoutReuse(world, device, table, dice) {
  const rows = device.rows;
  const where = () => `WHERE id = ${dice.pick(rows[table.name])?.id ?? 0}`;
  const statements = [
    insertInto(table, { dice, rows, token: world.token, device: device.name }),
    `UPDATE ${table.name} SET note = tag || '/${world.token()}' ${where()}`,
    `DELETE FROM ${table.name} ${where()}`,
  ];
  for (const sql of statements) if (attempt(device.outside, device.spell(sql))) world.log(device, sql);
  world.journal.wrote(device, rows, device.look());
}

/**
 * The table goes without capture until the next sync. If SQLite gave a deleted row's number to another meanwhile, nothing
 * could tell that from an edit. So where it may, that sync comes at once.
 */
async function rebuild(world, device, [dice, ...others]) {
  const table = dice.pick(world.habits.tables);
  const reuses = table.assigned && table.kind !== 'autoincrement';
  if (reuses && (world.isBroken || !(await syncWell(world, device)))) return;
  const sql = rebuildSql(device, device.spell(table.name));
  world.log(device, `a tool rebuilds ${table.name}`);
  world.count('table rebuilt outside');
  await withoutForeignKeys(device.outside, () => device.outside.exec(`BEGIN; ${sql}; COMMIT`));
  world.hasRebuilt = true;
  if (!reuses) return write(world, device, [dice, ...others], { outside: dice.oneIn(2) });
  writeWithoutReuse(world, device, table, dice);
  assert(await syncWell(world, device), 'a rebuilt table does not sync');
}

/** The tool throws in the middle of its transaction, after the next migration or a rebuild. */
async function failMigration(world, device, [dice, ...others]) {
  await device.store.migrate(() => {});
  // After a rebuild that has yet to sync, only that sync brings back the triggers that an external tool runs without.
  const external = dice.oneIn(2) && !['confirmed', 'interrupted'].includes(device.state().schema);
  const db = external ? device.outside : device.db;
  const next = dice.oneIn(2) && world.schema.migrations[device.version];
  const sql = next ? next.sql : rebuildSql(device, device.spell(dice.pick(world.habits.tables).name));
  const failure = new Error('The tool has failed.');
  const run = () => {
    db.exec(`BEGIN; ${sql}; UPDATE bonus SET n = n + 2`);
    // An external tool's transaction ends with its process.
    if (external) db.exec('ROLLBACK');
    throw failure;
  };
  const look = () => ({
    rows: device.look(),
    objects: device.query('SELECT name, sql FROM sqlite_master ORDER BY name'),
  });
  world.log(device, `a migration fails${external ? ', external' : ''}: ${next ? next.kind : 'rebuild'}`);
  world.count('failed migration');
  const before = look();
  await withoutForeignKeys(db, () => assert.rejects(device.store.migrate(run, { external }), failure));
  assert.deepEqual(look(), before, 'a failed migration has changed the file');
  write(world, device, [dice, ...others], { outside: dice.oneIn(2) });
}

export const TOOLS = { rebuild: { weight: 3, run: rebuild }, failMigration: { weight: 3, run: failMigration } };
