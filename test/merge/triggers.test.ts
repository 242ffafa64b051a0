import { describe, expect, test } from 'vitest';
import { converge, DRIVERS, useCluster } from '../support/cluster.ts';

const cluster = useCluster();
const triggersOf = (peer) =>
  peer.rows("SELECT tbl_name, sql FROM sqlite_schema WHERE type = 'trigger' ORDER BY tbl_name, rowid");

describe.each(Object.keys(DRIVERS))('on %s', (driver) => {
  test.each(['ABORT', 'ROLLBACK'])(
    'an append-only table with RAISE(%s) is rewound, and keeps its guards',
    async (action) => {
      const [a, b] = await cluster.start(
        `CREATE TABLE ledger(id INTEGER PRIMARY KEY, who, receipt UNIQUE);
       CREATE TRIGGER no_edit BEFORE UPDATE ON ledger BEGIN SELECT RAISE(${action}, 'append only'); END;
       CREATE TRIGGER no_delete BEFORE DELETE ON ledger BEGIN SELECT RAISE(${action}, 'append only'); END`,
        { driver },
      );
      const triggers = triggersOf(b);
      a.exec("INSERT INTO ledger VALUES (NULL, 'a', 1)");
      b.exec("INSERT INTO ledger VALUES (NULL, 'b', 2); INSERT INTO ledger VALUES (NULL, 'b', 1)");
      await converge([a, b]);
      expect(b.rows('SELECT * FROM ledger')).toEqual([
        [1, 'a', 1],
        [2, 'b', 2],
      ]);
      expect(triggersOf(b)).toEqual(triggers);
      expect(() => b.exec('DELETE FROM ledger')).toThrow('append only');
    },
  );

  test('what a trigger writes to synced tables happens once, with the values of its writer', async () => {
    const [a, b] = await cluster.start(
      `CREATE TABLE sale(id TEXT PRIMARY KEY, token); CREATE TABLE total(id INTEGER PRIMARY KEY, n); CREATE TABLE trail(sale);
       INSERT INTO total VALUES (1, 0);
       CREATE TRIGGER sold AFTER INSERT ON sale BEGIN
         UPDATE sale SET token = hex(randomblob(8)) WHERE id = NEW.id; UPDATE total SET n = n + 1; INSERT INTO trail VALUES (NEW.id);
       END`,
      { driver, counters: ['total.n'] },
    );
    const triggers = triggersOf(b);
    a.exec(
      `WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 1200) INSERT INTO sale(id) SELECT i FROM n`,
    );
    b.exec("INSERT INTO sale(id) VALUES ('b')");
    const [[token]] = b.rows('SELECT token FROM sale');
    await converge([a, b]);
    expect(a.rows("SELECT n, (SELECT count(*) FROM trail), token FROM total, sale WHERE sale.id = 'b'")).toEqual([
      [1201, 1201, token],
    ]);
    expect(triggersOf(b)).toEqual(triggers);
  });

  test('a guard that reads the time checks local writes only, and is named', async () => {
    const [a, b] = await cluster.start(
      `CREATE TABLE t(id INTEGER PRIMARY KEY, due);
       CREATE TRIGGER future BEFORE INSERT ON t WHEN NEW.due < julianday('now') BEGIN SELECT RAISE(ABORT, 'past'); END`,
      { driver },
    );
    for (const peer of [a, b]) peer.exec("INSERT INTO t(due) VALUES (julianday('now') + 1)");
    await converge([a, b]);
    expect(a.rows('SELECT count(*) FROM t')).toEqual([[2]]);
    expect(b.store.status().unsynced).toMatchObject([{ name: 'future' }]);
  });

  test('edits that together make an expression throw set the second aside, and sync goes on', async () => {
    const [a, b] = await cluster.start(
      `CREATE TABLE doc(id TEXT PRIMARY KEY, kind, body, title AS (iif(kind = 'json', body ->> 'title', body)) STORED);
       INSERT INTO doc VALUES ('d', 'text', '{}')`,
      { driver },
    );
    a.exec("UPDATE doc SET kind = 'json'");
    b.exec("UPDATE doc SET body = 'plain words'");
    await converge([a, b]);
    expect(b.rows('SELECT kind, body FROM doc')).toEqual([['json', '{}']]);
    expect(b.store.conflicts()).toMatchObject([
      { kind: 'set-aside', reason: expect.stringContaining('malformed JSON') },
    ]);
  });

  test("a failure in a local table stops this replica's pull, and is no verdict", async () => {
    const [a, b] = await cluster.start(
      `CREATE TABLE item(id TEXT PRIMARY KEY); CREATE TABLE new_item(id TEXT PRIMARY KEY);
       CREATE TRIGGER noted AFTER INSERT ON item BEGIN INSERT INTO new_item VALUES (NEW.id); END`,
      { driver, local: ['new_item'] },
    );
    b.exec("INSERT INTO new_item VALUES ('x')");
    a.exec("INSERT INTO item VALUES ('x')");
    await a.sync();
    expect((await b.store.sync()).pull).toMatchObject({
      kind: 'database',
      message: expect.stringContaining('new_item.id'),
    });
    b.exec('DELETE FROM new_item');
    await converge([a, b]);
    expect(b.rows('SELECT * FROM item')).toEqual([['x']]);
  });

  test('an uncontested write arrives as written, even with foreign keys and checks off', async () => {
    const [a, b] = await cluster.start(
      'CREATE TABLE p(id INTEGER PRIMARY KEY); CREATE TABLE c(id INTEGER PRIMARY KEY, p REFERENCES p, n CHECK (n > 0))',
      { driver },
    );
    a.outside('PRAGMA foreign_keys = OFF; PRAGMA ignore_check_constraints = ON; INSERT INTO c VALUES (1, 9, -1)');
    await converge([a, b]);
    expect(b.rows('SELECT * FROM c')).toEqual([[1, 9, -1]]);
  });
});
