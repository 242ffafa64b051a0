// A device that speaks the wire protocol and nothing else, so that the relay's tests can send exactly what they mean to.
// It runs in Node and in workerd.
import { randomBytes } from 'node:crypto';
import { signRequest, type Target } from '../../protocol/auth.ts';
import { toHex } from '../../protocol/codec.ts';
import { advance, type Cursor, START } from '../../protocol/cursor.ts';
import {
  type ChunkRef,
  decodeEntry,
  type Entry,
  type EntryFields,
  FIRST_EPOCH,
  type MemberEntry,
  type Segment,
  type SegmentFields,
  signEntry,
} from '../../protocol/entry.ts';
import { splitFrames } from '../../protocol/frame-stream.ts';
import { type Down, decodeDown, encodeUp, type Page } from '../../protocol/frames.ts';
import { newStoreId, ZERO_HASH } from '../../protocol/ids.ts';
import { type ManifestFields, signManifest } from '../../protocol/manifest.ts';
import { fromRefusal, parseRefusal } from '../../protocol/refusal.ts';
import { encodeReseed } from '../../protocol/reseed.ts';
import { Roster } from '../../protocol/roster.ts';
import { routes } from '../../protocol/routes.ts';
import { sha256, signerFromSeed } from '../../protocol/signing.ts';

export interface Relay {
  readonly url: string;
  readonly apiKey: string;
  fetch(url: string, init: RequestInit): Promise<Response>;
}

type Fields<T extends EntryFields['type']> = Partial<Extract<EntryFields, { type: T }>>;

export const randomId = () => toHex(randomBytes(8));

/** Throws the relay's refusal. */
export async function call(relay: Relay, { method, path }: Target, authorization?: string, body?: Uint8Array | string) {
  const headers: Record<string, string> = authorization ? { Authorization: authorization } : {};
  const response = await relay.fetch(relay.url + path, { method, headers, body: body as RequestInit['body'] });
  if (response.ok) return response;
  throw parseRefusal(await response.text()) ?? new Error(`status ${response.status}`);
}

/** The JSON API of accounts. */
export async function api<T>(relay: Relay, apiKey: string, request: string, body?: object): Promise<T> {
  const [method, path] = request.split(' ');
  return (await call(relay, { method, path }, `Bearer ${apiKey}`, body && JSON.stringify(body))).json() as T;
}

/** A device, or the holder of an invite. */
export class WireDevice {
  readonly signer = signerFromSeed(randomBytes(32));
  readonly id = this.signer.id;
  readonly store: string;
  relay: Relay;
  replica = randomId();
  cursor = START;
  epoch = FIRST_EPOCH;
  /** The last segment made, which the next one links to. */
  last: Segment | undefined;

  constructor(relay: Relay, store = newStoreId(randomBytes(16))) {
    this.relay = relay;
    this.store = store;
  }

  /** Makes a store with its first checkpoint, and returns its owner. */
  static async found(
    relay: Relay,
    { token = relay.apiKey, store, name }: Partial<Record<'token' | 'store' | 'name', string>> = {},
  ) {
    const owner = new WireDevice(relay, store);
    await owner.create(token, name);
    await owner.pull();
    await owner.checkpoint();
    return owner;
  }

  get keys() {
    const signingKey = this.signer.publicKey;
    return { signingKey, agreementKey: sha256(signingKey), grant: Uint8Array.of(1), label: new Uint8Array() };
  }

  sign(fields: { type: MemberEntry['type'] } & Record<string, unknown>): MemberEntry {
    const all = { signer: this.id, epoch: this.epoch, atMs: Date.now(), ...fields } as unknown as EntryFields;
    return signEntry(this.store, all, this.signer) as MemberEntry;
  }

  authorization(target: Target, nowMs = Date.now()): string {
    return signRequest(this.signer, target, nowMs);
  }

  call(target: Target, body?: Uint8Array): Promise<Response> {
    return call(this.relay, target, this.authorization(target), body);
  }

  async bytes(target: Target, body?: Uint8Array): Promise<Uint8Array> {
    return new Uint8Array(await (await this.call(target, body)).arrayBuffer());
  }

  create(token = this.relay.apiKey, name?: string): Promise<Response> {
    const genesis = this.sign({ type: 'genesis', ...this.keys, atMs: 0 });
    return call(this.relay, routes.create(this.store, name), `Bearer ${token}`, genesis.bytes);
  }

  /** The segment that would come next. It does not move the chain. */
  draft(fields: Partial<SegmentFields> = {}): Segment {
    const localSeq = (this.last?.lastLocalSeq ?? 0) + 1;
    const next: SegmentFields = {
      type: 'segment',
      replica: this.replica,
      device: this.id,
      replicaSeq: (this.last?.replicaSeq ?? 0) + 1,
      prevHash: this.last?.hash ?? ZERO_HASH,
      firstLocalSeq: localSeq,
      lastLocalSeq: localSeq,
      basis: this.cursor.seq,
      cursor: this.cursor,
      epoch: this.epoch,
      maxClockMs: Date.now(),
      plainLength: 40,
      body: { type: 'inline', bytes: randomBytes(40) },
    };
    return signEntry(this.store, { ...next, ...fields }, this.signer);
  }

  segment(fields: Partial<SegmentFields> = {}): Segment {
    this.last = this.draft(fields);
    return this.last;
  }

  segments(count: number, bodyBytes = 40): Segment[] {
    return Array.from({ length: count }, () =>
      this.segment({ body: { type: 'inline', bytes: new Uint8Array(bodyBytes) } }),
    );
  }

  async offer(entries: { bytes: Uint8Array }[], ifHead: number | null = null): Promise<Down<'appended'>> {
    const frame = encodeUp({ type: 'append', id: 0, ifHead, entries: entries.map(({ bytes }) => bytes) });
    return decodeDown(await this.bytes(routes.append(this.store), frame)) as Down<'appended'>;
  }

  /** Throws the refusal, if there is one. */
  async append(...entries: { bytes: Uint8Array }[]): Promise<Down<'appended'>['results']> {
    const { results, refusal } = await this.offer(entries);
    if (refusal) throw fromRefusal(refusal);
    return results;
  }

  /** The pages of one request. */
  async pages(cursor: Cursor): Promise<Page[]> {
    const body = await this.bytes(routes.read(this.store, cursor, this.replica));
    return Array.fromAsync(splitFrames([body]), (frame) => decodeDown(frame) as Page);
  }

  /** Reads to the head. */
  async pull(): Promise<Entry[]> {
    const entries: Entry[] = [];
    for (let head = Number.POSITIVE_INFINITY; this.cursor.seq < head; ) {
      for (const page of await this.pages(this.cursor)) {
        entries.push(...page.entries.map((bytes) => decodeEntry(this.store, bytes)));
        [this.cursor, head] = [page.end, page.head];
      }
    }
    this.epoch = entries.findLast((entry) => entry.type === 'revoke')?.epoch ?? this.epoch - 1;
    this.epoch++;
    return entries;
  }

  async roster(from = 0): Promise<Roster> {
    const roster = new Roster();
    for (let more = true; more; ) {
      const frame = decodeDown(await this.bytes(routes.members(this.store, roster.seq, from))) as Down<'members'>;
      for (const { seq, bytes } of frame.entries) roster.apply(seq, decodeEntry(this.store, bytes) as MemberEntry);
      more = frame.more;
    }
    return roster;
  }

  async upload(bytes: Uint8Array = randomBytes(100)): Promise<ChunkRef> {
    const hash = sha256(bytes);
    await this.call(routes.putChunk(this.store, hash), bytes);
    return { hash, length: bytes.length };
  }

  async checkpoint(fields: Partial<ManifestFields> = {}) {
    const { id: device, cursor, epoch } = this;
    const chunks = fields.chunks ?? [await this.upload()];
    const all = { device, cursor, epoch, plainLength: 1, digest: ZERO_HASH, chunks, ...fields };
    const manifest = signManifest(this.store, all, this.signer);
    await this.call(routes.putCheckpoint(this.store), manifest.bytes);
    return manifest;
  }

  /** Another holder of keys for this store, whom it does not know yet. */
  stranger(): WireDevice {
    return Object.assign(new WireDevice(this.relay, this.store), { epoch: this.epoch });
  }

  /** Returns the holder of the new invite. */
  async invite(fields: Fields<'invite'> = {}): Promise<WireDevice> {
    const holder = this.stranger();
    const terms = { role: 'writer', reusable: false, recovery: false, expiresAtMs: Date.now() + 3_600_000 };
    await this.append(this.sign({ type: 'invite', ...holder.keys, ...terms, ...fields }));
    return holder;
  }

  /** Called on an invite's holder. */
  joinEntry(device: WireDevice, fields: Fields<'join'> = {}): MemberEntry {
    return this.sign({ type: 'join', ...device.keys, ephemeral: false, ...fields });
  }

  /** Called on an invite's holder. Returns the new device. */
  async join(fields: Fields<'join'> = {}): Promise<WireDevice> {
    const device = this.stranger();
    await this.append(this.joinEntry(device, fields));
    return device;
  }

  async addDevice(fields: Fields<'invite'> = {}): Promise<WireDevice> {
    return (await this.invite(fields)).join();
  }

  async revocation(device: string): Promise<MemberEntry> {
    const grants = (await this.roster())
      .recipients(device, Date.now())
      .map(({ id }) => ({ to: id, grant: Uint8Array.of(2) }));
    return this.sign({ type: 'revoke', device, link: Uint8Array.of(3), grants });
  }

  /** The body of a reseed by this device that keeps the membership entries among `history`. */
  reseedBody(history: readonly Entry[], fields: Fields<'reseed'> = {}): Uint8Array {
    const kept = history.filter(({ type }) => type !== 'segment' && type !== 'horizon' && type !== 'reseed');
    const cursor = kept.reduce((from, { hash }) => advance(from, hash), START);
    const epoch = FIRST_EPOCH + kept.filter(({ type }) => type === 'revoke').length;
    return encodeReseed([...kept, this.sign({ type: 'reseed', cursor, epoch, ...fields })].map(({ bytes }) => bytes));
  }

  async revoke(device: string): Promise<void> {
    await this.append(await this.revocation(device));
    this.epoch++;
  }
}
