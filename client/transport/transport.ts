import type { Cursor } from '../../protocol/cursor.ts';
import type { TidemarkError } from '../../protocol/errors.ts';
import type { Page } from '../../protocol/frames.ts';

export interface Abortable {
  readonly signal?: AbortSignal | undefined;
}

export interface AppendOptions extends Abortable {
  /** New segments are refused as `head-moved` unless the stream ends here. */
  readonly ifHead?: number | undefined;
}

export interface Appended {
  /** This many of the segments, counted from the first, are durable on the relay. Duplicates count. */
  readonly accepted: number;
  /** The `seq` of each accepted segment. */
  readonly seqs: readonly number[];
  /** Why the next one is not known to be: the relay's refusal, or a failure on the way, after which it may be there. */
  readonly refusal?: TidemarkError;
}

/** A way to a store's stream. Each failure is a TidemarkError, and `onTime` hears of each answer before that. */
export interface Transport {
  /** Asks for the relay's time. */
  time(options?: Abortable): Promise<number>;
  /** Sends packed segments in order, in as few batches as fit. It reports a failure in its result, and does not throw. */
  append(packed: readonly Uint8Array[], options?: AppendOptions): Promise<Appended>;
  /** The unverified pages after `cursor`: at least one, which may be empty, and up to the one that reaches the head. */
  read(cursor: Cursor, options?: Abortable): AsyncIterable<Page>;
}

/** One WebSocket. It does not reconnect: its owner waits for `backoffMs` and connects again. */
export interface LiveTransport extends Transport {
  /**
   * Like `read`, but it goes on with each page that the relay pushes, and throws the reason once the socket has closed.
   * A later `subscribe` or `read` ends it. The relay pauses while the consumer is behind.
   */
  subscribe(cursor: Cursor, options?: Abortable): AsyncIterable<Page>;
  /** Resolves with the reason, whose kind is `closed` after `close()`. */
  readonly closed: Promise<TidemarkError>;
  close(): void;
}
