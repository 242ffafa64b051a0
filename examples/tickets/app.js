// A user's first device makes their store, and prints an invite for their next. Usage: node app.js DB BACKEND TOKEN
import { DatabaseSync } from 'node:sqlite';
import { create } from 'tidemark';

const [path, backend, token] = process.argv.slice(2);
using db = new DatabaseSync(path);
db.exec('CREATE TABLE IF NOT EXISTS note (id INTEGER PRIMARY KEY, text TEXT NOT NULL)');

const response = await fetch(`${backend}/ticket`, { method: 'POST', headers: { authorization: `Bearer ${token}` } });
const { relay, ticket, error } = await response.json();
if (error) throw new Error(error);

await using store = await create(db, { relay, ticket });
console.error(`Keep this recovery code secret: ${store.recoveryCode}`);
console.log(await store.invite());
