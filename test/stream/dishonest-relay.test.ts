// The real relay behind a `fetch` that rewrites its answers, as its operator could.
import { randomBytes } from 'node:crypto';
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import * as fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { deriveKey } from '../../client/keys/cipher.ts';
import { KeyFolder } from '../../client/keys/key-folder.ts';
import type { Fetch } from '../../client/stream/index.ts';
import { joinPacked, splitPacked } from '../../client/transport/packed.ts';
import { advance, type Cursor } from '../../protocol/cursor.ts';
import { decodeEntry, type EntryFields, signEntry } from '../../protocol/entry.ts';
import { TidemarkError } from '../../protocol/errors.ts';
import { delimit } from '../../protocol/frame-stream.ts';
import { decodeDown, encodeDown, type Page } from '../../protocol/frames.ts';
import { MAX_ENTRY_BYTES } from '../../protocol/limits.ts';
import { signerFromSeed } from '../../protocol/signing.ts';
import { kind, type Peer, useRelay } from './peer.ts';

const { path, found, enter } = useRelay();
const MIB = 1024 * 1024;
const stranger = signerFromSeed(new Uint8Array(32).fill(7));

type Rewrite = (body: Uint8Array) => Uint8Array;

/** An honest `fetch`, until `lie` names the answers to rewrite. */
function middleman() {
  let rule: [RegExp, Rewrite] | undefined;
  const rewriting: Fetch = async (url, init) => {
    const response = await fetch(url, init);
    if (init.method !== 'GET' || !rule?.[0].test(url)) return response;
    return new Response(Buffer.from(rule[1](await response.bytes())), response);
  };
  const lie = (urls: RegExp, rewrite: Rewrite) => {
    rule = [urls, rewrite];
  };
  return { fetch: rewriting, lie };
}

const flipped = (bytes: Uint8Array, at: number) => bytes.with(at, (bytes.at(at) ?? 0) ^ 1);

/** A page of other entries, with a running hash that fits them as far as they parse. */
function forge(page: Page, from: Cursor, storeId: string, entries: Uint8Array[]): Page {
  const end = entries.reduce((cursor, bytes) => {
    try {
      return advance(cursor, decodeEntry(storeId, bytes).hash);
    } catch {
      return advance(cursor, '');
    }
  }, from);
  return { ...page, entries, end, head: end.seq };
}

/** The reader is about to get a1, a2, a3 from one replica, and b1 from another that had seen a1 and a2. */
async function stage() {
  const keys = path();
  const relay = middleman();
  const a = await found({ keys });
  const b = await enter(a);
  const reader = await enter(a, { fetch: relay.fetch });
  await Promise.all([a.pull(), reader.pull()]);
  await a.push('a1', 'a2');
  await b.pull();
  await a.push('a3');
  await b.push('b1');
  const { storeId, deviceId } = a.member;
  const { secret } = await new KeyFolder(keys).device(storeId, deviceId);
  const author = signerFromSeed(deriveKey(Buffer.from(secret, 'hex'), 'signing'));

  const serve = (change: (page: Page) => Page) =>
    relay.lie(/entries/, (body) => delimit(encodeDown(change(decodeDown(body.subarray(4)) as Page))));
  const serveEntries = (change: (entries: Uint8Array[]) => Uint8Array[]) =>
    serve((page) => forge(page, reader.cursor, storeId, change(page.entries)));
  const resign = (bytes: Uint8Array, change: object, signer = author) =>
    signEntry(storeId, { ...decodeEntry(storeId, bytes), ...change } as EntryFields, signer).bytes;
  return { a, b, reader, relay, serve, serveEntries, resign };
}

type Stage = Awaited<ReturnType<typeof stage>>;
type Change = (entries: Uint8Array[], stage: Stage) => Uint8Array[];

const alter =
  (change: object, signer?: typeof stranger): Change =>
  (entries, { resign }) =>
    entries.with(1, resign(entries[1], change, signer)).slice(0, 2);

describe('a relay that keeps its running hash straight', () => {
  test.each<[string, string, string[], Change]>([
    ['drops a segment', 'replica-gap', ['a1'], ([a1, , a3]) => [a1, a3]],
    ['reorders a replica', 'replica-gap', [], ([a1, a2]) => [a2, a1]],
    ['replays a segment', 'replica-replay', ['a1', 'a2'], ([a1, a2]) => [a1, a2, a1]],
    ['moves a segment before what its author had seen', 'relay-rolled-back', ['a1'], ([a1, a2, , b1]) => [a1, b1, a2]],
    ['alters a body within a run', 'bad-signature', ['a1'], (all) => all.with(1, flipped(all[1], -70))],
    ['alters the last body of a run', 'bad-signature', ['a1', 'a2'], (all) => all.with(2, flipped(all[2], -70))],
    ['truncates a segment', 'malformed', ['a1'], (all) => all.with(1, all[1].subarray(0, -10))],
    ['signs a segment itself', 'bad-signature', ['a1'], alter({}, stranger)],
    ['writes as a device of its own', 'foreign-replica', ['a1'], alter({ device: stranger.id }, stranger)],
    [
      'starts a replica of its own',
      'membership',
      [],
      ([a1], { resign }) => [resign(a1, { device: stranger.id }, stranger)],
    ],
  ])('and %s is caught as %s, again on retry', async (_, expected, kept, change) => {
    const staged = await stage();
    const { reader, serveEntries } = staged;
    const { entries } = await reader.peek();
    const start = reader.cursor.seq;
    serveEntries(() => change(entries, staged).slice(reader.cursor.seq - start));
    for (const _ of [1, 2]) await expect(reader.pull()).rejects.toMatchObject(kind(expected));
    expect(reader.texts).toEqual(kept);

    staged.relay.lie(/never/, (body) => body);
    await reader.pull();
    expect(reader.texts).toEqual(['a1', 'a2', 'a3', 'b1']);
  });

  test('and forks the stream is caught by a segment from the other side, in a later page too', async () => {
    const { a, b, reader, serveEntries } = await stage();
    const [a1, a2, a3, b1] = (await reader.peek()).entries;
    await Promise.all([a.pull(), b.pull()]);
    await a.push('a4');
    const [a4] = (await b.peek()).entries;
    serveEntries(() => [a1, a2, b1, a3]);
    await reader.pull();
    const page = forge(await b.peek(), reader.cursor, a.member.storeId, [a4]);
    await expect(reader.take(page)).rejects.toMatchObject(kind('relay-rolled-back'));
  });

  test.each([
    ['in the name of an owner', 'bad-signature', {}],
    ['in its own name', 'membership', { signer: stranger.id }],
  ])('and adds a member %s is caught as %s', async (_, expected, change) => {
    const { a, reader, resign, serveEntries } = await stage();
    const invite = resign(a.member.membership()[1].bytes, { ...change, signingKey: stranger.publicKey }, stranger);
    serveEntries(([a1]) => [a1, invite]);
    await expect(reader.pull()).rejects.toMatchObject(kind(expected));
    expect(reader.texts).toEqual(['a1']);
  });

  test("and lets a revoked device's segment in is caught as revoked", async () => {
    const { a, b, reader, serveEntries } = await stage();
    await a.member.revoke(b.member.deviceId);
    serveEntries((entries) => [...entries, splitPacked(b.pack('b2')).entry]);
    await expect(reader.pull()).rejects.toMatchObject(kind('revoked'));
    expect(reader.texts).toEqual(['a1', 'a2', 'a3', 'b1']);
  });

  test('and hides a revocation that the reader knows of is caught as membership', async () => {
    const { a, b, reader, serveEntries } = await stage();
    await a.member.revoke(b.member.deviceId);
    await reader.member.refresh();
    serveEntries((entries) => entries.with(-1, splitPacked(b.pack('b2')).entry));
    await expect(reader.pull()).rejects.toMatchObject(kind('membership'));
  });
});

describe('a page that does not add up', () => {
  test.each<[string, string, string[], (page: Page) => Partial<Page>]>([
    [
      'a damaged segment',
      'bad-signature',
      ['a1'],
      ({ entries }) => ({ entries: entries.with(1, flipped(entries[1], -70)) }),
    ],
    [
      'two replicas swapped',
      'relay-rolled-back',
      [],
      ({ entries: [a1, a2, a3, b1] }) => ({ entries: [a1, a2, b1, a3] }),
    ],
    ['its last entry missing', 'malformed', [], ({ entries }) => ({ entries: entries.slice(0, -1) })],
    ['a head below the cursor', 'relay-rolled-back', [], () => ({ head: 1 })],
    ['an earlier start', 'replica-replay', [], ({ after }) => ({ after: after - 1 })],
    [
      'no entries below the head',
      'replica-gap',
      [],
      ({ after, end }) => ({ entries: [], end: { ...end, seq: after } }),
    ],
  ])('with %s is caught as %s', async (_, expected, kept, change) => {
    const { reader, serve } = await stage();
    serve((page) => ({ ...page, ...change(page) }));
    await expect(reader.pull()).rejects.toMatchObject(kind(expected));
    expect(reader.texts).toEqual(kept);
  });

  test('with an oversized segment is caught as too-large', async () => {
    const { reader, relay } = await stage();
    const frame = encodeDown({ ...(await reader.peek()), entries: [new Uint8Array(MAX_ENTRY_BYTES)] });
    const lengthAt = frame.length - MAX_ENTRY_BYTES - 3;
    relay.lie(/entries/, () => delimit(Buffer.concat([flipped(frame, lengthAt), new Uint8Array(1)])));
    await expect(reader.pull()).rejects.toMatchObject(kind('too-large'));
  });

  test('with any bytes damaged gives a typed refusal or the true plaintexts', async () => {
    const { reader } = await stage();
    const frame = encodeDown(await reader.peek());
    const damage = fc.array(fc.tuple(fc.nat(frame.length - 1), fc.nat(255)), { minLength: 1, maxLength: 3 });
    const property = fc.asyncProperty(damage, async (changes) => {
      const damaged = changes.reduce((bytes, [at, byte]) => bytes.with(at, byte), frame);
      const verified = await Promise.try(() => decodeDown(damaged)).then(
        (page) => (page.type === 'page' ? reader.member.verify(page, reader.position) : undefined),
        (error) => void expect(error).toBeInstanceOf(TidemarkError),
      );
      const texts = verified?.entries.map((entry) => entry.type === 'segment' && String(entry.plaintext)) ?? [];
      expect(texts).toEqual(['a1', 'a2', 'a3', 'b1'].slice(0, texts.length));
    });
    await fc.assert(property, { seed: 1, numRuns: 1000 });
  });
});

describe('a member that signs a bad body', () => {
  test.each<[string, string, object]>([
    ['inflates past its declaration', 'segment', { plainLength: 100 }],
    ['falls short of its declaration', 'segment', { plainLength: 9 * MIB }],
    ['declares more than a replica can hold', 'too-large', { plainLength: 2 ** 40 }],
    ['does not decrypt', 'segment', { body: { type: 'inline', bytes: new Uint8Array(40) } }],
    ['is empty', 'segment', { body: { type: 'chunks', chunks: [] } }],
  ])('that %s is refused as %s', async (_, expected, change) => {
    const { a, reader, resign } = await stage();
    const { entry } = splitPacked(a.pack(new Uint8Array(8 * MIB)));
    expect(await a.transport.append([joinPacked(resign(entry, change), [])])).toMatchObject({ accepted: 1 });
    await expect(reader.pull()).rejects.toMatchObject(kind(expected));
    expect(reader.texts).toEqual(['a1', 'a2', 'a3', 'b1']);
  });
});

test('a chunk that is not the one that the segment names is refused', async () => {
  const { a, reader, relay } = await stage();
  await a.push(randomBytes(2 * MIB));
  relay.lie(/chunks/, (body) => flipped(body, 0));
  await expect(reader.pull()).rejects.toMatchObject(kind('segment'));
  expect(reader.texts).toEqual(['a1', 'a2', 'a3', 'b1']);
});

test('damaged bytes in the outbox give a typed refusal or the true plaintext', async () => {
  const a = await found();
  const packed = a.pack('kept');
  const property = fc.property(fc.nat(packed.length - 1), fc.nat(255), fc.boolean(), (at, byte, isCut) => {
    try {
      return String(a.member.unpack(isCut ? packed.subarray(0, at) : packed.with(at, byte)).plaintext) === 'kept';
    } catch (error) {
      return error instanceof TidemarkError;
    }
  });
  fc.assert(property, { seed: 1, numRuns: 2000 });
});

test('a page is verified again from any cursor, and in parts when it holds much', async () => {
  const { a, reader } = await stage();
  await a.push(new Uint8Array(65 * MIB), 'last');
  const page = await reader.peek();
  expect(await reader.member.verify(page, reader.position)).toMatchObject({ entries: { length: 5 }, more: true });
  for (const _ of [1, 2]) await reader.take(page);
  expect(reader.received.map(({ length }) => length)).toEqual([2, 2, 2, 2, 65 * MIB, 4]);
});

describe('a checkpoint', () => {
  async function publish(peer: Peer, contents: Uint8Array) {
    const file = path();
    writeFileSync(file, contents);
    await peer.pull();
    await peer.member.putCheckpoint(file, peer.cursor);
  }

  test('of several chunks arrives whole, with progress', async () => {
    const { a, reader } = await stage();
    const contents = Buffer.concat([randomBytes(5 * MIB), new Uint8Array(12 * MIB)]);
    await publish(a, contents);
    const file = path();
    const shares: number[] = [];
    const progress = (done: number, total: number) => shares.push(Math.round((17 * done) / total));
    expect(await reader.member.getCheckpoint(file, { progress })).toEqual(a.cursor);
    expect(readFileSync(file).equals(contents)).toBe(true);
    expect(shares).toEqual([0, 4, 8, 12, 16, 17]);
  });

  test.each<[string, string, RegExp, Rewrite]>([
    ['an altered chunk', 'bad-checkpoint', /chunks/, (body) => flipped(body, 20)],
    ['a truncated chunk', 'bad-checkpoint', /chunks/, (body) => body.subarray(1)],
    ['an altered manifest', 'bad-signature', /checkpoint/, (body) => flipped(body, -70)],
  ])('with %s is refused as %s, and leaves no file', async (_, expected, urls, rewrite) => {
    const { reader, relay } = await stage();
    relay.lie(urls, rewrite);
    const file = path();
    await expect(reader.member.getCheckpoint(file)).rejects.toMatchObject(kind(expected));
    expect(existsSync(file)).toBe(false);
  });

  test('older than the one that the inviter knew is refused', async () => {
    const { a, reader, relay } = await stage();
    let first: Uint8Array | undefined;
    relay.lie(/checkpoint/, (body) => {
      first ??= body;
      return first;
    });
    await reader.member.getCheckpoint(path());
    await publish(a, randomBytes(10));
    await expect(enter(a, { fetch: relay.fetch })).rejects.toMatchObject(kind('old-checkpoint'));
  });
});

test('a relay that serves a joiner another genesis entry is caught as membership', async () => {
  const { a, relay, resign } = await stage();
  const genesis = resign(
    a.member.membership()[0].bytes,
    { signer: stranger.id, signingKey: stranger.publicKey },
    stranger,
  );
  relay.lie(/members/, () =>
    encodeDown({ type: 'members', nowMs: 0, more: false, entries: [{ seq: 1, bytes: genesis }] }),
  );
  await expect(enter(a, { fetch: relay.fetch })).rejects.toMatchObject(kind('membership'));
});
