// Membership as an application meets it, with real databases on top.
import { DatabaseSync } from 'node:sqlite';
import { expect, onTestFinished, test } from 'vitest';
import { Admin } from '../../client/admin.ts';
import { type CreateOptions, create, type JoinOptions, join, open, type Store } from '../../client/index.ts';
import { kind, useRelay } from './peer.ts';

const { relay, path } = useRelay();

async function replica(start: (db: DatabaseSync, keys: string) => Promise<Store>) {
  const db = new DatabaseSync(path());
  const keys = path();
  const store = await start(db, keys);
  onTestFinished(() => store.close().then(() => db.close()));
  const write = (text: string) => db.prepare('INSERT INTO note VALUES (?)').run(text);
  const notes = () =>
    db
      .prepare('SELECT text FROM note ORDER BY text')
      .all()
      .map(({ text }) => text);
  return { db, keys, store, write, notes };
}

const founder = (options: Partial<CreateOptions> = { apiKey: relay().apiKey }) =>
  replica((db, keys) => {
    db.exec("CREATE TABLE note (text TEXT PRIMARY KEY); INSERT INTO note VALUES ('first')");
    return create(db, { relay: relay().url, keys, ...options });
  });
const joiner = (code = '', options: JoinOptions = {}) => replica((db, keys) => join(db, code, { keys, ...options }));

test('a device that was offline during a revocation delivers its writes, and the revoked one gets nothing', async () => {
  const a = await founder();
  const [lost, offline] = [await joiner(await a.store.invite()), await joiner(await a.store.invite())];
  offline.write('offline');
  await a.store.revoke(lost.store.status().device);
  a.write('secret');
  lost.write('late');
  for (const { store } of [offline, a, offline]) await store.sync();
  expect(await lost.store.sync()).toMatchObject({ push: { kind: 'revoked' }, pull: { kind: 'revoked' } });
  expect([a.notes(), offline.notes(), lost.notes()]).toEqual([
    ['first', 'offline', 'secret'],
    ['first', 'offline', 'secret'],
    ['first', 'late'],
  ]);
});

test('the recovery code alone brings back a store that a ticket made', async () => {
  const { ticket } = await new Admin({ relay: relay().url, apiKey: relay().apiKey }).createTicket({ name: 'user-1' });
  const a = await founder({ ticket });
  a.write('second');
  await a.store.close({ flush: true });
  await expect(founder({ ticket })).rejects.toMatchObject(kind('store-exists'));
  const heir = await joiner(a.store.recoveryCode);
  expect(heir.notes()).toEqual(['first', 'second']);
  expect((await heir.store.devices()).find(({ self }) => self)).toMatchObject({ role: 'owner' });
});

test('containers that boot by one reusable invite leave their writes and no devices', async () => {
  const a = await founder();
  const code = await a.store.invite({ reusable: true });
  for (const boot of ['x', 'y', 'z']) {
    const container = await joiner(code, { ephemeral: true });
    container.write(boot);
    await container.store.close();
  }
  await a.store.sync();
  expect(a.notes()).toEqual(['first', 'x', 'y', 'z']);
  expect(await a.store.devices()).toHaveLength(1);
});

test('a join that another schema refuses leaves the code good for a new file', async () => {
  const code = await (await founder()).store.invite();
  const keys = path();
  using full = new DatabaseSync(path());
  full.exec('CREATE TABLE note (id INT PRIMARY KEY); INSERT INTO note VALUES (1)');
  await expect(join(full, code, { keys })).rejects.toMatchObject(kind('schema-changed'));
  expect((await joiner(code, { keys })).notes()).toEqual(['first']);
});

test('the database file does not open without the key folder', async () => {
  const a = await founder();
  await a.store.close();
  await expect(open(a.db, { keys: path() })).rejects.toMatchObject(kind('no-keys'));
});
