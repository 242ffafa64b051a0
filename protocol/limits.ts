// The bounds that both sides hold each other to. docs/protocol.md lists them.

const KIB = 1024;
const MIB = 1024 * KIB;

/** The version of every entry, manifest and frame. */
export const PROTOCOL_VERSION = 1;

export const MAX_DRIFT_MS = 5 * 60_000;
/** Added to MAX_DRIFT_MS by the relay, since a `Date` header has whole seconds and travels for a while. */
export const DRIFT_TOLERANCE_MS = 30_000;
/** How far the time in a signed request may be from the relay's. */
export const AUTH_WINDOW_MS = 10 * 60_000;

/** A longer segment body goes to R2 as chunks. */
export const MAX_INLINE_BYTES = MIB;
export const MAX_ENTRY_BYTES = MAX_INLINE_BYTES + KIB;
/** Holds 4 MiB of plaintext with room for the encryption's overhead. */
export const MAX_CHUNK_BYTES = 4 * MIB + 64 * KIB;
export const MAX_CHUNKS = 16_384;
export const MAX_GRANT_BYTES = KIB;
export const MAX_LABEL_BYTES = 256;

/** One append carries at most this many entries, and this many bytes of them. */
export const MAX_BATCH_ENTRIES = 1000;
export const MAX_BATCH_BYTES = 4 * MIB;
export const MAX_FRAME_BYTES = MAX_BATCH_BYTES + 64 * KIB;
/** A reseed carries a store's lasting membership entries in one request. */
export const MAX_RESEED_ENTRIES = 50_000;
export const MAX_RESEED_BYTES = 16 * MIB;
/** A page ends with the entry that reaches either bound. */
export const MAX_PAGE_ENTRIES = 1000;
export const PAGE_BYTES = MIB;
/** One HTTP read ends with the page that reaches either bound. */
export const READ_BYTES = 16 * MIB;
export const READ_PAGES = 16;
/** How many bytes of entries a socket is sent before it has to give credit. */
export const SOCKET_WINDOW_BYTES = 4 * MIB;

/** Per store. What is retired, revoked, used or expired does not count. */
export const MAX_DEVICES = 1000;
export const MAX_REPLICAS = 2000;
export const MAX_OPEN_INVITES = 1000;
export const MAX_SOCKETS = 4000;
/** The relay retires an ephemeral device after this long with no request and no open socket. */
export const EPHEMERAL_IDLE_MS = 24 * 3_600_000;
/** A chunk that no segment or checkpoint names is dropped after this long. */
export const UNNAMED_CHUNK_MS = 7 * 24 * 3_600_000;
