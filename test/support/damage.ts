import * as fc from 'fast-check';

export const SEED = Number(process.env.TIDEMARK_SEED ?? 20_270_102);

/** Lengths and integers at the edges of what the formats allow, and past them. */
const HUGE = [
  [0xff, 0xff, 0xff, 0xff, 0x0f],
  [0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x0f],
  Array(11).fill(0xff),
  [0x80, 0],
];

/** Noise, and the samples with bytes changed, added, removed or cut off. Never a sample itself. */
export function damaged(samples: Uint8Array[]): fc.Arbitrary<Uint8Array> {
  const patch = fc.oneof(fc.array(fc.nat(255), { maxLength: 3 }), fc.constantFrom(...HUGE));
  const spliced = fc
    .tuple(fc.constantFrom(...samples), fc.nat(), fc.constantFrom(0, 1, 1, 2, 1e6), patch)
    .map(([sample, at, removed, added]) =>
      Uint8Array.from([...sample].toSpliced(at % (sample.length + 1), removed, ...added)),
    );
  return fc
    .oneof({ weight: 6, arbitrary: spliced }, { weight: 1, arbitrary: fc.uint8Array({ maxLength: 300, size: 'max' }) })
    .filter((bytes) => !samples.some((sample) => sample.join() === bytes.join()));
}
