import { randomBytes } from 'node:crypto';
import { readFileSync, writeFileSync } from 'node:fs';
import { beforeEach, expect, test } from 'vitest';
import type { Fetch } from '../../client/stream/index.ts';
import { PIECE_BYTES } from '../../client/stream/segment.ts';
import { MemoryRelay } from '../support/memory-relay.ts';
import { kind, Peer, storesOn, useScratch } from './peer.ts';

const path = useScratch();
let relay: MemoryRelay;
let skewMs: number;
/** Chunk transfers so far, and how many more get through. */
let link: { count: number; left: number };
beforeEach(() => {
  skewMs = 0;
  link = { count: 0, left: Infinity };
  relay = new MemoryRelay({ now: () => Date.now() + skewMs });
});
const fetch: Fetch = async (url, init) => {
  if (url.includes('/chunks/') && init.method !== 'HEAD') {
    if (link.left-- <= 0) throw new Error('the link is down');
    link.count++;
  }
  return relay.fetch(url, init);
};
const { found, enter } = storesOn(() => ({ url: relay.url, apiKey: relay.apiKey, fetch }), path);

async function checkpoint(peer: Peer, contents: string | Uint8Array = 'a later checkpoint'): Promise<number> {
  const file = path();
  writeFileSync(file, contents);
  await peer.pull();
  await peer.member.putCheckpoint(file, peer.cursor);
  return peer.cursor.seq;
}

test('an owner moves the horizon to a ripe checkpoint, and a replica sees it in the stream', async () => {
  relay.policy.retentionMs = 60_000;
  const a = await found();
  const b = await enter(a);
  const seq = await checkpoint(a);
  expect(await a.peek()).toMatchObject({ checkpointSeq: seq, ripeSeq: 0 });
  await expect(a.member.moveHorizon(seq)).rejects.toMatchObject(kind('forbidden'));
  skewMs = 60_000;
  await a.push('newer');
  const newest = await checkpoint(a);
  expect(await a.peek()).toMatchObject({ checkpointSeq: newest, ripeSeq: seq });
  expect(await b.member.getCheckpoint(path(), { seq: await b.member.oldestCheckpointSeq() })).toEqual(b.cursor);
  await expect(b.member.moveHorizon(seq)).rejects.toMatchObject(kind('forbidden'));
  expect([a.member.isOwner, b.member.isOwner]).toEqual([true, false]);

  for (const to of [seq, seq, 1]) await a.member.moveHorizon(to);
  expect((await a.member.verify(await a.peek(), a.position)).entries).toMatchObject([{ horizon: seq }]);
  expect(await b.member.oldestCheckpointSeq()).toBe(seq);
  await expect(b.pull()).rejects.toMatchObject(kind('below-horizon'));
  await expect(b.member.getCheckpoint(path(), { seq: 1 })).rejects.toMatchObject(kind('below-horizon'));
});

test('a fresh member reads what a joiner was spared, and the horizon rids a member of devices that are gone', async () => {
  const a = await found();
  const fleet = await a.member.invite({ reusable: true });
  const container = await enter(fleet, { ephemeral: true });
  await container.push('from a container');
  await container.member.retire();
  const seq = await checkpoint(a);
  const joiner = await enter(fleet);
  const member = await joiner.member.fresh();
  const auditor = new Peer(member, await member.getCheckpoint(path(), { seq: 1 }));
  await auditor.pull();
  expect(auditor.texts).toEqual(['from a container']);

  await a.member.moveHorizon(seq);
  await a.pull();
  await joiner.pull();
  expect(a.member.membership()).toEqual(joiner.member.membership());
  expect((await a.member.fresh()).membership()).toHaveLength(a.member.membership().length + 2);
});

test('an interrupted upload and download go on where they stopped', async () => {
  const a = await found();
  const contents = randomBytes(4 * PIECE_BYTES + 5);
  link = { count: 0, left: 2 };
  await expect(checkpoint(a, contents)).rejects.toMatchObject(kind('relay-down'));
  link.left = Infinity;
  await checkpoint(a, contents);
  expect(link.count).toBe(5);

  const file = path();
  link.left = 4;
  await expect(a.member.getCheckpoint(file)).rejects.toMatchObject(kind('relay-down'));
  link.left = Infinity;
  const damaged = readFileSync(file);
  damaged[0] ^= 1;
  writeFileSync(file, damaged);
  link.count = 0;
  await a.member.getCheckpoint(file);
  expect([link.count, readFileSync(file).equals(contents)]).toEqual([6 - damaged.length / PIECE_BYTES, true]);

  await a.member.getCheckpoint(file, { seq: 1 });
  expect(readFileSync(file, 'utf8')).toBe('the first checkpoint');
});
