import { describe, expect, test } from 'vitest';
import { converge, DRIVERS, later, useCluster } from '../support/cluster.ts';

const cluster = useCluster();
const kinds = (peer) => peer.store.conflicts().map(({ kind }) => kind);

const TASKS = `CREATE TABLE task(id TEXT PRIMARY KEY, title TEXT, done INT, qty INT);
  INSERT INTO task VALUES ('t', 'old', 0, 10)`;

describe.each(Object.keys(DRIVERS))('on %s', (driver) => {
  describe.each(['earlier', 'later'])('with the %s write first in the stream', (first) => {
    /** `a` writes, then `b`, neither having seen the other. */
    async function race(schema, sqlA, sqlB, settings = {}) {
      const [a, b, c] = await cluster.start(schema, { driver, size: 3, ...settings });
      a.exec(sqlA);
      await later();
      b.exec(sqlB);
      await converge(first === 'earlier' ? [a, b, c] : [b, a, c]);
      expect(c.rows('PRAGMA foreign_key_check')).toEqual([]);
      return [a, b, c];
    }

    test('different columns of a row both stay', async () => {
      const [a] = await race(TASKS, "UPDATE task SET title = 'new'", 'UPDATE task SET done = 1');
      expect(a.rows('SELECT title, done FROM task')).toEqual([['new', 1]]);
      expect(kinds(a)).toEqual([]);
    });

    test('the later clock wins a column, and the losing value is a conflict', async () => {
      const [a, b, c] = await race(TASKS, "UPDATE task SET title = 'a'", "UPDATE task SET title = 'b'");
      expect(a.rows('SELECT title FROM task')).toEqual([['b']]);
      expect(c.store.conflicts()).toMatchObject([
        {
          kind: 'same-column',
          device: a.store.status().device,
          otherDevice: b.store.status().device,
          changes: [{ table: 'task', key: { id: 't' }, lost: { title: 'a' }, kept: { title: 'b' } }],
        },
      ]);
    });

    test('changes to a counter add up', async () => {
      const [a] = await race(TASKS, 'UPDATE task SET qty = qty - 3', 'UPDATE task SET qty = qty - 4', {
        counters: ['task.qty'],
      });
      expect(a.rows('SELECT qty FROM task')).toEqual([[3]]);
      expect(kinds(a)).toEqual([]);
    });

    test('an earlier delete stands against an edit only if it is first in the stream', async () => {
      const [a] = await race(TASKS, 'DELETE FROM task', "UPDATE task SET title = 'b'");
      expect(a.rows('SELECT title FROM task')).toEqual(first === 'earlier' ? [] : [['b']]);
      expect(kinds(a)).toEqual([first === 'earlier' ? 'row-deleted' : 'delete-lost']);
    });

    test('a later delete stands, and the edit is a conflict', async () => {
      const [a] = await race(TASKS, "UPDATE task SET title = 'a'", 'DELETE FROM task');
      expect(a.rows('SELECT * FROM task')).toEqual([]);
      expect(a.store.conflicts()).toMatchObject([
        { kind: 'row-deleted', changes: [{ lost: { title: 'a' }, kept: null }] },
      ]);
    });

    test('inserts under one supplied key are one row', async () => {
      const [a] = await race(
        TASKS,
        "INSERT INTO task VALUES ('n', 'a', 1, 1)",
        "INSERT INTO task VALUES ('n', 'b', 1, 1)",
      );
      expect(a.rows("SELECT * FROM task WHERE id = 'n'")).toEqual([['n', 'b', 1, 1]]);
      expect(a.store.conflicts()).toMatchObject([{ changes: [{ lost: { title: 'a' }, kept: { title: 'b' } }] }]);
    });

    test('inserts under one assigned number both stay, each with its children', async () => {
      const add = (who) => `BEGIN; INSERT INTO invoice(who) VALUES ('${who}');
        INSERT INTO line(invoice, who) VALUES (last_insert_rowid(), '${who}'); COMMIT`;
      const [a, b] = await race(
        `CREATE TABLE invoice(id INTEGER PRIMARY KEY, who); CREATE TABLE line(id INTEGER PRIMARY KEY, invoice REFERENCES invoice, who)`,
        add('a'),
        add('b'),
      );
      const [stayed, moved] = first === 'earlier' ? ['a', 'b'] : ['b', 'a'];
      expect(
        a.rows('SELECT i.id, i.who, l.who AS too FROM invoice i JOIN line l ON l.invoice = i.id ORDER BY 1'),
      ).toEqual([
        [1, stayed, stayed],
        [2, moved, moved],
      ]);
      expect({ a, b }[moved].store.renumberings()).toEqual([
        { table: 'invoice', from: 1, to: 2 },
        { table: 'line', from: 1, to: 2 },
      ]);
      expect({ a, b }[stayed].store.renumberings()).toEqual([]);
    });

    const USERS = 'CREATE TABLE user(id TEXT PRIMARY KEY, mail TEXT, team, live);';
    const add = (id, mail) => `INSERT INTO user VALUES ('${id}', '${mail}', 1, 1)`;
    const FAMILY = (clause) => `CREATE TABLE parent(a, b, PRIMARY KEY (a, b));
      CREATE TABLE child(id TEXT PRIMARY KEY, a, b, FOREIGN KEY (b, a) REFERENCES parent(b, a) ${clause});
      INSERT INTO parent VALUES (1, 2)`;
    test.each([
      ['a unique column', `${USERS} CREATE UNIQUE INDEX u ON user(mail)`, add('a', 'x'), add('b', 'x')],
      ['a composite unique index', `${USERS} CREATE UNIQUE INDEX u ON user(team, mail)`, add('a', 'x'), add('b', 'x')],
      [
        'a partial unique index',
        `${USERS} CREATE UNIQUE INDEX u ON user(team) WHERE user.live`,
        add('a', 'x'),
        add('b', 'y'),
      ],
      ['an expression index', `${USERS} CREATE UNIQUE INDEX u ON user(lower(mail) DESC)`, add('a', 'x'), add('b', 'X')],
      ['a NOCASE index', `${USERS} CREATE UNIQUE INDEX u ON user(mail COLLATE NOCASE)`, add('a', 'x'), add('b', 'X')],
      [
        'UNIQUE ON CONFLICT REPLACE',
        'CREATE TABLE user(id TEXT PRIMARY KEY, mail UNIQUE ON CONFLICT REPLACE, team, live)',
        add('a', 'x'),
        add('b', 'x'),
      ],
      [
        'a CHECK over two columns',
        "CREATE TABLE span(id TEXT PRIMARY KEY, low, high, CHECK (low < high)); INSERT INTO span VALUES ('s', 1, 9)",
        'UPDATE span SET low = 6',
        'UPDATE span SET high = 4',
      ],
      [
        'NOT NULL on a generated column',
        "CREATE TABLE c(id TEXT PRIMARY KEY, a, b, one AS (coalesce(a, b)) NOT NULL); INSERT INTO c VALUES ('c', 1, 1)",
        'UPDATE c SET a = NULL',
        'UPDATE c SET b = NULL',
      ],
      ['a composite foreign key', FAMILY(''), 'DELETE FROM parent', "INSERT INTO child VALUES ('c', 1, 2)"],
      ['a cascade', FAMILY('ON DELETE CASCADE'), 'DELETE FROM parent', "INSERT INTO child VALUES ('c', 1, 2)"],
      [
        'a deferred foreign key',
        FAMILY('DEFERRABLE INITIALLY DEFERRED'),
        'UPDATE parent SET b = 3',
        "INSERT INTO child VALUES ('c', 1, 2)",
      ],
      [
        'a self-reference',
        'CREATE TABLE node(id INTEGER PRIMARY KEY, up REFERENCES node); INSERT INTO node VALUES (1, NULL), (2, NULL)',
        'DELETE FROM node WHERE id = 1',
        'UPDATE node SET up = 1 WHERE id = 2',
      ],
      [
        'circular foreign keys',
        `CREATE TABLE shop(id INTEGER PRIMARY KEY, boss REFERENCES staff); CREATE TABLE staff(id INTEGER PRIMARY KEY, shop REFERENCES shop);
         INSERT INTO shop VALUES (1, NULL); INSERT INTO staff VALUES (1, 1)`,
        'DELETE FROM staff',
        'UPDATE shop SET boss = 1',
      ],
      ...["ABORT, 'full'", "ROLLBACK, 'full'", "FAIL, 'full'", 'IGNORE'].map((raise) => [
        `a guard with RAISE(${raise})`,
        `CREATE TABLE seat(who TEXT PRIMARY KEY);
         CREATE TRIGGER one BEFORE INSERT ON seat WHEN (SELECT count(*) FROM seat) >= 1 BEGIN SELECT RAISE(${raise}); END`,
        "INSERT INTO seat VALUES ('a')",
        "INSERT INTO seat VALUES ('b')",
      ]),
    ])('%s sets the second transaction aside whole', async (_, schema, sqlA, sqlB) => {
      const noted = (sql, who) => `BEGIN; INSERT INTO note VALUES ('${who}'); ${sql}; COMMIT`;
      const [a, b] = await race(
        `CREATE TABLE note(who TEXT PRIMARY KEY); ${schema}`,
        noted(sqlA, 'a'),
        noted(sqlB, 'b'),
      );
      const [winner, loser] = first === 'earlier' ? ['a', b] : ['b', a];
      expect(a.rows('SELECT who FROM note')).toEqual([[winner]]);
      expect(a.store.conflicts()).toMatchObject([{ kind: 'set-aside', device: loser.store.status().device }]);
    });
  });
});
