// Changes to a store's members, and the list of them.
import { toHex } from '../../protocol/codec.ts';
import type { EntryFields, Role } from '../../protocol/entry.ts';
import { TidemarkError } from '../../protocol/errors.ts';
import { ID_PATTERN } from '../../protocol/ids.ts';
import type { Roster } from '../../protocol/roster.ts';
import { KEY_BYTES, type Random } from '../keys/cipher.ts';
import { type Identity, identityFromSecret } from '../keys/identity.ts';
import { encodeCode } from '../keys/invite-code.ts';
import type { StoreKey } from '../keys/store-key.ts';
import type { Abortable } from '../transport/transport.ts';
import { type Actor, appendEntry, refresh, type SignedBy, signedByNow } from './actor.ts';

const DEFAULT_INVITE_TTL_MS = 24 * 3_600_000;
/** A character takes up to 3 bytes for each UTF-16 unit, and the encrypted label may have 256. */
const MAX_NAME_LENGTH = 64;

export interface InviteOptions extends Abortable {
  /** `writer` by default. Only an owner can invite and revoke. */
  readonly role?: Role | undefined;
  /** Good for any number of devices until it expires. */
  readonly reusable?: boolean | undefined;
  /** 24 hours by default. */
  readonly ttlMs?: number | undefined;
  /** Makes one more recovery code: a reusable owner's invite that does not expire. */
  readonly recovery?: boolean | undefined;
}

export interface DeviceInfo {
  readonly id: string;
  readonly self: boolean;
  readonly name: string;
  readonly role: Role;
  readonly status: 'active' | 'retired' | 'revoked';
  readonly ephemeral: boolean;
  readonly joinedAtMs: number;
}

export interface Revocation {
  readonly device: string;
  /** The epoch of the new key. */
  readonly epoch: number;
  readonly cancelledInvites: number;
  /** Set if this revocation, or one that was interrupted, cancelled the store's last recovery code: this one takes its place. */
  readonly recoveryCode?: string;
}

/** The fields by which an entry adds `identity` to the store. */
export async function holderFields(identity: Identity, key: StoreKey, name: string, random: Random) {
  const { signer, agreementKey } = identity;
  const label = key.encrypt(`label ${signer.id}`, Buffer.from(name.slice(0, MAX_NAME_LENGTH)), random);
  return { signingKey: signer.publicKey, agreementKey, grant: await key.grantTo(agreementKey, random), label };
}

/** With the `secret` of an invite that the stream has, this adds no entry. */
export async function invite(actor: Actor, options: InviteOptions, secret = actor.random(KEY_BYTES)): Promise<string> {
  const { membership, client, random } = actor;
  const { role = 'writer', reusable = false, ttlMs = DEFAULT_INVITE_TTL_MS, recovery = false } = options;
  if (role !== 'writer' && role !== 'owner') throw new TidemarkError('settings', 'A role is "writer" or "owner".');
  if (!Number.isInteger(ttlMs) || ttlMs < 1 || ttlMs > 2 ** 48) {
    throw new TidemarkError('settings', "An invite's ttlMs is a positive whole number of milliseconds.");
  }
  const guest = await identityFromSecret(secret);
  const checkpointSeq = (await client.getManifest(options))?.cursor.seq ?? 0;
  const build = async (signedBy: SignedBy, key: StoreKey): Promise<EntryFields> => ({
    type: 'invite',
    ...signedBy,
    ...(await holderFields(guest, key, '', random)),
    recovery,
    ...(recovery
      ? { role: 'owner', reusable: true, expiresAtMs: null }
      : { role, reusable: Boolean(reusable), expiresAtMs: signedBy.atMs + ttlMs }),
  });
  const isHeld = () => membership.roster.invites.has(guest.signer.id);
  await appendEntry(actor, (signedBy, key) => (isHeld() ? undefined : build(signedBy, key)), options);
  // A reseed keeps only the invites that its owner knows. The code is good either way, so a failure must not lose it.
  await refresh(actor, options).catch(() => {});
  const { storeId, roster } = membership;
  const genesisHash = roster.genesisHash as string;
  const pins = { storeId, genesisHash, checkpointSeq, relay: client.endpoint.url };
  return encodeCode({ secret: toHex(secret), reusable: Boolean(reusable || recovery), ...pins });
}

/** `witness` is a roster of another history, for a device that this one lacks: it tells which invites the device used. */
export async function revokeFields(actor: Actor, device: string, witness?: Roster): Promise<EntryFields> {
  const { membership, random } = actor;
  const { roster } = membership;
  const signedBy = signedByNow(actor);
  const { next, link } = membership.newestKey.rotate(random(KEY_BYTES), random);
  const used = roster.devices.has(device) ? [] : (witness?.devices.get(device)?.invites ?? []);
  const recipients = roster.recipients(device, signedBy.atMs).filter(({ id }) => !used.includes(id));
  const grants = recipients.map(async ({ id, agreementKey }) => ({
    to: id,
    grant: await next.grantTo(agreementKey, random),
  }));
  return { type: 'revoke', ...signedBy, device, link, grants: await Promise.all(grants) };
}

export async function revoke(actor: Actor, device: string, options: Abortable): Promise<Revocation> {
  const { roster } = actor.membership;
  const isRevoked = () => roster.revoked.has(device);
  await refresh(actor, options);
  // A device that joined in the part of the stream that a reseed lost is not listed, and still has the key.
  if (!roster.devices.has(device) && !(roster.reseed && ID_PATTERN.test(device))) {
    const hint = 'List the ids with `tidemark devices`.';
    throw new TidemarkError('not-found', `The store has no device ${device}.`, { hint });
  }
  const before = [...roster.invites.values()].filter(({ status }) => status === 'open');
  // Running it again after a lost answer succeeds.
  if (!isRevoked()) {
    await appendEntry(actor, () => revokeFields(actor, device), options);
    await refresh(actor, options);
  }
  if (!isRevoked()) throw new TidemarkError('membership', 'The relay accepted the revocation, but withholds it.');
  const cancelledInvites = before.filter(({ status }) => status === 'cancelled').length;
  return { device, epoch: roster.epoch, cancelledInvites };
}

/** With `null`, the device retires itself. */
export function retire(actor: Actor, replica: string | null, options: Abortable): Promise<void> {
  return appendEntry(actor, (signedBy) => ({ type: 'retire', ...signedBy, replica }), options);
}

export async function moveHorizon(actor: Actor, seq: number, options: Abortable): Promise<void> {
  const { roster } = actor.membership;
  const build = (signedBy: SignedBy) =>
    roster.horizon < seq ? { type: 'horizon' as const, ...signedBy, seq } : undefined;
  const refusal = await appendEntry(actor, build, options).catch((error: unknown) => error);
  // Another owner may have moved it further meanwhile, which the relay answers with a refusal.
  await refresh(actor, options);
  if (roster.horizon >= seq) return;
  throw refusal ?? new TidemarkError('membership', 'The relay accepted the horizon, but withholds it.');
}

/** Ephemeral devices that have left are not listed: a fleet leaves thousands. */
export function listDevices({ identity, membership }: Actor): DeviceInfo[] {
  const { roster } = membership;
  const listed = [...roster.devices.values()].filter(({ ephemeral, status }) => !ephemeral || status === 'active');
  return listed.map(({ id, label, seq, role, status, ephemeral, atMs }) => {
    const epoch = roster.epochAt(seq);
    const name = epoch <= membership.newestKey.epoch ? membership.key(epoch).decrypt(`label ${id}`, label) : undefined;
    const self = id === identity.signer.id;
    return { id, self, name: new TextDecoder().decode(name), role, status, ephemeral, joinedAtMs: atMs };
  });
}
