import { readFileSync, writeFileSync } from 'node:fs';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { type Member, openStore } from '../../client/stream/index.ts';
import { type FallibleRelay, inMemory, onWorkerd } from './fallible-relay.ts';
import { kind, Peer, storesOn, useScratch } from './peer.ts';

const path = useScratch();
const ROLLED_BACK = kind('relay-rolled-back');

function scenarios(start: typeof onWorkerd) {
  let relay: FallibleRelay;
  beforeAll(async () => {
    relay = await start(path);
  });
  afterAll(() => relay.close());
  const { found, enter } = storesOn(() => relay, path);
  const enterAsOwner = async (by: Peer) => enter(await by.member.invite({ role: 'owner' }));

  async function checkpoint(member: Member, cursor: Peer['cursor']): Promise<Peer> {
    const file = path();
    writeFileSync(file, 'the merged state');
    await member.putCheckpoint(file, cursor);
    return new Peer(member, cursor);
  }
  async function reseed(by: Peer): Promise<Peer> {
    const { member, cursor } = await by.member.reseed({ apiKey: relay.apiKey });
    return checkpoint(member, cursor);
  }
  async function follow(old: Peer): Promise<Peer> {
    const [member, file] = [await old.member.fresh(), path()];
    const peer = new Peer(member, await member.getCheckpoint(file));
    expect(readFileSync(file, 'utf8')).toBe('the merged state');
    expect(member.generation).not.toBe(old.member.generation);
    return peer;
  }
  async function expectStopped(peer: Peer) {
    await expect(peer.pull()).rejects.toMatchObject(ROLLED_BACK);
    await expect(peer.push('refused')).rejects.toMatchObject(ROLLED_BACK);
    if (relay.fetch) return;
    const read = async () => Array.fromAsync((await peer.member.connect()).read(peer.cursor));
    await expect(read()).rejects.toMatchObject(ROLLED_BACK);
  }
  async function expectInStep(writer: Peer, reader: Peer) {
    await writer.pull();
    await writer.push('afterwards');
    await reader.pull();
    expect(reader.texts.at(-1)).toBe('afterwards');
  }
  const statusOf = async (asked: Peer, of: Peer) =>
    (await asked.member.devices()).find(({ id }) => id === of.member.deviceId)?.status;

  test('a wiped relay stops every replica, and after a reseed they and the old recovery code work again', async () => {
    const a = await found();
    const b = await enter(a);
    await a.push('one', 'two', 'three', 'four', 'five');
    await a.pull();
    await checkpoint(a.member, a.cursor);
    const lateCode = await a.member.invite();
    const unsent = b.pack('unsent');
    await relay.wipe();
    for (const peer of [a, b]) await expectStopped(peer);
    await expect(b.member.fresh()).rejects.toMatchObject({ ...ROLLED_BACK, message: expect.stringMatching(/deleted/) });

    const a2 = await reseed(a);
    await expectStopped(b);
    const b2 = await follow(b);
    expect([a.member.generation, b2.member.generation]).toEqual(['', a2.member.generation]);
    expect(await b2.member.oldestCheckpointSeq()).toBe(a2.cursor.seq);
    expect(String(Buffer.from(b.member.unpack(unsent).plaintext))).toBe('unsent');
    await expectInStep(b2, a2);
    for (const code of [lateCode, a.recoveryCode]) await expectInStep(await enter(code), b2);
  });

  test('a relay that was put back is found out after it has grown, and by an owner that it no longer knows', async () => {
    const a = await found();
    const [b, idle, blind] = [await enter(a), await enter(a), await enter(a)];
    const restore = await relay.backUp();
    await blind.push('accepted, and never read back');
    await b.push('lost');
    await b.pull();
    const late = await enterAsOwner(a);
    await restore();
    await idle.push('1', '2', '3', '4', '5', '6');
    for (const peer of [a, b, late]) await expectStopped(peer);
    await expect(blind.push('next')).rejects.toMatchObject(ROLLED_BACK);
    await expect(a.member.fresh()).rejects.toMatchObject(ROLLED_BACK);
    const late2 = await reseed(late);
    await expectStopped(idle);
    await expectInStep(await follow(idle), late2);
  });

  test('a revocation that the reseeding owner missed is posted again by an owner, and a writer waits for that', async () => {
    const a = await found();
    const [other, writer] = [await enterAsOwner(a), await enter(a)];
    const reusable = await a.member.invite({ reusable: true });
    const lost = await enter(reusable);
    await other.member.revoke(lost.member.deviceId);
    await writer.pull();
    await relay.wipe();
    const a2 = await reseed(a);
    await expect(writer.member.fresh()).rejects.toMatchObject({
      message: expect.stringMatching(/lacks the revocation/),
    });
    expect((await follow(other)).member.epoch).toBe(2);
    await expectInStep(await follow(writer), a2);
    await expect(enter(reusable)).rejects.toMatchObject(kind('invite-cancelled'));
    await expect(lost.member.fresh()).rejects.toMatchObject({ hint: expect.stringMatching(/join.*new invite/) });
  });

  test('a reseed keeps the revocations of both histories, though each rotated the key in its own way', async () => {
    const a = await found();
    const [other, x, y] = [await enterAsOwner(a), await enter(a), await enter(a)];
    const restore = await relay.backUp();
    await a.member.revoke(x.member.deviceId);
    await restore();
    await other.member.revoke(y.member.deviceId);
    const stranger = await enter(other);
    const a2 = await reseed(a);
    expect([await statusOf(a2, x), await statusOf(a2, y)]).toEqual(['revoked', 'revoked']);
    await expectInStep(await follow(other), a2);
    await expect(y.member.fresh()).rejects.toMatchObject(kind('revoked'));
    await expect(stranger.member.fresh()).rejects.toMatchObject({ hint: expect.stringMatching(/join.*new invite/) });
  });

  test('a healthy relay is reseeded with the members that the owner had not seen, and again after a crash', async () => {
    const keys = path();
    const a = await found({ keys });
    const fleet = await a.member.invite({ reusable: true });
    const [gone, staying] = [await enter(fleet, { ephemeral: true }), await enter(fleet, { ephemeral: true })];
    await gone.member.retire();
    const b = await enter(fleet);
    await a.member.reseed({ apiKey: relay.apiKey });
    await expect(follow(b)).rejects.toMatchObject(kind('no-checkpoint'));
    const { member, cursor } = await reseed(a);
    expect(await statusOf(await follow(b), gone)).toBeUndefined();
    await (await follow(staying)).member.retire();

    const { storeId, deviceId } = member;
    const stored = { storeId, deviceId, membership: member.membership() };
    const reopened = new Peer(await openStore({ relay: relay.url, fetch: relay.fetch, keys, ...stored }), cursor);
    expect(reopened.member.generation).toBe(member.generation);
    await expectInStep(reopened, await follow(b));
    await checkpoint(reopened.member, reopened.cursor);
    await reopened.member.moveHorizon(reopened.cursor.seq);
    await expectInStep(await enter(fleet), reopened);
    await expectStopped(b);
  });

  test('a replica refuses an older generation, and one by an owner that it knows as revoked', async () => {
    const a = await found();
    const lost = await enterAsOwner(a);
    const first = await reseed(a);
    const restore = await relay.backUp();
    const second = await reseed(first);
    await second.member.revoke(lost.member.deviceId);
    await expect(reseed(lost)).rejects.toMatchObject(kind('revoked'));
    await restore();
    await expect(second.member.fresh()).rejects.toMatchObject(ROLLED_BACK);
    await reseed(lost);
    await expect(second.member.fresh()).rejects.toMatchObject(kind('membership'));
    expect(await statusOf(await reseed(second), lost)).toBe('revoked');
  });
}

describe('in memory', () => scenarios(inMemory));
describe('on workerd', () => scenarios(onWorkerd));
