// A store's storage in its object's SQLite database. What every segment passes through is plain SQL, since drizzle
// builds its query anew on each call and reads all rows at once.
import { eq, inArray, sql, sum } from 'drizzle-orm';
import type { DrizzleSqliteDODatabase } from 'drizzle-orm/durable-sqlite';
import type { ChainHead } from '../protocol/append.ts';
import { asBuffer, fromHex, toHex } from '../protocol/codec.ts';
import { type Cursor, START } from '../protocol/cursor.ts';
import { type ChunkRef, decodeEntry, type Entry, type Segment } from '../protocol/entry.ts';
import type { Manifest } from '../protocol/manifest.ts';
import { checkpoints, chunks, entries, goneDevices, members, replicas, settings } from './schema.ts';
import { ENTRY_OVERHEAD_BYTES, type Storage, type StoredCheckpoint } from './storage.ts';

export type Database = DrizzleSqliteDODatabase;
export type Replica = typeof replicas.$inferSelect;

const chainHeadOf = ({ device, replicaSeq, hash, lastLocalSeq }: Segment): ChainHead => ({
  device,
  replicaSeq,
  hash,
  lastLocalSeq,
});

export class SqlStorage implements Storage {
  readonly bytes = { entries: 0, chunks: 0 };
  readonly replicas: Map<string, Replica>;
  head = START;
  checkpoints: { seq: number; atMs: number; length: number }[] = [];
  readonly #store: string;
  readonly #storage: DurableObjectStorage;
  readonly #db: Database;
  readonly #chainHeads = new Map<string, ChainHead>();
  #totalBytes = 0;

  constructor(store: string, storage: DurableObjectStorage, db: Database) {
    this.#store = store;
    this.#storage = storage;
    this.#db = db;
    const [last] = this.#rows<[number, ArrayBuffer, number]>(
      'SELECT seq, running_hash, total_bytes FROM entries ORDER BY seq DESC LIMIT 1',
    );
    if (last) {
      this.head = { seq: last[0], hash: toHex(new Uint8Array(last[1])) };
      this.#totalBytes = last[2];
    }
    this.replicas = new Map(
      db
        .select()
        .from(replicas)
        .all()
        .map((replica) => [replica.id, replica]),
    );
    this.measure();
  }

  get checkpointSeq(): number {
    return this.checkpoints.at(-1)?.seq ?? 0;
  }

  get hasCheckpoint(): boolean {
    return this.checkpointSeq > 0;
  }

  /** Reads the sizes and the checkpoints again, after compaction. */
  measure(): void {
    const db = this.#db;
    const { seq, atMs, manifest } = checkpoints;
    this.checkpoints = db
      .select({ seq, atMs, length: sql<number>`length(${manifest})` })
      .from(checkpoints)
      .orderBy(seq)
      .all();
    const manifestBytes = this.checkpoints.reduce((total, { length }) => total + length, 0);
    const droppedBytes = db.select().from(settings).get()?.droppedBytes ?? 0;
    this.bytes.entries = this.#totalBytes - droppedBytes + manifestBytes;
    this.bytes.chunks = Number(
      db
        .select({ bytes: sum(chunks.length) })
        .from(chunks)
        .get()?.bytes ?? 0,
    );
  }

  transaction<T>(work: () => T): T {
    return this.#storage.transactionSync(work);
  }

  hashAt(seq: number): string | undefined {
    if (seq === this.head.seq) return this.head.hash;
    if (seq === START.seq) return START.hash;
    const [row] = this.#rows<[ArrayBuffer]>('SELECT running_hash FROM entries WHERE seq = ?', seq);
    return row && toHex(new Uint8Array(row[0]));
  }

  chainHead(replica: string): ChainHead | undefined {
    const cached = this.#chainHeads.get(replica);
    if (cached) return cached;
    const [row] = this.#rows<[ArrayBuffer]>(
      'SELECT bytes FROM entries WHERE replica = ? ORDER BY replica_seq DESC LIMIT 1',
      replica,
    );
    return row && chainHeadOf(this.#segment(row[0]));
  }

  segmentAt(replica: string, replicaSeq: number): { seq: number; hash: string } | undefined {
    const [row] = this.#rows<[number, ArrayBuffer]>(
      'SELECT seq, bytes FROM entries WHERE replica = ? AND replica_seq = ?',
      replica,
      replicaSeq,
    );
    return row && { seq: row[0], hash: this.#segment(row[1]).hash };
  }

  insert(head: Cursor, entry: Entry): void {
    const segment = entry.type === 'segment' ? entry : undefined;
    const length = entry.bytes.length + ENTRY_OVERHEAD_BYTES;
    this.#storage.sql.exec(
      'INSERT INTO entries (seq, running_hash, total_bytes, replica, replica_seq, bytes) VALUES (?, ?, ?, ?, ?, ?)',
      head.seq,
      fromHex(head.hash),
      this.#totalBytes + length,
      segment?.replica ?? null,
      segment?.replicaSeq ?? null,
      entry.bytes,
    );
    this.head = head;
    this.#totalBytes += length;
    this.bytes.entries += length;
    if (!segment) this.#db.insert(members).values({ seq: head.seq }).run();
    else this.#chainHeads.set(segment.replica, chainHeadOf(segment));
    if (segment?.body.type === 'chunks') this.#name(segment.body.chunks, head.seq);
  }

  clear(): void {
    const db = this.#db;
    for (const table of [entries, members, goneDevices, replicas, checkpoints]) db.delete(table).run();
    db.update(settings).set({ droppedBytes: 0, compactedSeq: 0 }).run();
    // The alarm removes them from R2, as it does uploads that were given up long ago.
    db.update(chunks).set({ namedSeq: null, atMs: 0 }).run();
    this.head = START;
    this.#totalBytes = 0;
    this.replicas.clear();
    this.#chainHeads.clear();
    this.measure();
  }

  *entriesAfter(seq: number): Iterable<Uint8Array> {
    const rows = this.#storage.sql.exec('SELECT bytes FROM entries WHERE seq > ? ORDER BY seq', seq);
    for (const [bytes] of rows.raw<[ArrayBuffer]>()) yield new Uint8Array(bytes);
  }

  *membersAfter(after: number, from: number): Iterable<{ seq: number; bytes: Uint8Array }> {
    const rows = this.#storage.sql.exec(
      `SELECT seq, bytes FROM members CROSS JOIN entries USING (seq)
       WHERE members.seq > ? AND (gone_seq IS NULL OR gone_seq > ?) ORDER BY members.seq`,
      after,
      from,
    );
    for (const [seq, bytes] of rows.raw<[number, ArrayBuffer]>()) yield { seq, bytes: new Uint8Array(bytes) };
  }

  markGone(id: string, seqs: [number, number]): void {
    this.#db.update(members).set({ goneSeq: seqs[1] }).where(inArray(members.seq, seqs)).run();
    this.#db.insert(goneDevices).values({ id }).run();
  }

  isGone(id: string): boolean {
    return this.#rows('SELECT 1 FROM gone_devices WHERE id = ?', id).length > 0;
  }

  addReplica(id: string, device: string, nowMs: number): void {
    this.saveReplica({ id, device, cursorSeq: 0, lastContactMs: nowMs });
  }

  saveReplica(replica: Replica): void {
    const { id: _, ...set } = replica;
    this.#db.insert(replicas).values(replica).onConflictDoUpdate({ target: replicas.id, set }).run();
    this.replicas.set(replica.id, replica);
  }

  removeReplica(id: string): void {
    this.#db.delete(replicas).where(eq(replicas.id, id)).run();
    this.replicas.delete(id);
    this.#chainHeads.delete(id);
  }

  chunkLength(hash: string): number | undefined {
    return this.#rows<[number]>('SELECT length FROM chunks WHERE hash = ?', hash)[0]?.[0];
  }

  addChunk(chunk: ChunkRef, atMs: number): void {
    this.#db
      .insert(chunks)
      .values({ ...chunk, atMs })
      .run();
    this.bytes.chunks += chunk.length;
  }

  addCheckpoint({ cursor: { seq }, bytes, chunks }: Manifest, atMs: number): void {
    this.#db
      .insert(checkpoints)
      .values({ seq, atMs, manifest: asBuffer(bytes) })
      .run();
    this.#name(chunks, seq);
    this.checkpoints.push({ seq, atMs, length: bytes.length });
    this.bytes.entries += bytes.length;
  }

  checkpointAt(seq: number): StoredCheckpoint | undefined {
    return this.#db.select().from(checkpoints).where(eq(checkpoints.seq, seq)).get();
  }

  #name(named: readonly ChunkRef[], seq: number): void {
    for (const { hash } of named) {
      this.#storage.sql.exec('UPDATE chunks SET named_seq = max(ifnull(named_seq, 0), ?) WHERE hash = ?', seq, hash);
    }
  }

  #segment(bytes: ArrayBuffer): Segment {
    return decodeEntry(this.#store, new Uint8Array(bytes)) as Segment;
  }

  #rows<T extends SqlStorageValue[]>(query: string, ...bindings: unknown[]): T[] {
    return [...this.#storage.sql.exec(query, ...bindings).raw<T>()];
  }
}
