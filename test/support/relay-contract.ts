// What every relay must do. It runs against the Worker in workerd and against the simulator's relay.
import { randomBytes } from 'node:crypto';
import { describe, expect, test } from 'vitest';
import { advance, START } from '../../protocol/cursor.ts';
import { lapseEntry, type SegmentFields, signEntry } from '../../protocol/entry.ts';
import type { ErrorKind } from '../../protocol/errors.ts';
import { ZERO_HASH } from '../../protocol/ids.ts';
import { MAX_DRIFT_MS, MAX_INLINE_BYTES, MAX_PAGE_ENTRIES } from '../../protocol/limits.ts';
import { decodeManifest } from '../../protocol/manifest.ts';
import { routes } from '../../protocol/routes.ts';
import { sha256 } from '../../protocol/signing.ts';
import { call, type Relay, WireDevice } from './wire-device.ts';

const DAY_MS = 86_400_000;

export const refuses = (attempt: Promise<unknown>, kind: ErrorKind) => expect(attempt).rejects.toMatchObject({ kind });

function appending(relay: Relay): void {
  test('a batch is numbered in order, and a retry of it succeeds as duplicates', async () => {
    const owner = await WireDevice.found(relay);
    const batch = owner.segments(3);
    expect(await owner.append(batch[0], batch[1])).toEqual([2, 3].map((seq) => ({ seq, duplicate: false })));
    expect(await owner.append(...batch)).toEqual([2, 3, 4].map((seq) => ({ seq, duplicate: seq < 4 })));
    expect((await owner.pull()).map(({ hash }) => hash)).toEqual(batch.map(({ hash }) => hash));
  });

  const faults: [string, ErrorKind, Partial<SegmentFields>][] = [
    ['another hash under a held number', 'store-behind', { replicaSeq: 1 }],
    ['a gap', 'replica-gap', { replicaSeq: 3 }],
    ['a wrong link', 'bad-link', { prevHash: ZERO_HASH }],
    ['transactions at the floor', 'below-floor', { firstLocalSeq: 1 }],
    ['a backward range', 'segment', { firstLocalSeq: 9, lastLocalSeq: 8 }],
    ['the number 0', 'segment', { replicaSeq: 0 }],
    ['a basis past its cursor', 'segment', { basis: 2 }],
    ['another key epoch', 'old-key', { epoch: 2 }],
    ['a clock a year ahead', 'future-clock', { maxClockMs: Date.now() + 365 * DAY_MS }],
    ['a cursor past the head', 'relay-rolled-back', { cursor: { seq: 9, hash: ZERO_HASH } }],
    ['a cursor on another stream', 'relay-rolled-back', { cursor: { seq: 1, hash: ZERO_HASH } }],
    [
      'a chunk that was never sent',
      'missing-chunk',
      { body: { type: 'chunks', chunks: [{ hash: ZERO_HASH, length: 1 }] } },
    ],
  ];
  test.each(faults)(
    'a segment with %s is refused as %s; the batch stops and keeps what came before',
    async (_, kind, fault) => {
      const owner = await WireDevice.found(relay);
      const [first, bad, good] = [owner.segment(), owner.draft(fault), owner.segment()];
      expect(await owner.offer([first, bad, good])).toMatchObject({
        head: 2,
        results: [{ seq: 2 }],
        refusal: { kind },
      });
      expect(await owner.append(good)).toEqual([{ seq: 3, duplicate: false }]);
    },
  );

  test('a segment altered, signed by another key or made for another store is refused', async () => {
    const owner = await WireDevice.found(relay);
    const segment = owner.draft();
    const altered = segment.bytes.map((byte, index) => (index === segment.bytes.length - 70 ? byte ^ 1 : byte));
    await refuses(owner.append({ bytes: altered }), 'bad-signature');
    await refuses(owner.append(signEntry(owner.store, segment, owner.stranger().signer)), 'bad-signature');
    await refuses(owner.append(signEntry('0'.repeat(32), segment, owner.signer)), 'bad-signature');
  });

  test("a device can't write to another's replica, nor send another's segment", async () => {
    const owner = await WireDevice.found(relay);
    const writer = await owner.addDevice();
    await owner.append(owner.segment());
    Object.assign(writer, { replica: owner.replica, last: owner.last });
    await refuses(writer.append(writer.draft()), 'foreign-replica');
    await refuses(writer.append(owner.draft()), 'foreign-replica');
  });

  test('a clock at the clamp, and one a year slow, are taken', async () => {
    const owner = await WireDevice.found(relay);
    const clocks = [Date.now() + MAX_DRIFT_MS, Date.now() - 365 * DAY_MS];
    expect(await owner.append(...clocks.map((maxClockMs) => owner.segment({ maxClockMs })))).toHaveLength(2);
  });

  test('a conditional append holds only while the head has not moved, and its retry is a duplicate', async () => {
    const owner = await WireDevice.found(relay);
    const batch = owner.segments(2);
    expect(await owner.offer(batch, 7)).toMatchObject({ results: [], refusal: { kind: 'head-moved' } });
    expect(await owner.offer(batch, 1)).toMatchObject({ head: 3, refusal: null });
    expect(await owner.offer(batch, 1)).toMatchObject({ head: 3, refusal: null });
  });

  test('no segment is taken before the first checkpoint', async () => {
    const owner = new WireDevice(relay);
    await owner.create();
    await refuses(owner.append(owner.draft()), 'no-checkpoint');
    await refuses(owner.call(routes.getCheckpoint(owner.store)), 'no-checkpoint');
  });

  test('a basis below the horizon is refused, and so is a read from below it', async () => {
    const owner = await WireDevice.found(relay);
    await owner.append(...owner.segments(2));
    await owner.pull();
    await refuses(owner.append(owner.sign({ type: 'horizon', seq: 3 })), 'no-checkpoint');
    await owner.checkpoint();
    await owner.append(owner.sign({ type: 'horizon', seq: 3 }));
    await refuses(owner.append(owner.draft({ basis: 2 })), 'below-horizon');
    await refuses(owner.pages(START), 'below-horizon');
    expect(await owner.append(owner.segment())).toEqual([{ seq: 5, duplicate: false }]);
  });
}

function reading(relay: Relay): void {
  test('pages are bounded and contiguous, and end on the running hash', async () => {
    const owner = await WireDevice.found(relay);
    await owner.append(...owner.segments(MAX_PAGE_ENTRIES));
    await owner.append(...owner.segments(3, MAX_INLINE_BYTES));
    const [first] = await owner.pages(START);
    expect(first).toMatchObject({
      after: 0,
      end: { seq: MAX_PAGE_ENTRIES },
      head: MAX_PAGE_ENTRIES + 4,
      checkpointSeq: 1,
      ripeSeq: 1,
    });
    expect((await owner.pages(first.end))[0].entries).toHaveLength(2);
    owner.cursor = START;
    const entries = await owner.pull();
    expect(entries.reduce((cursor, { hash }) => advance(cursor, hash), START)).toEqual(owner.cursor);
    expect(await owner.pages(owner.cursor)).toMatchObject([{ entries: [], end: owner.cursor }]);
  });

  test('a cursor that is not on the stream is told that the relay rolled back', async () => {
    const owner = await WireDevice.found(relay);
    await refuses(owner.pages({ seq: 2, hash: owner.cursor.hash }), 'relay-rolled-back');
    await refuses(owner.pages({ seq: 1, hash: ZERO_HASH }), 'relay-rolled-back');
  });

  test.each([DAY_MS, -DAY_MS, 365 * DAY_MS, -365 * DAY_MS])(
    'a device %i ms off gets in by the Date header',
    async (skewMs) => {
      const owner = await WireDevice.found(relay);
      const target = routes.members(owner.store);
      const headers = { Authorization: owner.authorization(target, Date.now() + skewMs) };
      const stale = await relay.fetch(relay.url + target.path, { headers });
      expect(await stale.json()).toMatchObject({ error: { kind: 'stale-auth' } });
      const retried = await call(
        relay,
        target,
        owner.authorization(target, Date.parse(stale.headers.get('Date') ?? '')),
      );
      expect(retried.status).toBe(200);
    },
  );

  test("a request's signature serves for no other route", async () => {
    const owner = await WireDevice.found(relay);
    await refuses(
      call(relay, routes.getCheckpoint(owner.store), owner.authorization(routes.members(owner.store))),
      'unauthorized',
    );
  });

  test('a chunk comes back as it was sent, and one that does not match its hash is refused', async () => {
    const owner = await WireDevice.found(relay);
    const bytes = randomBytes(50_000);
    const hash = sha256(bytes);
    await expect(owner.call(routes.hasChunk(owner.store, hash))).rejects.toThrow('404');
    await refuses(owner.call(routes.getChunk(owner.store, hash)), 'missing-chunk');
    await refuses(owner.call(routes.putChunk(owner.store, hash), bytes.subarray(1)), 'malformed');
    const chunks = [await owner.upload(bytes), await owner.upload(bytes)];
    expect((await owner.call(routes.hasChunk(owner.store, hash))).status).toBe(200);
    expect(sha256(await owner.bytes(routes.getChunk(owner.store, hash)))).toBe(hash);
    expect(await owner.append(owner.segment({ body: { type: 'chunks', chunks } }))).toHaveLength(1);
  });

  test('the newest checkpoint is served; one off the stream or with a missing chunk is refused', async () => {
    const owner = await WireDevice.found(relay);
    const first = owner.cursor;
    await owner.append(owner.segment());
    await owner.pull();
    await refuses(owner.checkpoint({ cursor: { seq: 2, hash: ZERO_HASH } }), 'relay-rolled-back');
    await refuses(owner.checkpoint({ chunks: [{ hash: ZERO_HASH, length: 1 }] }), 'missing-chunk');
    const newest = await owner.checkpoint();
    await owner.checkpoint({ cursor: first });
    const served = async (seq?: number) =>
      decodeManifest(owner.store, await owner.bytes(routes.getCheckpoint(owner.store, seq)));
    expect((await served()).hash).toBe(newest.hash);
    expect((await served(1)).cursor).toEqual(first);
  });
}

function membership(relay: Relay): void {
  test('creating a store again succeeds for its founder only', async () => {
    const owner = await WireDevice.found(relay);
    expect((await owner.create()).status).toBe(204);
    await refuses(owner.stranger().create(), 'store-exists');
  });

  test('an invite is good once, and a join that was cut short can be run again', async () => {
    const owner = await WireDevice.found(relay);
    const invite = await owner.invite();
    const joiner = await invite.join();
    await refuses(invite.join(), 'invite-used');
    await refuses(invite.roster(), 'invite-used');
    expect(await joiner.append(invite.joinEntry(joiner, { grant: Uint8Array.of(9) }))).toEqual([
      { seq: 3, duplicate: true },
    ]);
    expect((await joiner.roster()).devices.get(joiner.id)).toMatchObject({ role: 'writer', status: 'active' });
  });

  test('two joins by one single-use invite in one batch admit only the first', async () => {
    const invite = await (await WireDevice.found(relay)).invite();
    const joins = [invite.joinEntry(invite.stranger()), invite.joinEntry(invite.stranger())];
    expect(await invite.offer(joins)).toMatchObject({ results: [{ seq: 3 }], refusal: { kind: 'invite-used' } });
  });

  test('an expired invite is refused whatever time its join declares', async () => {
    const owner = await WireDevice.found(relay);
    const invite = await owner.invite({ expiresAtMs: Date.now() - 1000 });
    await refuses(invite.join({ atMs: 0 }), 'invite-expired');
    await refuses(owner.append(invite.joinEntry(owner, { atMs: 0 })), 'invite-expired');
  });

  test('an invite may read and join, and nothing else', async () => {
    const invite = await (await WireDevice.found(relay)).invite();
    expect(await invite.pull()).toHaveLength(2);
    await refuses(invite.append(invite.draft()), 'membership');
    await refuses(invite.upload(), 'forbidden');
    await refuses(invite.invite(), 'membership');
  });

  test('a writer can neither invite nor revoke, and no device can lapse another', async () => {
    const owner = await WireDevice.found(relay);
    const writer = await owner.addDevice();
    await refuses(writer.invite(), 'forbidden');
    await refuses(writer.revoke(owner.id), 'forbidden');
    await refuses(owner.append(lapseEntry(owner.store, writer.id)), 'forbidden');
  });

  test('after a revocation the device is out, and one that was offline delivers under the new key', async () => {
    const owner = await WireDevice.found(relay);
    const [lost, offline] = [await owner.addDevice(), await owner.addDevice()];
    const sent = offline.segment();
    await offline.append(sent);
    await owner.revoke(lost.id);
    await refuses(lost.pull(), 'revoked');
    expect(await offline.offer([sent, offline.draft()])).toMatchObject({
      results: [{ duplicate: true }],
      refusal: { kind: 'old-key' },
    });
    await offline.pull();
    expect(await offline.append(offline.segment())).toMatchObject([{ duplicate: false }]);
    const invite = await owner.invite();
    await refuses(invite.append(invite.joinEntry(lost)), 'revoked');
  });

  test('a revocation cancels the invites that the device made or could use again, and no others', async () => {
    const owner = await WireDevice.found(relay);
    const fleet = await owner.invite({ reusable: true, role: 'owner' });
    const lost = await fleet.join();
    const [made, recovery] = [
      await lost.invite(),
      await owner.invite({ reusable: true, recovery: true, expiresAtMs: null }),
    ];
    await owner.revoke(lost.id);
    await refuses(fleet.join(), 'invite-cancelled');
    await refuses(made.join(), 'invite-cancelled');
    await refuses(recovery.join(), 'old-key');
    const joined = await recovery.join({ epoch: 2 });
    expect((await joined.roster()).invites.get(recovery.id)).toMatchObject({ status: 'open', grantEpoch: 2 });
  });

  test('a revocation made before another device joined, or that grants to its target, is refused', async () => {
    const owner = await WireDevice.found(relay);
    const lost = await owner.addDevice();
    const early = await owner.revocation(lost.id);
    const late = await owner.addDevice();
    await refuses(owner.append(early), 'roster-moved');
    const grants = [owner, late, lost].map(({ id }) => ({ to: id, grant: Uint8Array.of(2) }));
    await refuses(
      owner.append(owner.sign({ type: 'revoke', device: lost.id, link: Uint8Array.of(3), grants })),
      'roster-moved',
    );
  });

  test("a retired replica's late segment still applies", async () => {
    const owner = await WireDevice.found(relay);
    await owner.append(owner.segment(), owner.sign({ type: 'retire', replica: owner.replica }));
    expect(await owner.append(owner.segment())).toEqual([{ seq: 4, duplicate: false }]);
  });

  test('a joiner is spared the ephemeral devices that were gone by its checkpoint', async () => {
    const owner = await WireDevice.found(relay);
    const fleet = await owner.invite({ reusable: true });
    const [early, late] = [await fleet.join({ ephemeral: true }), await fleet.join({ ephemeral: true })];
    const [{ seq }] = await early.append(early.sign({ type: 'retire', replica: null }));
    await late.append(late.sign({ type: 'retire', replica: null }));
    await refuses(early.pull(), 'retired');
    expect([...(await owner.roster(seq)).devices.keys()]).toEqual([owner.id, late.id]);
    expect((await owner.roster()).devices.size).toBe(3);
  });
}

export function relayContract(relay: Relay): void {
  describe('appending', () => appending(relay));
  describe('reading', () => reading(relay));
  describe('membership', () => membership(relay));
}
