// A segment's body: compressed as a whole, then cut into pieces that are encrypted one by one. A single small piece
// travels inside the signed entry; otherwise the entry names the pieces by hash.
import { type ChunkRef, decodeEntry, type Segment, type SegmentFields, signEntry } from '../../protocol/entry.ts';
import { TidemarkError } from '../../protocol/errors.ts';
import { MAX_INLINE_BYTES } from '../../protocol/limits.ts';
import { sha256 } from '../../protocol/signing.ts';
import { discard, fuse } from '../memory.ts';
import { joinPacked, splitPacked, splitTail } from '../transport/packed.ts';
import type { Actor } from './actor.ts';
import { compress, decompress } from './compression.ts';
import type { Membership } from './membership.ts';

export const PIECE_BYTES = 4 * 1024 * 1024;
/** A segment is held in memory whole, so a receiver needs a bound on what it may be told to allocate. */
const MAX_PLAIN_BYTES = 2 ** 31 - 1;

export type SegmentHeader = Omit<SegmentFields, 'type' | 'body'>;
/** The rest of the header follows from the member and the plaintext. */
export type PackFields = Omit<SegmentHeader, 'device' | 'epoch' | 'plainLength'>;

export interface Packed {
  readonly bytes: Uint8Array;
  readonly hash: string;
}

export interface Unpacked {
  readonly header: SegmentHeader;
  readonly hash: string;
  readonly plaintext: Uint8Array;
}

export const chunkRefOf = (bytes: Uint8Array): ChunkRef => ({ hash: sha256(bytes), length: bytes.length });
export const nameOf = (header: PackFields): string => `segment ${header.replicaSeq} of replica ${header.replica}`;
const contextOf = (header: PackFields, index: number) => `segment ${header.replica} ${header.replicaSeq} ${index}`;

/** Without the views into its page, so that keeping a header costs nothing. */
export function headerOf({ type, body, bytes, hash, signature, ...header }: Segment): SegmentHeader {
  return header;
}

function requirePlainLength(fields: PackFields, length: number): void {
  if (length <= MAX_PLAIN_BYTES) return;
  throw new TidemarkError('too-large', `The body of ${nameOf(fields)} has ${length} bytes; the limit is 2 GiB.`);
}

/** Throws if the declared sizes can't be those of a real body. Nothing is fetched or inflated before this. */
export function requireSizes(segment: Segment): void {
  const { body, plainLength } = segment;
  requirePlainLength(segment, plainLength);
  // zstd adds less than one part in 256 to what it can't compress, and encryption a few bytes to each piece.
  if (body.type === 'chunks' && body.chunks.reduce((sum, { length }) => sum + length, 0) > plainLength * 1.01 + 1024) {
    throw new TidemarkError('segment', `The chunks of ${nameOf(segment)} are longer than its declared size.`);
  }
}

export function pack({ identity, membership, random }: Actor, fields: PackFields, plaintext: Uint8Array): Packed {
  requirePlainLength(fields, plaintext.length);
  const key = membership.newestKey;
  const compressed = compress(plaintext);
  const pieces = Array.from({ length: Math.ceil(compressed.length / PIECE_BYTES) }, (_, index) => {
    const piece = compressed.subarray(index * PIECE_BYTES, (index + 1) * PIECE_BYTES);
    return key.encrypt(contextOf(fields, index), piece, random);
  });
  const isInline = pieces[0].length <= MAX_INLINE_BYTES;
  const segment: SegmentFields = {
    ...fields,
    type: 'segment',
    device: identity.signer.id,
    epoch: key.epoch,
    plainLength: plaintext.length,
    body: isInline ? { type: 'inline', bytes: pieces[0] } : { type: 'chunks', chunks: pieces.map(chunkRefOf) },
  };
  const { bytes, hash } = signEntry(membership.storeId, segment, identity.signer);
  const packed = joinPacked(bytes, isInline ? [] : pieces);
  discard(compressed, bytes, ...pieces);
  return { bytes: packed, hash };
}

/** `pieces` is the inline body, or the chunks in order. */
export function openBody(membership: Membership, segment: Segment, pieces: readonly Uint8Array[]): Uint8Array {
  const key = membership.key(segment.epoch);
  const opened = pieces.map((piece, index) => {
    const bytes = key.decrypt(contextOf(segment, index), piece);
    if (!bytes) throw new TidemarkError('segment', `The body of ${nameOf(segment)} does not decrypt.`);
    return bytes;
  });
  const compressed = opened.length === 1 ? opened[0] : fuse(opened);
  const plaintext = decompress(compressed, segment.plainLength);
  discard(compressed);
  if (plaintext) return plaintext;
  const message = `The body of ${nameOf(segment)} does not inflate to the ${segment.plainLength} bytes that it declares.`;
  throw new TidemarkError('segment', message);
}

export function unpack(membership: Membership, packed: Uint8Array): Unpacked {
  const { entry, tail } = splitPacked(packed);
  const segment = decodeEntry(membership.storeId, entry);
  if (segment.type !== 'segment') throw new TidemarkError('malformed', 'An entry in the outbox is not a segment.');
  requireSizes(segment);
  const { body } = segment;
  const pieces = body.type === 'inline' ? [body.bytes] : splitTail(tail, body.chunks);
  return { header: headerOf(segment), hash: segment.hash, plaintext: openBody(membership, segment, pieces) };
}
