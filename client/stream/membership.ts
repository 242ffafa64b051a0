// What one device or invite knows of its store's members, and the store's keys that follow from that. It
// may run ahead of a replica's cursor: a joiner needs the newest key before it has read anything.
import { decodeEntry, FIRST_EPOCH, type MemberEntry } from '../../protocol/entry.ts';
import { TidemarkError } from '../../protocol/errors.ts';
import { type Landmark, Roster } from '../../protocol/roster.ts';
import type { Identity } from '../keys/identity.ts';
import { StoreKey } from '../keys/store-key.ts';
import type { Standing, StoreClient } from '../transport/store-client.ts';
import type { Abortable } from '../transport/transport.ts';

/** A membership entry as a replica stores it. */
export interface MemberRecord {
  readonly seq: number;
  readonly bytes: Uint8Array;
}

export class Membership implements Standing {
  readonly storeId: string;
  readonly roster: Roster;
  readonly #records = new Map<number, Uint8Array>();
  readonly #keys = new Map<number, StoreKey>();
  #newest: StoreKey | undefined;
  readonly #isOfMember: boolean;
  #prunedHorizon = 0;

  /** `isOfMember` says that its holder is known to have joined, though nothing is folded in yet. */
  constructor(storeId: string, genesisHash: string, { isOfMember = false } = {}) {
    this.#isOfMember = isOfMember;
    this.storeId = storeId;
    this.roster = new Roster(genesisHash);
  }

  /** The horizon as of which {@link prune} has dropped entries. */
  get prunedHorizon(): number {
    return this.#prunedHorizon;
  }

  get hasJoined(): boolean {
    return this.#isOfMember || this.#newest !== undefined;
  }

  /** None until the first fetch is complete, which may pass through the entries before a reseed. */
  get landmark(): Landmark | undefined {
    return this.#newest && this.roster.last;
  }

  records(afterSeq: number): MemberRecord[] {
    if (afterSeq >= this.roster.seq) return [];
    return [...this.#records].filter(([seq]) => seq > afterSeq).map(([seq, bytes]) => ({ seq, bytes }));
  }

  hasEntryAt(seq: number): boolean {
    return this.#records.has(seq);
  }

  /** Checks the entry and folds it in, unless it is in already. */
  fold(seq: number, entry: MemberEntry, { trusted = false } = {}): void {
    if (entry.type === 'reseed' && this.#newest && entry.hash !== this.roster.reseed?.hash) {
      throw new TidemarkError('relay-rolled-back', 'The store has been reseeded.');
    }
    this.roster.apply(seq, entry, { trusted });
    // A copy, since a view would keep the entry's whole page alive.
    if (!this.#records.has(seq)) this.#records.set(seq, new Uint8Array(entry.bytes));
  }

  foldRecords(records: readonly MemberRecord[], options: { trusted: boolean }): void {
    for (const { seq, bytes } of records) {
      const entry = decodeEntry(this.storeId, bytes);
      if (entry.type === 'segment') throw new TidemarkError('membership', `Entry ${seq} is not about membership.`);
      this.fold(seq, entry, options);
    }
  }

  /** Keeps a fleet's comings and goings from piling up. A reader at `cursorSeq` never meets the entries that go. */
  prune(cursorSeq: number): void {
    const { horizon } = this.roster;
    if (horizon === this.#prunedHorizon || cursorSeq < horizon) return;
    this.#prunedHorizon = horizon;
    for (const seq of this.roster.prune()) this.#records.delete(seq);
  }

  /** Folds in what the relay has beyond the known entries. `from` is a joiner's, as `routes.members` describes. */
  async fetch(client: StoreClient, options: Abortable, from = 0): Promise<void> {
    for (let after = this.roster.seq; ; after = this.roster.seq) {
      const { entries, more } = await client.members(after, from, options);
      this.foldRecords(entries, { trusted: false });
      if (!more) return;
      if (this.roster.seq === after) throw new TidemarkError('membership', 'The relay withholds membership entries.');
    }
  }

  /** Opens the newest key that was granted to `holder`. */
  async unlock(holder: Identity): Promise<void> {
    const { id } = holder.signer;
    const record = this.roster.devices.get(id) ?? this.roster.invites.get(id);
    if (!record) throw new TidemarkError('membership', `The list of members lacks ${id}.`);
    const { grant, grantEpoch: epoch } = record;
    if (this.#keys.has(epoch)) return;
    const key = new StoreKey(this.storeId, epoch, await holder.openGrant(grant, this.storeId, epoch));
    this.#keys.set(epoch, key);
    if (epoch > (this.#newest?.epoch ?? 0)) this.#newest = key;
  }

  /** The key that new data is encrypted under. */
  get newestKey(): StoreKey {
    if (!this.#newest) throw new TidemarkError('membership', "The store's key has not been opened.");
    return this.#newest;
  }

  /** Older keys are reached through the links, one epoch at a time. */
  key(epoch: number): StoreKey {
    let key = this.#keys.get(epoch) ?? this.newestKey;
    if (epoch > key.epoch) throw new TidemarkError('revoked', `This device was not given the key of epoch ${epoch}.`);
    while (key.epoch > epoch) {
      const link = this.roster.rotations[key.epoch - FIRST_EPOCH - 1]?.link;
      const previous = this.#keys.get(key.epoch - 1) ?? (link && key.previous(link));
      if (!previous) throw new TidemarkError('membership', `The key of epoch ${key.epoch - 1} does not open.`);
      this.#keys.set(previous.epoch, previous);
      key = previous;
    }
    return key;
  }
}
