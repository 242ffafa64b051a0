// Moves a checkpoint between a scratch file and the relay. Each piece is compressed and encrypted by itself, so a few
// travel at a time and memory does not grow with the database. The file is opened with `fs`: never pass a live database.
//
// A piece always makes the same chunk, so a transfer resumes with no record of its own: an upload skips the chunks that
// the relay holds, and a download keeps the pieces whose chunks have the hashes that the manifest names.
import { constants, createReadStream } from 'node:fs';
import { type FileHandle, open, rm, stat } from 'node:fs/promises';
import type { Cursor } from '../../protocol/cursor.ts';
import type { ChunkRef } from '../../protocol/entry.ts';
import { TidemarkError } from '../../protocol/errors.ts';
import { type Manifest, signManifest } from '../../protocol/manifest.ts';
import type { StoreKey } from '../keys/store-key.ts';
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

export interface DownloadOptions extends TransferOptions {
  /** Of the checkpoint to fetch; the newest by default. */
  readonly seq?: number | undefined;
  /** The newest checkpoint's, if it has just been fetched, and the members after it. */
  readonly manifest?: Manifest | undefined;
}

const contextOf = ({ hash }: Cursor, index: number) => `checkpoint ${hash} ${index}`;
const damaged = (fault: string) => new TidemarkError('bad-checkpoint', `The checkpoint is refused: ${fault}.`);

async function chunkOf(key: StoreKey, cursor: Cursor, index: number, piece: Uint8Array): Promise<Uint8Array> {
  return key.encryptRepeatably(contextOf(cursor, index), await compressOffThread(piece));
}

function fileError(path: string, error: unknown): unknown {
  const { code, syscall } = error as NodeJS.ErrnoException;
  if (!syscall) return error;
  const kind = code === 'ENOSPC' || code === 'EDQUOT' ? 'disk-full' : 'read-only';
  return new TidemarkError(kind, `The checkpoint's file ${path} can't be used (${code}).`, { cause: error });
}

export async function requireManifest(client: StoreClient, options: DownloadOptions): Promise<Manifest> {
  const { seq } = options;
  const manifest = await client.getManifest(options, seq);
  if (!manifest) throw new TidemarkError('no-checkpoint', `The store has no checkpoint ${seq ? `at ${seq}` : 'yet'}.`);
  if (seq !== undefined && manifest.cursor.seq !== seq)
    throw damaged(`it stands at ${manifest.cursor.seq}, not ${seq}`);
  return manifest;
}

export async function putCheckpoint(
  actor: Actor,
  path: string,
  cursor: Cursor,
  options: TransferOptions,
): Promise<void> {
  const { identity, membership, client } = actor;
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
    const chunk = await chunkOf(key, cursor, index, piece);
    const ref = chunkRefOf(chunk);
    if (!(await client.hasChunk(ref, options))) await client.putChunk(ref, chunk, options);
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

async function fill(file: FileHandle, actor: Actor, manifest: Manifest, options: TransferOptions): Promise<void> {
  const { cursor, plainLength, chunks } = manifest;
  const key = actor.membership.key(manifest.epoch);
  const { size: heldBytes } = await file.stat();

  async function pieceAt([index, ref]: [number, ChunkRef]): Promise<{ piece: Uint8Array; isHeld: boolean }> {
    const start = index * PIECE_BYTES;
    const length = Math.min(PIECE_BYTES, plainLength - start);
    if (start + length <= heldBytes) {
      const { buffer: piece } = await file.read(Buffer.alloc(length), 0, length, start);
      if (chunkRefOf(await chunkOf(key, cursor, index, piece)).hash === ref.hash) return { piece, isHeld: true };
    }
    const chunk = await actor.client.getChunk(ref, options);
    if (!chunk) throw damaged(`chunk ${index} does not match its hash`);
    const compressed = key.decrypt(contextOf(cursor, index), chunk);
    if (!compressed) throw damaged(`chunk ${index} does not decrypt`);
    const piece = await decompressOffThread(compressed, length);
    if (!piece) throw damaged(`chunk ${index} does not inflate to its declared size`);
    return { piece, isHeld: false };
  }

  const digest = key.digest();
  let doneBytes = 0;
  options.progress?.(0, plainLength);
  for await (const { piece, isHeld } of inParallel(chunks.entries(), pieceAt)) {
    digest.update(piece);
    // A write is short when the disk fills up, and the next one says so.
    for (let at = 0; !isHeld && at < piece.length; ) {
      at += (await file.write(piece, at, piece.length - at, doneBytes + at)).bytesWritten;
    }
    doneBytes += piece.length;
    options.progress?.(doneBytes, plainLength);
  }
  if (digest.digest('hex') !== manifest.digest) throw damaged('its contents do not match its digest');
  await file.truncate(plainLength);
}

/**
 * `knownSeq` is that of a checkpoint that is known to exist. An interruption leaves the file for the next call to go on
 * with; a checkpoint that is refused leaves none.
 */
export async function getCheckpoint(
  actor: Actor,
  path: string,
  knownSeq: number,
  options: DownloadOptions,
): Promise<Cursor> {
  const { membership, client } = actor;
  const manifest = options.manifest ?? (await requireManifest(client, options));
  // The members come second, so that they include all that the manifest refers to.
  if (!options.manifest) await refresh(actor, options);
  const { roster } = membership;
  const { cursor, plainLength, chunks } = manifest;
  if (options.seq !== undefined && options.seq < roster.horizon) {
    throw new TidemarkError('below-horizon', `The checkpoint at ${options.seq} is below the horizon.`);
  }
  roster.checkManifest(manifest);
  const neededSeq = Math.max(options.seq ?? knownSeq, roster.horizon);
  if (cursor.seq < neededSeq) {
    throw new TidemarkError('old-checkpoint', `The relay serves the checkpoint at ${cursor.seq}, not ${neededSeq}.`);
  }
  if (chunks.length !== Math.ceil(plainLength / PIECE_BYTES)) throw damaged('its chunks do not add up to its size');
  try {
    const file = await open(path, constants.O_RDWR | constants.O_CREAT, 0o600);
    await fill(file, actor, manifest, options).finally(() => file.close());
  } catch (error) {
    if (error instanceof TidemarkError && error.kind === 'bad-checkpoint') await rm(path, { force: true });
    throw fileError(path, error);
  }
  return cursor;
}
