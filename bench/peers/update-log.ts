import { join } from 'node:path';
import { openDatabase } from '../harness/sqlite.ts';

/** Makes a tool that works in memory as durable as the others, at the least cost: one appended row per change. */
export function openUpdateLog<Update extends string | Uint8Array>(folder: string) {
  const db = openDatabase(join(folder, 'updates.db'));
  db.exec('CREATE TABLE updates(data)');
  const insert = db.prepare('INSERT INTO updates VALUES (?)');
  return {
    append: (update: Update) => void insert.run(update),
    read: () =>
      db
        .prepare('SELECT data FROM updates ORDER BY rowid')
        .all()
        .map(({ data }) => data as Update),
    close: () => db.close(),
  };
}
