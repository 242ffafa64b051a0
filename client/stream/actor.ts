import type { Random } from '../keys/cipher.ts';
import type { Identity } from '../keys/identity.ts';
import type { StoreClient } from '../transport/store-client.ts';
import type { Abortable } from '../transport/transport.ts';
import type { Membership } from './membership.ts';

/** What every operation of a member works with. */
export interface Actor {
  readonly identity: Identity;
  readonly membership: Membership;
  readonly client: StoreClient;
  readonly random: Random;
}

/** Brings the members and the keys up to the relay's head. */
export async function refresh({ identity, membership, client }: Actor, options: Abortable, from = 0): Promise<void> {
  await membership.fetch(client, options, from);
  await membership.unlock(identity);
}
