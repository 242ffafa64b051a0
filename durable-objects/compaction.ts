// Drops what lies below the horizon, a bounded step at a time. Membership entries stay, and so does each replica's last
// segment, which its next one must link to.
import { and, inArray, isNull, lt, min, or, sql } from 'drizzle-orm';
import { UNNAMED_CHUNK_MS } from '../protocol/limits.ts';
import { checkpoints, chunks, settings } from './schema.ts';
import type { Database } from './sql-storage.ts';
import { ENTRY_OVERHEAD_BYTES } from './storage.ts';

const STEP_SEQS = 20_000;
/** A statement binds at most 100 parameters. */
const STEP_CHUNKS = 100;

/** Returns whether more is left to drop. */
export function dropSegments(db: Database, horizon: number): boolean {
  const [{ compactedSeq, droppedBytes }] = db.select().from(settings).all();
  if (compactedSeq >= horizon) return false;
  const upTo = Math.min(horizon, compactedSeq + STEP_SEQS);
  db.transaction((tx) => {
    const dropped = tx.values<[number]>(sql`
      DELETE FROM entries WHERE seq < ${upTo} AND replica IS NOT NULL AND EXISTS (
        SELECT 1 FROM entries AS later WHERE later.replica = entries.replica AND later.replica_seq > entries.replica_seq
      ) RETURNING length(bytes)`);
    const total = dropped.reduce((sum, [length]) => sum + length + ENTRY_OVERHEAD_BYTES, droppedBytes);
    tx.delete(checkpoints).where(lt(checkpoints.seq, upTo)).run();
    tx.update(settings).set({ compactedSeq: upTo, droppedBytes: total }).run();
  });
  return upTo < horizon;
}

/** Chunks that nothing at or above the horizon names, and uploads that were given up. */
export function deadChunks(db: Database, horizon: number, nowMs: number): string[] {
  const abandoned = and(isNull(chunks.namedSeq), lt(chunks.atMs, nowMs - UNNAMED_CHUNK_MS));
  const dead = db
    .select({ hash: chunks.hash })
    .from(chunks)
    .where(or(lt(chunks.namedSeq, horizon), abandoned));
  return dead
    .limit(STEP_CHUNKS)
    .all()
    .map(({ hash }) => hash);
}

export function forgetChunks(db: Database, hashes: string[]): void {
  db.delete(chunks).where(inArray(chunks.hash, hashes)).run();
}

/** When the oldest unnamed chunk counts as given up, or Infinity. */
export function nextAbandonedMs(db: Database): number {
  const oldest = db
    .select({ atMs: min(chunks.atMs) })
    .from(chunks)
    .where(isNull(chunks.namedSeq))
    .get();
  return (oldest?.atMs ?? Number.POSITIVE_INFINITY) + UNNAMED_CHUNK_MS + 1;
}
