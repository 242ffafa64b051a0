// A migration moves values, and the replica whose run is void has writes that the first run had not seen.
import { decode } from '@msgpack/msgpack';
import { describe, expect, test } from 'vitest';
import { readEnrolled, readMembers } from '../../client/replica/state.ts';
import { Connection } from '../../client/sqlite/connection.ts';
import { openStore } from '../../client/stream/index.ts';

import { lost, migrate, mishapsOn, NOTES, useMemoryCluster } from './support.ts';

const cluster = useMemoryCluster();
const mishaps = mishapsOn(cluster);

const SCHEMA = `${NOTES}; CREATE TABLE user(id INTEGER PRIMARY KEY, name TEXT, phone TEXT, spare TEXT);
  CREATE TABLE contact(id INTEGER PRIMARY KEY, user_id INT REFERENCES user, number TEXT);
  INSERT INTO user(name, phone) VALUES ('ann', '111'), ('cy', NULL), ('eve', '555'), ('fay', NULL)`;
const FILLED = 'FROM user WHERE phone NOT NULL';
const CLEAR = 'UPDATE user SET phone = NULL';
const USER_ID = 'user_id INT NOT NULL REFERENCES user';
const CHILDREN = 'SELECT name, number FROM phone LEFT JOIN user ON user.id = user_id';

const toChild = (columns, more = {}, number = 'phone') =>
  `CREATE TABLE phone(${columns}, number TEXT);
   INSERT INTO phone(${['user_id', 'number', ...Object.keys(more)]}) SELECT ${['id', number, ...Object.values(more)]} ${FILLED}`;
const KEEP = toChild(`id INTEGER PRIMARY KEY, ${USER_ID}`);
const RANDOM = 'hex(randomblob(16))';

/** Each with the query for where the numbers are afterwards. */
const MOVES = {
  'a new table': [`${KEEP}; ${CLEAR}`, CHILDREN],
  'a new unique column': [
    'ALTER TABLE user ADD mobile TEXT; UPDATE user SET mobile = phone, phone = NULL; CREATE UNIQUE INDEX m ON user(mobile)',
    'SELECT name, mobile FROM user WHERE mobile NOT NULL',
  ],
  'a new table that the row refers to': [
    `CREATE TABLE phone(id INTEGER PRIMARY KEY, number TEXT); ALTER TABLE user ADD phone_id REFERENCES phone;
     INSERT INTO phone(number) SELECT phone ${FILLED};
     UPDATE user SET phone_id = (SELECT id FROM phone WHERE number = user.phone), phone = NULL`,
    'SELECT name, number FROM phone LEFT JOIN user ON phone_id = phone.id',
  ],
  'an old column': ['UPDATE user SET spare = phone, phone = NULL', 'SELECT name, spare FROM user WHERE spare NOT NULL'],
  'an old table': [
    `INSERT INTO contact(user_id, number) SELECT id, phone ${FILLED}; ${CLEAR}`,
    'SELECT name, number FROM contact LEFT JOIN user ON user.id = user_id',
  ],
  'a table without a key': [`${toChild(USER_ID)}; ${CLEAR}`, CHILDREN],
  "a table under the row's key": [`${toChild('user_id INTEGER PRIMARY KEY REFERENCES user')}; ${CLEAR}`, CHILDREN],
  'a table with random keys': [`${toChild(`id TEXT PRIMARY KEY, ${USER_ID}`, { id: RANDOM })}; ${CLEAR}`, CHILDREN],
  'a table with random values': [
    `${toChild(`id INTEGER PRIMARY KEY, ${USER_ID}, salt`, { salt: 'random()' })}; ${CLEAR}`,
    CHILDREN,
  ],
};
const ARCHIVE = `CREATE TABLE archive(id INTEGER PRIMARY KEY, name TEXT, phone TEXT);
  INSERT INTO archive SELECT id, name, phone ${FILLED}; DELETE ${FILLED}`;
const WRITES = "INSERT INTO user(name, phone) VALUES ('bob', '222'); UPDATE user SET phone = '333' WHERE name = 'cy'";
const ALL = ['ann 111', 'bob 222', 'cy 333', 'eve 555'];

const listed = (peer, sql) =>
  peer
    .rows(sql)
    .map((row) => row.join(' '))
    .sort();

const ORDERS = ['unsent', 'pushed first', 'pushed after the migration', ...Object.keys(mishaps)];

/** `b` writes, `a` migrates without having seen that, and `b` migrates. */
async function play(order, steps, { ours = WRITES, theirs = '', then = '', later = '', options = {} } = {}) {
  const [a, b] = await cluster.start(SCHEMA, { counters: ['note.hits'] });
  await mishaps[order]?.(a, b);
  a.exec(theirs);
  b.exec(ours);
  if (order === 'pushed first') await b.sync();
  await migrate(a, steps, options);
  a.exec(later);
  await a.sync();
  if (order === 'pushed after the migration') await b.store.sync();
  for (let i = 1; i <= [steps].flat().length; i++) await migrate(b, [steps].flat().slice(0, i), options);
  b.exec(then);
  await cluster.settle([b, a]);
  expect(a.rows('PRAGMA foreign_key_check')).toEqual([]);
  return [a, b];
}

describe.each(ORDERS)('writes of a file that %s', (order) => {
  const isForgotten = order === 'was away past the retention';

  const moves = Object.entries(MOVES);

  describe.each(order === 'unsent' || order === 'was restored from a backup' ? moves : moves.slice(0, 3))(
    'go with a move to %s',
    (_, [sql, where]) => {
      test('once', async () => {
        const [a] = await play(order, sql);
        expect([listed(a, where), a.rows(`SELECT id ${FILLED}`), lost(a)]).toEqual([ALL, [], []]);
      });

      test("beside the other replica's own", async () => {
        const theirs =
          "INSERT INTO user(name, phone) VALUES ('dan', '444'); UPDATE user SET phone = '666' WHERE id = 4";
        const [a] = await play(order, sql, { theirs });
        expect([listed(a, where), lost(a)]).toEqual([[...ALL, 'dan 444', 'fay 666'].sort(), []]);
      });

      test('and an unrelated write changes nothing', async () => {
        const [a] = await play(order, sql, { ours: "UPDATE user SET name = 'ANN' WHERE id = 1" });
        expect([listed(a, where), lost(a)]).toEqual([['ANN 111', 'eve 555'], []]);
      });

      test('in the place of the value that they replaced', async () => {
        const [a] = await play(order, sql, { ours: "UPDATE user SET phone = '999' WHERE id = 1" });
        // With the history gone, the edit itself is a conflict.
        if (isForgotten) expect(lost(a)).toMatchObject([{ phone: '999' }]);
        else expect([listed(a, where), lost(a)]).toEqual([['ann 999', 'eve 555'], []]);
      });
    },
  );

  test('are archived and deleted', async () => {
    const [a] = await play(order, ARCHIVE);
    const rows = [listed(a, 'SELECT name, phone FROM archive'), listed(a, 'SELECT name FROM user')];
    // Past the retention, another replica may have edited the row that would be deleted.
    if (isForgotten) expect(rows).toEqual([ALL.toSpliced(2, 1), ['cy', 'fay']]);
    else expect(rows).toEqual([ALL, ['fay']]);
    expect(lost(a)).toEqual([]);
  });

  test('are listed when their column is dropped, and moved if the run is in the stream', async () => {
    const [a] = await play(order, `${KEEP}; ALTER TABLE user DROP phone`);
    expect(
      lost(a)
        .flatMap((values) => values.phone ?? [])
        .sort(),
    ).toEqual(['222', '333']);
    expect(listed(a, CHILDREN)).toEqual(order in mishaps ? ['ann 111', 'eve 555'] : ALL);
  });

  test('count when the tool converts them', async () => {
    const [a] = await play(order, `${toChild(`id INTEGER PRIMARY KEY, ${USER_ID}`, {}, 'phone + 1')}; ${CLEAR}`);
    if (isForgotten) await a.store.retry(a.store.conflicts()[0].id);
    expect([listed(a, CHILDREN), lost(a)]).toEqual([['ann 112', 'bob 223', 'cy 334', 'eve 556'], []]);
  });

  test('count in a table without a foreign key, by their values', async () => {
    const [a] = await play(order, `${toChild('id INTEGER PRIMARY KEY, user_id INT')}; ${CLEAR}`);
    expect([listed(a, CHILDREN), lost(a)]).toEqual([ALL, []]);
  });

  test.each([
    [
      'rows that nothing ties to them',
      `${toChild('id INTEGER PRIMARY KEY, user_id INT', {}, 'phone + 1')}; ${CLEAR}`,
      'SELECT number FROM phone',
      ['112', '223', '334', '556'],
    ],
    [
      'another row',
      `UPDATE note SET mood = (SELECT group_concat(phone, ' ' ORDER BY phone) FROM user) WHERE id = 1; ${CLEAR}`,
      'SELECT mood FROM note WHERE id = 1',
      ['111 222 333 555'],
    ],
  ])('are one conflict when they go to %s', async (_, sql, where, expected) => {
    const [a, b] = await play(order, sql);
    expect(a.store.conflicts()).toMatchObject([{ kind: 'set-aside' }]);
    await a.store.retry(a.store.conflicts()[0].id);
    await cluster.settle([a, b]);
    expect([listed(b, where), lost(b)]).toEqual([expected, []]);
  });

  test('are found under their new numbers by what the file writes next', async () => {
    const then = `UPDATE phone SET number = number || 'x' WHERE user_id IN (2, 3); DELETE FROM phone WHERE number = '222'`;
    const [a] = await play(order, `${KEEP}; ${CLEAR}`, { then });
    expect([listed(a, CHILDREN), lost(a)]).toEqual([['ann 111', 'cy 333x', 'eve 555x'], []]);
  });

  test("get the backfill of the file's next run", async () => {
    const [a] = await play(order, [`${KEEP}; ${CLEAR}`, "UPDATE phone SET number = '+' || number"]);
    expect([listed(a, CHILDREN), lost(a)]).toEqual([ALL.map((row) => row.replace(' ', ' +')), []]);
  });

  test('bring back nothing that the other replica has changed or deleted', async () => {
    const [a] = await play(order, `${KEEP}; ${CLEAR}`, {
      ours: `${WRITES}; UPDATE user SET name = upper(name) WHERE id IN (1, 3)`,
      theirs: 'UPDATE user SET phone = NULL WHERE id = 1',
      later: 'DELETE FROM phone WHERE user_id = 3',
    });
    expect([listed(a, CHILDREN), lost(a)]).toEqual([['bob 222', 'cy 333'], []]);
  });

  test('leave random values as they are, with no conflict', async () => {
    const sql = `${toChild(`id INTEGER PRIMARY KEY, ${USER_ID}, salt`, { salt: 'random()' })}; ${CLEAR};
      CREATE TABLE secret(id INTEGER PRIMARY KEY, value); INSERT INTO secret(value) VALUES (random());
      ALTER TABLE user ADD uuid; UPDATE user SET uuid = ${RANDOM}, name = upper(name); CREATE UNIQUE INDEX u ON user(uuid)`;
    const later = `UPDATE note SET mood = (SELECT uuid || salt || value FROM user, phone, secret WHERE user.id = 1 AND user_id = 1)`;
    const ours = isForgotten ? WRITES : `${WRITES}; UPDATE user SET name = 'anne' WHERE id = 1`;
    const [a] = await play(order, sql, { ours, later });
    const same = 'SELECT 1 FROM user, phone, secret, note WHERE note.id = 1 AND mood = uuid || salt || value';
    expect([a.rows(same), a.rows('SELECT count(*) FROM phone, secret'), lost(a)]).toEqual([[[1]], [[4]], []]);
  });

  test.each(moves.slice(2, 3))('go to %s in a run of several parts', async (_, [sql, where]) => {
    const ours = `WITH RECURSIVE n(i) AS (SELECT 1000 UNION ALL SELECT i + 1 FROM n WHERE i < 2199)
      INSERT INTO user(name, phone) SELECT i, i FROM n; ${WRITES}`;
    const [a] = await play(order, sql, { ours });
    const many = Array.from({ length: 1200 }, (_, i) => `${1000 + i} ${1000 + i}`);
    expect([listed(a, where), lost(a)]).toEqual([[...many, ...ALL], []]);
  });
});

test.each(
  Object.keys(mishaps).flatMap((mishap) =>
    Object.keys(MOVES)
      .slice(0, 3)
      .map((move) => [mishap, move]),
  ),
)('a file that %s moves its writes to %s when it migrates first', async (mishap, move) => {
  const [sql, where] = MOVES[move];
  const [a, b] = await cluster.start(SCHEMA, { counters: ['note.hits'] });
  await mishaps[mishap](a, b);
  b.exec(WRITES);
  for (const peer of [b, a]) await migrate(peer, sql);
  await cluster.settle([b, a]);
  expect([listed(a, where), lost(a)]).toEqual([ALL, []]);
});

test.each(Object.keys(MOVES).slice(0, 3))("an external tool's move to %s counts", async (move) => {
  const [a] = await play('unsent', MOVES[move][0], { options: { external: true } });
  expect([listed(a, MOVES[move][1]), lost(a)]).toEqual([ALL, []]);
});

test.each(ORDERS)('a value in a row without a key moves, for a file that %s', async (order) => {
  const [a, b] = await cluster.start(`${NOTES}; CREATE TABLE log(at, what); INSERT INTO log VALUES (1, 'old')`, {
    counters: ['note.hits'],
  });
  await mishaps[order]?.(a, b);
  b.exec("INSERT INTO log VALUES (2, 'mine')");
  if (order === 'pushed first') await b.sync();
  for (const peer of [a, b]) {
    await migrate(peer, 'CREATE TABLE text(what); INSERT INTO text SELECT what FROM log; UPDATE log SET what = NULL');
    await peer.sync();
  }
  await cluster.settle([a, b]);
  expect([listed(a, 'SELECT * FROM text'), listed(a, 'SELECT * FROM log'), lost(a)]).toEqual([
    ['mine', 'old'],
    ['1 ', '2 '],
    [],
  ]);
});

test('a moved value that breaks a unique index is a conflict, and stays where it was', async () => {
  const [a] = await play('unsent', MOVES['a new unique column'][0], {
    theirs: "INSERT INTO user(name, phone) VALUES ('dan', '333')",
  });
  expect(a.store.conflicts()).toMatchObject([{ kind: 'set-aside' }]);
  expect(listed(a, `SELECT name, phone ${FILLED}`)).toEqual(['bob 222', 'cy 333']);
});

test.each([
  ['overwrites a column at random', 'UPDATE user SET name = random()'],
  [
    'converts a value beside a random one',
    'ALTER TABLE user ADD salt; UPDATE user SET phone = phone + 1, salt = random()',
  ],
  [
    'converts a value, and gives other rows random ones',
    'UPDATE user SET phone = phone + 1; UPDATE note SET mood = random()',
  ],
])('a run that %s is no conflict', async (_, sql) => {
  const [a] = await play('unsent', sql, { ours: "INSERT INTO user(name, phone) VALUES ('bob', '222')" });
  expect([a.rows('SELECT count(*) FROM user'), lost(a)]).toEqual([[[5]], []]);
});

test("a retry adds a row that nothing ties to a write, and leaves the other replica's alone", async () => {
  const [a] = await play('unsent', `${toChild('id INTEGER PRIMARY KEY, user_id INT', {}, 'phone + 1')}; ${CLEAR}`, {
    ours: "UPDATE user SET phone = '333' WHERE id = 2",
    theirs: "UPDATE user SET phone = '666' WHERE id = 4",
  });
  await a.store.retry(a.store.conflicts()[0].id);
  expect([listed(a, CHILDREN), lost(a)]).toEqual([['ann 112', 'cy 334', 'eve 556', 'fay 667'], []]);
});

test('a flag that may have become a row is a conflict if another replica has edited its row too', async () => {
  const sql = `CREATE TABLE role(${USER_ID}, name); INSERT INTO role SELECT id, 'admin' FROM user WHERE spare;
    ALTER TABLE user ADD version; UPDATE user SET spare = NULL, version = 1`;
  const [a] = await play('unsent', sql, {
    ours: 'UPDATE user SET spare = 1 WHERE id = 1',
    theirs: "UPDATE user SET name = 'anne' WHERE id = 1",
  });
  await a.store.retry(a.store.conflicts()[0].id);
  expect(listed(a, 'SELECT * FROM role')).toEqual(['1 admin']);
});

test('a parent that the store has is shared, also if it has a random value', async () => {
  const sql = `CREATE TABLE kind(id INTEGER PRIMARY KEY, name, salt); ALTER TABLE user ADD kind_id REFERENCES kind;
    INSERT INTO kind(name, salt) SELECT phone, random() ${FILLED} GROUP BY phone;
    UPDATE user SET kind_id = (SELECT id FROM kind WHERE name = phone), phone = NULL`;
  const [a] = await play('unsent', sql, { ours: `${WRITES}; INSERT INTO user(name, phone) VALUES ('gus', '555')` });
  const where = 'SELECT user.name, kind.name AS kind FROM kind LEFT JOIN user ON kind_id = kind.id';
  expect([listed(a, where), a.rows('SELECT count(*) FROM kind'), lost(a)]).toEqual([[...ALL, 'gus 555'], [[4]], []]);
});

test.each([
  ['moves a value', WRITES, `${KEEP}; ${CLEAR}`, 4],
  ['only fills a new column', WRITES, 'ALTER TABLE user ADD size; UPDATE user SET size = length(name)', 4],
  ['moves a value, on a replica that has never written', '', MOVES['an old column'][0], 3],
  ['numbers the rows of a new table', '', KEEP, 4],
])('a migration that %s has the lowest version that will do', async (_, writes, sql, version) => {
  const [, b] = await cluster.start(SCHEMA);
  b.exec(writes);
  await migrate(b, sql);
  const db = new Connection(b.db, b.path);
  const member = await openStore({ ...b.options, ...readEnrolled(db), membership: readMembers(db) });
  const [[bytes]] = b.rows('SELECT bytes FROM _tidemark_outbox ORDER BY replicaSeq DESC');
  expect(decode(member.unpack(bytes).plaintext)[0]).toBe(version);
});

/** Whole numbers below `bound`, the same for each seed. */
function diceOf(seed) {
  let state = seed * 2654435761;
  return (bound) => {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
    return Math.floor((state / 2 ** 32) * bound);
  };
}

test.each(Array.from({ length: 18 }, (_, seed) => seed))(
  'three replicas end as if the migration had seen all their writes: seed %i',
  async (seed) => {
    const roll = diceOf(seed + 1);
    const [sql, where] = Object.values(MOVES)[seed % Object.keys(MOVES).length];
    const peers = await cluster.start(SCHEMA, { size: 3 });
    const expected = new Map([
      ['ann', '111'],
      ['eve', '555'],
    ]);
    // Each edits other rows, so that no write loses a race.
    const owned = [['ann'], ['cy', 'eve'], ['fay']];
    for (let step = 0; step < 8; step++) {
      const [i, phone] = [roll(3), `700${step}`];
      const action = roll(5);
      if (action === 0) await peers[i].sync();
      else if (action < 3) owned[i].push(`new${step}`);
      if (action === 0) continue;
      const name = action < 3 ? `new${step}` : owned[i][roll(owned[i].length)];
      if (action < 3) peers[i].exec(`INSERT INTO user(name) VALUES ('${name}')`);
      peers[i].exec(`UPDATE user SET phone = '${phone}' WHERE name = '${name}'`);
      expected.set(name, phone);
    }
    const order = peers
      .map((peer) => [roll(100), peer])
      .sort(([x], [y]) => x - y)
      .map(([, peer]) => peer);
    for (const peer of order) {
      await migrate(peer, sql);
      if (roll(2)) await peer.sync();
    }
    await cluster.settle(order);
    const rows = Array.from(expected, (row) => row.join(' ')).sort();
    expect([listed(peers[0], where), lost(peers[0])]).toEqual([rows, []]);
  },
);
