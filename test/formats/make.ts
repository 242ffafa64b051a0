// npm run fixtures: writes this release's fixtures. The relay's folder holds its two schemas, segments and checkpoints.
// The keys in them open nothing else.
import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join as joinPath } from 'node:path';
import { DatabaseSync } from 'node:sqlite';
import { create, join } from '../../client/index.ts';
import { startRelay } from '../../client/testing.ts';
import { FIXTURES, filesIn, pack, RELAY, via } from './layout.ts';

const folder = mkdtempSync(joinPath(tmpdir(), 'tidemark-fixtures-'));
const stored = { data: joinPath(folder, 'relay'), adminKey: 'the-admin-key-of-the-fixtures' };
let relay = await startRelay({ ...stored, vars: { RETENTION_DAYS: 0 } });
try {
  const options = {
    keys: joinPath(folder, 'keys'),
    fetch: (url, init) => via(relay)(url, init),
    deviceName: 'fixture',
  };
  const [a, b] = ['other.db', 'replica.db'].map((name) => new DatabaseSync(joinPath(folder, name)));
  a.exec(`CREATE TABLE sale(id INTEGER PRIMARY KEY, value); CREATE TABLE stock(item TEXT PRIMARY KEY, qty INT, label TEXT);
    INSERT INTO stock VALUES ('nut', 100, 'first'); CREATE TABLE log(what TEXT); INSERT INTO log VALUES ('a'), ('bb');
    CREATE TABLE old(id INTEGER PRIMARY KEY, what TEXT)`);
  const migrate = (store, db) =>
    store.migrate(
      () =>
        db.exec(`ALTER TABLE log ADD size INT; UPDATE log SET size = length(what);
          UPDATE stock SET qty = qty + 1000, label = upper(label); PRAGMA user_version = 1`),
      { external: true },
    );
  const sell = (db, value) =>
    db.exec(`BEGIN; INSERT INTO sale(value) VALUES (${value}); UPDATE stock SET qty = qty - 1; COMMIT`);
  const other = await create(a, { ...options, relay: RELAY, apiKey: relay.apiKey, counters: ['stock.qty'] });
  a.exec("INSERT INTO old(what) VALUES ('below the horizon')");
  await other.checkpoint();
  await other.sync();
  await relay.close();
  relay = await startRelay(stored);
  const replica = await join(b, await other.invite({ role: 'owner' }), options);
  a.exec("UPDATE stock SET label = 'lost'");
  sell(a, "'in the checkpoint'");
  await other.sync();
  b.exec("UPDATE stock SET label = 'kept'");
  await replica.checkpoint();
  for (const value of ['1.5', "x'00ff'", '9007199254740993']) sell(a, value);
  await migrate(other, a);
  await other.checkpoint();
  sell(b, "'sealed'");
  await migrate(replica, b);
  sell(b, "'unsealed'");
  for (const closable of [other, replica, a, b]) await closable.close();
  await relay.close();

  for (const file of filesIn(folder).filter((name) => name.endsWith('.sqlite'))) {
    const db = new DatabaseSync(file);
    db.exec('PRAGMA wal_checkpoint(TRUNCATE)');
    db.close();
  }
  for (const file of filesIn(folder))
    if (/(other\.db|lock|-journal|-shm|-wal|gitignore)$|RateLimiter|CacheObject/.test(file)) rmSync(file);
  const { version } = JSON.parse(readFileSync(new URL('../../package.json', import.meta.url), 'utf8'));
  rmSync(joinPath(FIXTURES, version), { recursive: true, force: true });
  pack(folder, joinPath(FIXTURES, version));
} finally {
  await relay.close();
  rmSync(folder, { recursive: true });
}
