// One replica names the settings for what a migration adds, and another leaves them out.
import { describe, expect, test } from 'vitest';
import { converge } from '../support/cluster.ts';
import { lost, migrate, mishapsOn, useMemoryCluster } from './support.ts';

const cluster = useMemoryCluster();
const mishaps = mishapsOn(cluster);

/** Each takes `a` through its migration with the settings, and `b` through its own without, and leaves the rest to sync. */
const ORDERS = {
  async 'hears first'(a, b, runA, runB) {
    await runA();
    await a.sync();
    await b.store.sync();
    await runB();
  },
  async 'migrates unaware and arrives second'(a, _, runA, runB) {
    await runB();
    await runA();
    await a.sync();
  },
  async 'arrives first'(a, b, runA, runB) {
    await runA();
    await runB();
    await b.sync();
    await a.sync();
  },
  async 'arrives first and is heard'(a, b, runA, runB) {
    await runB();
    await b.sync();
    await a.store.sync();
    await runA();
  },
  ...Object.fromEntries(
    Object.entries(mishaps).map(([name, mishap]) => [
      name,
      async (a, b, runA, runB) => {
        await mishap(a, b);
        await runB();
        await runA();
        await a.sync();
      },
    ]),
  ),
};
const TOOLS = {
  'only adds': (peer, sql, options) => migrate(peer, sql, options),
  'drops a column too': (peer, sql, options) => migrate(peer, `${sql}; ALTER TABLE note DROP mood`, options),
  'is external and keeps no journal': (peer, sql, options) =>
    peer.store.migrate(() => peer.outside(sql), { ...options, external: true }),
};

describe.each(Object.keys(ORDERS).flatMap((order) => Object.keys(TOOLS).map((tool) => [order, tool])))(
  'a replica without the settings %s, and the tool %s',
  (order, tool) => {
    async function run(sql, settings, write = (_peer, _name) => {}) {
      const [a, b] = await cluster.notes();
      const runner = (peer, name, options) => async () => {
        await TOOLS[tool](peer, sql, options);
        write(peer, name);
      };
      await ORDERS[order](a, b, runner(a, 'a', settings), runner(b, 'b', {}));
      return [a, b];
    }

    test('a counter counts on both, and its backfill once', async () => {
      const sql = 'ALTER TABLE note ADD n INT DEFAULT 100; UPDATE note SET n = n + 5, hits = hits + 10';
      const [a, b] = await run(sql, { counters: ['note.n'] });
      await converge([a, b]);
      for (const peer of [a, b]) peer.exec('UPDATE note SET n = n + 1 WHERE id = 1');
      await cluster.settle([a, b]);
      expect(b.rows('SELECT n, hits FROM note')).toEqual([
        [107, 10],
        [105, 10],
      ]);
      expect(lost(a)).toEqual([]);
    });

    test('each keeps its own values in a local column and a local table', async () => {
      const sql = `ALTER TABLE note ADD draft TEXT; UPDATE note SET draft = hex(randomblob(4)) WHERE id < 3;
        CREATE TABLE cache(k TEXT PRIMARY KEY)`;
      const local = ['note.draft', 'cache'];
      const [a, b] = await run(sql, { local }, (peer, name) =>
        peer.exec(`BEGIN; UPDATE note SET draft = '${name}', hits = hits + 1 WHERE id < 3; INSERT INTO cache VALUES ('${name}');
          INSERT INTO note(text, draft) VALUES ('${name}', '${name}'); COMMIT`),
      );
      await converge([a, b], { except: local });
      b.exec("INSERT INTO cache VALUES ('later')");
      const joiner = await cluster.settle([b, a], { except: local });
      const own = (peer) => peer.rows('SELECT text, draft, hits FROM note ORDER BY text');
      const rows = (name) => [
        ['a', name === 'a' ? 'a' : null, 0],
        ['b', name === 'b' ? 'b' : null, 0],
        ['one', name, 2],
        ['two', name, 2],
      ];
      expect(own(b)).toEqual(rows('b'));
      expect(b.rows('SELECT k FROM cache').flat()).toEqual(['b', 'later']);
      // What a file has taken while the column still synced is its own to keep.
      if (order !== 'arrives first and is heard') expect(own(a)).toEqual(rows('a'));
      expect(a.rows('SELECT k FROM cache').flat()).toEqual(['a']);
      const held = joiner.rows("SELECT name FROM pragma_table_info('note') WHERE name = 'draft'").length;
      if (held) expect(joiner.rows('SELECT draft FROM note WHERE draft NOT NULL')).toEqual([]);
      expect(lost(a)).toEqual([]);
    });

    test('a reference follows a renumbering on both', async () => {
      const [a, b] = await run('ALTER TABLE note ADD parent INT', { references: { 'note.parent': 'note' } });
      await converge([a, b]);
      for (const [peer, name] of [
        [a, 'a'],
        [b, 'b'],
      ])
        peer.exec(`INSERT INTO note(text) VALUES ('${name}');
          INSERT INTO note(text, parent) VALUES ('${name}', last_insert_rowid())`);
      await cluster.settle([a, b]);
      expect(a.rows('SELECT c.text, p.text AS parent FROM note c JOIN note p ON p.id = c.parent ORDER BY 1')).toEqual([
        ['a', 'a'],
        ['b', 'b'],
      ]);
    });
  },
);

test('a longer run without the settings keeps them, also through a later rename', async () => {
  const [a, b] = await cluster.notes();
  const steps = [
    'ALTER TABLE note ADD n INT DEFAULT 0',
    'ALTER TABLE note DROP mood',
    'ALTER TABLE note RENAME n TO m',
  ];
  await migrate(a, steps.slice(0, 1), { counters: ['note.n'] });
  await a.sync();
  await migrate(b, steps.slice(0, 2));
  await migrate(b, steps);
  await b.sync();
  await migrate(a, steps);
  await converge([a, b]);
  for (const peer of [a, b]) peer.exec('UPDATE note SET m = m + 1');
  await cluster.settle([a, b]);
  expect(a.rows('SELECT m FROM note').flat()).toEqual([2, 2]);
});

test.each([
  ['first', [false, true, true]],
  ['second', [true, false, true]],
  ['last', [true, true, false]],
])('a backfill counts once through three ever longer runs, if the %s leaves the counter out', async (_, named) => {
  const peers = await cluster.notes({ size: 3 });
  const steps = [
    'ALTER TABLE note ADD n INT DEFAULT 100; UPDATE note SET n = n + 5',
    ...Array(2).fill('UPDATE note SET n = n + 10'),
  ];
  for (const [i, peer] of peers.entries()) {
    await migrate(peer, steps.slice(0, i + 1), { counters: named[i] ? ['note.n'] : [] });
    await peer.sync();
  }
  for (const peer of peers) await migrate(peer, steps);
  await cluster.settle(peers);
  expect(peers[0].rows('SELECT n FROM note').flat()).toEqual([125, 125]);
  expect(lost(peers[0])).toEqual([]);
});

test('a migration that the store is past still brings its settings', async () => {
  const [a, b] = await cluster.notes();
  const steps = ['ALTER TABLE note ADD n INT DEFAULT 0', 'ALTER TABLE note ADD size INT'];
  await migrate(b, steps);
  await b.sync();
  await migrate(a, steps.slice(0, 1), { counters: ['note.n'] });
  for (const peer of [a, b]) await peer.sync();
  for (const peer of [a, b]) peer.exec('UPDATE note SET n = n + 1');
  await converge([a, b], { except: ['note.size'] });
  expect(a.rows('SELECT n FROM note').flat()).toEqual([2, 2]);
});

test('settings that one replica gives for old columns reach the others with no migration of theirs', async () => {
  const [a, b] = await cluster.start(
    'CREATE TABLE s(id INTEGER PRIMARY KEY, n INT, mine); INSERT INTO s VALUES (1, 0, 0)',
  );
  await a.store.migrate(() => {}, { counters: ['s.n'], local: ['s.mine'] });
  b.exec('UPDATE s SET mine = 1');
  await converge([a, b], { except: ['s.mine'] });
  for (const peer of [a, b]) peer.exec('UPDATE s SET n = n + 1');
  await cluster.settle([a, b], { except: ['s.mine'] });
  expect([a, b].flatMap((peer) => peer.rows('SELECT n, mine FROM s'))).toEqual([
    [2, 0],
    [2, 1],
  ]);
  expect(lost(a)).toEqual([]);
});

test('a store that has lost a counter by the rules of earlier releases gets it back', async () => {
  const [a, b] = await cluster.notes();
  // Before a migration has brought settings, one whose author has none takes them away.
  b.exec("UPDATE _tidemark_store SET definition = json_set(definition, '$.settings.counters', json('[]'))");
  b.exec("UPDATE _tidemark_store SET store = json_set(store, '$.settings.counters', json('[]'))");
  await b.reopen();
  await migrate(b, 'SELECT 1');
  await b.sync();
  await converge([a, b]);
  await migrate(a, 'SELECT 1');
  for (const peer of [a, b]) peer.exec('UPDATE note SET hits = hits + 1');
  await cluster.settle([a, b]);
  expect(b.rows('SELECT hits FROM note').flat()).toEqual([2, 2]);
});
