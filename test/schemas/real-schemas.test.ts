import { describe, expect, test } from 'vitest';
import { check } from '../../client/index.ts';
import { converge, DRIVERS, useCluster } from '../support/cluster.ts';

const cluster = useCluster();
const times = (count, text) => Array.from({ length: count }, (_, i) => text(i));

/** The schema, a write on each of two replicas that have not seen each other, a query, and its rows afterwards. */
const SHAPES = {
  'WITHOUT ROWID with a composite, descending, collated key': [
    "CREATE TABLE t(a TEXT, b INT, x, y, PRIMARY KEY (b DESC, a COLLATE NOCASE)) WITHOUT ROWID; INSERT INTO t VALUES ('k', 1, 0, 0)",
    "UPDATE t SET x = 1; INSERT INTO t VALUES ('n', 2, 5, 5)",
    "UPDATE t SET y = 2; INSERT INTO t VALUES ('n', 3, 6, 6)",
    'SELECT * FROM t ORDER BY b',
    [
      ['k', 1, 1, 2],
      ['n', 2, 5, 5],
      ['n', 3, 6, 6],
    ],
  ],
  STRICT: [
    'CREATE TABLE t(id INTEGER PRIMARY KEY, r REAL, a ANY) STRICT; INSERT INTO t VALUES (1, 1, 1)',
    'UPDATE t SET a = 1.0',
    "UPDATE t SET r = 2; INSERT INTO t VALUES (2, 3, '3')",
    'SELECT r, typeof(r), typeof(a) FROM t',
    [
      [2, 'real', 'real'],
      [3, 'real', 'text'],
    ],
  ],
  'generated columns': [
    'CREATE TABLE t(sum AS (a + b) STORED, a, id INTEGER PRIMARY KEY, product AS (a * b), b); INSERT INTO t VALUES (1, 1, 1)',
    'UPDATE t SET a = 3',
    'UPDATE t SET b = 4',
    'SELECT sum, product FROM t',
    [[7, 12]],
  ],
  'no primary key': [
    "CREATE TABLE t(a, b); INSERT INTO t VALUES ('gone', 0), ('twin', 1), ('twin', 1), ('edited', 1)",
    "DELETE FROM t WHERE a = 'gone'; VACUUM; INSERT INTO t VALUES ('twin', 1)",
    "INSERT INTO t VALUES ('twin', 1); UPDATE t SET b = 2 WHERE a = 'edited'",
    'SELECT a, b, count(*) FROM t GROUP BY 1, 2',
    [
      ['edited', 2, 1],
      ['twin', 1, 4],
    ],
  ],
  'NULL in a key': [
    "CREATE TABLE t(a, b, v, PRIMARY KEY (a, b)); INSERT INTO t VALUES (1, NULL, 'x'), (1, NULL, 'y')",
    "UPDATE t SET v = 'z' WHERE v = 'x'",
    "UPDATE t SET b = 2 WHERE v = 'y'; INSERT INTO t VALUES (NULL, NULL, 'w')",
    'SELECT * FROM t ORDER BY v',
    [
      [null, null, 'w'],
      [1, 2, 'y'],
      [1, null, 'z'],
    ],
  ],
  'names with spaces, quotes and keywords': [
    `CREATE TABLE "my ""order"" list"("select" INTEGER PRIMARY KEY, "it's ?" UNIQUE, [a.b], "rowid", "new", "日本語", "__proto__");
     CREATE TABLE new(old REFERENCES "my ""order"" list", \`x\`\`y\`, "");
     CREATE UNIQUE INDEX "in dex" ON new(lower(\`x\`\`y\`)) WHERE new.old > 0;
     CREATE TRIGGER "gu'ard ""1""" BEFORE INSERT ON new WHEN NEW.old IS NULL BEGIN SELECT RAISE(ABORT, 'it''s null'); END`,
    `INSERT INTO "my ""order"" list"("it's ?", "rowid") VALUES ('a', 7); INSERT INTO new VALUES (1, 'a', 0)`,
    `INSERT INTO "my ""order"" list"("it's ?", "rowid") VALUES (CAST(x'62ff' AS TEXT), 7); INSERT INTO new VALUES (1, 'b', 0)`,
    'SELECT old, hex("it\'s ?"), `x``y` FROM new JOIN "my ""order"" list" ON old = "select" ORDER BY 1',
    [
      [1, '61', 'a'],
      [2, '62FF', 'b'],
    ],
  ],
  'INTEGER PRIMARY KEY DESC, which is not the rowid': [
    'CREATE TABLE t(id INTEGER PRIMARY KEY DESC, v)',
    "INSERT INTO t VALUES ('text', 1)",
    'INSERT INTO t(v) VALUES (2)',
    'SELECT * FROM t ORDER BY v',
    [
      ['text', 1],
      [null, 2],
    ],
  ],
  '500 columns': [
    `CREATE TABLE t(id INTEGER PRIMARY KEY, ${times(499, (i) => `c${i}`)}); CREATE TABLE loose(${times(500, (i) => `c${i}`)});
     INSERT INTO t(id) VALUES (1); INSERT INTO loose(c0) VALUES (0)`,
    "UPDATE t SET c0 = 'a'; UPDATE loose SET c499 = 'a'",
    `UPDATE t SET ${times(498, (i) => `c${i + 1} = ${i + 1}`)}`,
    'SELECT t.c0, t.c498, loose.c499 FROM t, loose',
    [['a', 498, 'a']],
  ],
  '300 tables': [
    `BEGIN; ${times(300, (i) => `CREATE TABLE t${i}(id INTEGER PRIMARY KEY, up REFERENCES t${Math.max(0, i - 1)}, who);`).join('')} COMMIT`,
    ...['a', 'b'].map(
      (who) => `BEGIN; ${times(300, (i) => `INSERT INTO t${i} VALUES (NULL, 1, '${who}');`).join('')} COMMIT`,
    ),
    'SELECT * FROM t299',
    [
      [1, 1, 'a'],
      [2, 2, 'b'],
    ],
  ],
  'views, written through INSTEAD OF triggers': [
    `CREATE TABLE t(id INTEGER PRIMARY KEY, v); CREATE VIEW loud AS SELECT id, upper(v) AS v FROM t;
     CREATE TRIGGER speak INSTEAD OF INSERT ON loud BEGIN INSERT INTO t(v) VALUES (lower(NEW.v)); END`,
    "INSERT INTO loud(v) VALUES ('A')",
    "INSERT INTO loud(v) VALUES ('B')",
    'SELECT * FROM loud',
    [
      [1, 'A'],
      [2, 'B'],
    ],
  ],
  'a UTF-16 file': [
    "PRAGMA encoding = 'UTF-16le'; CREATE TABLE t(id TEXT PRIMARY KEY, a, b); INSERT INTO t VALUES ('😀', '', '')",
    "UPDATE t SET a = 'é'",
    "UPDATE t SET b = '語'",
    'SELECT t.*, encoding FROM t, pragma_encoding',
    [['😀', 'é', '語', 'UTF-16le']],
  ],
  'tables that ALTER TABLE and ANALYZE have been at': [
    `CREATE TABLE old(id INTEGER PRIMARY KEY, gone); INSERT INTO old VALUES (1, 1); ALTER TABLE old RENAME TO t;
     ALTER TABLE t ADD COLUMN n INT NOT NULL DEFAULT 5; ALTER TABLE t ADD COLUMN r REAL DEFAULT 2; ALTER TABLE t DROP COLUMN gone; ANALYZE`,
    'UPDATE t SET n = n + 1; ANALYZE',
    'INSERT INTO t DEFAULT VALUES; CREATE INDEX mine ON t(n)',
    'SELECT * FROM t ORDER BY id',
    [
      [1, 6, 2],
      [2, 5, 2],
    ],
  ],
};

const SEARCH = `CREATE TABLE note(id INTEGER PRIMARY KEY, body, slug UNIQUE, edits DEFAULT 0);
  CREATE VIRTUAL TABLE search USING fts5(body, content = note, content_rowid = id);
  CREATE TRIGGER note_ai AFTER INSERT ON note BEGIN INSERT INTO search(rowid, body) VALUES (NEW.id, NEW.body); END;
  CREATE TRIGGER note_ad AFTER DELETE ON note BEGIN INSERT INTO search(search, rowid, body) VALUES ('delete', OLD.id, OLD.body); END;
  CREATE TRIGGER note_au AFTER UPDATE OF body ON note BEGIN
    INSERT INTO search(search, rowid, body) VALUES ('delete', OLD.id, OLD.body);
    INSERT INTO search(rowid, body) VALUES (NEW.id, NEW.body);
    UPDATE note SET edits = edits + 1 WHERE id = NEW.id;
  END;
  INSERT INTO note(body, slug) VALUES ('first', 1), ('second', 2), ('third', 3)`;

describe.each(Object.keys(DRIVERS))('on %s', (driver) => {
  test.each(Object.keys(SHAPES))('%s', async (name) => {
    const [schema, sqlA, sqlB, query, rows] = SHAPES[name];
    const [a, b] = await cluster.start(schema, { driver });
    a.exec(sqlA);
    b.exec(sqlB);
    await converge([a, b]);
    expect(b.rows(query)).toEqual(rows);
    expect(b.store.conflicts()).toEqual([]);
    expect(b.rows('PRAGMA integrity_check')).toEqual([['ok']]);
  });

  test('a full-text index stays whole through a join, a renumbering, a swap, a lost edit and a refusal', async () => {
    const [a, b] = await cluster.start(SEARCH, { driver });
    a.exec(`INSERT INTO note(body, slug) VALUES ('apple', 'x'); UPDATE note SET body = 'avocado' WHERE id = 1;
      BEGIN; UPDATE note SET slug = 0 WHERE id = 2; UPDATE note SET slug = 2 WHERE id = 3; UPDATE note SET slug = 3 WHERE id = 2; COMMIT`);
    b.exec(`INSERT INTO note(body) VALUES ('banana'); UPDATE note SET body = 'berry' WHERE id IN (1, 4);
      INSERT INTO note(body, slug) VALUES ('refused', 'x'); DELETE FROM note WHERE id = 2`);
    await converge([a, b]);
    for (const peer of [a, b, await cluster.join(a)]) {
      peer.exec("INSERT INTO search(search, rank) VALUES ('integrity-check', 1)");
      expect(peer.rows("SELECT rowid FROM search('apple OR berry OR refused') WHERE rowid > 1")).toEqual([[4], [5]]);
      expect(peer.store.status().unsynced).toMatchObject([{ name: 'search' }]);
    }
  });

  test('functions come through setup, and one that is lacking is named before anything changes', async () => {
    const setup = (db) => db.function('slug', { deterministic: true }, (text) => text.toLowerCase());
    const schema =
      'CREATE TABLE t(id INTEGER PRIMARY KEY, name CHECK (slug(name) <> 0)); CREATE UNIQUE INDEX u ON t(slug(name))';
    const [a, b] = await cluster.start(schema, { driver, setup });
    a.exec("INSERT INTO t(name) VALUES ('X')");
    b.exec("INSERT INTO t(name) VALUES ('x')");
    await converge([a, b]);
    expect(b.rows('SELECT name FROM t')).toEqual([['X']]);

    const lacking = { kind: 'setup-needed', message: expect.stringContaining('slug') };
    const bare = cluster.peer({ driver });
    await expect(cluster.join(a, bare)).rejects.toMatchObject(lacking);
    expect(bare.rows('SELECT * FROM sqlite_schema')).toEqual([]);
    setup(bare.db);
    bare.exec(schema);
    await expect(cluster.create(bare)).rejects.toMatchObject(lacking);

    a.exec("INSERT INTO t(name) VALUES ('y')");
    await a.sync();
    b.options.setup = undefined;
    await b.reopen();
    expect((await b.store.sync()).pull).toMatchObject(lacking);
  });

  test('a virtual table whose module is lacking is named, and its inner tables do not sync as data', async () => {
    const peer = cluster.peer({ driver });
    peer.db.unsafeMode?.(true);
    peer.db.enableDefensive?.(false);
    peer.exec(`CREATE TABLE vectors_chunks(id INTEGER PRIMARY KEY); PRAGMA writable_schema = ON;
      INSERT INTO sqlite_schema VALUES ('table', 'vectors', 'vectors', 0, 'CREATE VIRTUAL TABLE vectors USING vec0(v)')`);
    await expect(cluster.create(peer)).rejects.toMatchObject({
      kind: 'setup-needed',
      message: expect.stringContaining('vec0'),
    });
  });

  test('local tables and columns never leave, and the settings reach a joiner', async () => {
    const [a, b] = await cluster.start(
      `CREATE TABLE user(id TEXT PRIMARY KEY, name UNIQUE, theme NOT NULL DEFAULT 'light'); CREATE TABLE cache(k);
       INSERT INTO user VALUES ('u', 'u', 'dark'), ('v', 'v', 'dark'); INSERT INTO cache VALUES ('a')`,
      { driver, local: ['cache', 'user.theme'] },
    );
    b.exec("UPDATE user SET theme = 'blue' WHERE id = 'u'; INSERT INTO cache VALUES ('b')");
    expect(b.store.status()).toMatchObject({ unsent: 0, unsynced: [{ name: 'cache', reason: 'declared local' }] });
    a.exec(
      `BEGIN; UPDATE user SET name = id || id; UPDATE user SET name = iif(id = 'u', 'v', 'u'); INSERT INTO user VALUES ('w', 'w', 'red'); COMMIT`,
    );
    await converge([a, b], { except: ['cache', 'user.theme'] });
    expect(b.rows('SELECT * FROM user ORDER BY id')).toEqual([
      ['u', 'v', 'blue'],
      ['v', 'u', 'light'],
      ['w', 'w', 'light'],
    ]);
    expect([a, b].map((peer) => peer.rows('SELECT k FROM cache').flat())).toEqual([['a'], ['b']]);
  });
});

test("a local table's foreign key to a synced one is named, since no merge keeps it", () => {
  const peer = cluster.peer();
  peer.exec('CREATE TABLE task(id INTEGER PRIMARY KEY); CREATE TABLE draft(task REFERENCES task ON DELETE CASCADE)');
  expect(check(peer.db, { local: ['draft'] }).unsynced).toEqual([
    { name: 'draft', reason: expect.stringMatching(/^declared local; .*foreign key to task/) },
  ]);
});

test.each([
  [{ local: ['t.id'] }, 'primary key'],
  [{ local: ['t.needed'] }, 'NOT NULL'],
  [{ local: ['t.one'] }, 'unique index'],
  [{ local: ['t.checked'] }, 'CHECK'],
  [{ local: ['t.source'] }, 'generated column'],
  [{ local: ['t.parent'] }, 'foreign key'],
  [{ local: ['t.guarded'] }, 'guard trigger'],
  [{ local: ['p'] }, 'refers to it'],
  [{ local: ['t.typo'] }, 't.typo'],
  [{ local: 't' }, 'must list names'],
  [{ counters: ['t.id'] }, 'part of a key'],
  [{ counters: ['t.typo'] }, 't.typo'],
  [{ references: { 't.free': 't.one' } }, 'INTEGER PRIMARY KEY'],
  [{ references: { 't.typo': 'p' } }, 't.typo'],
])('the settings %j are refused, and the file is left alone', async (settings, why) => {
  const peer = cluster.peer();
  peer.exec(`CREATE TABLE p(id INTEGER PRIMARY KEY);
    CREATE TABLE t(id INTEGER PRIMARY KEY, needed NOT NULL, one UNIQUE, checked CHECK (checked > 0), source, made AS (source), parent REFERENCES p, guarded, free);
    CREATE TRIGGER g BEFORE INSERT ON t WHEN NEW.guarded BEGIN SELECT RAISE(ABORT, 'no'); END`);
  await expect(cluster.create(peer, settings)).rejects.toMatchObject({
    kind: 'settings',
    message: expect.stringContaining(why),
  });
  expect(peer.rows("SELECT name FROM sqlite_schema WHERE name GLOB '_tidemark*'")).toEqual([]);
});
