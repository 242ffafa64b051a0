// A process that is killed in the middle of `migrate`, once it has run the given SQL.
import { DatabaseSync } from 'node:sqlite';
import { open } from '../../client/index.ts';

const [path, keys, sql] = process.argv.slice(2);
const db = new DatabaseSync(path);
const store = await open(db, { keys });
await store.migrate(() => {
  db.exec(sql);
  process.kill(process.pid, 'SIGKILL');
});
