// Runs on copies of Chinook and Sakila, if they are in ../shared/data beside the repository.
import { execFile } from 'node:child_process';
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { describe, expect, test } from 'vitest';
import { converge, useCluster } from '../support/cluster.ts';
import { hasPython, hasShell, python, shell } from './programs.ts';

const DATA = join(import.meta.dirname, '../../../shared/data');
/** TIDEMARK_TEST_SEEDS=20 tries more. */
const SEEDS = Array.from({ length: Number(process.env.TIDEMARK_TEST_SEEDS ?? 1) }, (_, i) => i + 1);

describe.skipIf(!existsSync(DATA) || !hasPython || !hasShell)('real databases', { timeout: 240_000 }, () => {
  const cluster = useCluster();

  async function replicasOf(name, size, extra = '') {
    const owner = cluster.peer();
    await owner.close();
    writeFileSync(owner.path, readFileSync(join(DATA, `${name}.sqlite`)));
    owner.connect();
    owner.exec(extra);
    const peers = [await cluster.create(owner)];
    while (peers.length < size) peers.push(await cluster.join(owner, cluster.peer({ driver: 'better-sqlite3' })));
    return peers;
  }

  test.each([
    ['chinook', 'Track', 'TrackId', 'Composer', 'Bytes', 'Genre', 'GenreId, Name'],
    ['sakila', 'film', 'film_id', 'description', 'length', 'country', 'country_id, country'],
  ])(
    '%s, edited by Python and the shell, ends the same on both sides',
    async (name, table, id, text, number, small, pair) => {
      const [a, b] = await replicasOf(
        name,
        2,
        "CREATE TABLE word(w TEXT COLLATE NOCASE PRIMARY KEY); INSERT INTO word VALUES ('abc')",
      );
      const [smallId, smallName] = pair.split(', ');
      python(
        a,
        `values = [2**63 - 1, -2**63, float('inf'), float('-inf'), b'', bytes(range(250)) * 20000, 'a\\0b', 0.1]
for row, value in enumerate(values, 1): db.execute('UPDATE ${table} SET ${text} = ?, ${number} = ? WHERE ${id} = ?', (value, None if row == 6 else value, row))
db.execute("REPLACE INTO ${small}(${pair}) VALUES (1, 'replaced')")
db.execute("INSERT INTO ${small}(${pair}) VALUES (500, 'new')")
db.execute('UPDATE ${small} SET ${smallId} = 501 WHERE ${smallId} = 500')`,
      );
      shell(
        b,
        `UPDATE word SET w = 'ABC'; UPDATE ${table} SET ${number} = 9007199254740993, ${text} = x'' WHERE ${id} = 20;
       UPDATE ${small} SET ${smallId} = 600 WHERE ${smallId} = 3;
       INSERT INTO ${small}(${pair}) VALUES (2, 'upserted'), (700, 'added') ON CONFLICT DO UPDATE SET ${smallName} = excluded.${smallName}`,
      );
      await converge([a, b]);
      expect(a.store.conflicts()).toEqual([]);
      expect(b.rows(`SELECT quote(${number}) FROM ${table} WHERE ${id} IN (1, 2, 5, 20)`).flat()).toEqual([
        '9223372036854775807',
        '-9223372036854775808',
        "X''",
        '9007199254740993',
      ]);
      expect(b.rows(`SELECT ${number} FROM ${table} WHERE ${id} IN (3, 4)`).flat()).toEqual([Infinity, -Infinity]);
      expect(b.rows(`SELECT octet_length(${text}) FROM ${table} WHERE ${id} IN (6, 7)`).flat()).toEqual([5_000_000, 3]);
      expect(a.rows('SELECT w FROM word')).toEqual([['ABC']]);
      expect(
        a
          .rows(
            `SELECT ${smallId} FROM ${small} WHERE ${smallId} > 400 OR ${smallName} IN ('replaced', 'upserted') ORDER BY 1`,
          )
          .flat(),
      ).toEqual([1, 2, 501, 600, 700]);
    },
  );

  test("Sakila's timestamps are the writer's on both sides", async () => {
    const [a, b] = await replicasOf('sakila', 2);
    // The writer's triggers run on a clock that is unlike the receiver's.
    python(
      a,
      `db.create_function('datetime', 1, lambda _: '1999-12-31 23:59:59')
db.execute("UPDATE actor SET first_name = 'EDITED' WHERE actor_id = 1")
db.execute("INSERT INTO actor VALUES (NULL, 'NEW', 'ACTOR', 'unset')")`,
    );
    await a.sync();
    await b.sync();
    for (const peer of [a, b])
      expect(peer.rows("SELECT actor_id FROM actor WHERE last_update = '1999-12-31 23:59:59'").flat()).toEqual([
        1, 201,
      ]);
  });

  test('two offline invoices in Chinook get the same numbers, and both stay, each with its own lines', async () => {
    const [a, b] = await replicasOf('chinook', 2);
    const bill = (peer, customer) =>
      python(
        peer,
        `invoice = db.execute("INSERT INTO Invoice(CustomerId, InvoiceDate, Total) VALUES (${customer}, '2030-01-01', 0)").lastrowid
for n in (1, 2): db.execute('INSERT INTO InvoiceLine VALUES (NULL, ?, ${customer}, 0.99, ?)', (invoice, n))`,
      );
    const NEW = `SELECT InvoiceId, CustomerId, Total, group_concat(TrackId) FROM Invoice JOIN InvoiceLine USING (InvoiceId)
      WHERE InvoiceId > 412 GROUP BY 1`;
    bill(a, 1);
    bill(b, 2);
    expect([a, b].map((peer) => peer.rows(NEW)[0][0])).toEqual([413, 413]);
    await a.sync();
    // A paused push leaves the pull to go on alone.
    b.skewMs = 3_600_000;
    await b.store.sync();
    const moved = b.store.renumbered('Invoice', 413);
    shell(
      b,
      `UPDATE Invoice SET Total = 3 WHERE InvoiceId = ${moved}; INSERT INTO InvoiceLine VALUES (NULL, ${moved}, 2, 0.99, 1)`,
    );
    bill(a, 3);
    b.skewMs = 0;
    await converge([a, b]);
    expect(a.rows(NEW)).toEqual([
      [413, 1, 0, '1,1'],
      [414, 3, 0, '3,3'],
      [415, 2, 3, '2,2,2'],
    ]);
    expect(a.store.conflicts()).toEqual([]);
  });

  describe.each(['chinook', 'sakila'])('three replicas of %s', (name) => {
    test.each(SEEDS)('converge under random concurrent edits from other processes, seed %i', async (seed) => {
      const peers = await replicasOf(name, 3);
      const script = join(import.meta.dirname, 'random-edits.py');
      for (let round = 0; round < 4; round++) {
        await Promise.all(
          peers.map(({ path }, i) => promisify(execFile)('python3', [script, path, `${seed}.${round}.${i}`, '40'])),
        );
        // One pushes and pulls, one only pulls, and one stays away.
        const [first, second] = [0, 1].map((i) => peers[(seed + round + i) % 3]);
        await first.sync();
        second.skewMs = 3_600_000;
        expect((await second.store.sync()).pull, 'a paused replica pulls').toMatchObject({ status: 'done' });
        second.skewMs = 0;
        for (const peer of [first, second]) expect(peer.rows('PRAGMA foreign_key_check')).toEqual([]);
      }
      await converge(peers);
      expect(peers[0].store.conflicts().length).toBeGreaterThan(0);
      expect(peers[0].rows('PRAGMA foreign_key_check')).toEqual([]);
      for (const peer of peers) expect(peer.rows('PRAGMA integrity_check')).toEqual([['ok']]);
    });
  });
});
