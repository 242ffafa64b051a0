import { setImmediate as yieldToLoop } from 'node:timers/promises';
import { totalBytes } from '../../protocol/codec.ts';
import type { ErrorKind } from '../../protocol/errors.ts';
import { MAX_BATCH_BYTES, MAX_BATCH_ENTRIES } from '../../protocol/limits.ts';
import { lastLogId } from '../capture/log.ts';
import { discard } from '../memory.ts';
import { type OffsetRecord, pauseFor } from '../seal/clock.ts';
import { lastInOutbox, listOutbox, nextToSend, outboxHash } from '../seal/outbox.ts';
import { rebuild } from '../seal/sealer.ts';
import { giveTurn } from '../stream/index.ts';
import { splitPacked } from '../transport/packed.ts';
import { type Link, requireTime } from './link.ts';
import type { Placed } from './own-pages.ts';

/** After these, the same writes can go out in new segments. */
const MENDABLE: ErrorKind[] = ['old-key', 'future-clock'];
const MAX_REBUILDS = 3;
/** A burst is cut after this long, or at this many rows of the log. */
const GATHER_MS = 40;
const GATHER_ROWS = 2000n;
/** A smaller batch comes back from the relay as quickly as from the outbox. */
const BULK_BYTES = 16 * 1024;

/** Remembers what the relay has acknowledged on one round or connection. Forgetting it only costs duplicates. */
export class Pusher {
  readonly #link: Link;
  readonly #placed: Placed[] | undefined;
  #last: { replicaSeq: number; hash: string } | undefined;
  /** Segments acknowledged so far. */
  sent = 0;

  /** `placed` gets the acknowledged segments, from the first bulky batch on. */
  constructor(link: Link, placed?: Placed[]) {
    this.#link = link;
    this.#placed = placed;
  }

  /** A reconcile can put other segments under the same numbers, so the hash is what counts. */
  get #sentUpto(): number {
    const last = this.#last;
    return last && outboxHash(this.#link.replica.db, last.replicaSeq) === last.hash ? last.replicaSeq : 0;
  }

  get hasWork(): boolean {
    const { db } = this.#link.replica;
    return lastLogId(db) > 0n || lastInOutbox(db) > this.#sentUpto;
  }

  /**
   * Waits while the application commits on every turn of the event loop, so that a burst travels in a few large
   * segments. Each segment costs disk syncs on all sides, a signature and two billed rows.
   */
  async gather(): Promise<void> {
    const { db } = this.#link.replica;
    const endMs = performance.now() + GATHER_MS;
    for (let last = 0n, now = lastLogId(db); now > last && now < GATHER_ROWS; [last, now] = [now, lastLogId(db)]) {
      if (performance.now() > endMs) return;
      await yieldToLoop();
    }
  }

  /** Seals and sends all that was committed before the call. Each segment is stored before it is sent. */
  async push(): Promise<void> {
    const link = this.#link;
    const { db } = link.replica;
    let sending = Promise.resolve();
    await requireTime(link);
    const pause = pauseFor(link.time.record as OffsetRecord);
    if (pause) {
      // Any engine transaction stores the record, for `status` and for other processes' seals.
      await link.write(() => {});
      throw pause;
    }
    // A segment travels while the next is sealed.
    for (let drained = lastLogId(db) === 0n; !drained; ) {
      await requireTime(link);
      drained = await link.write((session) => session.sealSome());
      if (drained) break;
      sending = sending.then(() => this.#sendAll());
      sending.catch(() => {});
      await giveTurn();
    }
    await sending;
    await this.#sendAll();
  }

  async #sendAll(): Promise<void> {
    for (let rebuilds = 0; ; ) {
      const outcome = await this.#sendBatch(rebuilds < MAX_REBUILDS);
      if (outcome === 'empty') return;
      if (outcome === 'rebuilt') rebuilds++;
    }
  }

  async #sendBatch(mayRebuild: boolean): Promise<'empty' | 'sent' | 'rebuilt'> {
    const { replica, transport, member, signal, onProgress, write } = this.#link;
    const { db } = replica;
    const batch: NonNullable<ReturnType<typeof nextToSend>>[] = [];
    for (let bytes = 0; bytes < MAX_BATCH_BYTES && batch.length < MAX_BATCH_ENTRIES; ) {
      const segment = nextToSend(db, batch.at(-1)?.replicaSeq ?? this.#sentUpto);
      if (!segment) break;
      batch.push(segment);
      bytes += segment.bytes.length;
    }
    if (batch.length === 0) return 'empty';
    const packed = batch.map(({ bytes }) => bytes);
    const { accepted, seqs, refusal } = await transport.append(packed, { signal });
    if (this.#placed?.length || totalBytes(packed) >= BULK_BYTES)
      this.#placed?.push(...seqs.map((seq, i) => ({ ...batch[i], seq, bytes: batch[i].bytes.length })));
    if (accepted > 0) this.#last = { replicaSeq: batch[accepted - 1].replicaSeq, hash: batch[accepted - 1].hash };
    this.sent += accepted;
    onProgress?.({
      phase: 'push',
      done: this.sent,
      total: this.sent + Math.max(0, lastInOutbox(db) - (this.#last?.replicaSeq ?? 0)),
    });
    if (!refusal) {
      // The frame had copies of these. Chunks are given to the socket as they are, so they are not this code's to free.
      discard(...packed.filter((bytes) => splitPacked(bytes).tail.length === 0));
      return 'sent';
    }

    const refused = batch[accepted];
    // Another process on this file has rebuilt the segment meanwhile, or has seen its echo.
    const isCurrent = () => refused !== undefined && outboxHash(db, refused.replicaSeq) === refused.hash;
    if (refused && !isCurrent()) return 'sent';
    if (!mayRebuild || !MENDABLE.includes(refusal.kind)) throw refusal;
    await member.refresh({ signal });
    await write((session) => isCurrent() && rebuild(listOutbox(db), refused.replicaSeq, session));
    return 'rebuilt';
  }
}
