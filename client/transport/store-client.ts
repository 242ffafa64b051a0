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
import type { Landmark } from '../../protocol/roster.ts';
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

/** What the caller knows of its place in the store. */
export interface Standing {
  /** Whether it has been a member. */
  readonly hasJoined: boolean;
  /** The last membership entry that the relay must have. */
  readonly landmark: Landmark | undefined;
}

export class StoreClient {
  readonly endpoint: Endpoint;
  readonly storeId: string;
  readonly #signer: Signer;
  readonly #standing: Standing;

  constructor(
    endpoint: Endpoint,
    storeId: string,
    signer: Signer,
    standing: Standing = { hasJoined: false, landmark: undefined },
  ) {
    this.#standing = standing;
    this.endpoint = endpoint;
    this.storeId = storeId;
    this.#signer = signer;
  }

  authorization(target: Target): string {
    return signRequest(this.#signer, target, this.endpoint.relayNow(), this.#standing.landmark);
  }

  /** A relay that has never heard of a member has lost something, whatever it takes the reason to be. */
  explain<E>(cause: E): E | TidemarkError {
    if (!this.#standing.hasJoined || !(cause instanceof TidemarkError)) return cause;
    if (cause.kind === 'no-such-store') {
      const message = `The relay does not have store ${this.storeId}: it lost its data, or the store was deleted.`;
      return new TidemarkError('relay-rolled-back', message, { cause });
    }
    if (cause.kind !== 'unauthorized') return cause;
    const message =
      'The relay does not know this device: it lost data, or an owner who never knew the device reseeded it.';
    const hint =
      'If an owner has reseeded the store, run `tidemark join` on this file with a new invite. Otherwise run `tidemark reseed` on an owner.';
    return new TidemarkError('relay-rolled-back', message, { hint, cause });
  }

  async append(entries: Uint8Array[], { ifHead, signal }: AppendOptions): Promise<Down<'appended'>> {
    const frame = encodeUp({ type: 'append', id: 0, ifHead: ifHead ?? null, entries });
    return expectFrame('appended', await this.#call(routes.append(this.storeId), signal, frame));
  }

  async *read(cursor: Cursor, replica: string | undefined, { signal }: Abortable): AsyncGenerator<Page> {
    const body = this.endpoint.stream(this.#signed(routes.read(this.storeId, cursor, replica), signal));
    try {
      for await (const frame of splitFrames(body)) yield expectFrame('page', frame);
    } catch (error) {
      throw this.explain(error);
    }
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
    const bytes = await this.#call(routes.getChunk(this.storeId, ref.hash), signal, undefined, MAX_CHUNK_BYTES);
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

  #call(
    target: Target,
    signal: AbortSignal | undefined,
    body?: Uint8Array,
    maxBytes = MAX_FRAME_BYTES,
  ): Promise<Uint8Array> {
    return this.endpoint.call(this.#signed(target, signal, body), maxBytes).catch((error) => {
      throw this.explain(error);
    });
  }
}
