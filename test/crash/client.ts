// A client in its own process: `node client.ts JOB`. It kills itself at the step that the job names. A step is the
// moment before or after a write transaction commits, or the arrival of a response. If it lives, it prints their count.
import { writeFileSync } from 'node:fs';
import { DatabaseSync } from 'node:sqlite';
import { create, join, open } from '../../client/index.ts';
import { Connection } from '../../client/sqlite/connection.ts';

const { command, path, driver, code, killAt, rounds = 1, sql, via, apiKey, options } = JSON.parse(process.argv[2]);

let steps = 0;
function step(value) {
  if (++steps === killAt) process.kill(process.pid, 'SIGKILL');
  return value;
}

const { transaction } = Connection.prototype;
Connection.prototype.transaction = function (begin, work) {
  if (begin === 'BEGIN') return transaction.call(this, begin, work);
  return step(transaction.call(this, begin, () => step(work())));
};
options.fetch = (url, init) => fetch(via ? String(url).replace(...via) : url, init).then(step);

const db = driver === 'node:sqlite' ? new DatabaseSync(path) : new (await import('better-sqlite3')).default(path);
const store = await { create, open, reseed: open, join: () => join(db, code, options) }[command](db, options);
if (command === 'create') writeFileSync(`${path}.code`, store.recoveryCode);
if (command === 'reseed') await store.reseed({ apiKey });
for (let round = 0; command === 'open' && round < rounds; round++) {
  if (sql) db.exec(sql);
  const { push, pull } = await store.sync();
  for (const { status, message } of [push, pull]) if (status === 'refused') throw new Error(message);
}
await store.close();
console.log(steps);
