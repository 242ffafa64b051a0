// Reads a store's members anew, and holds them to what this device knew before.
import { asBuffer } from '../../protocol/codec.ts';
import { TidemarkError } from '../../protocol/errors.ts';
import { distrusted, owedRevocations } from '../../protocol/reseed.ts';
import type { Roster } from '../../protocol/roster.ts';
import type { Abortable } from '../transport/transport.ts';
import { type Actor, appendEntry, blankActor, refresh } from './actor.ts';
import { revokeFields } from './devices.ts';
import type { MemberRecord, Membership } from './membership.ts';

function requireKept(records: readonly MemberRecord[], membership: Membership): void {
  const served = new Map(membership.records(0).map(({ seq, bytes }) => [seq, asBuffer(bytes)]));
  const lost = records.find(({ seq, bytes }) => !served.get(seq)?.equals(bytes));
  if (lost) throw new TidemarkError('relay-rolled-back', `The relay lacks the membership entry at ${lost.seq}.`);
}

function requireSuccessor(known: Roster, next: Roster): void {
  const { reseed } = next;
  if (reseed && distrusted(known, next).has(reseed.signer)) {
    const message = `The store was reseeded by device ${reseed.signer}, which is revoked or came in by a revoked device's invite.`;
    throw new TidemarkError('membership', message, { hint: 'Run `tidemark reseed` on an owner that you trust.' });
  }
  if (!reseed || reseed.atMs <= (known.reseed?.atMs ?? -1)) {
    throw new TidemarkError('relay-rolled-back', 'The relay serves a stream from before the last reseed.');
  }
}

async function revokeAgain(known: Roster, actor: Actor, options: Abortable): Promise<void> {
  const { identity, membership } = actor;
  const { roster } = membership;
  const self = identity.signer.id;
  const owed = owedRevocations(known, roster);
  if (owed.length === 0) return;
  if (owed.includes(self)) throw new TidemarkError('revoked', `Device ${self} is revoked.`);
  if (roster.devices.get(self)?.role !== 'owner') {
    throw new TidemarkError('relay-rolled-back', `The reseeded store lacks the revocation of device ${owed[0]}.`, {
      hint: 'Sync an owner that knows of the revocation, or revoke the device again. Local writes are kept.',
    });
  }
  for (const device of owed) {
    // Another owner may be doing the same.
    await appendEntry(
      actor,
      () => (roster.revoked.has(device) ? undefined : revokeFields(actor, device, known)),
      options,
    );
  }
  await refresh(actor, options);
  if (owed.every((device) => roster.revoked.has(device))) return;
  throw new TidemarkError('membership', 'The relay accepted a revocation, but withholds it.');
}

export async function freshActor(known: Actor, options: Abortable): Promise<Actor> {
  const { roster } = known.membership;
  // Taken first, since the known members may run ahead of the answer while it travels.
  const records = known.membership.records(0);
  const actor = blankActor(known);
  await refresh(actor, options);
  if (actor.membership.roster.reseed?.hash === roster.reseed?.hash) requireKept(records, actor.membership);
  else {
    requireSuccessor(roster, actor.membership.roster);
    await revokeAgain(roster, actor, options);
  }
  return actor;
}
