// Who belongs to a store: a fold over its membership entries. The relay runs it to admit entries, and every client runs
// it again so that it need not trust the relay. It reads no clock, so all reach the same result.
import { advance, type Cursor, START } from './cursor.ts';
import { type EntryOf, FIRST_EPOCH, type MemberEntry, type Role, type Segment } from './entry.ts';
import { TidemarkError } from './errors.ts';
import type { Manifest } from './manifest.ts';
import { keyId, verifySignature } from './signing.ts';

interface Holder {
  readonly id: string;
  readonly signingKey: string;
  readonly agreementKey: string;
  readonly label: Uint8Array;
  /** The `seq` and the declared time of the entry that added it. */
  readonly seq: number;
  readonly atMs: number;
  role: Role;
  /** The key of `grantEpoch`, which is the current epoch while it is active or open. */
  grant: Uint8Array;
  grantEpoch: number;
}

export interface Device extends Holder {
  readonly ephemeral: boolean;
  /** The invites that it joined by. */
  readonly invites: string[];
  status: 'active' | 'retired' | 'revoked';
  /** The `seq` at which it stopped being active. */
  leftSeq: number | null;
}

export interface Invite extends Holder {
  readonly madeBy: string;
  readonly reusable: boolean;
  readonly recovery: boolean;
  readonly expiresAtMs: number | null;
  status: 'open' | 'used' | 'cancelled';
}

/** A key rotation: `epoch` starts after `seq`, and `link` is the previous epoch's key encrypted under its own. */
export interface Rotation {
  readonly seq: number;
  readonly epoch: number;
  readonly link: Uint8Array;
}

/** An entry's place and its own hash. */
export interface Landmark {
  readonly seq: number;
  readonly hash: string;
}

const invalid = (message: string) => new TidemarkError('membership', message);

export const isExpired = (invite: Invite, nowMs: number) => invite.expiresAtMs !== null && nowMs > invite.expiresAtMs;

export function requireOpen(invite: Invite, nowMs: number): void {
  if (invite.status === 'used') throw new TidemarkError('invite-used', 'The invite has been used.');
  if (invite.status === 'cancelled') throw new TidemarkError('invite-cancelled', 'A revocation cancelled the invite.');
  if (isExpired(invite, nowMs)) throw new TidemarkError('invite-expired', 'The invite has expired.');
}

export function requireActive(device: Device): void {
  if (device.status !== 'active') throw new TidemarkError(device.status, `Device ${device.id} is ${device.status}.`);
}

export function requireSignature(key: string, signed: { hash: string; signature: Uint8Array }, what: string): void {
  if (!verifySignature(key, signed)) throw new TidemarkError('bad-signature', `The signature of ${what} is wrong.`);
}

/** A reseeded stream repeats the first entries of the old one, so a position among them proves nothing. */
export function requireSinceReseed({ reseed }: Roster, seq: number): void {
  if (reseed && seq < reseed.seq) throw new TidemarkError('relay-rolled-back', 'The store has been reseeded.');
}

function holderOf(entry: EntryOf<'genesis' | 'invite' | 'join'>, seq: number, role: Role): Holder {
  const { signingKey, agreementKey, atMs } = entry;
  // Copies, since a view would keep the entry's whole page alive.
  const [label, grant] = [new Uint8Array(entry.label), new Uint8Array(entry.grant)];
  return { id: keyId(signingKey), signingKey, agreementKey, label, seq, atMs, role, grant, grantEpoch: entry.epoch };
}

export class Roster {
  readonly devices = new Map<string, Device>();
  readonly invites = new Map<string, Invite>();
  readonly rotations: Rotation[] = [];
  /** Not all of them are in `devices`. */
  readonly revoked = new Set<string>();
  readonly #seqByHash = new Map<string, number>();
  #genesisHash: string | undefined;
  #seq = 0;
  #lastHash = '';
  #prefix = START;
  #reseed: (Landmark & { readonly signer: string; readonly atMs: number }) | undefined;
  #horizon = 0;

  /** A client passes the hash that its invite code pins. */
  constructor(genesisHash?: string) {
    this.#genesisHash = genesisHash;
  }

  get genesisHash(): string | undefined {
    return this.#genesisHash;
  }

  /** Of the last entry folded in. */
  get seq(): number {
    return this.#seq;
  }

  get last(): Landmark {
    return { seq: this.#seq, hash: this.#lastHash };
  }

  /** The cursor after the unbroken run of membership entries that the stream starts with. */
  get prefix(): Cursor {
    return this.#prefix;
  }

  /** The stream's reseed entry, if it has one. */
  get reseed() {
    return this.#reseed;
  }

  get epoch(): number {
    return FIRST_EPOCH + this.rotations.length;
  }

  get horizon(): number {
    return this.#horizon;
  }

  /** The `seq` of an entry that is already folded in. */
  seqOf(entryHash: string): number | undefined {
    return this.#seqByHash.get(entryHash);
  }

  /** The epoch that an entry at `seq` must name. */
  epochAt(seq: number): number {
    return this.rotations.findLast((rotation) => rotation.seq < seq)?.epoch ?? FIRST_EPOCH;
  }

  /** Whether a device has left and no later entry needs it. A single-use invite's join shows that the invite is used. */
  isGone(id: string): boolean {
    const device = this.devices.get(id);
    return device?.status === 'retired' && device.ephemeral && this.invites.get(device.invites[0])?.reusable === true;
  }

  /** The entries of a device that a reader can do without. Those that a reseed entry vouches for stay. */
  dispensableSeqs(id: string): [joinSeq: number, leftSeq: number] | undefined {
    const device = this.devices.get(id);
    if (!device?.leftSeq || !this.isGone(id) || device.seq < (this.#reseed?.seq ?? 0)) return undefined;
    return [device.seq, device.leftSeq];
  }

  /** Forgets the devices that were gone by the horizon, as a joiner never learns of them. Returns their entries' `seq`s. */
  prune(): Set<number> {
    const seqs = new Set<number>();
    for (const id of this.devices.keys()) {
      const own = this.dispensableSeqs(id);
      if (!own || own[1] > this.#horizon) continue;
      this.devices.delete(id);
      for (const seq of own) seqs.add(seq);
    }
    for (const [hash, seq] of this.#seqByHash) if (seqs.has(seq)) this.#seqByHash.delete(hash);
    return seqs;
  }

  /** Who gets the new key when `revoked` is revoked: the other devices, and the invites that it can't know. */
  recipients(revoked: string, nowMs: number): (Device | Invite)[] {
    const known = this.devices.get(revoked)?.invites ?? [];
    const devices = this.devices.values().filter(({ id, status }) => status === 'active' && id !== revoked);
    const invites = this.invites.values().filter((invite) => invite.status === 'open' && !isExpired(invite, nowMs));
    return [...devices, ...invites.filter(({ id, madeBy }) => madeBy !== revoked && !known.includes(id))];
  }

  /**
   * Checks the entry and folds it in, or throws and changes nothing. One that is already in at this `seq` is skipped, so
   * a roster may run ahead of the stream. `trusted` skips the signature, for entries read back from one's own storage.
   */
  apply(seq: number, entry: MemberEntry, { trusted = false } = {}): void {
    if (this.seqOf(entry.hash) === seq) return;
    if (seq <= this.#seq) throw invalid(`The membership entry at ${seq} differs from what was there before.`);
    this.prepare(seq, entry, { trusted })();
  }

  /** Checks the entry, and returns the step that folds it in, which can't fail. */
  prepare(seq: number, entry: MemberEntry, { trusted = false } = {}): () => void {
    if (this.#seqByHash.has(entry.hash)) throw invalid(`The membership entry at ${seq} repeats an earlier one.`);
    if ((entry.type === 'genesis') !== (this.#seq === 0)) throw invalid('A store starts with its one genesis entry.');
    if (entry.type !== 'lapse') {
      const key = this.#signingKey(entry);
      if (!trusted) requireSignature(key, entry, `the ${entry.type} entry`);
      if (entry.epoch !== this.epoch) {
        throw new TidemarkError('old-key', `The ${entry.type} entry has key epoch ${entry.epoch}, not ${this.epoch}.`);
      }
    }
    const change = this.#change(seq, entry);
    return () => {
      change();
      this.#seq = seq;
      this.#lastHash = entry.hash;
      if (seq === this.#prefix.seq + 1) this.#prefix = advance(this.#prefix, entry.hash);
      this.#seqByHash.set(entry.hash, seq);
    };
  }

  /**
   * The device that may have written `segment` at `seq`. The caller checks the signature against its `signingKey`; one
   * check covers all earlier segments of the replica's chain.
   */
  authorOf(seq: number, segment: Pick<Segment, 'device' | 'epoch'>): Device {
    const device = this.#memberAt(seq, segment.device);
    if (segment.epoch !== this.epochAt(seq)) {
      throw new TidemarkError('old-key', `The segment has key epoch ${segment.epoch}, not ${this.epochAt(seq)}.`);
    }
    return device;
  }

  /** A manifest counts if its author had not left by its cursor, and held the key that it names. */
  checkManifest(manifest: Manifest): void {
    const device = this.#device(manifest.device);
    if (device.leftSeq !== null && (device.leftSeq <= manifest.cursor.seq || manifest.epoch > device.grantEpoch)) {
      requireActive(device);
    }
    requireSignature(device.signingKey, manifest, 'the checkpoint');
    if (manifest.epoch > this.epoch) throw invalid(`The checkpoint has the unknown key epoch ${manifest.epoch}.`);
  }

  #device(id: string): Device {
    const device = this.devices.get(id);
    if (!device) throw invalid(`Device ${id} is not a member of the store.`);
    return device;
  }

  #invite(id: string): Invite {
    const invite = this.invites.get(id);
    if (!invite) throw invalid(`The store has no invite ${id}.`);
    return invite;
  }

  #memberAt(seq: number, id: string): Device {
    const device = this.#device(id);
    if (seq < device.seq) throw invalid(`Device ${id} was not yet a member at ${seq}.`);
    if (device.leftSeq !== null && seq > device.leftSeq) requireActive(device);
    return device;
  }

  #signingKey(entry: Exclude<MemberEntry, { type: 'lapse' }>): string {
    if (entry.type === 'genesis') return entry.signingKey;
    if (entry.type === 'join') return this.#invite(entry.signer).signingKey;
    const device = this.#device(entry.signer);
    requireActive(device);
    if (entry.type !== 'retire' && device.role !== 'owner') {
      throw new TidemarkError('forbidden', `Device ${device.id} is a writer, and only an owner may ${entry.type}.`);
    }
    return device.signingKey;
  }

  #change(seq: number, entry: MemberEntry): () => void {
    switch (entry.type) {
      case 'genesis':
        return this.#found(seq, entry);
      case 'invite':
        return this.#open(seq, entry);
      case 'join':
        return this.#join(seq, entry);
      case 'revoke':
        return this.#revoke(seq, entry);
      case 'retire':
        if (entry.replica === null) return this.#retire(seq, this.#device(entry.signer));
        if (this.#device(entry.signer).ephemeral) throw invalid('An ephemeral device retires as a whole.');
        return () => {};
      case 'lapse':
        if (!this.#device(entry.device).ephemeral) throw invalid(`Device ${entry.device} is not ephemeral.`);
        return this.#retire(seq, this.#device(entry.device));
      case 'horizon':
        if (entry.seq < this.#horizon || entry.seq >= seq) throw invalid(`The horizon can't move to ${entry.seq}.`);
        return () => {
          this.#horizon = entry.seq;
        };
      case 'reseed':
        if (this.#reseed || seq !== this.#prefix.seq + 1 || entry.cursor.hash !== this.#prefix.hash) {
          throw invalid('The reseed entry does not follow the entries that its owner signed.');
        }
        return () => {
          this.#reseed = { seq, hash: entry.hash, signer: entry.signer, atMs: entry.atMs };
        };
    }
  }

  #found(seq: number, entry: EntryOf<'genesis'>): () => void {
    const holder = holderOf(entry, seq, 'owner');
    if (seq !== 1 || holder.id !== entry.signer) throw invalid('The genesis entry is out of place.');
    if ((this.#genesisHash ?? entry.hash) !== entry.hash)
      throw invalid('The relay serves another store under this id.');
    return () => {
      this.#genesisHash = entry.hash;
      this.devices.set(holder.id, { ...holder, ephemeral: false, invites: [], status: 'active', leftSeq: null });
    };
  }

  #open(seq: number, entry: EntryOf<'invite'>): () => void {
    const holder = holderOf(entry, seq, entry.role);
    const { signer: madeBy, reusable, recovery, expiresAtMs } = entry;
    if (this.invites.has(holder.id) || this.devices.has(holder.id))
      throw invalid("The invite's key is already in use.");
    if (expiresAtMs === null && !recovery) throw invalid('Only a recovery code may last for ever.');
    return () => this.invites.set(holder.id, { ...holder, madeBy, reusable, recovery, expiresAtMs, status: 'open' });
  }

  #join(seq: number, entry: EntryOf<'join'>): () => void {
    const invite = this.#invite(entry.signer);
    requireOpen(invite, entry.atMs);
    const { ephemeral } = entry;
    // An ephemeral device never signs for others, so later joiners can do without its entries once it is gone.
    const holder = holderOf(entry, seq, ephemeral ? 'writer' : invite.role);
    const before = this.devices.get(holder.id);
    if (this.invites.has(holder.id)) throw invalid("The device's key is already in use.");
    if (this.revoked.has(holder.id)) throw new TidemarkError('revoked', `Device ${holder.id} is revoked.`);
    if (before) {
      if (before.ephemeral) requireActive(before);
      if (before.ephemeral || ephemeral) throw invalid('An ephemeral device joins once, with keys of its own.');
      // Devices don't sign their join, so an invite's holder must not be able to change another device's record.
      if (before.signingKey !== entry.signingKey || before.agreementKey !== entry.agreementKey) {
        throw invalid(`Device ${holder.id} is a member with other keys.`);
      }
    }
    return () => {
      if (!invite.reusable) invite.status = 'used';
      const invites = [...(before?.invites ?? []), invite.id];
      const device: Device =
        before?.status === 'active'
          ? { ...before, invites, role: before.role === 'owner' ? 'owner' : holder.role }
          : { ...holder, seq: before?.seq ?? seq, ephemeral, invites, status: 'active', leftSeq: null };
      this.devices.set(holder.id, device);
    };
  }

  #revoke(seq: number, entry: EntryOf<'revoke'>): () => void {
    if (entry.device === entry.signer) throw new TidemarkError('forbidden', 'A device can not revoke itself.');
    // It may be unknown here: a joiner is not sent the ephemeral devices that were gone before its checkpoint.
    const target = this.devices.get(entry.device);
    if (this.revoked.has(entry.device)) throw invalid(`Device ${entry.device} is already revoked.`);
    const grants = new Map(entry.grants.map(({ to, grant }) => [to, new Uint8Array(grant)]));
    const recipients = this.recipients(entry.device, entry.atMs);
    if (recipients.some((recipient) => 'ephemeral' in recipient && !grants.has(recipient.id))) {
      throw new TidemarkError('roster-moved', 'The revocation leaves a device without the new key.');
    }
    return () => {
      const epoch = this.epoch + 1;
      this.rotations.push({ seq, epoch, link: new Uint8Array(entry.link) });
      this.revoked.add(entry.device);
      if (target) Object.assign(target, { status: 'revoked', leftSeq: target.leftSeq ?? seq });
      for (const recipient of recipients) {
        const grant = grants.get(recipient.id);
        if (grant) Object.assign(recipient, { grant, grantEpoch: epoch });
      }
      for (const invite of this.invites.values()) {
        if (invite.status === 'open' && invite.grantEpoch !== epoch) invite.status = 'cancelled';
      }
    };
  }

  #retire(seq: number, device: Device): () => void {
    requireActive(device);
    return () => Object.assign(device, { status: 'retired', leftSeq: seq });
  }
}
