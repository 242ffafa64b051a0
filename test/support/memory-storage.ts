import { ENTRY_OVERHEAD_BYTES, type Storage, type StoredCheckpoint } from '../../durable-objects/storage.ts';
import { type Cursor, START } from '../../protocol/cursor.ts';
import type { ChunkRef, Entry, Segment } from '../../protocol/entry.ts';
import type { Manifest } from '../../protocol/manifest.ts';

/** A store's storage as plain data, so that `structuredClone` of its state is a backup. */
export class MemoryStorage implements Storage {
  state = {
    bytes: { entries: 0, chunks: 0 },
    /** The entry at `seq` is at `seq - 1`. */
    stream: [] as { head: Cursor; entry: Entry }[],
    chains: new Map<string, { seq: number; segment: Segment }[]>(),
    /** From a membership entry's `seq` to the `seq` by which it was gone. */
    members: new Map<number, number>(),
    goneDevices: new Set<string>(),
    replicas: new Map<string, { device: string }>(),
    chunkLengths: new Map<string, number>(),
    /** What the relay keeps in R2. */
    chunkBytes: new Map<string, Uint8Array>(),
    checkpoints: [] as StoredCheckpoint[],
  };

  get head() {
    return this.state.stream.at(-1)?.head ?? START;
  }

  get bytes() {
    return this.state.bytes;
  }

  get replicas() {
    return this.state.replicas;
  }

  get checkpoints() {
    return this.state.checkpoints;
  }

  get checkpointSeq() {
    return this.state.checkpoints.at(-1)?.seq ?? 0;
  }

  get hasCheckpoint() {
    return this.checkpointSeq > 0;
  }

  transaction<T>(work: () => T): T {
    return work();
  }

  hashAt(seq: number) {
    return seq === START.seq ? START.hash : this.state.stream[seq - 1]?.head.hash;
  }

  chainHead(replica: string) {
    return this.state.chains.get(replica)?.at(-1)?.segment;
  }

  segmentAt(replica: string, replicaSeq: number) {
    const held = this.state.chains.get(replica)?.[replicaSeq - 1];
    return held && { seq: held.seq, hash: held.segment.hash };
  }

  insert(head: Cursor, entry: Entry) {
    const { stream, chains, members, bytes } = this.state;
    stream.push({ head, entry });
    bytes.entries += entry.bytes.length + ENTRY_OVERHEAD_BYTES;
    if (entry.type !== 'segment') members.set(head.seq, Number.POSITIVE_INFINITY);
    else if (entry.replicaSeq === 1) chains.set(entry.replica, [{ seq: head.seq, segment: entry }]);
    else chains.get(entry.replica)?.push({ seq: head.seq, segment: entry });
  }

  clear() {
    this.state = new MemoryStorage().state;
  }

  *entriesAfter(seq: number) {
    const { stream } = this.state;
    for (let index = seq; index < stream.length; index++) yield stream[index].entry.bytes;
  }

  *membersAfter(after: number, from: number) {
    for (const [seq, goneSeq] of this.state.members) {
      if (seq > after && goneSeq > from) yield { seq, bytes: this.state.stream[seq - 1].entry.bytes };
    }
  }

  markGone(device: string, seqs: [number, number]) {
    for (const seq of seqs) this.state.members.set(seq, seqs[1]);
    this.state.goneDevices.add(device);
  }

  isGone(device: string) {
    return this.state.goneDevices.has(device);
  }

  addReplica(replica: string, device: string) {
    this.replicas.set(replica, { device });
  }

  removeReplica(replica: string) {
    this.replicas.delete(replica);
  }

  chunkLength(hash: string) {
    return this.state.chunkLengths.get(hash);
  }

  addChunk({ hash, length }: ChunkRef) {
    this.state.chunkLengths.set(hash, length);
    this.bytes.chunks += length;
  }

  addCheckpoint({ cursor, bytes }: Manifest, atMs: number) {
    this.state.checkpoints.push({ seq: cursor.seq, atMs, manifest: bytes });
  }

  checkpointAt(seq: number) {
    return this.state.checkpoints.find((checkpoint) => checkpoint.seq === seq);
  }
}
