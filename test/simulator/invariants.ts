import assert from 'node:assert/strict';
import { Model, textOf } from './model.ts';
import { SEATS } from './schema.ts';

const linesOf = (rows) => rows.map(({ table, values }) => `${table.name} ${textOf(table.columns, values)}`).sort();
const listed = ({ all }, rows) => all.flatMap((table) => rows[table.name].map((values) => ({ table, values })));

export const linesOfAll = (schema, rows) => linesOf(listed(schema, rows));

export function checkConstraints(schema, device) {
  const { rows } = device;
  // SQLite itself keeps unique indexes. The engine can switch the other constraints off.
  const orphans = schema.tables.some(({ parent }) => parent) ? device.query('PRAGMA foreign_key_check') : [];
  assert.deepEqual(orphans, [], 'a foreign key is broken');
  for (const { name, check, guard } of schema.tables) {
    assert(guard !== 'seats' || rows[name].length <= SEATS, `the guard of ${name} is broken`);
    for (const { a, b } of rows[name]) assert(!check || Number(a) + Number(b) < 4, `the CHECK of ${name} is broken`);
  }
  for (const { k, n } of rows.account ?? []) assert(n >= 0n, `account ${k} is overdrawn`);
}

export function checkBalances(rows) {
  for (const { k, n } of rows.account ?? []) {
    const sum = rows.entry.reduce((total, { account, amount }) => (account === k ? total + amount : total), 0n);
    assert.equal(n, sum, `the counter of account ${k} is not the sum of its entries`);
  }
}

export function checkSearch(schema, device) {
  for (const { name } of schema.tables.filter(({ search }) => search)) {
    device.db.exec(`INSERT INTO ${name}_text(${name}_text, rank) VALUES ('integrity-check', 1)`);
  }
}

/** Holds whenever the engine has written. `before` is the device's rows from before the engine worked on them. */
export function checkMerge({ schema, journal }, device, before) {
  const rows = device.look();
  checkConstraints(schema, device);
  assert.deepEqual(journal.strays(rows), [], 'a child has moved to another parent');
  for (const { name, assigned } of schema.tables) {
    for (const { id, tag, note, mine } of rows[name]) {
      assert(!assigned || note.startsWith(`${tag}/`), `the edit ${note} has landed on the row ${tag}`);
      assert(!mine || mine.startsWith(device.name), `the local value ${mine} has left its device`);
      const was = assigned && !journal.settledTokens.has(tag) && before[name].find((row) => row.tag === tag);
      if (was) assert.equal(mine, was.mine, `the row ${tag} has lost its local value`);
      if (was && was.id !== id) {
        const moves = device.store.renumberings().filter(({ table }) => table === name);
        const told = moves.some(({ from }) => from === Number(was.id)) && moves.some(({ to }) => to === Number(id));
        assert(told, `the row ${tag} has moved, and the application was not told`);
      }
    }
  }
  checkBalances(rows);
}

/** A transaction that was set aside shows its row numbers as far as they are known, so those are left out. */
function summarise({ all }, { id, kind, device, changes }) {
  const show = (name, values) => {
    const { columns, numbers } = all.find((table) => table.name === name);
    const shown = columns.filter((column) => column in (values ?? {}) && !(kind === 'set-aside' && numbers[column]));
    return values ? shown.map((column) => `${column}=${values[column]}`).join(' ') : 'nothing';
  };
  const parts = changes.map(
    ({ table, lost, kept }) =>
      `${table} lost ${show(table, lost)}${kind === 'set-aside' ? '' : ` kept ${show(table, kept)}`}`,
  );
  return `${id} ${kind} by ${device}: ${parts.join('; ')}`;
}

/** Holds once every replica has sent and received everything. */
export function checkRest(world, constraints) {
  const { schema, journal, devices } = world;
  const [first] = devices;
  const failed = new Set(first.query('SELECT id FROM _tidemark_conflict').map(({ id }) => id));
  const count = (outcome) => world.count(outcome);
  const model = new Model(schema, world.firstRows, { constraints, wasSetAside: (id) => failed.has(id), count });
  const stream = world.readStream();
  for (const { name, seq, rows } of journal.sightings.toSorted((a, b) => a.seq - b.seq)) {
    while (stream[0]?.seq <= seq) model.take(stream.shift());
    assert.deepEqual(linesOfAll(schema, rows), linesOf(model.rows), `${name} differs from the model at ${seq}`);
  }

  const conflicts = first.store.conflicts();
  assert.deepEqual(
    conflicts.map((conflict) => summarise(schema, conflict)),
    [...model.conflicts.values()].map((conflict) => summarise(schema, conflict)),
    'the conflicts differ from the model’s',
  );
  assert.deepEqual(journal.vanished(first.rows, conflicts), [], 'a write has vanished');
  const historyOf = (device) => device.query('SELECT * FROM _tidemark_history').map((row) => Object.values(row).join());
  for (const device of devices) {
    if (device !== first) {
      assert.deepEqual(device.store.conflicts(), conflicts, `${device.name} has other conflicts than ${first.name}`);
      // A difference here is a divergence that only waits for the right transaction.
      assert.deepEqual(historyOf(device), historyOf(first), `${device.name} has another history than ${first.name}`);
    }
    checkSearch(schema, device);
  }
}
