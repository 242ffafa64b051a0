// A position in a store's stream. The relay and every replica compute the same running hash, so two cursors at one
// `seq` are equal only if the whole streams up to there are.
import { struct, uint, type Value } from './codec.ts';
import { sha, ZERO_HASH } from './ids.ts';
import { sha256 } from './signing.ts';

export const cursor = struct({ seq: uint, hash: sha });
export type Cursor = Value<typeof cursor>;

/** Before the first entry. The genesis entry has `seq` 1. */
export const START: Cursor = Object.freeze({ seq: 0, hash: ZERO_HASH });

export function advance(from: Cursor, entryHash: string): Cursor {
  return { seq: from.seq + 1, hash: sha256(from.hash + entryHash) };
}
