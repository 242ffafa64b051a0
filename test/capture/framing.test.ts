// Where transactions begin and end shows in a merge: a transaction that clashes is set aside whole, and alone.
import { describe, expect, test } from 'vitest';
import { ConflictError } from '../../client/index.ts';
import { converge, DRIVERS, useCluster } from '../support/cluster.ts';

const cluster = useCluster();

const SCHEMA = 'CREATE TABLE entry(name TEXT PRIMARY KEY, seat UNIQUE, padding)';
const add = (name) => `INSERT INTO entry(name) VALUES ('${name}');`;
const CLASH = "INSERT INTO entry(name, seat) VALUES ('clash', 1);";
const FRAME = 'INSERT INTO _tidemark_frame DEFAULT VALUES;';
const AROUND = (middle) => add('before') + middle + add('after');
const PAIR = add('debit') + CLASH + add('credit');

describe.each(Object.keys(DRIVERS))('on %s', (driver) => {
  /** Another replica has taken the seat, and `b` has not heard. */
  async function start() {
    const [a, b] = await cluster.start(SCHEMA, { driver });
    a.exec("INSERT INTO entry(name, seat) VALUES ('winner', 1)");
    await a.sync();
    return [a, b];
  }
  async function survivors(a, b) {
    await converge([b, a]);
    return a.rows("SELECT name FROM entry WHERE name <> 'winner' ORDER BY 1").flat();
  }

  test.each([
    ['raw BEGIN', AROUND(`BEGIN; ${PAIR} COMMIT;`)],
    ['savepoints', AROUND(`SAVEPOINT a; ${add('debit')} SAVEPOINT b; ${CLASH} RELEASE b; ${add('credit')} RELEASE a;`)],
    ['one statement of several rows', AROUND("INSERT INTO entry(name, seat) VALUES ('debit', 2), ('clash', 1);")],
    [
      'transactions back to back',
      `BEGIN; ${add('before')} COMMIT; BEGIN; ${PAIR} COMMIT; BEGIN; ${add('after')} COMMIT`,
    ],
    ['a rollback between them', AROUND(`BEGIN; ${add('undone')} ROLLBACK; BEGIN IMMEDIATE; ${PAIR} END;`)],
    [
      'a transaction that spills the page cache',
      AROUND(`PRAGMA wal_checkpoint(RESTART); PRAGMA cache_size = 5; BEGIN; ${add('debit')}
        WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 2500)
        INSERT INTO entry SELECT i, NULL, zeroblob(500) FROM n; ${CLASH} COMMIT;`),
    ],
  ])("the application's handle is framed exactly: %s", async (_, sql) => {
    const [a, b] = await start();
    b.exec(sql);
    expect(await survivors(a, b)).toEqual(['after', 'before']);
    expect(a.store.conflicts()).toHaveLength(1);
  });

  test('statements that were prepared before open are framed, in db.transaction too', async () => {
    const [a, b] = await start();
    await b.store.close();
    const [insert, begin, commit] = ['INSERT INTO entry(name, seat) VALUES (?, ?)', 'BEGIN', 'COMMIT'].map((sql) =>
      b.db.prepare(sql),
    );
    const transfer = () => [insert.run('debit', null), insert.run('clash', 1), insert.run('credit', null)];
    const whole = b.db.transaction?.(transfer) ?? (() => [begin.run(), transfer(), commit.run()]);
    insert.run('closed', null);
    await b.open();
    insert.run('before', null);
    whole();
    insert.run('after', null);
    expect(await survivors(a, b)).toEqual(['after', 'before', 'closed']);
  });

  test('a transaction that stays open across awaits is not torn, and not failed, by a sync', async () => {
    const [a, b] = await start();
    b.exec(`${add('before')} BEGIN; SELECT * FROM entry;`);
    const round = b.sync();
    await a.sync();
    b.exec(add('debit'));
    await a.sync();
    b.exec(`${CLASH} COMMIT; ${add('after')}`);
    await round;
    expect(await survivors(a, b)).toEqual(['after', 'before']);
  });

  test('another program frames its transaction with plain SQL', async () => {
    const [a, b] = await start();
    b.outside(AROUND(`BEGIN; ${FRAME} ${PAIR} ${FRAME} COMMIT;`));
    expect(await survivors(a, b)).toEqual(['after', 'before']);
  });

  test('an unframed run stands or falls whole, and ends with its connection', async () => {
    const [a, b] = await start();
    b.outside(add('one') + add('two'));
    b.outside(AROUND(`BEGIN; ${PAIR} COMMIT;`));
    b.outside(add('three'));
    expect(await survivors(a, b)).toEqual(['one', 'three', 'two']);
  });

  test('an unframed run is not torn by upserts, REPLACE or savepoints', async () => {
    const [a, b] = await start();
    b.outside(`BEGIN; INSERT INTO entry(name, seat) VALUES ('x', 2), ('y', 3); REPLACE INTO entry(name, seat) VALUES ('x', 3);
      INSERT OR IGNORE INTO entry(name, seat) VALUES ('x', 3), ('x', 3); SAVEPOINT s; ${add('undone')} ROLLBACK TO s;
      INSERT INTO entry(name) VALUES ('x') ON CONFLICT DO UPDATE SET padding = 1; ${PAIR} COMMIT`);
    expect(await survivors(a, b)).toEqual([]);
    expect(a.store.conflicts()).toHaveLength(1);
  });

  test('a sync that cannot reach the relay still ends an unframed run', async () => {
    const [a, b] = await start();
    b.options.fetch = () => Promise.reject(new TypeError('fetch failed'));
    await b.reopen();
    const other = DRIVERS[driver](b.path);
    for (const sql of [add('before'), PAIR, add('after')]) {
      other.exec(sql);
      expect((await b.store.sync()).push.kind).toBe('relay-down');
    }
    other.close();
    b.options.fetch = undefined;
    await b.reopen();
    expect(await survivors(a, b)).toEqual(['after', 'before']);
  });

  describe('confirm()', () => {
    test('resolves once the commit is in the stream, and rejects with the conflict of one that was set aside', async () => {
      const [a, b] = await start();
      b.exec(add('first'));
      const first = b.store.confirm();
      b.exec(`BEGIN; ${PAIR} COMMIT`);
      const second = b.store.confirm();
      b.exec(add('third'));
      const outcomes = await Promise.allSettled([first, second, b.store.confirm()]);
      expect(outcomes.map(({ status }) => status)).toEqual(['fulfilled', 'rejected', 'fulfilled']);
      expect(outcomes[1].reason).toBeInstanceOf(ConflictError);
      expect(outcomes[1].reason.conflict).toEqual(b.store.conflicts()[0]);
      await a.sync();
      expect(a.rows('SELECT name FROM entry ORDER BY 1').flat()).toEqual(['first', 'third', 'winner']);
    });

    test("rejects even if an earlier sync met the conflict, and never for another program's", async () => {
      const [, b] = await start();
      b.outside(CLASH);
      b.exec(CLASH.replace("'clash', 1", "'fine', 2"));
      b.exec("BEGIN; DELETE FROM entry WHERE name = 'fine'; COMMIT");
      await b.store.confirm();
      const [, c] = await start();
      c.exec(CLASH);
      await c.sync();
      await expect(c.store.confirm()).rejects.toMatchObject({ kind: 'conflict' });
    });

    test('rejects while the commit cannot be sent', async () => {
      const [, b] = await start();
      b.skewMs = 3_600_000;
      b.exec(add('waiting'));
      await expect(b.store.confirm()).rejects.toMatchObject({ kind: 'clock-ahead' });
    });

    test('does not vouch for commits made after PRAGMA temp_store dropped the framing, and frames the next', async () => {
      const [, b] = await start();
      b.exec(`PRAGMA temp_store = MEMORY; ${CLASH}`);
      await expect(b.store.confirm()).rejects.toMatchObject({
        kind: 'usage',
        hint: expect.stringContaining('temp_store'),
      });
      b.exec(add('next'));
      await b.store.confirm();
    });
  });
});
