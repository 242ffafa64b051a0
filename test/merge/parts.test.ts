// A large transaction is read one part at a time, and each part's memory is freed. Blobs are views of that memory.
import { describe, expect, test } from 'vitest';
import { DRIVERS, dump, useCluster } from '../support/cluster.ts';

const cluster = useCluster();

const ROWS = 60;
const SCHEMA = `CREATE TABLE album(k BLOB PRIMARY KEY); INSERT INTO album VALUES (x'01'), (x'02');
  CREATE TABLE photo(id INTEGER PRIMARY KEY, k BLOB UNIQUE, album BLOB REFERENCES album, bytes BLOB);
  CREATE TABLE visit(album BLOB REFERENCES album, bytes BLOB)`;
const ROW_NUMBERS = `WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ${ROWS})`;
const FILL = `${ROW_NUMBERS} INSERT INTO photo(k, album, bytes) SELECT randomblob(16), x'01', randomblob(50000) FROM n`;
const photos = (peer) => peer.rows("SELECT hex(k), hex(bytes) FROM photo WHERE k <> x'ff' ORDER BY k");

/** Comparing conflicts of this size value by value takes seconds. */
async function settle(...peers) {
  for (const peer of [...peers, ...peers]) await peer.sync();
  expect(dump(peers[0].db)).toEqual(dump(peers[1].db));
}

describe.each(Object.keys(DRIVERS))('on %s, a transaction in parts', (driver) => {
  test('keeps its blobs when it is rewound and renumbered, also across a restart', async () => {
    const [a, b] = await cluster.start(SCHEMA, { driver });
    a.exec("INSERT INTO photo VALUES (NULL, x'ff', x'02', NULL)");
    await a.sync();
    b.exec(FILL);
    const written = photos(b);
    // Its clock keeps it from pushing, so the transaction is replayed and stays unsent.
    b.skewMs = 3_600_000;
    expect((await b.store.sync()).pull.transactions).toBe(1);
    expect(photos(b)).toEqual(written);
    await b.reopen();
    b.skewMs = 0;
    await settle(b, a);
    expect([photos(a), a.store.conflicts(), (await b.store.verify()).count]).toEqual([written, [], 0]);
  });

  test('that replaces blobs gets the old ones back when it is set aside', async () => {
    const [a, b] = await cluster.start(`${SCHEMA}; ${FILL}`, { driver });
    const before = photos(b);
    a.exec("INSERT INTO photo VALUES (NULL, x'ff', x'02', NULL)");
    await a.sync();
    b.exec(`BEGIN; UPDATE photo SET bytes = randomblob(50000); UPDATE photo SET k = x'ff' WHERE id = ${ROWS}; COMMIT`);
    await settle(b, a);
    expect(photos(b)).toEqual(before);
    const [{ changes }, ...others] = a.store.conflicts();
    expect([new Set(changes.map(({ lost }) => lost.bytes?.length)), others]).toEqual([new Set([50000]), []]);
  });

  test.each([
    [
      'its first part names a row that is gone',
      "DELETE FROM album WHERE k = x'02'",
      "INSERT INTO photo(album) VALUES (x'02')",
    ],
    ['a row without a key does', "DELETE FROM album WHERE k = x'02'", "INSERT INTO visit VALUES (x'02', x'00')"],
    [
      'its first part removes a row that is named',
      "INSERT INTO photo(album) VALUES (x'02')",
      "DELETE FROM album WHERE k = x'02'",
    ],
  ])('is set aside whole if %s', async (_, theirs, first) => {
    const [a, b] = await cluster.start(SCHEMA, { driver });
    a.exec(theirs);
    await a.sync();
    const expected = dump(a.db);
    b.exec(`BEGIN; ${first}; ${FILL}; COMMIT`);
    await settle(b, a);
    expect([dump(b.db), b.store.conflicts().map(({ changes }) => changes.length)]).toEqual([expected, [ROWS + 1]]);
  });
});
