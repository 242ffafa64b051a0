// Each case is written by the application's handle and by another program, and must leave a receiver with the rows
// that the same statements leave in a database that Tidemark has never touched.
import { describe, expect, test } from 'vitest';
import { DRIVERS, dump, useCluster } from '../support/cluster.ts';
import { SCHEMA, TRAPS } from './traps.ts';

const cluster = useCluster();

describe.each([
  ['node:sqlite', 'exec'],
  ['better-sqlite3', 'exec'],
  ['node:sqlite', 'outside'],
])('on %s, by %s', (driver, how) => {
  test.each(['one at a time', 'all before one sync'])('every trap is captured: %s', async (pace) => {
    const [a, b] = await cluster.start(SCHEMA, { driver });
    const plain = DRIVERS[driver](':memory:');
    plain.exec(SCHEMA);
    const traps = Object.entries(TRAPS);
    for (const [i, [name, sql]] of traps.entries()) {
      plain.exec(sql);
      expect(() => a[how](sql), name).not.toThrow();
      if (pace !== 'one at a time' && i < traps.length - 1) continue;
      await a.sync();
      await b.sync();
      expect(dump(a.db), name).toEqual(dump(plain));
      expect(dump(b.db), name).toEqual(dump(plain));
    }
    expect(b.store.conflicts()).toEqual([]);
  });
});

describe.each(Object.keys(DRIVERS))('on %s', (driver) => {
  test("the application's results, errors and pragmas stay the same", async () => {
    const pragmas =
      'PRAGMA foreign_keys = ON; PRAGMA recursive_triggers = ON; PRAGMA trusted_schema = OFF; PRAGMA busy_timeout = 77; PRAGMA synchronous = 1;';
    const [a] = await cluster.start(pragmas + SCHEMA, { driver, size: 1 });
    const plain = DRIVERS[driver](':memory:');
    plain.exec(pragmas + SCHEMA);
    const outcome = (db, sql) => {
      try {
        const statement = db.prepare(sql);
        return /^(PRAGMA|SELECT)|RETURNING/.test(sql) ? statement.all() : statement.run();
      } catch ({ message, code, errcode }) {
        return { message, code, errcode };
      }
    };
    for (const sql of [
      "INSERT INTO user(mail) VALUES ('r1'), ('r2')",
      'SELECT changes(), last_insert_rowid()',
      "INSERT OR IGNORE INTO user(mail) VALUES ('r1')",
      "REPLACE INTO user(mail) VALUES ('r1')",
      "UPDATE user SET name = 'all'",
      "UPDATE user SET name = 'all'",
      "INSERT INTO user(mail) VALUES ('r3') RETURNING id",
      "INSERT INTO tag VALUES ('w', 1)",
      "INSERT INTO user(mail) VALUES ('r2')",
      "INSERT OR FAIL INTO user(mail) VALUES ('r4'), ('r2')",
      "INSERT INTO user(id) VALUES ('text')",
      'INSERT INTO post(author) VALUES (12345)',
      "INSERT INTO doc(body) VALUES ('not json')",
      "UPDATE doc SET body = '{'",
      "INSERT INTO exact(n) VALUES ('x')",
      "INSERT INTO user(mail) VALUES ('r5')",
      'DELETE FROM user',
      'DELETE FROM loose',
      ...['foreign_keys', 'recursive_triggers', 'trusted_schema', 'busy_timeout', 'synchronous', 'user_version'].map(
        (name) => `PRAGMA ${name}`,
      ),
      'PRAGMA table_info(user)',
    ]) {
      expect(outcome(a.db, sql), sql).toEqual(outcome(plain, sql));
      await a.sync();
    }
  });
});

test.each([0, 1, 2])(
  'a large transaction is not parted between a nested update and its insert, offset %i',
  async (offset) => {
    const [a, b] = await cluster.start('CREATE TABLE t(id INTEGER PRIMARY KEY, touched); CREATE TABLE other(v)');
    a.exec(`CREATE TEMP TRIGGER early AFTER INSERT ON t BEGIN UPDATE t SET touched = 1 WHERE id = NEW.id; END;
    BEGIN; ${'INSERT INTO other VALUES (0);'.repeat(offset)}
    WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 7000) INSERT INTO t SELECT NULL, 0 FROM n; COMMIT`);
    expect((await a.sync()).push.segments).toBeGreaterThan(1);
    await b.sync();
    expect(b.rows('SELECT count(*), sum(touched) FROM t')).toEqual([[7000, 7000]]);
  },
);
