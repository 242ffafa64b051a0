// A `create` that is cut short near its end, where the store exists and the user has yet to see its recovery code.
import { execFileSync } from 'node:child_process';
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { decodeCode } from '../../client/keys/invite-code.ts';
import { filesIn } from '../formats/layout.ts';
import { converge, useCluster } from '../support/cluster.ts';

const cluster = useCluster();
const ALREADY = { kind: 'already-synced' };
const offline = () => Promise.reject(new TypeError('fetch failed'));
const joinBy = (code) => cluster.join({ store: { invite: () => code } }, cluster.peer());
const pendingOf = (peer) => readdirSync(join(peer.options.keys, 'pending'));

function founder() {
  const peer = cluster.peer();
  peer.exec("CREATE TABLE note (text, likes INT); INSERT INTO note VALUES ('first', 0)");
  return peer;
}

/** A replica whose application failed to keep the code. */
async function interrupted() {
  const peer = founder();
  let code: string | undefined;
  const onRecoveryCode = async (given) => {
    code = given;
    throw new Error('The window was closed.');
  };
  await expect(cluster.create(peer, { onRecoveryCode })).rejects.toThrow('The window was closed.');
  return { peer, code };
}

test('create gives the same code again, with no relay or key, and then leaves no trace of its secret', async () => {
  const { peer, code } = await interrupted();
  peer.exec("INSERT INTO note VALUES ('meanwhile', 0)");
  await cluster.create(peer, { apiKey: undefined, fetch: offline });
  expect(peer.store.recoveryCode).toBe(code);
  await expect(cluster.create(peer)).rejects.toMatchObject(ALREADY);
  await peer.reopen();
  const heir = await joinBy(code);
  await converge([peer, heir]);
  expect(heir.rows('SELECT count(*) FROM note')).toEqual([[2]]);
  for (const file of filesIn(peer.options.keys))
    expect(readFileSync(file, 'utf8')).not.toContain(decodeCode(code).secret);
});

test('open hands the code to onRecoveryCode once, and without that leaves it waiting', async () => {
  const { peer, code } = await interrupted();
  await peer.open();
  const given = [];
  peer.options.onRecoveryCode = (code) => given.push(code);
  await peer.reopen();
  await peer.reopen();
  expect([given, pendingOf(peer)]).toEqual([[code], []]);
});

test('a create with other settings or another relay does not pass for the one that was interrupted', async () => {
  const { peer, code } = await interrupted();
  for (const other of [{ local: ['note.likes'] }, { relay: `${cluster.relay.url}/other` }, { jurisdiction: 'eu' }]) {
    await expect(cluster.create(peer, other)).rejects.toMatchObject({
      ...ALREADY,
      hint: expect.stringMatching(/same/),
    });
  }
  expect((await cluster.create(peer)).store.recoveryCode).toBe(code);
});

test('a code that a revocation has cancelled meanwhile is not handed over', async () => {
  const { peer, code } = await interrupted();
  await peer.open();
  await peer.store.revoke((await joinBy(code)).store.status().device);
  await expect(cluster.create(peer)).rejects.toMatchObject(ALREADY);
  expect(pendingOf(peer)).toEqual([]);
});

test('a create that loses the answer to its checkpoint goes on with the same named store', async () => {
  const peer = founder();
  const losing = async (url, init) => {
    const response = await fetch(url, init);
    return init.method === 'PUT' && url.includes('/checkpoint') ? offline() : response;
  };
  await expect(cluster.create(peer, { name: 'mine', fetch: losing })).rejects.toMatchObject({ kind: 'relay-down' });
  peer.exec("INSERT INTO note VALUES ('meanwhile', 0)");
  await cluster.create(peer, { name: 'mine' });
  const heir = await joinBy(peer.store.recoveryCode);
  await converge([peer, heir]);
  expect(heir.rows('SELECT count(*) FROM note')).toEqual([[2]]);
});

test('a program that prints the code and exits at once leaves no secret waiting', async () => {
  const peer = founder();
  const options = { relay: cluster.relay.url, apiKey: cluster.relay.apiKey, keys: peer.options.keys };
  const program = `
    const { create } = await import('${new URL('../../client/index.ts', import.meta.url)}');
    const db = new (await import('node:sqlite')).DatabaseSync(${JSON.stringify(peer.path)});
    console.log((await create(db, ${JSON.stringify(options)})).recoveryCode);
    process.exit();`;
  expect(String(execFileSync(process.execPath, ['--input-type=module', '-e', program]))).toMatch(/^tmi_/);
  expect(pendingOf(peer)).toEqual([]);
});

/** An owner, and a device whose revocation cancels the only recovery code. `network.onPost` sees each answer. */
async function withHeir() {
  const peer = founder();
  const network = { onPost: (send) => send() };
  peer.options.fetch = (url, init) =>
    init.method === 'POST' ? network.onPost(() => fetch(url, init)) : fetch(url, init);
  await cluster.create(peer);
  const { device } = (await joinBy(peer.store.recoveryCode)).store.status();
  return { peer, device, network };
}

test.each([
  ['the answer to the revocation', 1, true],
  ['the new invite', 2, false],
  ['the answer to the new invite', 2, true],
])('a revoke that loses %s gives a good code when it is run again, and only then', async (_, failsAt, arrives) => {
  const { peer, device, network } = await withHeir();
  let posts = 0;
  network.onPost = async (send) => {
    if (++posts < failsAt) return send();
    if (arrives) await send();
    return offline();
  };
  await expect(peer.store.revoke(device)).rejects.toMatchObject({ kind: 'relay-down' });
  network.onPost = (send) => send();
  await peer.reopen();
  const { recoveryCode } = await peer.store.revoke(device);
  await converge([peer, await joinBy(recoveryCode)]);
  expect(await peer.store.revoke(device)).not.toHaveProperty('recoveryCode');
  expect(pendingOf(peer)).toEqual([]);
});

test('open hands over the code of a revoke whose application failed to keep it', async () => {
  const { peer, device } = await withHeir();
  const onRecoveryCode = () => Promise.reject(new Error('The window was closed.'));
  await expect(peer.store.revoke(device, { onRecoveryCode })).rejects.toThrow('The window was closed.');
  const given = [];
  peer.options.onRecoveryCode = (code) => given.push(code);
  await peer.reopen();
  await peer.reopen();
  expect([given.length, pendingOf(peer)]).toEqual([1, []]);
  await converge([peer, await joinBy(given[0])]);
});

test('open hands over no code that the relay never got', async () => {
  const { peer, device, network } = await withHeir();
  let posts = 0;
  network.onPost = (send) => (++posts === 1 ? send() : offline());
  await expect(peer.store.revoke(device)).rejects.toMatchObject({ kind: 'relay-down' });
  peer.options.onRecoveryCode = () => expect.unreachable();
  await peer.reopen();
  expect(pendingOf(peer)).toHaveLength(1);
});

test('a waiting code that a further revocation cancels gives way to a new one', async () => {
  const { peer, device } = await withHeir();
  const code = await peer.store
    .revoke(device, { onRecoveryCode: (code) => Promise.reject({ code }) })
    .catch((e) => e.code);
  const { recoveryCode } = await peer.store.revoke((await joinBy(code)).store.status().device);
  await converge([peer, await joinBy(recoveryCode)]);
});
