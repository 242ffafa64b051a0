// The HTTP routes that devices call. Each but `create` and `reseed` is signed as auth.ts says. Bodies are binary; a failure is JSON
// (refusal.ts). Every response has the relay's time in `Date`. The routes of accounts are in accounts-api.ts.
import type { Target } from './auth.ts';
import type { Cursor } from './cursor.ts';

export const BINARY = 'application/octet-stream';

const route = (method: string, store: string, rest: string): Target => ({ method, path: `/v1/stores/${store}${rest}` });

const named = (name?: string) => (name ? `?name=${encodeURIComponent(name)}` : '');

export const routes = {
  /** With an API key or a ticket. The genesis entry → 204. Sending the same entry again succeeds. */
  create: (store: string, name?: string) => route('PUT', store, named(name)),

  /** With an API key or a ticket. The new stream, as reseed.ts says → 204. Sending it again changes nothing. */
  reseed: (store: string, name?: string) => route('POST', store, `/reseed${named(name)}`),

  /** An `append` frame, of segments or membership entries → an `appended` frame. */
  append: (store: string) => route('POST', store, '/entries'),

  /**
   * → one or more `page` frames, delimited as frame-stream.ts says. If the last one ends before its `head`, ask again. A
   * cursor that is not on the relay's stream is refused as `relay-rolled-back`.
   */
  read: (store: string, { seq, hash }: Cursor, replica?: string) =>
    route('GET', store, `/entries?after=${seq}&hash=${hash}${replica ? `&replica=${replica}` : ''}`),

  /**
   * → a `members` frame with the membership entries after `after`. A joiner passes its checkpoint's `seq` as `from`, and
   * is spared the ephemeral devices that came by a reusable invite and were gone by then.
   */
  members: (store: string, after = 0, from = 0) => route('GET', store, `/members?after=${after}&from=${from}`),

  /** The chunk's bytes → 204. `hash` is their SHA-256. */
  putChunk: (store: string, hash: string) => route('PUT', store, `/chunks/${hash}`),
  /** → 200 or 404, with no body: lets an upload resume. */
  hasChunk: (store: string, hash: string) => route('HEAD', store, `/chunks/${hash}`),
  /** → the chunk's bytes, or `missing-chunk`. */
  getChunk: (store: string, hash: string) => route('GET', store, `/chunks/${hash}`),

  /** A manifest, after its chunks → 204. One that is no newer than the relay's newest succeeds and is dropped. */
  putCheckpoint: (store: string) => route('PUT', store, '/checkpoint'),
  /** → the newest manifest or the one at `seq`, or `no-checkpoint`. */
  getCheckpoint: (store: string, seq?: number) => route('GET', store, `/checkpoint${seq ? `?seq=${seq}` : ''}`),

  /** Upgrades to a WebSocket that carries the frames of frames.ts. */
  socket: (store: string) => route('GET', store, '/socket'),
};
