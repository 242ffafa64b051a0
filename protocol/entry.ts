// The entries of a store's stream: segments, which carry writes, and membership entries, which say who may read and
// write. A device signs and appends them; the relay numbers them and hands the same bytes to every replica.
import { blob, bool, format, list, nullable, oneOf, struct, uint, union, type Value } from './codec.ts';
import { cursor } from './cursor.ts';
import { id, publicKey, sha } from './ids.ts';
import {
  MAX_CHUNKS,
  MAX_DEVICES,
  MAX_GRANT_BYTES,
  MAX_INLINE_BYTES,
  MAX_LABEL_BYTES,
  MAX_OPEN_INVITES,
} from './limits.ts';
import { SIGNATURE_BYTES, type Signed, signedFormat } from './signing.ts';

const chunkRef = struct({ hash: sha, length: uint });
/** Ciphertext in R2, at most MAX_CHUNK_BYTES long. `hash` is its plain SHA-256. */
export type ChunkRef = Value<typeof chunkRef>;
export const chunkRefs = list(chunkRef, MAX_CHUNKS);

const segment = struct({
  replica: id,
  device: id,
  /** 1 for a replica's first segment, whose `prevHash` is ZERO_HASH. */
  replicaSeq: uint,
  prevHash: sha,
  /** At least 1. */
  firstLocalSeq: uint,
  lastLocalSeq: uint,
  /** The lowest basis of its transactions. */
  basis: uint,
  /** Where its author stood when it packed the segment. */
  cursor,
  epoch: uint,
  maxClockMs: uint,
  /** The body's length once decrypted and decompressed. */
  plainLength: uint,
  body: union({ inline: struct({ bytes: blob(MAX_INLINE_BYTES) }), chunks: struct({ chunks: chunkRefs }) }),
});

/** The store's key of the entry's epoch, sealed to one agreement key. Opaque to the relay. */
const grant = blob(MAX_GRANT_BYTES);
const role = oneOf('writer', 'owner');
export type Role = Value<typeof role>;

/** `signer` is a device, but for `join` the invite. `epoch` is the current one, `atMs` the relay's time as estimated. */
const signedBy = { signer: id, epoch: uint, atMs: uint };
/** `label` is opaque to the relay and may be empty: a place for an encrypted name. */
const holder = { signingKey: publicKey, agreementKey: publicKey, grant, label: blob(MAX_LABEL_BYTES) };

const entry = union({
  segment,
  /** The first entry, with epoch FIRST_EPOCH. It makes its signer an owner, and invite codes pin its hash. */
  genesis: struct({ ...signedBy, ...holder }),
  /** By an owner. The keys derive from the code's secret. A recovery code is a reusable owner's invite with no expiry. */
  invite: struct({ ...signedBy, ...holder, role, reusable: bool, recovery: bool, expiresAtMs: nullable(uint) }),
  /** Signed by the invite. The keys are the new device's, and `grant` is the store's key sealed by it to itself. */
  join: struct({ ...signedBy, ...holder, ephemeral: bool }),
  /**
   * By an owner. It starts epoch `epoch + 1`, whose key `grants` gives to each of `Roster.recipients()`. `link` is the
   * key of `epoch` encrypted under the new one, so the newest key opens all older ones.
   */
  revoke: struct({
    ...signedBy,
    device: id,
    link: grant,
    grants: list(struct({ to: id, grant }), MAX_DEVICES + MAX_OPEN_INVITES),
  }),
  /** A device retires one of its replicas, whose late segments still apply, or with `null` itself. */
  retire: struct({ ...signedBy, replica: nullable(id) }),
  /** The relay retires an idle ephemeral device. It is the one unsigned entry: it can only take a reader away. */
  lapse: struct({ device: id }),
  /** By an owner, who has verified the checkpoint at `seq`. The relay drops the segments below it, and refuses such a basis. */
  horizon: struct({ ...signedBy, seq: uint }),
  /**
   * By an owner. It ends the membership entries that a reseeded stream starts with, and `cursor` is the one after them.
   * Of two reseeds, the one with the later `atMs` counts.
   */
  reseed: struct({ ...signedBy, cursor }),
});

export type EntryFields = Value<typeof entry>;
export type Entry = Signed<EntryFields>;
export type EntryOf<T extends Entry['type']> = Extract<Entry, { type: T }>;
export type Segment = EntryOf<'segment'>;
export type SegmentFields = Extract<EntryFields, { type: 'segment' }>;
export type MemberEntry = Exclude<Entry, Segment>;

export const FIRST_EPOCH = 1;

export const { sign: signEntry, decode: decodeEntry } = signedFormat('entry', format('entry', entry));

export function lapseEntry(store: string, device: string): EntryOf<'lapse'> {
  return signEntry(store, { type: 'lapse', device }, { sign: () => new Uint8Array(SIGNATURE_BYTES) });
}
