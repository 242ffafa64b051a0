// The body of an HTTP read: frames, each after its length as 4 big-endian bytes.
import { Buffer } from 'node:buffer';
import { TidemarkError } from './errors.ts';
import { MAX_FRAME_BYTES } from './limits.ts';

const PREFIX_BYTES = 4;

export function delimit(frame: Uint8Array): Uint8Array<ArrayBuffer> {
  const bytes = new Uint8Array(PREFIX_BYTES + frame.length);
  new DataView(bytes.buffer).setUint32(0, frame.length);
  bytes.set(frame, PREFIX_BYTES);
  return bytes;
}

/** Yields each frame's bytes as soon as they are all there. */
export async function* splitFrames(body: AsyncIterable<Uint8Array> | Iterable<Uint8Array>): AsyncGenerator<Uint8Array> {
  let parts: Uint8Array[] = [];
  let held = 0;
  let needed = PREFIX_BYTES;
  for await (const part of body) {
    parts.push(part);
    held += part.length;
    if (held < needed) continue;
    let rest = Buffer.concat(parts);
    for (;;) {
      needed = PREFIX_BYTES + (rest.length < PREFIX_BYTES ? 0 : rest.readUInt32BE(0));
      if (needed > PREFIX_BYTES + MAX_FRAME_BYTES)
        throw new TidemarkError('malformed', 'The answer is not a run of frames.');
      if (rest.length < needed) break;
      yield rest.subarray(PREFIX_BYTES, needed);
      rest = rest.subarray(needed);
    }
    parts = [rest];
    held = rest.length;
  }
  if (held > 0) throw new TidemarkError('malformed', 'The answer ends in the middle of a frame.');
}
