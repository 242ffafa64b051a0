import assert from 'node:assert/strict';
import { dump } from '../../support/cluster.ts';
import { checkBalances, checkConstraints, checkSearch, linesOfAll } from '../invariants.ts';
import { checkRewrites, vanished } from './tables.ts';

/** Holds whenever the engine has written. */
export function checkStep({ schema, journal }, device) {
  const before = device.rows;
  const rows = device.look();
  assert.deepEqual(journal.strays(rows), [], 'a child has moved to another parent');
  checkConstraints(schema, device);
  // A restored file learns only from the echo that its heir has sent the same writes.
  const mayRepeat = device.position().unsent;
  for (const { name, assigned } of schema.all.filter(({ columns }) => columns.includes('tag'))) {
    const tagged = rows[name].filter(({ tag }) => tag && !journal.settledTokens.has(tag));
    // Only under a key that SQLite assigns is a row one insert for life: others merge by column, and change their keys.
    if (!assigned) continue;
    for (const { id, tag, note, mine } of tagged) {
      const was = before[name].find((row) => row.tag === tag);
      if (was && !mayRepeat) checkMove(device, name, was, { id, mine });
      assert(mayRepeat || tagged.filter((row) => row.tag === tag).length === 1, `the insert ${tag} counts twice`);
      assert(!note || note.startsWith(`${tag}/`), `the edit ${note} has landed on the row ${tag}`);
    }
  }
  checkBooks(journal, device);
}

/** Holds once every replica has migrated, and has sent and received everything. */
export async function checkRest(world) {
  const { schema, devices, owner } = world;
  const conflicts = owner.store.conflicts();
  const except = [
    ...schema.settings.local.map((name) => owner.spell(name)),
    ...schema.tables.map(({ name }) => `${name}_text`),
  ];
  for (const device of devices) {
    checkStep(world, device);
    checkSearch(schema, device);
    if (device === owner) continue;
    const other = `${device.name} has other rows than ${owner.name}`;
    assert.deepEqual(linesOfAll(schema, device.rows), linesOfAll(schema, owner.rows), other);
    assert.deepEqual(dump(device.db, { except }), dump(owner.db, { except }), other);
    assert.deepEqual(device.store.conflicts(), conflicts, `${device.name} has other conflicts than ${owner.name}`);
  }
  for (const { reason } of conflicts)
    world.count(`conflict: ${reason.replace(/\b(t\d|account|entry|no_|[0-9a-f]{16}).*/, '…')}`);
  for (const { id, seq, reason, changes } of conflicts) {
    const lost = changes.map(
      ({ table, operation, key, lost }) => `${operation} ${table} ${JSON.stringify(lost ?? key)}`,
    );
    world.log(owner, `conflict ${id} at ${seq}: ${reason} ${lost.join('; ')}`);
  }
  assert.deepEqual(vanished(world, conflicts), [], 'a write has vanished');

  checkRewrites(world);
  assert(owner.query('SELECT n FROM bonus')[0].n <= 1n, 'a backfill counts twice');
  assert.deepEqual((await devices.at(-1).store.verify()).differences, [], 'verify finds a difference');
}

function checkMove(device, table, was, { id, mine }) {
  if (was.id === id && was.mine === mine) return;
  // Where the file cannot tell that the store's row is its own, its own is a conflict.
  if (device.store.conflicts().some(({ changes }) => changes.some(({ lost }) => lost?.tag === was.tag))) return;
  assert.equal(mine, was.mine, `the row ${was.tag} has lost its local value`);
  if (was.id === id) return;
  const moves = device.store.renumberings().filter((move) => [table, device.spell(table)].includes(move.table));
  const told = moves.some(({ from }) => from === Number(was.id)) && moves.some(({ to }) => to === Number(id));
  assert(told, `the row ${was.tag} has moved, and the application was not told`);
}

/** A booking that is whole in the rows or whole in one conflict leaves the books balanced. */
function checkBooks(journal, device) {
  const isBank = (table) => table === 'account' || table === 'entry';
  const isHalf = ({ changes }) => new Set(changes.map(({ table }) => table).filter(isBank)).size === 1;
  try {
    checkBalances(device.rows);
  } catch (error) {
    if (![...device.store.conflicts(), ...journal.settledConflicts].some(isHalf)) throw error;
  }
}
