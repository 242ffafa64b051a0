import { describe, expect, test } from 'vitest';
import { converge, DRIVERS, dump, useCluster } from '../support/cluster.ts';

const cluster = useCluster();

const VALUES = [
  'NULL',
  ...['0', '1', '-1', '9007199254740993', '9223372036854775807', '-9223372036854775807 - 1'],
  ...['1.0', '0.1 + 0.2', '9e999', '-9e999', '5e-324', '1.7976931348623157e308', '9007199254740992.0'],
  ...["''", "'1'", "'abc'", "'ABC'", "'abc '", "'é😀'", 'char(65279, 97)', 'char(65533)', "'a' || char(0) || 'b'"],
  ...["CAST(x'ff80' AS TEXT)", "CAST(x'00d8' AS TEXT)", "CAST(x'eda08061' AS TEXT)", "CAST(x'61c3' AS TEXT)"],
  ...["x''", "x'00'", "x'616263'", "x'7b'"],
];
const TYPES = ['', 'INTEGER', 'REAL', 'TEXT COLLATE NOCASE', 'NUMERIC', 'BLOB COLLATE RTRIM'];
const COLUMNS = TYPES.map((_, i) => `c${i}`);
const TYPED = TYPES.map((type, i) => `c${i} ${type}`);
const each = (statement) => VALUES.map(statement).join(';\n');

describe.each(Object.keys(DRIVERS))('written on %s and read on the other driver', (driver) => {
  const other = Object.keys(DRIVERS).find((name) => name !== driver);

  describe.each(['UTF-8', 'UTF-16le', 'UTF-16be'])('in a %s file', (encoding) => {
    test('every value keeps its bytes and storage class, as data, as a key and in a row with no key', async () => {
      const fill = (offset) =>
        each(
          (value, i) => `INSERT INTO cell VALUES (${offset + i}, ${COLUMNS.map(() => value)});
            INSERT INTO loose VALUES (${COLUMNS.map(() => value)});
            INSERT OR IGNORE INTO keyed VALUES (${value}, ${offset}, 0)`,
        );
      const [a] = await cluster.start(
        `PRAGMA encoding = '${encoding}'; BEGIN; CREATE TABLE cell(id INTEGER PRIMARY KEY, ${TYPED}); CREATE TABLE loose(${TYPED});
         CREATE TABLE keyed(k, part, n, PRIMARY KEY (k, part)) WITHOUT ROWID; ${fill(0)}; COMMIT`,
        { driver, size: 1 },
      );
      const b = await cluster.join(a, cluster.peer({ driver: other }));
      expect(dump(b.db)).toEqual(dump(a.db));
      const shifted = (i) => VALUES[(i + 1) % VALUES.length];
      for (const sql of [
        fill(100),
        each((_, i) => `UPDATE cell SET ${COLUMNS.map((name) => `${name} = ${shifted(i)}`)} WHERE id = ${i}`),
        'UPDATE keyed SET n = k; DELETE FROM keyed WHERE part = 0',
        'DELETE FROM loose WHERE rowid > 100 OR rowid % 9 = 7',
        'DELETE FROM loose WHERE rowid % 7',
      ]) {
        a.exec(`BEGIN; ${sql}; COMMIT`);
        const written = dump(a.db);
        await a.sync();
        await b.sync();
        expect(dump(b.db)).toEqual(written);
        expect(dump(a.db)).toEqual(written);
      }
    });
  });

  test('a 5 MB blob arrives whole, and a later edit of its row does not send it again', async () => {
    const [a] = await cluster.start('CREATE TABLE file(id INTEGER PRIMARY KEY, name, body)', { driver, size: 1 });
    const b = await cluster.join(a, cluster.peer({ driver: other }));
    a.exec("INSERT INTO file VALUES (1, 'a', randomblob(5000000))");
    await a.sync();
    await b.sync();
    const bodyOf = (peer) => peer.rows('SELECT body FROM file')[0][0];
    expect(Buffer.compare(bodyOf(a), bodyOf(b))).toBe(0);
    a.exec("UPDATE file SET name = 'b'");
    expect(a.rows('SELECT count(*) FROM _tidemark_log WHERE v2 IS NOT NULL')).toEqual([[0]]);
  });

  test('an empty blob, alone in its segment, stays a blob through a rewind', async () => {
    const [a, b] = await cluster.start(
      "CREATE TABLE t(id TEXT PRIMARY KEY, v, u UNIQUE); INSERT INTO t VALUES ('t', x'', 0)",
      { driver },
    );
    a.exec("INSERT INTO t VALUES ('a', x'', 1)");
    b.exec('UPDATE t SET v = 5, u = 1');
    await converge([a, b]);
    expect(b.rows('SELECT quote(v) FROM t')).toEqual([["X''"], ["X''"]]);
  });
});
