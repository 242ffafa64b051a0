// One store's rules, with no Workers API in them, so that the simulator's relay runs the same code as the object.
import { judgeMember, judgeSegment, requireChunks, requireCursor } from '../protocol/append.ts';
import { authenticate, parseAuthorization, type SignedRequest } from '../protocol/auth.ts';
import { totalBytes } from '../protocol/codec.ts';
import { advance, type Cursor } from '../protocol/cursor.ts';
import {
  type ChunkRef,
  decodeEntry,
  type Entry,
  type EntryOf,
  lapseEntry,
  type MemberEntry,
  type Segment,
} from '../protocol/entry.ts';
import { TidemarkError } from '../protocol/errors.ts';
import type { Down, Page, Up } from '../protocol/frames.ts';
import { MAX_BATCH_BYTES, MAX_PAGE_ENTRIES, MAX_REPLICAS, PAGE_BYTES } from '../protocol/limits.ts';
import { decodeManifest } from '../protocol/manifest.ts';
import { toRefusal } from '../protocol/refusal.ts';
import { judgeReseed, type Reseed } from '../protocol/reseed.ts';
import { type Landmark, Roster, requireActive, requireSinceReseed } from '../protocol/roster.ts';
import { keyId } from '../protocol/signing.ts';
import { ENTRY_OVERHEAD_BYTES, type Storage } from './storage.ts';

/** An object holds 10 GB, and must keep room to delete in. */
const MAX_OBJECT_BYTES = 9e9;
/** Lets a full store still revoke a device and move its horizon. */
const MEMBERSHIP_HEADROOM_BYTES = 16 * 1024 * 1024;
const QUOTA_RETRY_MS = 60_000;

/** What the account and the operator have decided about a store. */
export interface Policy {
  readonly suspended: boolean;
  readonly maxBytes: number;
  readonly retentionMs: number;
  isBlocked(device: string): boolean;
}

/** Parses a genesis entry and checks it, before any storage is made for it. */
export function checkGenesis(store: string, bytes: Uint8Array): EntryOf<'genesis'> {
  const entry = decodeEntry(store, bytes);
  if (entry.type !== 'genesis') throw new TidemarkError('membership', 'A store starts with a genesis entry.');
  new Roster().apply(1, entry);
  return entry;
}

function takePage<T>(items: Iterable<T>, lengthOf: (item: T) => number): { taken: T[]; full: boolean } {
  const taken: T[] = [];
  let bytes = 0;
  for (const item of items) {
    taken.push(item);
    bytes += lengthOf(item);
    if (bytes >= PAGE_BYTES || taken.length >= MAX_PAGE_ENTRIES) return { taken, full: true };
  }
  return { taken, full: false };
}

export class Store {
  readonly id: string;
  readonly #storage: Storage;
  readonly #policy: Policy;
  readonly #now: () => number;
  #roster: Roster;

  constructor(id: string, storage: Storage, policy: Policy, now: () => number) {
    this.id = id;
    this.#storage = storage;
    this.#policy = policy;
    this.#now = now;
    this.#roster = this.#fold(storage.head.seq);
  }

  /** It may lack the ephemeral devices that are gone, so that waking costs the same after any number of them. */
  get roster(): Roster {
    return this.#roster;
  }

  get head(): number {
    return this.#storage.head.seq;
  }

  get bytes(): number {
    return this.#storage.bytes.entries + this.#storage.bytes.chunks;
  }

  create(genesis: EntryOf<'genesis'>): void {
    if (this.roster.genesisHash === genesis.hash) return;
    if (this.head > 0) throw new TidemarkError('store-exists', `Store ${this.id} already exists.`);
    this.#storage.transaction(() => this.#insertMember(genesis, this.roster.prepare(1, genesis)));
  }

  /** Returns whether the reseed is new, or throws its refusal. It changes nothing. */
  admitReseed(reseed: Reseed): boolean {
    this.#requireAdmitted(reseed.last.signer);
    return judgeReseed(reseed, this.head > 0 ? this.roster : undefined, this.#now());
  }

  /** Replaces the stream, and returns whether the reseed was new. The quota does not apply, since all else goes. */
  reseed(reseed: Reseed): boolean {
    if (!this.admitReseed(reseed)) return false;
    const storage = this.#storage;
    storage.transaction(() => {
      storage.clear();
      for (const entry of reseed.entries) storage.insert(advance(storage.head, entry.hash), entry);
    });
    this.#roster = reseed.roster;
    return true;
  }

  /** Returns the id of the device or invite that signed the request. */
  authenticate(request: SignedRequest): string {
    const { id: claimed, known } = parseAuthorization(request.authorization);
    this.#recall(claimed);
    const { id } = authenticate(this.roster, request, this.#now());
    this.#requireAdmitted(id);
    if (known) this.#requireLandmark(known);
    return id;
  }

  /** For what an invite may not do, and for sockets, whose device can lose its place while they are open. */
  requireDevice(sender: string): void {
    const device = this.roster.devices.get(sender);
    if (!device) throw new TidemarkError('forbidden', 'An invite may only read and join.');
    requireActive(device);
    this.#requireAdmitted(sender);
  }

  requireCursor(cursor: Cursor): void {
    requireCursor(this.#storage, this.roster, cursor);
  }

  /** Stores entries until one is refused. What came before it stays. */
  append(sender: string, { id, ifHead, entries }: Up<'append'>): Down<'appended'> {
    const nowMs = this.#now();
    const headMoved = ifHead !== null && ifHead !== this.head;
    const results: Down<'appended'>['results'] = [];
    const refusal = this.#storage.transaction(() => {
      try {
        if (totalBytes(entries) > MAX_BATCH_BYTES) {
          throw new TidemarkError('too-large', `One append carries at most ${MAX_BATCH_BYTES} bytes.`);
        }
        for (const bytes of entries)
          results.push(this.#appendOne(decodeEntry(this.id, bytes), sender, nowMs, headMoved));
        return null;
      } catch (error) {
        if (error instanceof TidemarkError) return toRefusal(error);
        throw error;
      }
    });
    return { type: 'appended', nowMs, id, head: this.head, results, refusal };
  }

  page(after: number): Page {
    const storage = this.#storage;
    if (after < this.roster.horizon)
      throw new TidemarkError('below-horizon', `The relay has dropped what follows ${after}.`);
    const entries = after < this.head ? takePage(storage.entriesAfter(after), (bytes) => bytes.length).taken : [];
    const seq = after + entries.length;
    const hash = storage.hashAt(seq);
    if (hash === undefined) throw new TidemarkError('relay-rolled-back', `The stream ends before ${seq}.`);
    const { checkpointSeq, checkpoints } = storage;
    const nowMs = this.#now();
    const ripeSeq = checkpoints.findLast(({ atMs }) => atMs + this.#policy.retentionMs <= nowMs)?.seq ?? 0;
    return { type: 'page', nowMs, after, end: { seq, hash }, head: this.head, checkpointSeq, ripeSeq, entries };
  }

  members(after: number, from: number): Down<'members'> {
    const { taken, full } = takePage(this.#storage.membersAfter(after, from), ({ bytes }) => bytes.length);
    return { type: 'members', nowMs: this.#now(), more: full, entries: taken };
  }

  /** Returns whether the chunk is new. Chunks may take twice the quota, since compacting starts with a checkpoint. */
  admitChunk(sender: string, { hash, length }: ChunkRef): boolean {
    this.requireDevice(sender);
    if (this.#storage.chunkLength(hash) !== undefined) return false;
    this.#requireSpace(length, this.#storage.hasCheckpoint ? this.#policy.maxBytes : 0);
    return true;
  }

  /** Called once an admitted chunk's bytes are durable. It never refuses, or they would lie in R2 uncounted. */
  addChunk(chunk: ChunkRef): void {
    if (this.#storage.chunkLength(chunk.hash) === undefined) this.#storage.addChunk(chunk, this.#now());
  }

  /** Returns the chunk's length. */
  requireChunk(hash: string): number {
    const length = this.#storage.chunkLength(hash);
    if (length === undefined) throw new TidemarkError('missing-chunk', `The relay does not hold chunk ${hash}.`);
    return length;
  }

  putCheckpoint(sender: string, bytes: Uint8Array): void {
    this.requireDevice(sender);
    const manifest = decodeManifest(this.id, bytes);
    if (manifest.device !== sender)
      throw new TidemarkError('forbidden', 'The checkpoint was not signed by its sender.');
    if (manifest.cursor.seq === 0) throw new TidemarkError('bad-request', 'A checkpoint stands at 1 or later.');
    this.roster.checkManifest(manifest);
    this.requireCursor(manifest.cursor);
    if (manifest.cursor.seq <= this.#storage.checkpointSeq) return;
    if (manifest.epoch !== this.roster.epoch) {
      throw new TidemarkError('old-key', `The checkpoint has key epoch ${manifest.epoch}, not ${this.roster.epoch}.`);
    }
    requireChunks(this.#storage, manifest.chunks);
    this.#requireSpace(bytes.length, this.#policy.maxBytes);
    this.#storage.transaction(() => this.#storage.addCheckpoint(manifest, this.#now()));
  }

  /** The manifest of the checkpoint at `seq`, by default the newest. */
  checkpoint(seq = this.#storage.checkpointSeq): Uint8Array {
    const checkpoint = this.#storage.checkpointAt(seq);
    if (!checkpoint)
      throw new TidemarkError('no-checkpoint', `The store has no checkpoint ${seq ? `at ${seq}` : 'yet'}.`);
    return checkpoint.manifest;
  }

  /** Retires an idle ephemeral device. */
  lapse(device: string): void {
    const entry = lapseEntry(this.id, device);
    const fold = this.roster.prepare(this.head + 1, entry);
    this.#storage.transaction(() => this.#insertMember(entry, fold));
  }

  #fold(from: number): Roster {
    const roster = new Roster();
    for (const { seq, bytes } of this.#storage.membersAfter(0, from)) {
      roster.apply(seq, decodeEntry(this.id, bytes) as MemberEntry, { trusted: true });
    }
    return roster;
  }

  /** A verdict on a device that is gone needs the whole roster, or it could differ from the replicas'. */
  #recall(id: string): void {
    if (!this.roster.devices.has(id) && this.#storage.isGone(id)) this.#roster = this.#fold(0);
  }

  #requireLandmark({ seq, hash }: Landmark): void {
    requireSinceReseed(this.roster, seq);
    if (this.roster.seqOf(hash) === seq) return;
    // The entry may be that of a device that is gone.
    const [held] = this.#storage.membersAfter(seq - 1, 0);
    if (held?.seq === seq && decodeEntry(this.id, held.bytes).hash === hash) return;
    throw new TidemarkError('relay-rolled-back', `The relay lacks the membership entry at ${seq}.`);
  }

  #requireAdmitted(sender: string): void {
    if (this.#policy.suspended) throw new TidemarkError('suspended', 'The store is suspended.');
    if (this.#policy.isBlocked(sender)) throw new TidemarkError('blocked', `Device ${sender} is blocked at the relay.`);
  }

  #requireSpace(length: number, headroomBytes: number): void {
    const { maxBytes } = this.#policy;
    const limit = this.#storage.bytes.entries + length > MAX_OBJECT_BYTES + headroomBytes ? MAX_OBJECT_BYTES : maxBytes;
    if (this.bytes + length <= limit + headroomBytes) return;
    const message = `The store holds ${this.bytes} bytes, and ${length} more would pass its storage quota of ${limit}.`;
    throw new TidemarkError('quota', message, { retryAfterMs: QUOTA_RETRY_MS });
  }

  #appendOne(entry: Entry, sender: string, nowMs: number, headMoved: boolean): { seq: number; duplicate: boolean } {
    if ('signingKey' in entry) this.#recall(keyId(entry.signingKey));
    else if (entry.type === 'revoke') this.#recall(entry.device);
    const context = { stream: this.#storage, roster: this.roster, sender, nowMs };
    const verdict = entry.type === 'segment' ? judgeSegment(entry, context) : judgeMember(entry, context);
    if (typeof verdict === 'number') return { seq: verdict, duplicate: true };
    if (headMoved) throw new TidemarkError('head-moved', `The stream has moved on to ${this.head}.`);
    const length = entry.bytes.length + ENTRY_OVERHEAD_BYTES;
    if (entry.type === 'segment') {
      this.#requireSpace(length, 0);
      this.#insertSegment(entry, nowMs);
    } else if (verdict) {
      this.#requireSpace(length, this.#policy.maxBytes + MEMBERSHIP_HEADROOM_BYTES);
      if (entry.type === 'horizon') this.#requireRetained(entry.seq, nowMs);
      this.#insertMember(entry, verdict);
    }
    return { seq: this.head, duplicate: false };
  }

  #requireRetained(seq: number, nowMs: number): void {
    const checkpoint = this.#storage.checkpointAt(seq);
    if (!checkpoint)
      throw new TidemarkError('no-checkpoint', `The horizon can't move to ${seq}, which has no checkpoint.`);
    const retryAfterMs = checkpoint.atMs + this.#policy.retentionMs - nowMs;
    if (retryAfterMs > 0) {
      throw new TidemarkError('forbidden', `The checkpoint at ${seq} is younger than the retention period.`, {
        retryAfterMs,
      });
    }
  }

  #insertSegment(segment: Segment, nowMs: number): void {
    const storage = this.#storage;
    const known = storage.replicas.get(segment.replica);
    // A retired replica's late segments still apply, and don't bring it back into the count.
    if (segment.replicaSeq === 1 && known?.device !== segment.device) {
      if (!known && storage.replicas.size >= MAX_REPLICAS) {
        throw new TidemarkError('limit', `The store has reached its limit of ${MAX_REPLICAS} replicas.`);
      }
      storage.addReplica(segment.replica, segment.device, nowMs);
    }
    storage.insert(advance(storage.head, segment.hash), segment);
  }

  #insertMember(entry: MemberEntry, fold: () => void): void {
    const storage = this.#storage;
    storage.insert(advance(storage.head, entry.hash), entry);
    fold();
    if (entry.type === 'retire' && entry.replica !== null) {
      if (storage.replicas.get(entry.replica)?.device === entry.signer) storage.removeReplica(entry.replica);
    } else if (entry.type === 'retire') this.#forget(entry.signer);
    else if (entry.type === 'lapse' || entry.type === 'revoke') this.#forget(entry.device);
  }

  #forget(id: string): void {
    for (const [replica, { device }] of this.#storage.replicas) if (device === id) this.#storage.removeReplica(replica);
    const seqs = this.roster.dispensableSeqs(id);
    if (seqs) this.#storage.markGone(id, seqs);
  }
}
