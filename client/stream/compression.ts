import { promisify } from 'node:util';
import { constants, zstdCompress, zstdCompressSync, zstdDecompress, zstdDecompressSync } from 'node:zlib';

/** On rows of text, level 3 takes 40% longer and saves 1%. */
const LEVEL = { [constants.ZSTD_c_compressionLevel]: 2 };
const MAX_BUFFER_BYTES = 4 * 1024 * 1024;

/** The output buffer fits the expected size: the default of 16 KiB is wasteful for one row and slow for a checkpoint. */
const chunkSize = (length: number) => Math.min(length + constants.Z_MIN_CHUNK, MAX_BUFFER_BYTES);
const deflating = ({ length }: Uint8Array) => ({ params: LEVEL, pledgedSrcSize: length, chunkSize: chunkSize(length) });
const inflating = (length: number) => ({ maxOutputLength: Math.max(1, length), chunkSize: chunkSize(length) });
const ifLength = (bytes: Uint8Array, length: number) => (bytes.length === length ? bytes : undefined);

export const compress = (bytes: Uint8Array): Uint8Array => zstdCompressSync(bytes, deflating(bytes));

/** `undefined` unless the bytes inflate to exactly `length`. It stops as soon as they pass it. */
export function decompress(bytes: Uint8Array, length: number): Uint8Array | undefined {
  try {
    return ifLength(zstdDecompressSync(bytes, inflating(length)), length);
  } catch {
    return undefined;
  }
}

export const compressOffThread = (bytes: Uint8Array): Promise<Uint8Array> =>
  promisify(zstdCompress)(bytes, deflating(bytes));

export const decompressOffThread = (bytes: Uint8Array, length: number): Promise<Uint8Array | undefined> =>
  promisify(zstdDecompress)(bytes, inflating(length)).then(
    (plaintext) => ifLength(plaintext, length),
    () => undefined,
  );
