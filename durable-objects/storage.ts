// What a store's rules need from storage. The object keeps it in SQLite, the simulator's relay in memory. Every call is
// synchronous, so nothing can come between a check and the write that follows it.
import type { StreamView } from '../protocol/append.ts';
import type { Cursor } from '../protocol/cursor.ts';
import type { ChunkRef, Entry } from '../protocol/entry.ts';
import type { Manifest } from '../protocol/manifest.ts';

/** Counted against the quota for each entry, on top of its own length: its row and its index entry. */
export const ENTRY_OVERHEAD_BYTES = 96;

export interface StoredCheckpoint {
  readonly seq: number;
  readonly atMs: number;
  readonly manifest: Uint8Array;
}

export interface Storage extends StreamView {
  /** Of entries and of chunks. */
  readonly bytes: { readonly entries: number; readonly chunks: number };
  /** The `seq` of the newest checkpoint, or 0. */
  readonly checkpointSeq: number;
  /** In order of `seq`. Every page reads them, so they are in memory. */
  readonly checkpoints: readonly Omit<StoredCheckpoint, 'manifest'>[];

  /** If `work` throws, this storage and the store on top of it must not be used again. */
  transaction<T>(work: () => T): T;
  /** `head` is the cursor after the entry. */
  insert(head: Cursor, entry: Entry): void;
  /** Drops the stream, its replicas and its checkpoints, and gives up every chunk. */
  clear(): void;
  /** Lazy, so that a page reads no more than it holds. */
  entriesAfter(seq: number): Iterable<Uint8Array>;

  /** The membership entries after `seq`, without those that were gone by `from`. */
  membersAfter(seq: number, from: number): Iterable<{ seq: number; bytes: Uint8Array }>;
  /** `seqs` are those of the device's join and of its retirement, which is when it was gone. */
  markGone(device: string, seqs: [number, number]): void;
  isGone(device: string): boolean;

  /** The replicas that count against the limit, each with its device. */
  readonly replicas: ReadonlyMap<string, { readonly device: string }>;
  addReplica(replica: string, device: string, nowMs: number): void;
  removeReplica(replica: string): void;

  addChunk(chunk: ChunkRef, nowMs: number): void;
  addCheckpoint(manifest: Manifest, nowMs: number): void;
  checkpointAt(seq: number): StoredCheckpoint | undefined;
}
