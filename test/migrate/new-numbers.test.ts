// Two runs find different rows to copy into a new table, so that one number means two rows.
import { describe, expect, test } from 'vitest';
import { lost, migrate, NOTES, useMemoryCluster } from './support.ts';

const cluster = useMemoryCluster();

const SCHEMA = `${NOTES}; CREATE TABLE user(id INTEGER PRIMARY KEY, name TEXT, phone TEXT);
  INSERT INTO user(name, phone) VALUES ('ann', NULL), ('bob', '222'), ('cy', NULL), ('dan', '444')`;
const CLEAR = 'UPDATE user SET phone = NULL';
const copy = (userId, salt = 'NULL') => `CREATE TABLE phone(id INTEGER PRIMARY KEY, ${userId}, number TEXT, salt);
  INSERT INTO phone(user_id, number, salt) SELECT id, phone, ${salt} FROM user WHERE phone NOT NULL`;
const CHILD = 'user_id REFERENCES user';
const MOVE = `${copy(CHILD)}; ${CLEAR}`;
const OWNED = 'SELECT name, number FROM phone LEFT JOIN user ON user.id = user_id';
const OTHER = 'CREATE TABLE other(x)';
const ANN = "UPDATE user SET phone = '111' WHERE id = 1";
const EVE = "INSERT INTO user(name, phone) VALUES ('eve', '555')";
const CY = "UPDATE user SET phone = '333' WHERE id = 3";

const MOVES = {
  children: [MOVE, OWNED],
  'children with random values': [`${copy(CHILD, 'random()')}; ${CLEAR}`, OWNED],
  'rows without a foreign key': [`${copy('user_id INT')}; ${CLEAR}`, OWNED],
  'rows with random values and no foreign key': [`${copy('user_id INT', 'random()')}; ${CLEAR}`, OWNED],
  parents: [
    `CREATE TABLE phone(id INTEGER PRIMARY KEY, number TEXT); ALTER TABLE user ADD phone_id REFERENCES phone;
     INSERT INTO phone(number) SELECT phone FROM user WHERE phone NOT NULL;
     UPDATE user SET phone_id = (SELECT id FROM phone WHERE number = user.phone), phone = NULL`,
    'SELECT name, number FROM phone LEFT JOIN user ON phone_id = phone.id',
  ],
};

const listed = (peer, sql) =>
  peer
    .rows(sql)
    .map((row) => row.join(' '))
    .sort();

/** `a` writes and runs `first`. `b` has seen none of that, and runs `later` along with it, or else a void run. */
async function play(first, later, { theirs = ANN, since = '', ours = '', next = '' } = {}) {
  const [a, b] = await cluster.start(SCHEMA);
  const steps = [first, later ?? []].flat();
  a.exec(theirs);
  await migrate(a, first);
  a.exec(since);
  await a.sync();
  b.exec(ours);
  for (const peer of [b, a]) await migrate(peer, steps);
  b.exec(next);
  await cluster.settle([b, a]);
  expect(a.rows('PRAGMA foreign_key_check')).toEqual([]);
  return [a, b];
}

describe.each([
  ['longer', OTHER],
  ['void', undefined],
])('a %s run', (_, later) => {
  describe.each(Object.entries(MOVES))('that makes %s', (_, [sql, where]) => {
    const next = "UPDATE phone SET number = '999' WHERE number = '222'";

    test("leaves the first run's own row, and its replica's edit follows", async () => {
      const [a] = await play(sql, later, { next });
      expect([listed(a, where), lost(a)]).toEqual([['ann 111', 'bob 999', 'dan 444'], []]);
    });

    test('adds its own row', async () => {
      const [a] = await play(sql, later, { ours: EVE, next: `${next}; UPDATE phone SET number = '5' WHERE id = 3` });
      expect([listed(a, where), lost(a)]).toEqual([['ann 111', 'bob 999', 'dan 444', 'eve 5'], []]);
    });

    test('changes nothing for an unrelated write', async () => {
      const [a] = await play(sql, later, { theirs: "UPDATE user SET name = 'BOB' WHERE id = 2", next });
      expect([listed(a, where), lost(a)]).toEqual([['BOB 999', 'dan 444'], []]);
    });
  });

  test("has its replica's deletes, children and inserts follow", async () => {
    const [a] = await play(`${MOVE}; CREATE TABLE call(phone_id REFERENCES phone)`, later, {
      next: "DELETE FROM phone WHERE id = 1; INSERT INTO call VALUES (2); INSERT INTO phone VALUES (NULL, 3, '333', 0)",
    });
    expect([listed(a, OWNED), listed(a, 'SELECT number FROM call, phone ON id = phone_id'), lost(a)]).toEqual([
      ['ann 111', 'cy 333', 'dan 444'],
      ['444'],
      [],
    ]);
  });

  test('leaves what the first replica has written since', async () => {
    const since = "UPDATE phone SET number = number || 'x'; INSERT INTO phone(user_id, number) VALUES (3, '333')";
    const [a] = await play(MOVE, later, { since, next: 'UPDATE phone SET salt = number' });
    expect([listed(a, 'SELECT user_id, number, salt FROM phone'), lost(a)]).toEqual([
      ['1 111x ', '2 222x 222', '3 333 ', '4 444x 444'],
      [],
    ]);
  });

  test('is followed when the column is dropped', async () => {
    const next = "UPDATE phone SET number = '999' WHERE user_id = 2";
    const [a] = await play(`${copy(CHILD)}; ALTER TABLE user DROP phone`, later, { next });
    expect([listed(a, OWNED), lost(a)]).toEqual([['ann 111', 'bob 999', 'dan 444'], []]);
  });

  test('is followed across parts', async () => {
    const [a, b] = await cluster.start(`${SCHEMA};
      WITH RECURSIVE n(i) AS (SELECT 1000 UNION ALL SELECT i + 1 FROM n WHERE i < 2099)
      INSERT INTO user(name, phone) SELECT i, i FROM n`);
    a.exec(ANN);
    await migrate(a, MOVE);
    await a.sync();
    for (const peer of [b, a]) await migrate(peer, [MOVE, later ?? []].flat());
    b.exec("UPDATE phone SET number = 'last' WHERE number = '2099'");
    await cluster.settle([b, a]);
    expect([listed(a, `${OWNED} WHERE name <> number`), a.rows('SELECT count(*) FROM phone'), lost(a)]).toEqual([
      ['2099 last', 'ann 111', 'bob 222', 'dan 444'],
      [[1103]],
      [],
    ]);
  });

  test.each([
    ['no write', ''],
    ['an unrelated write', "UPDATE note SET text = 'uno' WHERE id = 1; INSERT INTO note(text) VALUES ('three')"],
  ])('keeps the numbers of random seeds after %s', async (_, theirs) => {
    const sql =
      'CREATE TABLE secret(id INTEGER PRIMARY KEY, value); INSERT INTO secret VALUES (1, random()), (5, random())';
    const [a] = await play(sql, later, { theirs, next: "UPDATE secret SET value = 'mine' WHERE id = 5" });
    expect([listed(a, "SELECT id, value = 'mine' FROM secret"), lost(a)]).toEqual([['1 0', '5 1'], []]);
  });
});

describe('a longer run', () => {
  test.each(Object.entries(MOVES))('that goes on to change %s changes each its own', async (_, [sql, where]) => {
    const [a] = await play(sql, "ALTER TABLE phone ADD kind; UPDATE phone SET number = '+' || number, kind = 1", {
      ours: CY,
    });
    expect([listed(a, where), lost(a)]).toEqual([['ann +111', 'bob +222', 'cy +333', 'dan +444'], []]);
  });

  test.each([
    ["UPDATE role SET name = 'root' WHERE id = 1", ['1 root 1', '2 guest 1']],
    ['UPDATE role SET user_id = 2', ['1 admin 2', '2 guest 2']],
    [
      "UPDATE role SET name = 'x' WHERE id = 2; INSERT INTO role VALUES (7, 'new', 1)",
      ['1 admin 1', '2 x 1', '7 new 1'],
    ],
  ])('changes seeds in place: %s', async (later, expected) => {
    const sql = `CREATE TABLE role(id INTEGER PRIMARY KEY, name, ${CHILD});
      INSERT INTO role VALUES (1, 'admin', 1), (2, 'guest', 1)`;
    const [a] = await play(sql, later, { theirs: "UPDATE note SET text = 'uno'", ours: "UPDATE note SET mood = 'x'" });
    expect([listed(a, 'SELECT * FROM role'), lost(a)]).toEqual([expected, []]);
  });

  test.each(Object.entries(MOVES).filter(([name]) => !name.includes('random')))(
    'lists the one of its %s that has an edit which it lacked',
    async (_, [sql]) => {
      const [a, b] = await play(sql, OTHER, { theirs: "UPDATE user SET phone = '777' WHERE id = 2" });
      expect(lost(a)).toMatchObject([{ number: '777' }]);
      await a.store.retry(a.store.conflicts()[0].id);
      await cluster.settle([a, b]);
      expect(listed(b, 'SELECT number FROM phone')).toEqual(['222', '444', '777']);
    },
  );
});

describe('a void run has a row that the store lacks', () => {
  const theirs = `${ANN}; UPDATE user SET phone = NULL WHERE id = 2`;

  test.each(Object.entries(MOVES))('an edit of one of its %s is a conflict', async (_, [sql, where]) => {
    const [a] = await play(sql, undefined, { theirs, next: "UPDATE phone SET number = '999' WHERE number = '222'" });
    expect(listed(a, where)).toEqual(['ann 111', 'dan 444']);
    expect(lost(a)).toMatchObject([{ number: '999' }]);
  });

  test('a child of it is a conflict', async () => {
    const sql = `${MOVE}; CREATE TABLE call(phone_id REFERENCES phone, at)`;
    const [a] = await play(sql, undefined, { theirs, next: "INSERT INTO call VALUES (1, 'noon')" });
    expect(a.rows('SELECT * FROM call')).toEqual([]);
    expect(lost(a)).toMatchObject([{ at: 'noon' }]);
  });
});
