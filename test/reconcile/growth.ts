// Churns a table on two replicas that only ever call sync(), and measures what is left once the retention has passed.
import { join as joinPath } from 'node:path';
import { DatabaseSync } from 'node:sqlite';
import { Admin } from '../../client/admin.ts';
import { create, join } from '../../client/index.ts';

export const WORKLOADS = {
  updates: (db, rows) => {
    const update = db.prepare('UPDATE item SET value = hex(randomblob(50)) WHERE id = ?');
    return (i) => update.run(`row ${i % rows}`);
  },
  pairs: (db) => {
    const insert = db.prepare("INSERT INTO item VALUES (?, '')");
    const remove = db.prepare('DELETE FROM item WHERE id = ?');
    // A row lives for some transactions, or its insert and delete would cancel before they are sent.
    return (i) => {
      insert.run(`passing ${i}`);
      remove.run(`passing ${i - 200}`);
    };
  },
};

const number = (db, sql) => Object.values(db.prepare(sql).get())[0];

/** `relay` must have a retention of 0. */
export async function churn(relay, folder, workload, { operations, rows, perTransaction = 100, perSync = 10_000 }) {
  const [a, b] = ['a', 'b'].map((name) => new DatabaseSync(joinPath(folder, `${workload}-${name}.db`)));
  a.exec(`CREATE TABLE item(id TEXT PRIMARY KEY, value TEXT);
    WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i + 1 < ${rows})
    INSERT INTO item SELECT 'row ' || i, hex(randomblob(50)) FROM n`);
  const keys = joinPath(folder, 'keys');
  const owner = await create(a, { relay: relay.url, apiKey: relay.apiKey, keys });
  const stores = [owner, await join(b, await owner.invite(), { keys })];
  const admin = new Admin({ relay: relay.url, apiKey: relay.apiKey });
  const relayBytes = async () => (await admin.getStore(owner.status().store)).bytes;
  async function syncAll() {
    for (const store of stores) {
      const { push, pull, upkeep } = await store.sync();
      const refusal = [push, pull, upkeep].find((step) => step?.status === 'refused');
      if (refusal) throw new Error(refusal.message);
    }
  }

  const write = WORKLOADS[workload](a, rows);
  a.exec('PRAGMA synchronous = OFF');
  for (let i = 0; i < operations; ) {
    a.exec('BEGIN');
    do write(i++);
    while (i % perTransaction && i < operations);
    a.exec('COMMIT');
    if (i % perSync === 0) await syncAll();
  }
  for (let i = 0; i < 4; i++) await syncAll();

  const bytesOf = (db, pattern) => number(db, `SELECT sum(pgsize) FROM dbstat WHERE name LIKE '${pattern}'`);
  return {
    relayBytes,
    liveBytes: number(a, 'SELECT sum(length(id) + length(value)) FROM item'),
    bookkeepingBytes: [a, b].map((db) => bytesOf(db, '%tidemark%')),
    fileBytes: [a, b].map((db) => number(db, 'PRAGMA page_count') * number(db, 'PRAGMA page_size')),
    differences: [(await stores[0].verify()).count, (await stores[1].verify()).count],
    async close() {
      for (const store of stores) await store.close();
      for (const db of [a, b]) db.close();
    },
  };
}
