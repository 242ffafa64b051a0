// One process of an application that migrates with drizzle at every start, and writes as soon as it has.
import Database from 'better-sqlite3';
import { drizzle } from 'drizzle-orm/better-sqlite3';
import { migrate } from 'drizzle-orm/better-sqlite3/migrator';
import { open } from '../../client/index.ts';

const [path, keys, migrationsFolder] = process.argv.slice(2);
const db = new Database(path, { timeout: 60_000 });
// The migrator's own PRAGMA comes inside its transaction, where it has no effect.
db.pragma('foreign_keys = OFF');
process.send?.('loaded');
await new Promise((resolve) => process.once('message', resolve));
const store = await open(db, { keys });
const { changed } = await store.migrate(() => migrate(drizzle(db), { migrationsFolder }));
for (let i = 0; i < 3; i++) {
  db.exec("INSERT INTO task(title) VALUES ('started'); UPDATE task SET views = views + 1 WHERE id = 1");
  await new Promise(setImmediate);
}
await store.close();
process.send?.(changed, () => process.disconnect());
