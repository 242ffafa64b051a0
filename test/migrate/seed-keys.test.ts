// A tool must be able to run on a file that has synced since another replica ran it.
import { describe, expect, test } from 'vitest';
import { join } from '../../client/index.ts';
import { DRIVERS } from '../support/cluster.ts';
import { lost, migrate, mishapsOn, NOTES, pending, useMemoryCluster } from './support.ts';

const cluster = useMemoryCluster();
const SCHEMA = `${NOTES}; CREATE TABLE setting(name TEXT PRIMARY KEY, value); CREATE TABLE log(what);
  CREATE TABLE category(id INTEGER PRIMARY KEY, name UNIQUE, share INT CHECK (share <= 100));
  CREATE TABLE task(id INTEGER PRIMARY KEY, category INT REFERENCES category ON DELETE CASCADE);
  INSERT INTO category VALUES (1, 'Old', 1); INSERT INTO setting VALUES ('font', '{"face": "serif"}')`;
const SEED = "INSERT INTO category VALUES (7, 'Inbox', 0)";
const CONVERT = "UPDATE setting SET value = json_extract(value, '$.face')";
const ADD = 'ALTER TABLE note ADD size INT';
const FILL = 'UPDATE note SET size = length(text)';
const OTHER = 'CREATE TABLE other(x)';
/** Each fails when it runs a second time. */
const STEPS = {
  'an integer key': SEED,
  'a text key': "INSERT INTO setting VALUES ('theme', 'dark')",
  'a fixed UUID': "INSERT INTO setting VALUES ('00000000-0000-4000-8000-000000000001', 'x')",
  'a unique value': "INSERT INTO category(name) VALUES ('Inbox'); INSERT INTO task VALUES (1, last_insert_rowid())",
  'a CHECK': 'UPDATE category SET share = share * 100',
  'a conversion': CONVERT,
};

const start = (options = {}) => cluster.start(SCHEMA, { counters: ['note.hits'], ...options });
const pulls = async (peer) => (await peer.store.sync()).pull.kind ?? 'on';
const TABLES = ['setting', 'category', 'task', 'log'];
const contents = (peer) => TABLES.map((table) => peer.rows(`SELECT * FROM ${table} ORDER BY 1`));

/** `b` upgrades. Both then hold what `a` held, with no conflict. */
async function expectUpgrade([a, b], steps, options = {}) {
  const held = contents(a);
  await migrate(b, steps, options);
  await cluster.settle([b, a]);
  expect([contents(b), lost(b)]).toEqual([held, []]);
}

test.each(Object.keys(STEPS))('a replica waits, and pushes, before a migration with %s', async (kind) => {
  const [a, b] = await start();
  await migrate(a, STEPS[kind]);
  await a.sync();
  b.exec("INSERT INTO log VALUES ('meanwhile')");
  const { push, pull } = await b.store.sync();
  expect([push.status, pull.kind]).toEqual(['done', 'schema-ahead']);
  expect(pull.message).toMatch(/category|setting/);
  await a.sync();
  expect(a.rows('SELECT * FROM log')).toEqual([['meanwhile']]);
  await expectUpgrade([a, b], STEPS[kind]);
});

test.each(Object.keys(DRIVERS).flatMap((driver) => [false, true].map((external) => [driver, external])))(
  "on %s, external: %s, a seed's edits and children are kept, and values in the new form",
  async (driver, external) => {
    const [a, b] = await start({ driver });
    const step = `${CONVERT}; ${SEED}`;
    await migrate(a, step, { external });
    a.exec(`UPDATE category SET name = 'In' WHERE id = 7; INSERT INTO task VALUES (1, 7);
      INSERT INTO setting VALUES ('title', 'no JSON')`);
    for (const peer of [a, b]) await peer.store.sync();
    await expectUpgrade([a, b], step, { external });
  },
);

test.each([
  ['converts no value twice', ['UPDATE category SET share = share * 10', OTHER], 'SELECT share FROM category', 10],
  [
    'meets no second copy of a seed',
    ["INSERT INTO log VALUES ('x')", 'CREATE UNIQUE INDEX once ON log(what)'],
    'SELECT count(*) FROM log',
    1,
  ],
])('a longer run %s', async (_, steps, query, value) => {
  const [a, b] = await start();
  await migrate(a, steps[0]);
  for (const peer of [a, b]) await peer.store.sync();
  for (const peer of [b, a]) await migrate(peer, steps);
  await cluster.settle([b, a]);
  expect(a.rows(query)).toEqual([[value]]);
});

test("a void run's conversion of its own row reaches no file that has yet to migrate", async () => {
  const [a, b, c] = await start({ size: 3 });
  a.exec('DELETE FROM setting');
  await migrate(a, CONVERT);
  for (const peer of [a, b, c]) await peer.sync();
  b.exec(`INSERT INTO setting VALUES ('title', '{"face": "bold"}')`);
  await migrate(b, CONVERT);
  await b.sync();
  expect(await pulls(c)).toBe('schema-ahead');
  await migrate(c, CONVERT);
  await cluster.settle([c, b, a]);
  expect(a.rows('SELECT value FROM setting')).toEqual([['bold']]);
});

test('a tool without a journal is known to have run by what it adds', async () => {
  const [a, b] = await start();
  const run = (peer) => peer.store.migrate(() => peer.exec(`${ADD}; ${SEED}`));
  await run(a);
  await a.sync();
  expect(await pulls(b)).toBe('schema-ahead');
  await run(b);
  await expectUpgrade([a, b], []);
});

describe('a file that catches up from a checkpoint', () => {
  const mishaps = {
    ...mishapsOn(cluster),
    async 'follows a reseed'(a) {
      await a.store.reseed({ apiKey: cluster.relay.apiKey });
    },
  };
  const overtake = async (mishap, step) => {
    const [a, b] = await start();
    if (mishap.includes('restored')) await mishaps[mishap](a, b);
    await migrate(a, step);
    if (!mishap.includes('reseed')) await a.sync();
    if (!mishap.includes('restored')) await mishaps[mishap](a, b);
    await a.sync();
    return [a, b];
  };

  test.each(Object.keys(mishaps))('waits before a seed if it %s', async (mishap) => {
    const [a, b] = await overtake(mishap, SEED);
    b.exec("UPDATE note SET mood = 'unsent' WHERE id = 1");
    expect(await pulls(b)).toBe('schema-ahead');
    await expectUpgrade([a, b], SEED);
    expect(a.rows('SELECT mood FROM note WHERE id = 1')).toEqual([['unsent']]);
  });

  test.each(Object.keys(mishaps))('goes past a filled column and a seeded table if it %s', async (mishap) => {
    const step = `${ADD}; ${FILL}; ${OTHER}; INSERT INTO other VALUES (1)`;
    const [a, b] = await overtake(mishap, step);
    expect(await pulls(b)).toBe('on');
    await expectUpgrade([a, b], step);
  });

  test('takes no seed from a repair', async () => {
    const [a, b] = await start();
    await migrate(a, SEED);
    for (const peer of [a, b]) await peer.store.sync();
    await expect(b.store.verify({ repair: true })).rejects.toMatchObject({ kind: 'schema-ahead' });
    await expectUpgrade([a, b], SEED);
  });

  test('joins with data once its tool has run, on the same invite', async () => {
    const [a] = await start({ size: 1 });
    await migrate(a, [ADD, SEED]);
    await a.sync();
    const [b, invite] = [cluster.peer(), await a.store.invite()];
    b.exec(`${SCHEMA}; ${pending(b, ADD)}`);
    await expect(join(b.db, invite, b.options)).rejects.toMatchObject({ kind: 'schema-ahead' });
    b.store = await join(b.db, invite, { ...b.options, migrate: () => b.exec(pending(b, [ADD, SEED])) });
    await expectUpgrade([a, b], [ADD, SEED]);
  });
});

describe.each(['first', 'second'])('a file that is one migration behind, and was %s to arrive', (order) => {
  /** `a` runs both steps at once, and `b` only the first. Each has a write that the other's tool does not see. */
  const stagger = async (steps) => {
    const [a, b] = await start();
    for (const peer of [a, b]) peer.exec("INSERT INTO note(text) VALUES ('unseen')");
    await migrate(a, steps);
    await migrate(b, steps[0]);
    for (const peer of order === 'first' ? [b, a] : [a, b, a]) await peer.store.sync();
    return [a, b];
  };

  test.each([
    [ADD, SEED],
    [ADD, CONVERT],
    [SEED, STEPS['a text key']],
    ["INSERT INTO setting VALUES ('size', '[12]')", "UPDATE setting SET value = value ->> 0 WHERE name = 'size'"],
    ['CREATE TABLE tag(name TEXT PRIMARY KEY)', "INSERT INTO tag VALUES ('x')"],
    [
      'ALTER TABLE category ADD look; UPDATE category SET look = json_array(name)',
      'UPDATE category SET look = look ->> 0',
    ],
  ])('waits after %s before %s', async (...steps) => {
    const [a, b] = await stagger(steps);
    expect(await pulls(b)).toBe('schema-ahead');
    await expectUpgrade([a, b], steps);
  });

  test.each([SEED, CONVERT, `${ADD}; ${FILL}`])('goes on if only its own %s wrote rows', async (step) => {
    const [a, b] = await stagger([step, OTHER]);
    a.exec(
      "INSERT INTO log VALUES ('later'); UPDATE category SET name = upper(name); UPDATE setting SET value = 'mono'",
    );
    for (const peer of [a, b]) await peer.sync();
    expect(contents(b)).toEqual(contents(a));
    await expectUpgrade([a, b], [step, OTHER]);
  });
});

test('a file that has migrated waits before the seed of a later run', async () => {
  const [a, b] = await start();
  for (const steps of [[ADD], [ADD, SEED]]) await migrate(a, steps);
  await a.sync();
  await migrate(b, ADD);
  expect(await pulls(b)).toBe('schema-ahead');
  await expectUpgrade([a, b], [ADD, SEED]);
});

test('a file goes on after its tool has run outside migrate, even if the seed is gone again', async () => {
  const [a, b] = await start();
  const step = STEPS['a text key'];
  await migrate(a, step);
  await a.sync();
  expect(await pulls(b)).toBe('schema-ahead');
  b.outside(pending(b, step));
  b.exec('DELETE FROM setting');
  a.exec("INSERT INTO log VALUES ('later')");
  await cluster.settle([b, a]);
  expect(b.rows('SELECT * FROM log')).toEqual([['later']]);
});

test.each(['migrate', 'sync'])(
  'a file that is behind goes on once %s finds that its tool has run outside',
  async (call) => {
    const [a, b] = await start();
    const steps = [ADD, STEPS['a text key']];
    await migrate(a, steps);
    await a.sync();
    await migrate(b, ADD);
    expect(await pulls(b)).toBe('schema-ahead');
    b.outside(pending(b, steps));
    if (call === 'sync') await b.sync();
    await expectUpgrade([a, b], steps);
  },
);
