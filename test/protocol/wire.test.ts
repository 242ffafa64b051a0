import { expect, test } from 'vitest';
import { signRequest } from '../../protocol/auth.ts';
import { toHex } from '../../protocol/codec.ts';
import { decodeEntry } from '../../protocol/entry.ts';
import { delimit, splitFrames } from '../../protocol/frame-stream.ts';
import { decodeDown, decodeUp, encodeDown, encodeUp } from '../../protocol/frames.ts';
import { PROTOCOL_VERSION } from '../../protocol/limits.ts';
import { decodeManifest } from '../../protocol/manifest.ts';
import { encodeReseed } from '../../protocol/reseed.ts';
import { routes } from '../../protocol/routes.ts';
import { downFrames, entries, manifest, signer, store, upFrames } from './samples.ts';

// If this fails, streams that exist can no longer be read: undo the change, or raise PROTOCOL_VERSION and keep reading
// the old one.
test('the bytes on the wire are those of this version', async () => {
  const lines = [
    ...entries.map(({ type, bytes }) => `entry ${type} ${toHex(bytes)}`),
    `manifest ${toHex(manifest.bytes)}`,
    ...upFrames.map((frame) => `up ${frame.type} ${toHex(encodeUp(frame))}`),
    ...downFrames.map((frame) => `down ${frame.type} ${toHex(delimit(encodeDown(frame)))}`),
    `authorization ${signRequest(signer, routes.members(store), 1_800_000_000_000)}`,
    `authorization ${signRequest(signer, routes.members(store), 1_800_000_000_000, manifest.cursor)}`,
    `reseed ${toHex(encodeReseed([Uint8Array.of(0xb0), Uint8Array.of(0xb1, 0xb2)]))}`,
  ];
  await expect(`${lines.join('\n')}\n`).toMatchFileSnapshot(`wire-v${PROTOCOL_VERSION}.txt`);
});

test('every format reads back what was written', () => {
  for (const signed of [...entries, manifest]) {
    const decode = signed === manifest ? decodeManifest : decodeEntry;
    expect(decode(store, signed.bytes)).toEqual({ ...signed, signature: new Uint8Array(signed.signature) });
  }
  expect(upFrames.map(encodeUp).map(decodeUp)).toEqual(upFrames);
  expect(downFrames.map(encodeDown).map(decodeDown)).toEqual(downFrames);
});

test('a newer version or entry type is told apart from an HTML page', () => {
  const kind = (kind: string) => expect.objectContaining({ kind });
  expect(() => decodeEntry(store, entries[0].bytes.with(0, PROTOCOL_VERSION + 1))).toThrow(kind('newer-format'));
  expect(() => decodeEntry(store, entries[0].bytes.with(1, 99))).toThrow(kind('newer-format'));
  expect(() => decodeDown(new TextEncoder().encode('<!doctype html>'))).toThrow(kind('malformed'));
});

test('a stream of frames splits the same wherever the network cuts it, and a short one is refused', async () => {
  const body = Buffer.concat(downFrames.map(encodeDown).map(delimit));
  for (let cut = 0; cut <= body.length; cut++) {
    expect(await Array.fromAsync(splitFrames([body.subarray(0, cut), body.subarray(cut)]), decodeDown)).toEqual(
      downFrames,
    );
  }
  await expect(Array.fromAsync(splitFrames([body.subarray(0, -1)]))).rejects.toMatchObject({ kind: 'malformed' });
});
