// A tool changes the values of a table without a key, and puts its rows in another order.
import { describe, expect, test } from 'vitest';
import { lost, migrate, useMemoryCluster } from './support.ts';

const cluster = useMemoryCluster();
const COLUMNS = 'what TEXT, who, kind TEXT';
const LOG = `CREATE TABLE log(${COLUMNS}); INSERT INTO log VALUES ('ab', 1, 'k'), ('cd', 2, 'k'), ('ef', 2, 'k')`;
const rebuilt = (
  values,
) => `CREATE TABLE fresh(${COLUMNS}); INSERT INTO fresh SELECT ${values} FROM log ORDER BY rowid DESC;
  DROP TABLE log; ALTER TABLE fresh RENAME TO log`;
const refilled = (values) => `CREATE TEMP TABLE kept AS SELECT ${values} FROM log ORDER BY rowid DESC;
  DELETE FROM log; INSERT INTO log SELECT * FROM kept; DROP TABLE kept`;
const whats = (peer) => peer.rows('SELECT what FROM log ORDER BY 1').flat();

describe.each(['before', 'after'])('a delete that arrives %s', (when) => {
  async function race(step, options = {}) {
    const [a, b] = await cluster.start(LOG);
    b.exec("DELETE FROM log WHERE what = 'ab'");
    await migrate(a, step, options);
    await (when === 'before' ? b : a).sync();
    await migrate(b, step, options);
    await cluster.settle(when === 'before' ? [a, b] : [b, a]);
    return a;
  }

  test.each([
    ['upper(what), who, kind', ['CD', 'EF']],
    ["what || '!', who + 10, kind", ['cd!', 'ef!']],
    ['what, unicode(what), kind', ['cd', 'ef']],
  ])('a rebuild as %s takes its own row', async (values, left) => {
    const a = await race(rebuilt(values));
    expect([whats(a), lost(a)]).toEqual([left, []]);
  });

  test.each([false, true])('a refill takes its own row, and lists it (external: %s)', async (external) => {
    const a = await race(refilled('upper(what), who, kind'), { external });
    expect([whats(a), lost(a)]).toEqual([['CD', 'EF'], [{ what: 'AB', who: 1, kind: 'k' }]]);
  });

  test.each(Object.entries({ rebuilt, refilled }))(
    'a table is %s beyond recognition loses no row unseen',
    async (_, step) => {
      const a = await race(step('hex(what), who + 10, kind'));
      expect([...whats(a), ...lost(a).map(({ what }) => what)]).toEqual(expect.arrayContaining(['6364', '6566']));
    },
  );

  test('an update beyond recognition takes its own row', async () => {
    const a = await race('UPDATE log SET what = hex(what), who = who + 10');
    expect([whats(a), lost(a)]).toEqual([['6364', '6566'], []]);
  });
});

test('pairs that are not sure are no conflict without a concurrent delete', async () => {
  const peers = await cluster.start(LOG);
  for (const peer of peers) await migrate(peer, rebuilt('hex(what), who + 10, kind'));
  await cluster.settle(peers);
  expect([whats(peers[0]), lost(peers[0])]).toEqual([['6162', '6364', '6566'], []]);
});
