import { describe, expect, test } from 'vitest';
import { converge, DRIVERS, useCluster } from '../support/cluster.ts';

const cluster = useCluster();

const BILLING = `CREATE TABLE invoice(id INTEGER PRIMARY KEY AUTOINCREMENT, who, note, seen);
  CREATE TABLE line(id INTEGER PRIMARY KEY, invoice INT REFERENCES invoice, who);
  CREATE TABLE label(invoice INT REFERENCES invoice, name, who, PRIMARY KEY (invoice, name)) WITHOUT ROWID;
  CREATE TABLE audit(invoice, who)`;
const bill = (who) => `BEGIN; INSERT INTO invoice(who) VALUES ('${who}');
  INSERT INTO line(invoice, who) SELECT id, who FROM invoice WHERE who = '${who}';
  INSERT INTO label SELECT id, 'new', who FROM invoice WHERE who = '${who}';
  INSERT INTO audit SELECT id, who FROM invoice WHERE who = '${who}'; COMMIT`;
const strays = (peer, table) =>
  peer.rows(`SELECT c.who FROM ${table} c LEFT JOIN invoice i ON i.id = c.invoice WHERE i.who IS NOT c.who`).flat();

describe.each(Object.keys(DRIVERS))('on %s', (driver) => {
  test('the renumber event and the stored list tell the application, in any process', async () => {
    const [a, b] = await cluster.start(BILLING, { driver });
    const events = [];
    b.store.on('renumber', (event) => events.push(event));
    a.exec(bill('a'));
    b.exec(bill('b'));
    expect(await b.store.isFinal('invoice', 1)).toBe(false);
    await converge([a, b]);
    expect(events).toEqual([
      { table: 'invoice', from: 1, to: 2 },
      { table: 'line', from: 1, to: 2 },
    ]);
    await b.reopen();
    expect(b.store.renumberings()).toEqual(events);
    expect([b.store.renumbered('invoice', 1), a.store.renumbered('invoice', 1)]).toEqual([2, undefined]);
    expect(await b.store.isFinal('invoice', 2)).toBe(true);
    expect([strays(a, 'line'), strays(a, 'label')]).toEqual([[], []]);
  });

  test.each([
    ['follows', { 'audit.invoice': 'invoice' }, []],
    ['stays behind without', {}, ['b']],
  ])('a column with no foreign key %s the references option', async (_, references, expected) => {
    const [a, b] = await cluster.start(BILLING, { driver, references });
    a.exec(bill('a'));
    b.exec(bill('b'));
    await converge([a, b]);
    expect(strays(a, 'audit')).toEqual(expected);
  });

  test('edits between partial pulls follow a row through each move, and its local values do too', async () => {
    const [a, b] = await cluster.start(BILLING, {
      driver,
      local: ['invoice.seen'],
      references: { 'audit.invoice': 'invoice.id' },
    });
    b.exec(`${bill('b')}; UPDATE invoice SET seen = 'mine'`);
    // A paused push leaves the pull to go on alone.
    b.skewMs = 3_600_000;
    for (const round of [1, 2, 3]) {
      a.exec(bill(`a${round}`));
      await a.sync();
      if (round === 2) await b.reopen();
      expect((await b.store.sync()).pull.transactions).toBe(1);
      b.exec(`UPDATE invoice SET note = 'round ${round}' WHERE who = 'b';
        INSERT INTO line(invoice, who) SELECT id, who FROM invoice WHERE who IN ('b', 'a${round}');
        UPDATE label SET name = 'round ${round}' WHERE who = 'b'`);
      expect(b.rows("SELECT id FROM invoice WHERE who = 'b'")).toEqual([[b.store.renumbered('invoice', 1)]]);
    }
    b.skewMs = 0;
    await converge([b, a], { except: ['invoice.seen'] });
    expect(b.rows("SELECT id, note, seen FROM invoice WHERE who = 'b'")).toEqual([[4, 'round 3', 'mine']]);
    expect(a.rows('SELECT who, count(*) FROM line GROUP BY 1')).toEqual([
      ['a1', 2],
      ['a2', 2],
      ['a3', 2],
      ['b', 4],
    ]);
    expect(['line', 'label', 'audit'].flatMap((table) => strays(a, table))).toEqual([]);
    expect(a.store.conflicts()).toEqual([]);
  });
});
