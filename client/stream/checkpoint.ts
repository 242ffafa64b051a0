// Moves a checkpoint between a scratch file and the relay. Each piece is compressed and encrypted by itself, so a few
// travel at a time and memory does not grow with the database. The file is opened with `fs`: never pass a live database.
import { createReadStream, createWriteStream } from 'node:fs';
import { rm, stat } from 'node:fs/promises';
import { pipeline } from 'node:stream/promises';
import type { Cursor } from '../../protocol/cursor.ts';
import type { ChunkRef } from '../../protocol/entry.ts';
import { TidemarkError } from '../../protocol/errors.ts';
import { type Manifest, signManifest } from '../../protocol/manifest.ts';
import { inParallel } from '../transport/in-parallel.ts';
import type { StoreClient } from '../transport/store-client.ts';
import type { Abortable } from '../transport/transport.ts';
import { type Actor, refresh } from './actor.ts';
import { compressOffThread, decompressOffThread } from './compression.ts';
import { chunkRefOf, PIECE_BYTES } from './segment.ts';

export interface TransferOptions extends Abortable {
  /** In bytes of the file. */
  readonly progress?: ((doneBytes: number, totalBytes: number) => void) | undefined;
}

const contextOf = ({ seq }: Cursor, index: number) => `checkpoint ${seq} ${index}`;
const damaged = (fault: string) => new TidemarkError('bad-checkpoint', `The checkpoint is refused: ${fault}.`);

function fileError(path: string, error: unknown): unknown {
  const { code, syscall } = error as NodeJS.ErrnoException;
  if (!syscall) return error;
  const kind = code === 'ENOSPC' || code === 'EDQUOT' ? 'disk-full' : 'read-only';
  return new TidemarkError(kind, `The checkpoint's file ${path} can't be used (${code}).`, { cause: error });
}

export async function requireManifest(client: StoreClient, options: Abortable): Promise<Manifest> {
  const manifest = await client.getManifest(options);
  if (!manifest) throw new TidemarkError('no-checkpoint', 'The store has no checkpoint yet.');
  return manifest;
}

export async function putCheckpoint(
  actor: Actor,
  path: string,
  cursor: Cursor,
  options: TransferOptions,
): Promise<void> {
  const { identity, membership, client, random } = actor;
  // A device that was revoked a moment ago must not be able to read it.
  await refresh(actor, options);
  const key = membership.newestKey;
  const digest = key.digest();
  const chunks: ChunkRef[] = [];
  let plainLength = 0;

  async function* pieces(): AsyncGenerator<[number, Uint8Array]> {
    let index = 0;
    // A read of a regular file is short only at its end, so every piece but the last has the full size.
    for await (const piece of createReadStream(path, { highWaterMark: PIECE_BYTES })) {
      digest.update(piece);
      yield [index++, piece];
    }
  }
  async function upload([index, piece]: [number, Uint8Array]) {
    const chunk = key.encrypt(contextOf(cursor, index), await compressOffThread(piece), random);
    const ref = chunkRefOf(chunk);
    await client.putChunk(ref, chunk, options);
    return { ref, length: piece.length };
  }

  try {
    const { size } = await stat(path);
    options.progress?.(0, size);
    for await (const { ref, length } of inParallel(pieces(), upload)) {
      chunks.push(ref);
      plainLength += length;
      options.progress?.(plainLength, size);
    }
  } catch (error) {
    throw fileError(path, error);
  }
  const { signer } = identity;
  const fields = { device: signer.id, cursor, epoch: key.epoch, plainLength, digest: digest.digest('hex'), chunks };
  await client.putManifest(signManifest(membership.storeId, fields, signer), options);
}

/** `oldestSeq` is that of a checkpoint that is known to exist. A failure leaves no file behind. */
export async function getCheckpoint(
  actor: Actor,
  path: string,
  oldestSeq: number,
  options: TransferOptions,
): Promise<Cursor> {
  const { membership, client } = actor;
  const manifest = await requireManifest(client, options);
  // The members come second, so that they include all that the manifest refers to.
  await refresh(actor, options);
  membership.roster.checkManifest(manifest);
  const { cursor, plainLength, chunks } = manifest;
  const neededSeq = Math.max(oldestSeq, membership.roster.horizon);
  if (cursor.seq < neededSeq) {
    throw new TidemarkError('old-checkpoint', `The relay serves the checkpoint at ${cursor.seq}, not ${neededSeq}.`);
  }
  if (chunks.length !== Math.ceil(plainLength / PIECE_BYTES)) throw damaged('its chunks do not add up to its size');
  const key = membership.key(manifest.epoch);

  async function download([index, ref]: [number, ChunkRef]): Promise<Uint8Array> {
    const chunk = await client.getChunk(ref, options);
    if (!chunk) throw damaged(`chunk ${index} does not match its hash`);
    const compressed = key.decrypt(contextOf(cursor, index), chunk);
    if (!compressed) throw damaged(`chunk ${index} does not decrypt`);
    const piece = await decompressOffThread(compressed, Math.min(PIECE_BYTES, plainLength - index * PIECE_BYTES));
    if (!piece) throw damaged(`chunk ${index} does not inflate to its declared size`);
    return piece;
  }
  async function* pieces(): AsyncGenerator<Uint8Array> {
    const digest = key.digest();
    let doneBytes = 0;
    options.progress?.(0, plainLength);
    for await (const piece of inParallel(chunks.entries(), download)) {
      digest.update(piece);
      yield piece;
      doneBytes += piece.length;
      options.progress?.(doneBytes, plainLength);
    }
    if (digest.digest('hex') !== manifest.digest) throw damaged('its contents do not match its digest');
  }

  const file = createWriteStream(path, { mode: 0o600 });
  try {
    await pipeline(pieces, file);
  } catch (error) {
    // The stream may still be creating the file.
    if (!file.closed) await new Promise<void>((resolve) => file.once('close', resolve));
    await rm(path, { force: true });
    throw fileError(path, error);
  }
  return cursor;
}
