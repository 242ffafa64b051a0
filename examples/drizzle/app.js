// Migrates, adds a task if one is given, syncs, and prints all tasks. Usage: node app.js DB [TITLE]
import { join } from 'node:path';
import Database from 'better-sqlite3';
import { drizzle } from 'drizzle-orm/better-sqlite3';
import { migrate } from 'drizzle-orm/better-sqlite3/migrator';
import { connect } from '../connect.js';
import { tasks } from './schema.js';

const [path, title] = process.argv.slice(2);
const sqlite = new Database(path);
const db = drizzle(sqlite);
const store = await connect(sqlite);

// This runs at every start, and publishes nothing when there is nothing to migrate.
await store.migrate(() => migrate(db, { migrationsFolder: join(import.meta.dirname, 'migrations') }));

if (title) db.insert(tasks).values({ title }).run();
await store.sync();
for (const task of db.select().from(tasks).all()) console.log(`[${task.done ? 'x' : ' '}] ${task.title}`);

await store.close();
sqlite.close();
