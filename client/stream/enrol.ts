// The three ways to become a Member.
//
// A ticket and an invite are good once, so a process that is killed after the relay took one must come back as the same
// device. The device's secret is therefore on disk, as an attempt, before anything is sent. It ends when a database has
// recorded the membership.
import { randomBytes } from 'node:crypto';
import { hostname } from 'node:os';
import { resolve } from 'node:path';
import { fromHex, toHex } from '../../protocol/codec.ts';
import { advance, type Cursor, START } from '../../protocol/cursor.ts';
import { decodeEntry, FIRST_EPOCH, signEntry } from '../../protocol/entry.ts';
import { type ErrorKind, TidemarkError } from '../../protocol/errors.ts';
import { JURISDICTIONS, type Jurisdiction, newStoreId, STORE_ID_BYTES, storeOfTicket } from '../../protocol/ids.ts';
import type { Manifest } from '../../protocol/manifest.ts';
import { routes } from '../../protocol/routes.ts';
import { KEY_BYTES, type Random } from '../keys/cipher.ts';
import type { Handover } from '../keys/handover.ts';
import { identityFromSecret } from '../keys/identity.ts';
import { decodeCode, encodeCode } from '../keys/invite-code.ts';
import { type Attempt, KeyFolder } from '../keys/key-folder.ts';
import { StoreKey } from '../keys/store-key.ts';
import { bearer } from '../transport/bearer.ts';
import { Endpoint, type EndpointOptions } from '../transport/endpoint.ts';
import { StoreClient } from '../transport/store-client.ts';
import type { Abortable } from '../transport/transport.ts';
import { type Actor, appendEntry, refresh } from './actor.ts';
import { requireManifest } from './checkpoint.ts';
import { holderFields, invite } from './devices.ts';
import { Member } from './member.ts';
import { type MemberRecord, Membership } from './membership.ts';
import { inviteStatus, recoveryIntent, replacementIntent } from './recovery-code.ts';
import { joinWithoutRelay } from './reseed.ts';

export interface MemberOptions extends EndpointOptions {
  /** The key folder: by default TIDEMARK_HOME, or else the system's place for application data. */
  readonly keys?: string | undefined;
  readonly random?: Random | undefined;
}

interface EnrolOptions extends MemberOptions, Abortable {
  /** The database's path. A run that was killed is resumed by the next one with the same path. */
  readonly path: string;
  /** What the other members call this device; the host's name by default. The relay can't read it. */
  readonly deviceName?: string | undefined;
}

export interface CreateStoreOptions extends EnrolOptions {
  readonly relay: string;
  readonly apiKey?: string | undefined;
  readonly ticket?: string | undefined;
  /** The store's name in its account, which the relay can read. A ticket brings its own, and its jurisdiction. */
  readonly name?: string | undefined;
  readonly jurisdiction?: Jurisdiction | undefined;
}

export interface JoinStoreOptions extends EnrolOptions {
  readonly code: string;
  readonly ephemeral?: boolean | undefined;
  /** Reads the store as the invite, which stays unused if this throws. */
  readonly vet?: ((guest: Member) => Promise<void>) | undefined;
  /** A file's members, to join in place of the relay's. */
  readonly held?: readonly MemberRecord[] | undefined;
}

export interface OpenStoreOptions extends MemberOptions {
  readonly relay: string;
  readonly storeId: string;
  readonly deviceId: string;
  /** In order of `seq`. */
  readonly membership: readonly MemberRecord[];
}

export interface Enrolment {
  readonly member: Member;
  /** Ends the attempt. Call it once the database durably holds the member's ids and `membership()`. */
  settle(): Promise<void>;
}

export interface Admission extends Enrolment {
  /** Of the checkpoint that was the newest just before. */
  readonly manifest?: Manifest;
}

export interface Creation extends Handover {
  readonly member: Member;
  /** Just after the genesis entry: where the first checkpoint stands, and the replica starts. */
  readonly cursor: Cursor;
}

const isKind = (error: unknown, ...kinds: ErrorKind[]) => error instanceof TidemarkError && kinds.includes(error.kind);

async function actorOf(
  secret: string,
  membership: Membership,
  endpoint: Endpoint,
  options: MemberOptions,
): Promise<Actor> {
  const identity = await identityFromSecret(fromHex(secret));
  const client = new StoreClient(endpoint, membership.storeId, identity.signer, membership);
  return { identity, membership, client, random: options.random ?? randomBytes };
}

function chooseStoreId({ ticket, jurisdiction, random = randomBytes }: CreateStoreOptions): string {
  if (jurisdiction !== undefined && !JURISDICTIONS.includes(jurisdiction)) {
    throw new TidemarkError('settings', `A jurisdiction is one of: ${JURISDICTIONS.join(', ')}.`);
  }
  const storeId = ticket ? storeOfTicket(ticket.trim()) : newStoreId(random(STORE_ID_BYTES), jurisdiction);
  if (!storeId) throw new TidemarkError('unauthorized', 'The ticket is mistyped.', { hint: 'Ask for a new ticket.' });
  return storeId;
}

async function newGenesis(endpoint: Endpoint, options: CreateStoreOptions): Promise<Attempt> {
  const { random = randomBytes, deviceName = hostname() } = options;
  const storeId = chooseStoreId(options);
  const secret = random(KEY_BYTES);
  const identity = await identityFromSecret(secret);
  const holder = await holderFields(
    identity,
    new StoreKey(storeId, FIRST_EPOCH, random(KEY_BYTES)),
    deviceName,
    random,
  );
  const signedBy = { signer: identity.signer.id, epoch: FIRST_EPOCH, atMs: endpoint.relayNow() };
  const { bytes } = signEntry(storeId, { type: 'genesis', ...signedBy, ...holder }, identity.signer);
  return { secret: toHex(secret), storeId, genesis: toHex(bytes) };
}

/** Makes a store on the relay, with this device as its owner. It has no checkpoint yet. */
export async function createStore(options: CreateStoreOptions): Promise<Creation> {
  const { ticket, name, jurisdiction, signal } = options;
  const endpoint = new Endpoint(options.relay, options);
  const authorization = bearer(ticket || options.apiKey);
  const folder = new KeyFolder(options.keys);
  const intent = JSON.stringify(['create', endpoint.url, authorization(), name, jurisdiction, resolve(options.path)]);
  const resumed = await folder.attempt(intent);
  const attempt = resumed ?? (await folder.beginAttempt(intent, await newGenesis(endpoint, options)));
  const { secret, storeId = '', genesis = '' } = attempt;
  const { bytes, hash: genesisHash } = decodeEntry(storeId, fromHex(genesis));
  const actor = await actorOf(secret, new Membership(storeId, genesisHash), endpoint, options);
  let isSpent: boolean;
  try {
    await endpoint.call({ ...routes.create(storeId, name), authorization, body: bytes, signal }, 0);
    // A store with a checkpoint belongs to an earlier database at this path.
    isSpent = resumed !== undefined && (await actor.client.getManifest(options)) !== undefined;
  } catch (error) {
    if (!isKind(error, 'store-exists', 'no-such-store') && (resumed || !isKind(error, 'unauthorized'))) throw error;
    await folder.endAttempt(intent);
    if (!resumed) throw error;
    isSpent = true;
  }
  if (isSpent) return folder.endAttempt(intent).then(() => createStore(options));

  const deviceId = actor.identity.signer.id;
  await folder.saveDevice(storeId, deviceId, { secret, genesisHash });
  const fresh = { secret: toHex(actor.random(KEY_BYTES)), storeId };
  const recovery = await folder.beginAttempt(recoveryIntent(storeId, deviceId), fresh);
  const recoveryCode = await invite(actor, { recovery: true, signal }, fromHex(recovery.secret));
  const settle = () => folder.endCreation(storeId);
  return { member: new Member(actor, folder), settle, recoveryCode, cursor: advance(START, genesisHash) };
}

/** What `createStore` or a revocation gave this device, if it was never settled and the code is good. Needs no network. */
export async function findHandover(options: OpenStoreOptions): Promise<Handover | undefined> {
  const { storeId, deviceId, relay } = options;
  const folder = new KeyFolder(options.keys);
  const replacement = replacementIntent(storeId, deviceId);
  const candidates = [
    { intent: recoveryIntent(storeId, deviceId), settle: () => folder.endCreation(storeId) },
    { intent: replacement, settle: () => folder.endAttemptNow(replacement) },
  ];
  for (const { intent, settle } of candidates) {
    const { secret } = (await folder.attempt(intent)) ?? {};
    if (!secret) continue;
    const { genesisHash } = await folder.device(storeId, deviceId);
    const membership = new Membership(storeId, genesisHash);
    membership.foldRecords(options.membership, { trusted: true });
    const status = await inviteStatus(membership, secret);
    if (status === 'cancelled') settle();
    if (status !== 'open') continue;
    return {
      recoveryCode: encodeCode({ secret, storeId, genesisHash, checkpointSeq: 0, reusable: true, relay }),
      settle,
    };
  }
  return undefined;
}

/** Makes this a new device of the store that the code names. */
export async function joinStore(options: JoinStoreOptions): Promise<Admission> {
  const { ephemeral = false, random = randomBytes, deviceName = hostname() } = options;
  const code = decodeCode(options.code);
  const { storeId, genesisHash } = code;
  const endpoint = new Endpoint(code.relay, options);
  const folder = new KeyFolder(options.keys);
  // A single-use code goes on at any path, since a join that fails on one file is often tried again on another.
  const intent = JSON.stringify(['join', code.secret, code.reusable && resolve(options.path)]);
  const resumed = await folder.attempt(intent);
  const membership = new Membership(storeId, genesisHash);
  const [{ secret }, guest] = await Promise.all([
    resumed ?? folder.beginAttempt(intent, { secret: toHex(random(KEY_BYTES)) }),
    actorOf(code.secret, membership, endpoint, options),
  ]);
  const actor = await actorOf(secret, membership, endpoint, options);

  if (options.held) {
    await joinWithoutRelay(actor, guest, options.held, deviceName);
    await folder.saveDevice(storeId, actor.identity.signer.id, { secret, genesisHash });
    return { member: new Member(actor, folder), settle: () => folder.endAttempt(intent) };
  }
  let manifest: Manifest | undefined;
  try {
    if (resumed) manifest = await requireManifest(actor.client, options);
  } catch (error) {
    if (isKind(error, 'retired', 'revoked')) return folder.endAttempt(intent).then(() => joinStore(options));
    // The earlier run ended before the relay took its entry.
    if (!isKind(error, 'unauthorized')) throw error;
  }
  if (!manifest) {
    // This comes first, so that a store with nothing to join does not use the invite up.
    manifest = await requireManifest(guest.client, options);
    if (options.vet) {
      await refresh(guest, options, manifest.cursor.seq);
      await options.vet(new Member(guest, folder));
    }
    await appendEntry(
      guest,
      async (signedBy, key) => {
        const holder = await holderFields(actor.identity, key, deviceName, random);
        return { type: 'join', ...signedBy, ...holder, ephemeral: Boolean(ephemeral) };
      },
      options,
      manifest.cursor.seq,
    );
  }
  await refresh(actor, options, manifest.cursor.seq);
  await folder.saveDevice(storeId, actor.identity.signer.id, { secret, genesisHash });
  // A code from before a reseed names a checkpoint of a stream that is gone.
  const { invites, reseed } = membership.roster;
  const invitedSeq = invites.get(guest.identity.signer.id)?.seq ?? Infinity;
  const pinnedSeq = reseed && invitedSeq < reseed.seq ? 0 : code.checkpointSeq;
  const member = new Member(actor, folder, Math.max(manifest.cursor.seq, pinnedSeq));
  return { member, manifest, settle: () => folder.endAttempt(intent) };
}

/** Needs no network. */
export async function openStore(options: OpenStoreOptions): Promise<Member> {
  const folder = new KeyFolder(options.keys);
  const { secret, genesisHash } = await folder.device(options.storeId, options.deviceId);
  const membership = new Membership(options.storeId, genesisHash);
  const member = new Member(await actorOf(secret, membership, new Endpoint(options.relay, options), options), folder);
  if (member.deviceId !== options.deviceId) {
    throw new TidemarkError('key-file', `The key file of device ${options.deviceId} holds another device's secret.`);
  }
  await member.learn(options.membership);
  return member;
}
