// The routes of one store, called as one device or invite.
import { signRequest, type Target } from '../../protocol/auth.ts';
import type { Cursor } from '../../protocol/cursor.ts';
import type { ChunkRef } from '../../protocol/entry.ts';
import { TidemarkError } from '../../protocol/errors.ts';
import { splitFrames } from '../../protocol/frame-stream.ts';
import { type Down, type DownFrame, decodeDown, encodeUp, type Page } from '../../protocol/frames.ts';
import { MAX_CHUNK_BYTES, MAX_FRAME_BYTES } from '../../protocol/limits.ts';
import { decodeManifest, type Manifest } from '../../protocol/manifest.ts';
import { fromRefusal } from '../../protocol/refusal.ts';
import { routes } from '../../protocol/routes.ts';
import { type Signer, sha256 } from '../../protocol/signing.ts';
import type { Call, Endpoint } from './endpoint.ts';
import type { Abortable, AppendOptions } from './transport.ts';

function expectFrame<T extends DownFrame['type']>(type: T, bytes: Uint8Array): Down<T> {
  const frame = decodeDown(bytes);
  if (frame.type === 'refused') throw fromRefusal(frame.refusal);
  if (frame.type !== type)
    throw new TidemarkError('malformed', `The relay sent "${frame.type}" in place of "${type}".`);
  return frame as Down<T>;
}

export class StoreClient {
  readonly endpoint: Endpoint;
  readonly storeId: string;
  readonly #signer: Signer;

  constructor(endpoint: Endpoint, storeId: string, signer: Signer) {
    this.endpoint = endpoint;
    this.storeId = storeId;
    this.#signer = signer;
  }

  authorization(target: Target): string {
    return signRequest(this.#signer, target, this.endpoint.relayNow());
  }

  async append(entries: Uint8Array[], { ifHead, signal }: AppendOptions): Promise<Down<'appended'>> {
    const frame = encodeUp({ type: 'append', id: 0, ifHead: ifHead ?? null, entries });
    return expectFrame('appended', await this.#call(routes.append(this.storeId), signal, frame));
  }

  async *read(cursor: Cursor, replica: string | undefined, { signal }: Abortable): AsyncGenerator<Page> {
    const body = this.endpoint.stream(this.#signed(routes.read(this.storeId, cursor, replica), signal));
    for await (const frame of splitFrames(body)) yield expectFrame('page', frame);
  }

  async members(after: number, from: number, { signal }: Abortable): Promise<Down<'members'>> {
    return expectFrame('members', await this.#call(routes.members(this.storeId, after, from), signal));
  }

  /** An answer to HEAD has no body to say why it failed; the upload that follows a `false` does. */
  hasChunk({ hash }: ChunkRef, { signal }: Abortable): Promise<boolean> {
    return this.#call(routes.hasChunk(this.storeId, hash), signal).then(
      () => true,
      (error) => (error.kind === 'not-a-relay' ? false : Promise.reject(error)),
    );
  }

  async putChunk({ hash }: ChunkRef, bytes: Uint8Array, { signal }: Abortable): Promise<void> {
    await this.#call(routes.putChunk(this.storeId, hash), signal, bytes);
  }

  /** `undefined` if the relay sends other bytes than `ref` names. */
  async getChunk(ref: ChunkRef, { signal }: Abortable): Promise<Uint8Array | undefined> {
    const call = this.#signed(routes.getChunk(this.storeId, ref.hash), signal);
    const bytes = await this.endpoint.call(call, MAX_CHUNK_BYTES);
    return bytes.length === ref.length && sha256(bytes) === ref.hash ? bytes : undefined;
  }

  async putManifest(manifest: Manifest, { signal }: Abortable): Promise<void> {
    await this.#call(routes.putCheckpoint(this.storeId), signal, manifest.bytes);
  }

  /** The manifest at `seq` or else the newest, not yet checked, or `undefined` if the store has none. */
  async getManifest({ signal }: Abortable, seq?: number): Promise<Manifest | undefined> {
    try {
      return decodeManifest(this.storeId, await this.#call(routes.getCheckpoint(this.storeId, seq), signal));
    } catch (error) {
      if (error instanceof TidemarkError && error.kind === 'no-checkpoint') return undefined;
      throw error;
    }
  }

  #signed(target: Target, signal: AbortSignal | undefined, body?: Uint8Array): Call {
    return { ...target, authorization: () => this.authorization(target), body, signal };
  }

  #call(target: Target, signal: AbortSignal | undefined, body?: Uint8Array): Promise<Uint8Array> {
    return this.endpoint.call(this.#signed(target, signal, body), MAX_FRAME_BYTES);
  }
}
