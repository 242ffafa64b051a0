import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { parseAuthorization, signRequest } from '../../protocol/auth.ts';
import { toHex } from '../../protocol/codec.ts';
import { decodeEntry, signEntry } from '../../protocol/entry.ts';
import { HINTS, TidemarkError } from '../../protocol/errors.ts';
import { delimit, splitFrames } from '../../protocol/frame-stream.ts';
import { decodeDown, decodeUp, encodeDown, encodeUp } from '../../protocol/frames.ts';
import { decodeManifest, signManifest } from '../../protocol/manifest.ts';
import { parseRefusal } from '../../protocol/refusal.ts';
import { routes } from '../../protocol/routes.ts';
import { damaged, SEED } from '../support/damage.ts';
import { downFrames, entries, manifest, signer, store, upFrames } from './samples.ts';

const utf8 = (text: string) => new TextEncoder().encode(text);
const asText = (bytes: Uint8Array) => new TextDecoder().decode(bytes);
const keepSignature = (bytes: Uint8Array) => ({ sign: () => bytes.subarray(-64) });
const sameBytes = (a: Uint8Array, b: Uint8Array) => expect(toHex(a)).toBe(toHex(b));

/** What a signed format accepts must encode to the same bytes, or one value would have two hashes. */
const parsers: Record<string, [Uint8Array[], (bytes: Uint8Array) => unknown]> = {
  entries: [
    entries.map(({ bytes }) => bytes),
    (bytes) => sameBytes(signEntry(store, decodeEntry(store, bytes), keepSignature(bytes)).bytes, bytes),
  ],
  manifests: [
    [manifest.bytes],
    (bytes) => sameBytes(signManifest(store, decodeManifest(store, bytes), keepSignature(bytes)).bytes, bytes),
  ],
  'frames from a device': [upFrames.map(encodeUp), decodeUp],
  'frames from the relay': [downFrames.map(encodeDown), decodeDown],
  'streams of frames': [
    [Buffer.concat(downFrames.map(encodeDown).map(delimit))],
    (bytes) => Array.fromAsync(splitFrames([bytes]), decodeDown),
  ],
  'Authorization headers': [
    [utf8(signRequest(signer, routes.socket(store), 1))],
    (bytes) => parseAuthorization(asText(bytes)),
  ],
  'JSON refusals': [
    [
      utf8('{"error":{"kind":"quota","message":"Full.","retryAfterMs":10}}'),
      utf8('{"error":{"kind":"toString","message":""}}'),
    ],
    (bytes) => expect(Object.keys(HINTS)).toContain(parseRefusal(asText(bytes))?.kind ?? 'malformed'),
  ],
};

test.each(Object.keys(parsers))('damaged %s are read or refused by kind', async (name) => {
  const [samples, parse] = parsers[name];
  const property = fc.asyncProperty(damaged(samples), async (bytes) => {
    try {
      await parse(bytes);
    } catch (error) {
      if (!(error instanceof TidemarkError)) throw error;
      expect(['malformed', 'too-large', 'newer-format', 'unauthorized']).toContain(error.kind);
    }
  });
  await fc.assert(property, { seed: SEED, numRuns: 2000 });
});

test('a length is refused before anything of its size is awaited or allocated', async () => {
  const billionEntries = Uint8Array.of(1, 1, 0, 0, 0x80, 0x94, 0xeb, 0xdc, 0x03);
  expect(() => decodeUp(billionEntries)).toThrow(expect.objectContaining({ kind: 'too-large' }));
  function* endless() {
    for (;;) yield Uint8Array.of(0xff, 0xff, 0xff, 0xff);
  }
  await expect(splitFrames(endless()).next()).rejects.toMatchObject({ kind: 'malformed' });
});
