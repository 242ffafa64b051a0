// Reads a store's members anew, and holds them to what this device knew before.
import { asBuffer } from '../../protocol/codec.ts';
import { TidemarkError } from '../../protocol/errors.ts';
import type { Abortable } from '../transport/transport.ts';
import { type Actor, refresh } from './actor.ts';
import { Membership } from './membership.ts';

export async function freshActor(known: Actor, options: Abortable): Promise<Actor> {
  const { storeId, roster } = known.membership;
  // Taken first, since the known members may run ahead of the answer while it travels.
  const records = known.membership.records(0);
  const actor = { ...known, membership: new Membership(storeId, roster.genesisHash as string) };
  await refresh(actor, options);
  const served = new Map(actor.membership.records(0).map(({ seq, bytes }) => [seq, asBuffer(bytes)]));
  const lost = records.find(({ seq, bytes }) => !served.get(seq)?.equals(bytes));
  if (lost) throw new TidemarkError('relay-rolled-back', `The relay lacks the membership entry at ${lost.seq}.`);
  return actor;
}
