// Adds a note if one is given, syncs, and prints all notes. Usage: node app.js DB [TEXT]
import { DatabaseSync } from 'node:sqlite';
import { connect } from '../connect.js';

const [path, text] = process.argv.slice(2);
using db = new DatabaseSync(path);
db.exec('CREATE TABLE IF NOT EXISTS note (id INTEGER PRIMARY KEY, text TEXT NOT NULL)');
await using store = await connect(db);
store.on('renumber', ({ from, to }) => console.log(`Note ${from} is now note ${to}.`));

if (text) db.prepare('INSERT INTO note (text) VALUES (?)').run(text);

// Being offline is no exception: the report tells of it, and the write waits in the file.
const { push, pull } = await store.sync();
const refused = [push, pull].find((step) => step.status === 'refused');
if (refused) console.error(`Not synced: ${refused.message} ${refused.hint}`);

for (const note of db.prepare('SELECT * FROM note ORDER BY id').all()) console.log(`${note.id}. ${note.text}`);
