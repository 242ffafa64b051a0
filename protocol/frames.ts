// The messages between a device and the relay. On a socket each binary message is one frame; HTTP carries the same
// frames (see routes.ts). Every frame from the relay has its time, `nowMs`.
//
// A socket's life: the device sends `subscribe`. The relay answers at once with a `page`, even an empty one, and from
// then on pushes every entry, the device's own included, each page starting where the last one ended. It pauses once
// SOCKET_WINDOW_BYTES of entries are unanswered by `credit`. The text message PING is answered with PONG.
import { blob, bool, format, list, nullable, struct, uint, union, type Value } from './codec.ts';
import { cursor } from './cursor.ts';
import { id } from './ids.ts';
import { MAX_BATCH_ENTRIES, MAX_ENTRY_BYTES, MAX_PAGE_ENTRIES } from './limits.ts';
import { refusal } from './refusal.ts';

const entryBytes = blob(MAX_ENTRY_BYTES);

const up = union({
  /** Starts the pages after `cursor`, with a full window. It may be sent again. `replica` is for the console. */
  subscribe: struct({ cursor, replica: nullable(id) }),
  /** Answered by `appended` with the same `id`. With `ifHead`, new entries are refused unless the stream ends there. */
  append: struct({ id: uint, ifHead: nullable(uint), entries: list(entryBytes, MAX_BATCH_ENTRIES) }),
  /** The device is done with this many more bytes of entries. One credit per half window is enough. */
  credit: struct({ bytes: uint }),
  /** Answered by `time`. */
  time: struct({}),
});

const down = union({
  /** `entries[i]` has the seq `after + 1 + i`. The running hash over them gives `end`. More follows if `end.seq < head`. */
  page: struct({
    nowMs: uint,
    after: uint,
    end: cursor,
    head: uint,
    /** The `seq` of the newest checkpoint, or 0. */
    checkpointSeq: uint,
    /** The `seq` of the newest checkpoint that is older than the retention period, or 0. The horizon may move there. */
    ripeSeq: uint,
    entries: list(entryBytes, MAX_PAGE_ENTRIES),
  }),
  /** One result for each entry that is now durable, in order. `refusal` is about the next one; the rest were not read. */
  appended: struct({
    nowMs: uint,
    id: uint,
    head: uint,
    results: list(struct({ seq: uint, duplicate: bool }), MAX_BATCH_ENTRIES),
    refusal: nullable(refusal),
  }),
  /** Membership entries alone, over HTTP. If `more`, ask again after the last one. */
  members: struct({
    nowMs: uint,
    more: bool,
    entries: list(struct({ seq: uint, bytes: entryBytes }), MAX_PAGE_ENTRIES),
  }),
  /** The relay closes the socket after it. */
  refused: struct({ nowMs: uint, refusal }),
  time: struct({ nowMs: uint }),
});

export type UpFrame = Value<typeof up>;
export type DownFrame = Value<typeof down>;
export type Up<T extends UpFrame['type']> = Extract<UpFrame, { type: T }>;
export type Down<T extends DownFrame['type']> = Extract<DownFrame, { type: T }>;
export type Page = Down<'page'>;

export const { encode: encodeUp, decode: decodeUp } = format('frame', up);
export const { encode: encodeDown, decode: decodeDown } = format('frame', down);

/** Answered without waking a hibernating store. */
export const PING = 'ping';
export const PONG = 'pong';
/** The close code that follows a `refused` frame. */
export const CLOSE_REFUSED = 4000;
