// A recovery code that nobody has seen would count as the store's, and keep a revocation from making another. So its
// secret is an attempt in the key folder from before the relay hears of it until it has been handed over.
import { fromHex, toHex } from '../../protocol/codec.ts';
import { KEY_BYTES } from '../keys/cipher.ts';
import { identityFromSecret } from '../keys/identity.ts';
import type { KeyFolder } from '../keys/key-folder.ts';
import type { Abortable } from '../transport/transport.ts';
import type { Actor } from './actor.ts';
import { invite } from './devices.ts';
import type { Membership } from './membership.ts';

/** For the code that a store is made with, and for one that takes the place of a cancelled one. */
export const recoveryIntent = (storeId: string, deviceId: string): string =>
  JSON.stringify(['recovery', storeId, deviceId]);
export const replacementIntent = (storeId: string, deviceId: string): string =>
  JSON.stringify(['replacement', storeId, deviceId]);

/** Undefined if these members lack the invite. */
export async function inviteStatus({ roster }: Membership, secret: string) {
  const { signer } = await identityFromSecret(fromHex(secret));
  return roster.invites.get(signer.id)?.status;
}

/** The code that an earlier run began, or else a new one if the store has none left. */
export async function replaceRecoveryCode(
  actor: Actor,
  folder: KeyFolder,
  { signal }: Abortable,
): Promise<string | undefined> {
  const { membership, identity, random } = actor;
  const intent = replacementIntent(membership.storeId, identity.signer.id);
  let attempt = await folder.attempt(intent);
  if (attempt && (await inviteStatus(membership, attempt.secret)) === 'cancelled') {
    await folder.endAttempt(intent);
    attempt = undefined;
  }
  const hasCode = membership.roster.invites.values().some(({ recovery, status }) => recovery && status === 'open');
  if (!attempt && hasCode) return undefined;
  attempt ??= await folder.beginAttempt(intent, { secret: toHex(random(KEY_BYTES)) });
  return invite(actor, { recovery: true, signal }, fromHex(attempt.secret));
}
