// A checkpoint's manifest. A device uploads the chunks, then the signed manifest; a joiner fetches the newest one,
// checks it with `Roster.checkManifest`, and reads the stream on from its cursor.
import { format, struct, uint, type Value } from './codec.ts';
import { cursor } from './cursor.ts';
import { chunkRefs } from './entry.ts';
import { id, sha } from './ids.ts';
import { type Signed, signedFormat } from './signing.ts';

const manifest = struct({
  device: id,
  /** The checkpoint holds the stream's state up to here; the first one stands at the genesis entry or later. */
  cursor,
  epoch: uint,
  plainLength: uint,
  /** Of the contents. The relay reads it, so it is keyed with the store's key. */
  digest: sha,
  chunks: chunkRefs,
});

export type ManifestFields = Value<typeof manifest>;
export type Manifest = Signed<ManifestFields>;

export const { sign: signManifest, decode: decodeManifest } = signedFormat('manifest', format('manifest', manifest));
