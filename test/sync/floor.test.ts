import { beforeEach, describe, expect, test } from 'vitest';
import { clockMs, tick } from '../../client/seal/clock.ts';
import { Author } from '../support/author.ts';
import { useCluster } from '../support/cluster.ts';

const cluster = useCluster();

describe('the floor', () => {
  let peer: ReturnType<typeof cluster.peer>;
  let author: Author;
  beforeEach(async () => {
    [peer] = await cluster.start(
      `CREATE TABLE tally(id TEXT PRIMARY KEY, n); INSERT INTO tally VALUES ('t', 0);
       CREATE TABLE user(id TEXT PRIMARY KEY, mail UNIQUE); CREATE TABLE event(what, who)`,
      { size: 1, counters: ['tally.n'] },
    );
    author = await Author.beside(peer);
  });

  /** Transactions that each add one to the tally. */
  const counts = (...localSeqs) => localSeqs.map((localSeq) => author.change(localSeq, 'tally', ['t', 0n], ['t', 1n]));
  const tally = () => peer.rows('SELECT n FROM tally')[0][0];
  const pull = async () => (await peer.store.sync()).pull;

  test('a re-delivery is skipped while its row exists', async () => {
    await author.send(counts(1, 2));
    await peer.sync();
    await author.send(counts(2, 3, 4, 3));
    expect(await pull()).toMatchObject({ status: 'done', transactions: 2 });
    expect(tally()).toBe(4);
  });

  test.each(['one page', 'two pages'])('a re-delivery is refused once pruned, and again on retry: %s', async (how) => {
    await author.send(counts(1, 2, 3));
    if (how === 'two pages') await peer.sync();
    await author.send(counts(2));
    const refusal = { status: 'refused', kind: 'below-floor', message: expect.stringContaining('pruned_upto 2') };
    expect(await pull()).toMatchObject(refusal);
    expect(await pull()).toMatchObject(refusal);
    await peer.reopen();
    expect(await pull()).toMatchObject(refusal);
    expect(tally()).toBe(3);
  });

  test('a never-seen transaction below it is refused as out of order', async () => {
    await author.send(counts(1, 5));
    await author.send(counts(3));
    expect(await pull()).toMatchObject({ kind: 'below-floor', message: expect.stringContaining('out of order') });
    expect(tally()).toBe(2);
  });

  test('a foreign id is refused', async () => {
    await author.send(counts(1), { replica: peer.store.status().replica });
    expect(await pull()).toMatchObject({ status: 'refused', kind: 'segment' });
    expect([tally(), peer.store.status().ledger.origins]).toEqual([0, 0]);
  });

  test.each([
    ['below-floor', () => counts(4, 1)],
    ['segment', () => [...counts(4), author.insert(5, 'event', ['half a row', undefined])]],
  ])('what came before a refusal as %s stays applied, and nothing of its segment or after', async (kind, bad) => {
    const { cursor } = peer.store.status();
    await author.send(counts(1, 2));
    await author.send(counts(3));
    await author.send(bad());
    await author.send(counts(9));
    expect(await pull()).toMatchObject({ kind, transactions: 3 });
    expect(tally()).toBe(3);
    expect(peer.store.status()).toMatchObject({ cursor: cursor + 2, lag: 2 });
    expect(peer.rows('SELECT stagedUpto, prunedUpto FROM _tidemark_origin')).toEqual([[3, 2]]);
  });

  test('a transaction that a merge refused stays seen', async () => {
    peer.exec("INSERT INTO user VALUES ('first', 'taken')");
    await peer.sync();
    const second = author.insert(1, 'user', ['second', 'taken']);
    await author.send([second]);
    await peer.sync();
    peer.exec('DELETE FROM user');
    await peer.sync();
    await author.send([second]);
    expect(await pull()).toMatchObject({ status: 'done', transactions: 0 });
    expect(peer.rows('SELECT * FROM user')).toEqual([]);
    expect(peer.store.conflicts()).toMatchObject([{ id: `${author.replica}:1`, kind: 'set-aside' }]);
  });

  test("a late segment of an old replica interleaves with its successor's, and neither is refused", async () => {
    await author.send(counts(1, 2, 3));
    await peer.sync();
    const successor = await Author.beside(peer);
    await successor.send(counts(1, 2, 3, 4, 5, 6));
    await author.send(counts(4));
    await successor.send(counts(7));
    expect(await pull()).toMatchObject({ status: 'done', transactions: 8 });
    expect(tally()).toBe(11);
  });

  test('a checkpoint or a pull gives a new replica the same floors', async () => {
    await author.send(counts(1, 2, 7));
    await peer.sync();
    const floors = (some) => some.rows('SELECT replica, stagedUpto, prunedUpto FROM _tidemark_origin');
    expect(floors(await cluster.join(peer))).toEqual([[author.replica, 7, 2]]);
  });
});

test('100,000 transactions on a frozen clock pass the clamp, and leave the floor one row per origin to report', async () => {
  const [a, b] = await cluster.start('CREATE TABLE t(id INTEGER PRIMARY KEY)');
  const frozenMs = Date.now();
  // One commit, with a frame around each row, is 100,000 transactions to the engine and much quicker to write.
  a.exec(`BEGIN; CREATE TEMP TRIGGER each_row AFTER INSERT ON t BEGIN INSERT INTO _tidemark_frame VALUES (NULL); END`);
  a.exec(`WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 100000) INSERT INTO t SELECT NULL FROM n;
    UPDATE _tidemark_log SET day = ${frozenMs} / 86400000.0 + 2440587.5; COMMIT`);
  a.options.now = () => frozenMs;
  await a.reopen();
  await a.sync();
  expect((await b.sync()).pull.transactions).toBe(100_000);
  expect(b.rows('SELECT count(*) FROM t')).toEqual([[100_000]]);
  const [[clock]] = b.rows('SELECT clock FROM _tidemark_state');
  expect(clock).toBe(tick(0, frozenMs) + 99_999);
  expect(clockMs(clock)).toBe(frozenMs + 97);
  for (const peer of [a, b]) {
    expect(peer.store.status().ledger).toMatchObject({ origins: 1, rows: 1 });
    // The report reads this table alone, so it has no more than this row to walk.
    expect(peer.rows('SELECT stagedUpto, prunedUpto FROM _tidemark_origin')).toEqual([[100_000, 99_999]]);
  }
});
