import type { Cursor } from '../../protocol/cursor.ts';
import { TidemarkError } from '../../protocol/errors.ts';
import type { Page } from '../../protocol/frames.ts';
import type { KeyFolder } from '../keys/key-folder.ts';
import { connect } from '../transport/connect.ts';
import { HttpTransport } from '../transport/http-transport.ts';
import type { Abortable, LiveTransport, Transport } from '../transport/transport.ts';
import { type Actor, refresh } from './actor.ts';
import {
  type DownloadOptions,
  getCheckpoint,
  putCheckpoint,
  requireManifest,
  type TransferOptions,
} from './checkpoint.ts';
import {
  type DeviceInfo,
  type InviteOptions,
  invite,
  listDevices,
  moveHorizon,
  type Revocation,
  retire,
  revoke,
} from './devices.ts';
import { freshActor } from './fresh.ts';
import type { MemberRecord } from './membership.ts';
import { replacementIntent, replaceRecoveryCode } from './recovery-code.ts';
import { type ReseedOptions, reseed } from './reseed.ts';
import { type Packed, type PackFields, pack, type Unpacked, unpack } from './segment.ts';
import { Trail } from './trail.ts';
import { type Position, type Verified, verify } from './verify.ts';

/** A device in its store: everything between a replica's engine and the wire. It holds nothing open. */
export class Member {
  readonly #actor: Actor;
  readonly #folder: KeyFolder;
  readonly #trail = new Trail();
  /** Of the newest checkpoint that is known to exist. */
  #checkpointSeq: number;

  constructor(actor: Actor, folder: KeyFolder, checkpointSeq = 0) {
    this.#actor = actor;
    this.#folder = folder;
    this.#checkpointSeq = checkpointSeq;
  }

  get relay(): string {
    return this.#actor.client.endpoint.url;
  }

  get storeId(): string {
    return this.#actor.membership.storeId;
  }

  get deviceId(): string {
    return this.#actor.identity.signer.id;
  }

  get ephemeral(): boolean {
    return this.#actor.membership.roster.devices.get(this.deviceId)?.ephemeral ?? false;
  }

  get isOwner(): boolean {
    const device = this.#actor.membership.roster.devices.get(this.deviceId);
    return device?.role === 'owner' && device.status === 'active';
  }

  /** The newest horizon that is known here, or 0. Its entry may be past the replica's cursor. */
  get horizon(): number {
    return this.#actor.membership.roster.horizon;
  }

  /** Changes when `membership()` may have lost the entries of devices that are gone. */
  get prunedHorizon(): number {
    return this.#actor.membership.prunedHorizon;
  }

  /** Names the reseed that this member's stream starts with, or is empty. It never changes: see `fresh`. */
  get generation(): string {
    return this.#actor.membership.roster.reseed?.hash ?? '';
  }

  /** The key epoch that `pack` uses. The relay refuses a segment of an older one as `old-key`. */
  get epoch(): number {
    return this.#actor.membership.newestKey.epoch;
  }

  /** The `seq` of the last membership entry that is known here. It may be past the replica's cursor. */
  get membershipSeq(): number {
    return this.#actor.membership.roster.seq;
  }

  /** The known membership entries, for the replica to store. */
  membership(afterSeq = 0): MemberRecord[] {
    return this.#actor.membership.records(afterSeq);
  }

  /** Takes, in order, the stored entries after `membershipSeq` that another process added. It must precede `verify`. */
  async learn(records: readonly MemberRecord[]): Promise<void> {
    const { membership, identity } = this.#actor;
    membership.foldRecords(records, { trusted: true });
    await membership.unlock(identity);
  }

  /** Compresses, encrypts and signs. The bytes are what the outbox keeps, and what `Transport.append` takes. */
  pack(fields: PackFields, plaintext: Uint8Array): Packed {
    return pack(this.#actor, fields, plaintext);
  }

  /** Opens what `pack` made, under whichever key. */
  unpack(bytes: Uint8Array): Unpacked {
    return unpack(this.#actor.membership, bytes);
  }

  /**
   * Checks the page's entries after `position.cursor`, and skips those up to it. It reports a failure in its result, and
   * may be repeated with the same page from any cursor.
   */
  verify(page: Page, position: Position, options: Abortable = {}): Promise<Verified> {
    return verify(this.#actor, this.#trail, page, position, options);
  }

  /** `replica` lets the relay's console show this file's lag. */
  http(replica?: string): Transport {
    return new HttpTransport(this.#actor.client, replica);
  }

  /** Opens a WebSocket. It does not go through the `fetch` option. */
  connect(replica?: string, options: Abortable = {}): Promise<LiveTransport> {
    return connect(this.#actor.client, replica, options);
  }

  /** Uploads a scratch file as the stream's state at `cursor`. Run again, it skips what the relay holds. */
  async putCheckpoint(path: string, cursor: Cursor, options: TransferOptions = {}): Promise<void> {
    await putCheckpoint(this.#actor, path, cursor, options);
    this.#checkpointSeq = Math.max(this.#checkpointSeq, cursor.seq);
  }

  /**
   * Downloads a checkpoint into a scratch file, and keeps the pieces that are there already. Store `membership()` with
   * it, read after this call.
   */
  async getCheckpoint(path: string, options: DownloadOptions = {}): Promise<Cursor> {
    const cursor = await getCheckpoint(this.#actor, path, this.#checkpointSeq, options);
    this.#checkpointSeq = Math.max(this.#checkpointSeq, cursor.seq);
    return cursor;
  }

  /** Of the oldest checkpoint that the stream can be read from. It follows from signed entries, not the relay's word. */
  async oldestCheckpointSeq(options: Abortable = {}): Promise<number> {
    await this.refresh(options);
    return Math.max(this.horizon, this.firstCheckpointSeq);
  }

  /** Of the checkpoint that this member's stream began with. */
  get firstCheckpointSeq(): number {
    return this.#actor.membership.roster.reseed?.seq ?? 1;
  }

  /** By the relay's word. */
  async newestCheckpointSeq(options: Abortable = {}): Promise<number> {
    return (await requireManifest(this.#actor.client, options)).cursor.seq;
  }

  /** Lets the relay drop all below the checkpoint at `seq`, which this owner has verified. */
  moveHorizon(seq: number, options: Abortable = {}): Promise<void> {
    return moveHorizon(this.#actor, seq, options);
  }

  /**
   * An independent member for the same device, with all the membership entries that the relay has now. Its `generation`
   * differs if the store has been rightly reseeded. It then has every revocation that this member knows.
   */
  async fresh(options: Abortable = {}): Promise<Member> {
    const member = new Member(await freshActor(this.#actor, options), this.#folder);
    if (member.generation === this.generation) member.#checkpointSeq = this.#checkpointSeq;
    return member;
  }

  /**
   * Replaces the store's stream on the relay with one that holds only its members. It takes segments once the returned
   * member has put a checkpoint at `cursor`. This member stays as it is, and the relay refuses it from now on.
   */
  async reseed(options: ReseedOptions): Promise<{ member: Member; cursor: Cursor }> {
    const { actor, cursor } = await reseed(this.#actor, options);
    return { member: new Member(actor, this.#folder), cursor };
  }

  invite(options: InviteOptions = {}): Promise<string> {
    return invite(this.#actor, options);
  }

  /** Asks the relay for the newest members. */
  refresh(options: Abortable = {}): Promise<void> {
    return refresh(this.#actor, options);
  }

  /** The members as the relay has them now. */
  async devices(options: Abortable = {}): Promise<DeviceInfo[]> {
    await this.refresh(options);
    return listDevices(this.#actor);
  }

  /** Removes a device and rotates the store's key. A new recovery code comes again until it is settled. */
  async revoke(device: string, options: Abortable = {}): Promise<Revocation> {
    const revocation = await revoke(this.#actor, device, options);
    const recoveryCode = await replaceRecoveryCode(this.#actor, this.#folder, options);
    return recoveryCode ? { ...revocation, recoveryCode } : revocation;
  }

  /** Erases the secret of the recovery code that a revocation has made. */
  settleRecoveryCode(): void {
    this.#folder.endAttemptNow(replacementIntent(this.storeId, this.deviceId));
  }

  /** Takes one of this device's replicas off the relay's list. An ephemeral device's go when the device does. */
  async retireReplica(replica: string, options: Abortable = {}): Promise<void> {
    if (!this.ephemeral) await retire(this.#actor, replica, options);
  }

  /** Takes this device out of the store for good and deletes its keys, as an ephemeral one does when it closes. */
  async retire(options: Abortable = {}): Promise<void> {
    try {
      await retire(this.#actor, null, options);
    } catch (error) {
      if (!(error instanceof TidemarkError && (error.kind === 'retired' || error.kind === 'revoked'))) throw error;
    }
    await this.forget();
  }

  /** Deletes this device's key file, and tells the relay nothing. */
  forget(): Promise<void> {
    return this.#folder.removeDevice(this.storeId, this.deviceId);
  }
}
