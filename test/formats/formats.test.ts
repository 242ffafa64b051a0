import { mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join as joinPath } from 'node:path';
import { DatabaseSync } from 'node:sqlite';
import { decode, encode } from '@msgpack/msgpack';
import { beforeEach, describe, expect, onTestFinished, test } from 'vitest';
import { Admin } from '../../client/admin.ts';
import { create, join } from '../../client/index.ts';
import { readEnrolled, readMembers } from '../../client/replica/state.ts';
import { Connection } from '../../client/sqlite/connection.ts';
import { openStore } from '../../client/stream/index.ts';
import { startRelay } from '../../client/testing.ts';
import { storeOfTicket } from '../../protocol/ids.ts';
import { sha256 } from '../../protocol/signing.ts';
import { converge, dump, Peer } from '../support/cluster.ts';
import { FIXTURES, filesIn, unpack, via } from './layout.ts';

const NEWER = { kind: 'newer-format' };

/** Later fixtures hold a migration with backfills twice: in the stream, and unsent in the replica. */
const LOG = ['1,t61', '2,t6262'];
const EXPECTED = {
  '0.1.0': { unsent: 4, stock: [[94, 'kept']], lost: ['lost'] },
  '0.1.0-migrated': { unsent: 7, stock: [[1094, 'kept']], lost: ['lost'], log: LOG },
  '0.2.0': { unsent: 9, stock: [[1094, 'KEPT']], lost: ['lost', 'LOST'], log: LOG },
  '0.3.0': { unsent: 9, stock: [[1094, 'KEPT']], lost: ['lost', 'LOST'], log: LOG },
  '0.4.0': { unsent: 9, stock: [[1094, 'KEPT']], lost: ['lost', 'LOST'], log: LOG },
};

function edit(path, sql) {
  const db = new DatabaseSync(path);
  db.exec(sql);
  db.close();
}

describe.each(readdirSync(FIXTURES))('the files of release %s', (release) => {
  let folder: string;
  let relay: Awaited<ReturnType<typeof startRelay>>;
  beforeEach(() => {
    folder = mkdtempSync(joinPath(tmpdir(), 'tidemark-formats-'));
    unpack(joinPath(FIXTURES, release), folder);
    onTestFinished(() => rmSync(folder, { recursive: true }));
  });

  async function start() {
    relay = await startRelay({ data: joinPath(folder, 'relay') });
    onTestFinished(() => relay.close());
  }
  function peerOf(name) {
    const options = { keys: joinPath(folder, 'keys'), fetch: (url, init) => via(relay)(url, init) };
    const peer = new Peer(folder, name, 'node:sqlite', options);
    onTestFinished(() => peer.close());
    return peer;
  }
  async function joinerOf(owner) {
    const peer = peerOf('joiner');
    peer.store = await join(peer.db, await owner.store.invite(), peer.options);
    return peer;
  }
  function memberOf(peer) {
    const db = new Connection(peer.db, peer.path);
    const options = { ...peer.options, ...readEnrolled(db), membership: readMembers(db) };
    db.close();
    return openStore(options);
  }
  const relayFile = (kind) =>
    filesIn(joinPath(folder, 'relay')).find((path) => path.includes(kind) && /[0-9a-f]{64}\.sqlite$/.test(path));

  test('are read: replica, key file, segments, checkpoints and both schemas of the relay', async () => {
    const replica = peerOf('replica');
    await replica.open();
    const conflicts = [{ changes: [{ lost: { label: 'lost' }, kept: { label: 'kept' } }] }];
    const { unsent, stock, lost, log } = EXPECTED[release];
    expect([replica.store.status().unsent, replica.store.conflicts()]).toMatchObject([unsent, conflicts]);
    await start();
    expect(await new Admin({ relay: relay.url, apiKey: relay.apiKey }).listStores()).toHaveLength(1);
    const joiner = await joinerOf(replica);
    await converge([replica, joiner]);
    expect(joiner.rows('SELECT quote(value) FROM sale ORDER BY id').flat()).toEqual([
      ...["'in the checkpoint'", '1.5', "X'00FF'", '9007199254740993', "'sealed'", "'unsealed'"],
    ]);
    expect([joiner.rows('SELECT qty, label FROM stock'), dump(joiner.db).log]).toEqual([stock, log]);
    expect(joiner.store.conflicts()).toMatchObject(
      lost.map((label) => ({ changes: [{ lost: { label }, kept: { label: 'kept' } }] })),
    );
    expect(await replica.store.verify()).toMatchObject({ count: 0 });
  });

  test("keep the directory's tickets good, and take new ones that end with their key", async () => {
    // The row as these releases write it, which names no key.
    const ticket = `tmt_${'0'.repeat(31)}1_${'ab'.repeat(32)}`;
    const row = `'${storeOfTicket(ticket)}', '${sha256(ticket)}', 'admin', 'earlier', ${Date.now() + 3_600_000}`;
    edit(relayFile('D1'), `INSERT INTO tickets (store, hash, account, name, expires_at_ms) VALUES (${row})`);
    await start();
    const admin = new Admin({ relay: relay.url, apiKey: relay.apiKey });
    const { id, apiKey } = await admin.createKey('admin');
    const later = await new Admin({ relay: relay.url, apiKey }).createTicket({ name: 'later' });
    await admin.revokeKey('admin', id);
    const peer = peerOf('founder');
    peer.exec('CREATE TABLE note (text)');
    const redeem = (ticket) => create(peer.db, { ...peer.options, relay: relay.url, ticket });
    await expect(redeem(later.ticket)).rejects.toMatchObject({ kind: 'unauthorized' });
    peer.store = await redeem(ticket);
    expect(await admin.getStore(peer.store.status().store)).toMatchObject({ name: 'earlier' });
  });

  test('are refused with a newer version in the replica', async () => {
    const replica = peerOf('replica');
    replica.exec('UPDATE _tidemark_store SET format = 1000');
    await expect(replica.open()).rejects.toMatchObject({ ...NEWER, message: expect.stringContaining(replica.path) });
  });

  test('are refused with a newer version in the key file', async () => {
    for (const path of filesIn(joinPath(folder, 'keys')))
      writeFileSync(path, JSON.stringify({ ...JSON.parse(readFileSync(path, 'utf8')), version: 1000 }));
    await expect(peerOf('replica').open()).rejects.toMatchObject(NEWER);
  });

  test('are refused with a newer version in a segment or a checkpoint', async () => {
    await start();
    const replica = peerOf('replica');
    const member = await memberOf(replica);
    const { header, plaintext } = member.unpack(replica.rows('SELECT bytes FROM _tidemark_outbox')[0][0]);
    await replica.open();
    await replica.sync();
    const path = joinPath(folder, 'checkpoint');
    await member.getCheckpoint(path);
    edit(path, 'UPDATE about SET format = 1000');
    const [[seq, hash]] = replica.rows('SELECT seq, hash FROM _tidemark_state');
    await member.putCheckpoint(path, { seq, hash });
    await expect(joinerOf(replica)).rejects.toMatchObject({ ...NEWER, message: expect.stringContaining('checkpoint') });

    const before = dump(replica.db);
    const fields = { ...header, replica: 'f'.repeat(16), replicaSeq: 1, prevHash: '0'.repeat(64) };
    await member.http().append([member.pack(fields, encode(decode(plaintext).with(0, 1000))).bytes]);
    expect((await replica.store.sync()).pull).toMatchObject({ ...NEWER, message: expect.stringContaining('segment') });
    expect(dump(replica.db)).toEqual(before);
  });

  test("are refused with a newer version in the store's schema", async () => {
    edit(relayFile('StoreObject'), "INSERT INTO __drizzle_migrations(hash, created_at) VALUES ('', 9e15)");
    await start();
    const replica = peerOf('replica');
    await replica.open();
    expect((await replica.store.sync()).push).toMatchObject(NEWER);
  });

  test("are refused with a newer version in the directory's schema", async () => {
    edit(relayFile('D1'), "INSERT INTO d1_migrations VALUES ('9999_later.sql')");
    await expect(start()).rejects.toThrow('newer release');
  });
});
