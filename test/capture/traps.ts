// Statements that a simple capture gets wrong. Each runs on what those before it left.
export const SCHEMA = `
  CREATE TABLE user(id INTEGER PRIMARY KEY, mail TEXT UNIQUE, name TEXT COLLATE NOCASE, any);
  CREATE TABLE post(id INTEGER PRIMARY KEY, author REFERENCES user ON DELETE CASCADE ON UPDATE CASCADE, edits DEFAULT 0);
  CREATE TABLE tag(name TEXT COLLATE NOCASE PRIMARY KEY, n) WITHOUT ROWID;
  CREATE TABLE slot(k TEXT PRIMARY KEY, code TEXT NOT NULL DEFAULT 'none' UNIQUE ON CONFLICT REPLACE, word, live);
  CREATE UNIQUE INDEX slot_word ON slot(lower(word)) WHERE live;
  CREATE TABLE doc(id INTEGER PRIMARY KEY, body CHECK (json_valid(body)));
  CREATE UNIQUE INDEX doc_key ON doc(json_extract(body, '$.key'));
  CREATE TABLE member(id INTEGER PRIMARY KEY, mail, nick, active INT);
  CREATE UNIQUE INDEX member_mail ON member(lower(mail)) WHERE id > 1;
  CREATE UNIQUE INDEX member_nick ON member(lower(nick)) WHERE active = '1';
  CREATE UNIQUE INDEX member_json ON member(json_extract(nick, '$')) WHERE active = 2;
  INSERT INTO member VALUES (1, 'x', 'a', 0), (2, 'x', 'b', 0), (3, 'y', 'c', 1), (4, 'j', '1', 2);
  CREATE TABLE card(id INTEGER PRIMARY KEY, main, name, fresh);
  CREATE TRIGGER one_main BEFORE INSERT ON card WHEN NEW.main BEGIN UPDATE card SET main = 0; END;
  CREATE TRIGGER renamed BEFORE UPDATE OF name ON card BEGIN UPDATE card SET fresh = 1 WHERE id = OLD.id; END;
  INSERT INTO card VALUES (1, 1, 'a', 0);
  CREATE TABLE loose(a, b UNIQUE);
  CREATE TABLE exact(id INTEGER PRIMARY KEY, n INT, twice INT AS (n * 2) UNIQUE) STRICT;
  INSERT INTO user VALUES (1, 'a', 'abc', 1), (2, 'b', 'b', 2), (3, 'c', 'c', 3), (4, 'd', 'd', 4);
  INSERT INTO post(author) VALUES (1), (2), (3);
  INSERT INTO tag VALUES ('abc', 1);
  INSERT INTO slot VALUES ('a', 'none', 'One', 1), ('b', 'b', 'Two', 1), ('c', 'c', 'Three', 1);
  INSERT INTO doc VALUES (1, '{"key":1}');
  INSERT INTO loose VALUES ('twin', NULL), ('twin', NULL), ('twin', NULL), ('x', 1);
  INSERT INTO exact(n) VALUES (1), (2);`;

/** A TEMP trigger fires before Tidemark's. */
const withEarlyTrigger = (trigger, sql) =>
  `CREATE TEMP TRIGGER early ${trigger}; BEGIN; ${sql}; COMMIT; DROP TRIGGER early`;
const TOUCH = 'BEGIN UPDATE post SET edits = edits + 1 WHERE id = NEW.id; END';

export const TRAPS = {
  'a change of case in a NOCASE column': "UPDATE user SET name = 'ABC' WHERE id = 1",
  'a change of case in a NOCASE key': "UPDATE tag SET name = 'ABC'",
  '1 becoming 1.0': 'UPDATE user SET any = 1.0 WHERE id = 1',
  'a value becoming NULL': 'UPDATE user SET any = NULL WHERE id = 1',
  'a changed key that cascades': 'PRAGMA foreign_keys = ON; UPDATE user SET id = 10 WHERE id = 1',
  'keys that shift onto each other': 'UPDATE post SET id = id - 1',
  'a key changed through its rowid': 'UPDATE post SET rowid = 7 WHERE id = 0',
  'a swap through a temporary value': `BEGIN; UPDATE user SET mail = '-' WHERE id = 2; UPDATE user SET mail = 'b' WHERE id = 3;
    UPDATE user SET mail = 'c' WHERE id = 2; COMMIT`,
  'OR IGNORE, which displaces nothing':
    "INSERT OR IGNORE INTO user VALUES (2, 'd', 'no', 0); UPDATE OR IGNORE user SET mail = 'd' WHERE id = 2",
  upserts: `INSERT INTO user(mail, any) VALUES ('d', 40), ('e', 5) ON CONFLICT (mail) DO UPDATE SET any = excluded.any;
    INSERT INTO tag VALUES ('abc', 9) ON CONFLICT DO NOTHING`,
  'REPLACE by the key': "REPLACE INTO tag VALUES ('Abc', 2)",
  'REPLACE of two rows at once, with a cascade':
    "PRAGMA foreign_keys = ON; REPLACE INTO user VALUES (2, 'b', 'both', 0)",
  'REPLACE with recursive triggers':
    "PRAGMA recursive_triggers = ON; REPLACE INTO user(mail) VALUES ('d'); PRAGMA recursive_triggers = OFF",
  'UPDATE OR REPLACE': "UPDATE OR REPLACE user SET mail = 'd' WHERE mail = 'e'",
  "the table's own ON CONFLICT REPLACE": "INSERT INTO slot VALUES ('d', 'b', NULL, 0)",
  'REPLACE of a NULL by a default that collides': "REPLACE INTO slot VALUES ('e', NULL, NULL, 0)",
  'REPLACE by a partial expression index': "REPLACE INTO slot VALUES ('f', 'f', 'THREE', 1)",
  'an update into a partial index':
    "INSERT INTO slot VALUES ('g', 'g', 'three', 0); UPDATE OR REPLACE slot SET live = 1 WHERE k = 'g'",
  'REPLACE by an index whose filter reads the key to come': "REPLACE INTO member(mail) VALUES ('X')",
  "REPLACE by an index whose filter needs a column's affinity": "REPLACE INTO member(nick, active) VALUES ('C', 1)",
  'a row that its filter keeps from a JSON index': "INSERT INTO member(nick, active) VALUES ('{', 0)",
  'REPLACE by a hidden rowid': "REPLACE INTO slot(rowid, k, code) SELECT rowid, 'h', 'h' FROM slot WHERE k = 'g'",
  'REPLACE by a generated column': 'REPLACE INTO exact(n) VALUES (1); UPDATE OR REPLACE exact SET n = 2 WHERE n = 1',
  'REPLACE by a JSON index': `REPLACE INTO doc(body) VALUES ('{"key":1,"more":2}')`,
  'a row that its CHECK keeps from a JSON index':
    "INSERT OR IGNORE INTO doc(body) VALUES ('{'); UPDATE OR IGNORE doc SET body = '['",
  'REPLACE in a table with no key': "REPLACE INTO loose VALUES ('y', 1); REPLACE INTO loose VALUES ('y', 1)",
  'an ignored update of a twin, then another twin':
    "UPDATE OR IGNORE loose SET b = 1 WHERE rowid = 1; INSERT INTO loose VALUES ('twin', NULL)",
  'a delete of one twin': 'DELETE FROM loose WHERE rowid = 3',
  'NULL in a key':
    "INSERT INTO slot(code) VALUES ('n1'), ('n2'); UPDATE slot SET word = code WHERE k IS NULL; UPDATE slot SET k = 'n' WHERE code = 'n1'",
  'a nested update logged before its insert': withEarlyTrigger(
    `AFTER INSERT ON post ${TOUCH}`,
    'INSERT INTO post(author) VALUES (2)',
  ),
  'the same, under the number of a row just deleted': withEarlyTrigger(
    `AFTER INSERT ON post ${TOUCH}`,
    'DELETE FROM post WHERE id = (SELECT max(id) FROM post); INSERT INTO post(author) VALUES (10)',
  ),
  'a nested update logged before its update': withEarlyTrigger(
    `AFTER UPDATE OF author ON post ${TOUCH}`,
    'UPDATE post SET author = 2, edits = 10',
  ),
  'a nested delete logged before its insert': withEarlyTrigger(
    'AFTER INSERT ON post BEGIN DELETE FROM post WHERE id = NEW.id; END',
    'INSERT INTO post(author) VALUES (2), (10)',
  ),
  'REPLACE of a row that a BEFORE trigger has just changed': "REPLACE INTO card VALUES (1, 1, 'b', 0)",
  'an update of a row that a BEFORE trigger has just changed':
    "BEGIN; UPDATE card SET name = 'c'; UPDATE card SET fresh = 0; COMMIT",
  'a savepoint rolled back':
    "SAVEPOINT a; INSERT INTO tag VALUES ('kept', 1); SAVEPOINT b; DELETE FROM user; ROLLBACK TO b; RELEASE a",
  'a queue that fills and empties': `BEGIN; ${'INSERT INTO exact(n) VALUES (7); DELETE FROM exact WHERE n = 7;'.repeat(3)} INSERT INTO exact(n) VALUES (8); COMMIT`,
  'a delete of everything, then VACUUM': 'DELETE FROM post; VACUUM; DELETE FROM loose',
};
