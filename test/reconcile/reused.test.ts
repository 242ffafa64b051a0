// A number that SQLite has used again while a replica was away for longer than the retention.
import { expect, test } from 'vitest';
import { converge } from '../support/cluster.ts';
import { useShop } from './shop.ts';

const shop = useShop();
const start = (key = 'INTEGER PRIMARY KEY') =>
  shop.start(`CREATE TABLE list(id ${key}, name TEXT, size INT); CREATE TABLE item(list INT REFERENCES list, name TEXT);
    INSERT INTO list(name) VALUES ('first'), ('last')`);
const items = (peer) => peer.rows('SELECT list.name AS parent, item.name FROM item JOIN list ON id = list ORDER BY 2');
const REUSE = "DELETE FROM list WHERE id = 2; INSERT INTO list(name) VALUES ('other');";

async function away([home, traveller], atHome, onTheRoad) {
  traveller.exec(onTheRoad);
  home.exec(atHome);
  await shop.compact(home);
  await converge([traveller, home]);
  return { items: items(home), conflicts: home.store.conflicts() };
}

test('a new child does not pass to the row that has taken its parent’s number', async () => {
  const outcome = await away(
    await start(),
    REUSE,
    "INSERT INTO item VALUES (1, 'a'); INSERT INTO item VALUES (2, 'b')",
  );
  expect(outcome).toMatchObject({ items: [['first', 'a']], conflicts: [{ changes: [{ lost: { name: 'b' } }] }] });
});

test.each([
  ['a higher row is unchanged', undefined, 'UPDATE list SET size = 9 WHERE id = 1', 1, ''],
  ['the table has AUTOINCREMENT', 'INTEGER PRIMARY KEY AUTOINCREMENT', 'UPDATE list SET size = 9', 2, ''],
  ['the edit is its own', undefined, "INSERT INTO list(name) VALUES ('new')", 2, 'UPDATE list SET size = 9;'],
])('a child of an edited parent stands where %s', async (_, key, atHome, parent, edit) => {
  const outcome = await away(await start(key), atHome, `${edit} INSERT INTO item VALUES (${parent}, 'a')`);
  expect(outcome).toEqual({ items: [[parent === 1 ? 'first' : 'last', 'a']], conflicts: [] });
});

test('a transaction that uses a number again does not take over the children that it never saw, nor does its retry', async () => {
  const peers = await start();
  const reuse = `BEGIN; ${REUSE} INSERT INTO item VALUES (2, 'mine'); COMMIT`;
  const { items, conflicts } = await away(peers, "INSERT INTO item VALUES (2, 'theirs')", reuse);
  expect([items, conflicts.length]).toEqual([[['last', 'theirs']], 1]);
  await expect(peers[0].store.retry(conflicts[0].id)).rejects.toMatchObject({ kind: 'conflict' });
});

test('without such children, it stands with its own', async () => {
  const reuse = `BEGIN; ${REUSE} INSERT INTO item VALUES (2, 'mine'); COMMIT`;
  const outcome = await away(await start(), "INSERT INTO item VALUES (1, 'theirs')", reuse);
  expect(outcome.conflicts).toEqual([]);
  expect(outcome.items).toEqual([
    ['other', 'mine'],
    ['first', 'theirs'],
  ]);
});
