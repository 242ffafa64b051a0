// The fold as a client meets it: from a relay that may have made entries up, or left some out.
import { expect, test } from 'vitest';
import { lapseEntry, type MemberEntry } from '../../protocol/entry.ts';
import { ZERO_HASH } from '../../protocol/ids.ts';
import { Roster } from '../../protocol/roster.ts';
import { MemoryRelay } from '../support/memory-relay.ts';
import { refuses } from '../support/relay-contract.ts';
import { WireDevice } from '../support/wire-device.ts';

const kind = (kind: string) => expect.objectContaining({ kind });

/** The stream: 1 genesis, 2 invite, 3 join. */
async function storeOfTwo(relay = new MemoryRelay()) {
  const owner = await WireDevice.found(relay);
  const invite = await owner.invite();
  const writer = await invite.join();
  return { owner, invite, writer, roster: await owner.roster(), stream: relay.entries() as MemberEntry[] };
}

test("the relay can't add a reader", async () => {
  const { owner, invite, roster } = await storeOfTwo();
  const spy = owner.stranger();
  const forgeries: [string, MemberEntry][] = [
    ['membership', spy.joinEntry(spy)],
    ['bad-signature', spy.joinEntry(spy, { signer: invite.id })],
    ['invite-used', invite.joinEntry(spy)],
    ['membership', spy.sign({ type: 'genesis', ...spy.keys })],
    [
      'bad-signature',
      spy.sign({ type: 'revoke', signer: owner.id, device: spy.id, link: Uint8Array.of(1), grants: [] }),
    ],
  ];
  for (const [expected, entry] of forgeries) expect(() => roster.apply(4, entry)).toThrow(kind(expected));
  expect([roster.seq, roster.devices.size]).toEqual([3, 2]);
});

test("the relay can't swap the store, replay an entry, or retire a lasting device", async () => {
  const { owner, writer, roster, stream } = await storeOfTwo();
  expect(() => new Roster(ZERO_HASH).apply(1, stream[0])).toThrow(kind('membership'));
  expect(() => roster.apply(4, stream[1])).toThrow(kind('membership'));
  expect(() => roster.apply(2, stream[2])).toThrow(kind('membership'));
  expect(() => roster.apply(4, lapseEntry(owner.store, writer.id))).toThrow(kind('membership'));
  roster.apply(2, stream[1]);
  expect(roster.seq).toBe(3);
});

test('a roster that is ahead of the stream judges each segment as of its own seq', async () => {
  const { owner, writer } = await storeOfTwo();
  const before = writer.segment();
  await writer.append(before);
  await owner.revoke(writer.id);
  const roster = await owner.roster();
  expect(roster.authorOf(4, before).id).toBe(writer.id);
  expect(() => roster.authorOf(2, before)).toThrow(kind('membership'));
  expect(() => roster.authorOf(6, before)).toThrow(kind('revoked'));
  expect(() => roster.authorOf(6, owner.draft({ epoch: 1 }))).toThrow(kind('old-key'));
});

test("an invite's holder can't change the keys or the role of another device", async () => {
  const { owner, writer } = await storeOfTwo();
  const invite = await owner.invite({ reusable: true });
  await refuses(invite.append(invite.joinEntry(writer, { agreementKey: ZERO_HASH })), 'membership');
  await invite.append(invite.joinEntry(owner, { grant: Uint8Array.of(66) }));
  expect((await owner.roster()).devices.get(owner.id)).toMatchObject({ role: 'owner', grant: owner.keys.grant });
});

test('the horizon waits for the retention period', async () => {
  const relay = new MemoryRelay();
  relay.policy.retentionMs = 86_400_000;
  const { owner } = await storeOfTwo(relay);
  const { refusal } = await owner.offer([owner.sign({ type: 'horizon', seq: 1 })]);
  expect(refusal).toMatchObject({ kind: 'forbidden', retryAfterMs: expect.any(Number) });
});
