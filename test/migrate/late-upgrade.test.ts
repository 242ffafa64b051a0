// A replica goes on writing on its old release while the store has several migrations.
import { expect, test } from 'vitest';
import { lost, migrate, useMemoryCluster } from './support.ts';

const cluster = useMemoryCluster();

const WARES = `CREATE TABLE ware(k TEXT PRIMARY KEY, price INT, stock INT DEFAULT 0);
  INSERT INTO ware VALUES ('edited', 1, 0), ('untouched', 2, 0)`;
const FIRST = 'ALTER TABLE ware RENAME price TO cents; UPDATE ware SET cents = cents * 100, stock = stock + 1';

test.each([
  ['adds a column', 'ALTER TABLE ware ADD size INT', 0, 1],
  ['changes the same values', 'UPDATE ware SET cents = cents + 5, stock = stock + 10', 5, 11],
])(
  'its writes get the first backfill, though a later migration that %s has seen them',
  async (_, second, more, stock) => {
    const [a, b] = await cluster.start(WARES, { counters: ['ware.stock'] });
    await migrate(a, FIRST);
    await a.sync();
    b.exec("INSERT INTO ware VALUES ('new', 3, 0); UPDATE ware SET price = 4 WHERE k = 'edited'");
    await b.store.sync();
    await a.sync();
    await migrate(a, [FIRST, second]);
    await a.sync();
    await migrate(b, [FIRST, second]);
    await cluster.settle([a, b]);
    expect([a.rows('SELECT cents, stock FROM ware ORDER BY k'), lost(a)]).toEqual([
      [400, 300, 200].map((cents) => [cents + more, stock]),
      [],
    ]);
  },
);

test('its new row gets the backfill of an added column, though it has synced past two additive migrations', async () => {
  const [a, b] = await cluster.start(WARES);
  const steps = ['ALTER TABLE ware ADD code; UPDATE ware SET code = upper(k)', 'ALTER TABLE ware ADD size INT'];
  await migrate(a, steps[0]);
  await a.sync();
  await b.sync();
  b.exec("INSERT INTO ware VALUES ('new', 3, 0)");
  for (const peer of [b, a]) await peer.sync();
  await migrate(a, steps);
  for (const peer of [a, b]) await peer.sync();
  await migrate(b, steps);
  await cluster.settle([a, b]);
  expect([a.rows('SELECT code FROM ware ORDER BY k').flat(), lost(a)]).toEqual([['EDITED', 'NEW', 'UNTOUCHED'], []]);
});

test('a value of its own is moved, though a later migration has seen it', async () => {
  const [a, b] = await cluster.start(`CREATE TABLE user(id INTEGER PRIMARY KEY, name, phone);
    INSERT INTO user VALUES (1, 'ann', '111'), (2, 'cy', NULL)`);
  const steps = [
    `CREATE TABLE phone(id INTEGER PRIMARY KEY, user_id REFERENCES user, number);
     INSERT INTO phone(user_id, number) SELECT id, phone FROM user WHERE phone NOT NULL; UPDATE user SET phone = NULL`,
    'ALTER TABLE user ADD size INT',
  ];
  await migrate(a, steps[0]);
  await a.sync();
  b.exec("INSERT INTO user(name, phone) VALUES ('bob', '222'); UPDATE user SET phone = '333' WHERE id = 2");
  await b.store.sync();
  await a.sync();
  await migrate(a, steps);
  await a.sync();
  await migrate(b, steps);
  await cluster.settle([a, b]);
  const listed = a.rows('SELECT name, number FROM phone JOIN user ON user.id = user_id ORDER BY name');
  expect([listed.map((row) => row.join(' ')), lost(a)]).toEqual([['ann 111', 'bob 222', 'cy 333'], []]);
});
