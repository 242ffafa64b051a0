// A segment as the outbox holds it: the signed entry after its length as 4 big-endian bytes, then its chunks, if any.
import { asBuffer } from '../../protocol/codec.ts';
import type { ChunkRef } from '../../protocol/entry.ts';
import { TidemarkError } from '../../protocol/errors.ts';
import { delimit } from '../../protocol/frame-stream.ts';

const PREFIX_BYTES = 4;

export function joinPacked(entry: Uint8Array, chunks: readonly Uint8Array[]): Uint8Array {
  return chunks.length === 0 ? delimit(entry) : Buffer.concat([delimit(entry), ...chunks]);
}

export function splitPacked(packed: Uint8Array): { entry: Uint8Array; tail: Uint8Array } {
  const end = packed.length < PREFIX_BYTES ? Infinity : PREFIX_BYTES + asBuffer(packed).readUInt32BE();
  if (end > packed.length) throw new TidemarkError('malformed', 'A segment in the outbox is cut short.');
  return { entry: packed.subarray(PREFIX_BYTES, end), tail: packed.subarray(end) };
}

export function splitTail(tail: Uint8Array, refs: readonly ChunkRef[]): Uint8Array[] {
  let end = 0;
  return refs.map(({ length }) => {
    end += length;
    return tail.subarray(end - length, end);
  });
}
