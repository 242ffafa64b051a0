import { type EntryFields, signEntry } from '../../protocol/entry.ts';
import type { Random } from '../keys/cipher.ts';
import type { Identity } from '../keys/identity.ts';
import type { StoreKey } from '../keys/store-key.ts';
import { requireAccepted } from '../transport/append.ts';
import { StoreClient } from '../transport/store-client.ts';
import type { Abortable } from '../transport/transport.ts';
import { Membership } from './membership.ts';

const MAX_TRIES = 5;

/** What every operation of a member works with. */
export interface Actor {
  readonly identity: Identity;
  readonly membership: Membership;
  readonly client: StoreClient;
  readonly random: Random;
}

export type SignedBy = { signer: string; epoch: number; atMs: number };

/** The same device, knowing only which genesis entry its store has. */
export function blankActor(actor: Actor): Actor {
  const { storeId, roster } = actor.membership;
  const membership = new Membership(storeId, roster.genesisHash as string, { isOfMember: true });
  const client = new StoreClient(actor.client.endpoint, storeId, actor.identity.signer, membership);
  return { ...actor, membership, client };
}

export function signedByNow({ identity, membership, client }: Actor): SignedBy {
  return { signer: identity.signer.id, epoch: membership.newestKey.epoch, atMs: client.endpoint.relayNow() };
}

/** Brings the members and the keys up to the relay's head. */
export async function refresh({ identity, membership, client }: Actor, options: Abortable, from = 0): Promise<void> {
  await membership.fetch(client, options, from);
  await membership.unlock(identity);
}

/**
 * Appends the entry that `build` makes from the newest members, and builds it again if they change meanwhile. `build`
 * gives `undefined` if they show that nothing is left to do.
 */
export async function appendEntry(
  actor: Actor,
  build: (signedBy: SignedBy, key: StoreKey) => Promise<EntryFields> | EntryFields | undefined,
  options: Abortable,
  from = 0,
): Promise<void> {
  const { identity, membership, client } = actor;
  for (let tries = 1; ; tries++) {
    await refresh(actor, options, from);
    const fields = await build(signedByNow(actor), membership.newestKey);
    if (!fields) return;
    const answer = await client.append([signEntry(membership.storeId, fields, identity.signer).bytes], options);
    const hasMoved = answer.refusal?.kind === 'old-key' || answer.refusal?.kind === 'roster-moved';
    if (!hasMoved || tries === MAX_TRIES) return requireAccepted(answer, 1);
  }
}
