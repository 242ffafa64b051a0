// What is read from SQL alone.
import { DatabaseSync } from 'node:sqlite';
import { expect, test } from 'vitest';
import { alterationsIn, fateOf } from '../../client/migrate/statements.ts';
import { withDefaults } from '../../client/schema/settings.ts';
import { isAdditive, shapeOf } from '../../client/schema/shape.ts';

function shapeAfter(sql) {
  using db = new DatabaseSync(':memory:');
  db.exec(`CREATE TABLE note(id INTEGER PRIMARY KEY, text TEXT); CREATE TABLE log(line); ${sql}`);
  const objects = db.prepare('SELECT type, name, tbl_name AS "table", sql FROM sqlite_master WHERE sql NOT NULL').all();
  const members = objects.filter(({ type }) => type === 'table').map(({ name }) => name);
  return shapeOf({ objects, members, settings: withDefaults({}) });
}

test.each([
  [true, 'ALTER TABLE note ADD COLUMN size INT'],
  [true, "ALTER TABLE note ADD COLUMN kind TEXT NOT NULL DEFAULT 'unique'"],
  [true, 'CREATE TABLE tag(name TEXT NOT NULL UNIQUE)'],
  [true, 'CREATE INDEX by_text ON note(text)'],
  [true, 'DROP TABLE note; CREATE TABLE "NOTE" (`text` text, /* last */ [id] integer primary key)'],
  [false, 'ALTER TABLE note ADD COLUMN size INT CHECK (size > 0)'],
  [false, 'ALTER TABLE note ADD COLUMN made TEXT DEFAULT CURRENT_TIMESTAMP'],
  [false, 'ALTER TABLE log ADD COLUMN level INT'],
  [false, 'CREATE TABLE pin(note INT REFERENCES note)'],
  [false, 'CREATE UNIQUE INDEX once ON note(text)'],
  [false, 'CREATE TABLE tag(name); CREATE TRIGGER wipe AFTER INSERT ON tag BEGIN DELETE FROM note; END'],
  [false, 'ALTER TABLE note DROP COLUMN text'],
])('additive is %s for %s', (additive, sql) => {
  expect(isAdditive(shapeAfter(sql), shapeAfter(''))).toBe(additive);
});

test.each([
  ['ALTER TABLE main."Note" RENAME COLUMN `text` TO [body]', 'note', 'body'],
  ['ALTER TABLE note RENAME TO a; ALTER TABLE a RENAME text TO b; ALTER TABLE a RENAME TO c', 'c', 'b'],
  ['ALTER TABLE note DROP text; ALTER TABLE note ADD COLUMN text', 'note', null],
  ['DROP TABLE IF EXISTS note; ALTER TABLE fresh RENAME TO note', null, 'text'],
  ["SELECT 'ALTER TABLE note DROP text' -- DROP TABLE note", 'note', 'text'],
])('%s leaves the table as %s and its column as %s', (sql, table, column) => {
  const alterations = alterationsIn(sql);
  expect([fateOf(alterations, 'note'), fateOf(alterations, 'note', 'text')]).toEqual([table, column]);
});
