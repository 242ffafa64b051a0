// A checkpoint is copied in slices while the application goes on.
import { globSync } from 'node:fs';
import { describe, expect, test, vi } from 'vitest';
import { converge, DRIVERS, dump, useCluster } from '../support/cluster.ts';

const cluster = useCluster();

const numbers = (count) => `WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ${count})`;

/** Every kind of order that a table can be stored in. */
const TABLES = `
  CREATE TABLE numbered(id INTEGER PRIMARY KEY, v);
  CREATE TABLE keyless(rowid, v);
  CREATE TABLE folded(k TEXT COLLATE NOCASE PRIMARY KEY DESC) WITHOUT ROWID;
  CREATE TABLE paired(a, b, PRIMARY KEY (b COLLATE RTRIM, a DESC)) WITHOUT ROWID;
  CREATE TABLE mixed(k PRIMARY KEY) WITHOUT ROWID;
  CREATE TABLE raw(k TEXT PRIMARY KEY) WITHOUT ROWID;`;
const ROWS = `
  ${numbers(300)} INSERT INTO numbered SELECT (i - 150) * 60000000000000001, i FROM n;
  ${numbers(300)} INSERT INTO keyless SELECT i % 2, i % 3 FROM n;
  ${numbers(300)} INSERT INTO folded SELECT iif(i % 2, 'a', 'A') || i FROM n;
  ${numbers(300)} INSERT INTO paired SELECT i, (i % 7) || substr('  ', i % 3) FROM n;
  ${numbers(300)} INSERT INTO mixed SELECT CASE i % 4 WHEN 0 THEN i WHEN 1 THEN i + 0.5 WHEN 2 THEN 't' || i ELSE randomblob(8) END FROM n;
  ${numbers(300)} INSERT INTO raw SELECT CAST(x'ff' AS TEXT) || i FROM n;`;

const hasScratch = ({ path }) => globSync(`${path}-tidemark-*`).length > 0;

/** Runs `work` with a clock by which every slice is overdue, and calls `between` at each turn of the event loop. */
async function interleaved(work, between) {
  let nowMs = performance.now();
  const clock = vi.spyOn(performance, 'now').mockImplementation(() => (nowMs += 10));
  let turn = setImmediate(function next() {
    between();
    turn = setImmediate(next);
  });
  try {
    return await work();
  } finally {
    clearImmediate(turn);
    clock.mockRestore();
  }
}

describe.each(Object.keys(DRIVERS))('on %s', (driver) => {
  test('the first checkpoint and a later one hold each row once, whatever order its table has', async () => {
    const [a, b] = await cluster.start(TABLES + ROWS, { driver });
    expect(dump(b.db)).toEqual(dump(a.db));
    const [c] = await cluster.start(TABLES, { driver, size: 1 });
    c.exec(ROWS);
    await c.store.checkpoint();
    const d = await cluster.join(c);
    expect(dump(d.db)).toEqual(dump(c.db));
    expect(d.rows('SELECT * FROM _tidemark_history')).toEqual(c.rows('SELECT * FROM _tidemark_history'));
  });

  test('UTF-16 keys that no string can hold are each copied once', async () => {
    const a = cluster.peer({ driver });
    a.exec(`PRAGMA encoding = 'UTF-16le'; CREATE TABLE torn(k TEXT PRIMARY KEY) WITHOUT ROWID;
      ${numbers(5000)} INSERT INTO torn SELECT CAST(x'dcdc' AS TEXT) || i FROM n`);
    const b = await cluster.join(await cluster.create(a));
    expect(dump(b.db)).toEqual(dump(a.db));
  });

  test('a checkpoint holds the rows of its start, though the file is emptied, altered and vacuumed meanwhile', async () => {
    const [a] = await cluster.start(TABLES + ROWS, { driver, size: 1 });
    a.exec('DELETE FROM numbered WHERE v % 2');
    const before = dump(a.db);
    let upheavals = 0;
    await interleaved(
      () => a.store.checkpoint(),
      () => {
        if (hasScratch(a) && upheavals++ === 0) a.exec('DELETE FROM folded; DROP TABLE mixed; VACUUM');
      },
    );
    expect(upheavals).toBeGreaterThan(20);
    expect(dump((await cluster.join(a)).db)).toEqual(before);
  });

  test('an abort or a close stops the cut, and leaves nothing behind', async () => {
    const a = cluster.peer({ driver });
    a.exec(TABLES + ROWS);
    const stop = new AbortController();
    const creating = interleaved(
      () => cluster.create(a, { signal: stop.signal }),
      () => hasScratch(a) && stop.abort(),
    );
    await expect(creating).rejects.toMatchObject({ kind: 'aborted' });
    expect(a.rows("SELECT name FROM sqlite_master WHERE name GLOB '_tidemark_*'")).toEqual([]);
    await cluster.create(a);
    const cutting = interleaved(
      () => a.store.checkpoint(),
      () => hasScratch(a) && a.store.close(),
    );
    await expect(cutting).rejects.toMatchObject({ kind: 'aborted' });
    await a.store.close();
    expect(hasScratch(a)).toBe(false);
    expect(a.rows('PRAGMA wal_checkpoint(TRUNCATE)')).toEqual([[0, 0, 0]]);
  });

  test('what the application writes while a checkpoint is cut counts once', async () => {
    const a = cluster.peer({ driver });
    a.exec(`CREATE TABLE stock(id INTEGER PRIMARY KEY, qty INT); CREATE TABLE sale(note);
      ${numbers(100)} INSERT INTO stock SELECT i, 0 FROM n`);
    let sales = 0;
    const sell = () => {
      if (sales === 400) return;
      sales++;
      a.exec("BEGIN; UPDATE stock SET qty = qty - 1 WHERE id IN (1, 100); INSERT INTO sale VALUES ('sold'); COMMIT");
    };
    const isCutting = () => a.rows("SELECT 1 FROM sqlite_master WHERE name = '_tidemark_store'").length > 0;
    await interleaved(
      () => cluster.create(a, { counters: ['stock.qty'] }),
      () => isCutting() && sell(),
    );
    expect(sales).toBeGreaterThan(20);
    const b = await cluster.join(a);
    await converge([a, b]);
    expect(b.rows('SELECT min(qty), sum(qty), (SELECT count(*) FROM sale) FROM stock')).toEqual([
      [-sales, -2 * sales, sales],
    ]);
  });
});
