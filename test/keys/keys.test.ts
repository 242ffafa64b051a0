import { readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { identityFromSecret, sealGrant } from '../../client/keys/identity.ts';
import { decodeCode, encodeCode } from '../../client/keys/invite-code.ts';
import { KeyFolder } from '../../client/keys/key-folder.ts';
import { kind, useScratch } from '../stream/peer.ts';

const path = useScratch();
const [STORE, DEVICE] = ['01'.repeat(16), '02'.repeat(8)];
const KEYS = { secret: '03'.repeat(32), genesisHash: '04'.repeat(32) };
const FIELDS = { ...KEYS, storeId: STORE, checkpointSeq: 300, reusable: false, relay: 'https://relay.example.com' };
const CODE = encodeCode(FIELDS);
const badCode = expect.objectContaining(kind('bad-code'));

test('a code survives spaces and line breaks', () => {
  expect(decodeCode(`  ${CODE.replace(/.{40}/g, '$&\r\n ')}\n`)).toEqual(FIELDS);
});

test('a code with any one character changed, or cut anywhere, is refused', () => {
  for (let at = 0; at < CODE.length; at++) {
    const changed = CODE.slice(0, at) + (CODE[at] === 'B' ? 'C' : 'B') + CODE.slice(at + 1);
    expect(() => decodeCode(changed)).toThrow(badCode);
    expect(() => decodeCode(CODE.slice(0, at))).toThrow(badCode);
  }
});

test('arbitrary text is refused as a code', () => {
  const property = fc.property(fc.string({ unit: 'binary' }), (text) => {
    expect(() => decodeCode(`tmi_${text}`)).toThrow(badCode);
  });
  fc.assert(property, { seed: 1 });
});

test('a grant opens only for its recipient, store and epoch', async () => {
  const [a, b] = await Promise.all([1, 2].map((byte) => identityFromSecret(new Uint8Array(32).fill(byte))));
  const key = new Uint8Array(32).fill(9);
  const grant = await sealGrant(key, a.agreementKey, STORE, 1);
  expect(await a.openGrant(grant, STORE, 1)).toEqual(key);
  await expect(b.openGrant(grant, STORE, 1)).rejects.toMatchObject(kind('membership'));
  await expect(a.openGrant(grant, STORE, 2)).rejects.toMatchObject(kind('membership'));
  await expect(a.openGrant(grant, '00'.repeat(16), 1)).rejects.toMatchObject(kind('membership'));
  await expect(a.openGrant(grant.subarray(0, 5), STORE, 1)).rejects.toMatchObject(kind('membership'));
});

test('an unusable agreement key gets an empty grant', async () => {
  expect(await sealGrant(new Uint8Array(32), '00'.repeat(32), STORE, 1)).toHaveLength(0);
});

test('a key file is private and versioned, and no draft stays beside it', async () => {
  const root = join(path(), 'deep');
  await new KeyFolder(root).saveDevice(STORE, DEVICE, KEYS);
  const file = join(root, STORE, `${DEVICE}.json`);
  expect(JSON.parse(readFileSync(file, 'utf8'))).toEqual({ version: 1, ...KEYS });
  expect([statSync(file).mode & 0o777, statSync(root).mode & 0o777]).toEqual([0o600, 0o700]);
  expect(readdirSync(join(root, STORE))).toEqual([`${DEVICE}.json`]);
});

test('attempts that begin at once all go on with the same secret', async () => {
  const root = path();
  const begun = [1, 2, 3, 4].map((n) => new KeyFolder(root).beginAttempt('join', { secret: `0${n}`.repeat(32) }));
  expect(new Set((await Promise.all(begun)).map(({ secret }) => secret)).size).toBe(1);
});

test.each([
  ['{"version":1,"secret":"0303', 'key-file'],
  ['null', 'key-file'],
  ['{"version":1,"secret":"03"}', 'key-file'],
  ['{"version":2}', 'newer-format'],
])('the key file %s is refused as %s', async (text, expected) => {
  const root = path();
  const folder = new KeyFolder(root);
  await folder.saveDevice(STORE, DEVICE, KEYS);
  writeFileSync(join(root, STORE, `${DEVICE}.json`), text);
  await expect(folder.device(STORE, DEVICE)).rejects.toMatchObject(kind(expected));
});

test('missing keys, ids that are paths, and a folder that is a file each have their kind', async () => {
  const root = path();
  const folder = new KeyFolder(root);
  await expect(folder.device(STORE, DEVICE)).rejects.toMatchObject(kind('no-keys'));
  await expect(folder.device(STORE, '../other')).rejects.toMatchObject(kind('no-keys'));
  writeFileSync(root, '');
  await expect(folder.saveDevice(STORE, DEVICE, KEYS)).rejects.toMatchObject(kind('key-file'));
});
