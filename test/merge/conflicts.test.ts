import { describe, expect, test } from 'vitest';
import { converge, DRIVERS, later, useCluster } from '../support/cluster.ts';

const cluster = useCluster();

const SHOP = `CREATE TABLE stock(id TEXT PRIMARY KEY, qty INT, title); INSERT INTO stock VALUES ('s', 10, 'old');
  CREATE TABLE sale(id INTEGER PRIMARY KEY, seat UNIQUE, who); CREATE TABLE receipt(id INTEGER PRIMARY KEY, sale REFERENCES sale, who)`;
const sell = (who) => `BEGIN; UPDATE stock SET qty = qty - 1; INSERT INTO sale(seat, who) VALUES (1, '${who}');
  INSERT INTO receipt(sale, who) VALUES (last_insert_rowid(), '${who}'); COMMIT`;
const SALES = 'SELECT seat, s.who, r.who AS too, qty FROM sale s JOIN receipt r ON r.sale = s.id, stock ORDER BY 2';

describe.each(Object.keys(DRIVERS))('on %s', (driver) => {
  async function race(sqlA, sqlB) {
    const peers = await cluster.start(SHOP, { driver, size: 3, counters: ['stock.qty'] });
    const events = peers.map(({ store }) => {
      const heard = [];
      store.on('conflict', (conflict) => heard.push(conflict));
      return heard;
    });
    peers[0].exec(sqlA);
    await later();
    peers[1].exec(sqlB);
    await converge(peers);
    return { peers, events, id: peers[0].store.conflicts()[0].id };
  }
  const sameTitle = () => race("UPDATE stock SET title = 'a'", "UPDATE stock SET title = 'b'");
  const sameSeat = () => race(sell('a'), sell('b'));

  test('every replica lists a conflict alike, and hears of it once; so does one that joins later', async () => {
    const startMs = Date.now();
    const { peers, events } = await sameSeat();
    const [conflict] = peers[2].store.conflicts();
    expect(conflict).toMatchObject({
      kind: 'set-aside',
      reason: 'Another row already has the same value for sale.seat.',
      device: peers[1].store.status().device,
      changes: [
        { table: 'stock', operation: 'update', key: { id: 's' }, lost: { qty: 9 } },
        { table: 'sale', operation: 'insert', lost: { seat: 1, who: 'b' } },
        { table: 'receipt', operation: 'insert', lost: { who: 'b' } },
      ],
    });
    expect(Date.parse(conflict.time)).toBeGreaterThanOrEqual(startMs);
    expect(events).toEqual([[conflict], [conflict], [conflict]]);
    expect(peers[0].store.status().conflicts).toBe(1);
    expect((await cluster.join(peers[0])).store.conflicts()).toEqual([conflict]);
  });

  test('a retry that still does not fit changes nothing; once it fits, it applies whole, from any replica', async () => {
    const { peers, id } = await sameSeat();
    const [a, , c] = peers;
    await expect(c.store.retry(id)).rejects.toMatchObject({ kind: 'conflict' });
    expect(c.rows(SALES)).toEqual([[1, 'a', 'a', 9]]);
    expect(c.store.status()).toMatchObject({ unsent: 0, conflicts: 1 });
    c.exec('UPDATE sale SET seat = 2');
    expect(await c.store.retry(id)).toEqual({ applied: 3, skipped: [] });
    await converge(peers.toReversed());
    expect(a.rows(SALES)).toEqual([
      [2, 'a', 'a', 8],
      [1, 'b', 'b', 8],
    ]);
    expect(a.store.conflicts()).toEqual([]);
  });

  test('a partial retry applies what fits, and names the rest', async () => {
    const { peers, id } = await sameSeat();
    expect(await peers[1].store.retry(id, { partial: true })).toMatchObject({
      applied: 1,
      skipped: [{ index: 1 }, { index: 2 }],
    });
    await converge([peers[1], peers[0], peers[2]]);
    expect(peers[0].rows(SALES)).toEqual([[1, 'a', 'a', 8]]);
    expect(peers[0].store.conflicts()).toEqual([]);
  });

  test('a retry takes the values that the application merged', async () => {
    const { peers, id } = await sameTitle();
    await expect(peers[0].store.retry(id, { values: { nothing: 1 } })).rejects.toMatchObject({ kind: 'usage' });
    await peers[0].store.retry(id, { values: { title: 'a and b' } });
    await converge(peers);
    expect(peers[2].rows('SELECT title FROM stock')).toEqual([['a and b']]);
    expect(peers[2].store.conflicts()).toEqual([]);
  });

  test('two devices that retry one conflict apply it once', async () => {
    const { peers, id } = await sameSeat();
    await peers[0].store.retry(id, { values: [undefined, { seat: 2 }] });
    await peers[1].store.retry(id, { values: [undefined, { seat: 3 }] });
    await converge(peers);
    expect(peers[1].rows(SALES)).toEqual([
      [1, 'a', 'a', 8],
      [2, 'b', 'b', 8],
    ]);
    expect(peers[1].store.conflicts()).toEqual([]);
  });

  test('a dismissal settles it for all, changes no row, and beats a later retry', async () => {
    const { peers, id } = await sameTitle();
    await peers[0].store.dismiss(id);
    await expect(peers[0].store.dismiss(id)).rejects.toMatchObject({ kind: 'no-such-conflict' });
    await peers[1].store.retry(id);
    expect(peers[1].rows('SELECT title FROM stock')).toEqual([['a']]);
    await converge(peers);
    expect(peers[1].rows('SELECT title FROM stock')).toEqual([['b']]);
    expect(peers[2].store.conflicts()).toEqual([]);
  });

  test('what builds on a transaction that was set aside follows it, and the rest goes on', async () => {
    const { peers } = await race(
      sell('a'),
      `${sell('b')}; UPDATE sale SET who = 'edited'; INSERT INTO sale(seat, who) VALUES (5, 'apart')`,
    );
    expect(peers[2].rows('SELECT who FROM sale').flat()).toEqual(['a', 'apart']);
    const [first, second] = peers[2].store.conflicts();
    expect(second.reason).toContain(first.id);
    await peers[2].store.retry(first.id, { values: [undefined, { seat: 2 }] });
    await peers[2].store.retry(second.id);
    await converge(peers.toReversed());
    expect(peers[0].rows(SALES)).toEqual([
      [1, 'a', 'a', 8],
      [2, 'edited', 'b', 8],
    ]);
  });
});
