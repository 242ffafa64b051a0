import type { SegmentFields } from '../../protocol/entry.ts';
import type { Step } from '../apply/plan.ts';
import { PlainStep } from '../apply/step.ts';
import { lastLogId, logLength } from '../capture/log.ts';
import type { Effect } from '../capture/net.ts';
import { discard } from '../memory.ts';
import type { Names } from '../schema/names.ts';
import { rowName, type Table } from '../schema/table.ts';
import type { Connection } from '../sqlite/connection.ts';
import type { Row } from '../sqlite/value.ts';
import type { Unpacked } from '../stream/segment.ts';
import { clockMs } from './clock.ts';
import { decodeBody, decodeChanges, encodeBody, encodeChanges } from './codec.ts';
import { hasPlace } from './place.ts';
import { type Change, isPart, type Transaction, withoutBirths } from './transaction.ts';

export const OUTBOX_TABLES = {
  _tidemark_outbox: `(replicaSeq INTEGER PRIMARY KEY, hash TEXT, prevHash TEXT, basis INT, settles TEXT, changes INT,
    lastClock INT, bytes BLOB, undo BLOB)`,
};

/** About how much memory the decoded segments may take, and how much one change takes besides its values. */
const CACHE_BYTES = 16 << 20;
const CHANGE_BYTES = 400;
/**
 * With more than this still in the log, a new segment is not kept for its echo. When many in a row outlive their sealing,
 * V8 takes all later rows for long-lived too, and the heap of a large push doubles.
 */
const BULK_LOG_ROWS = 4000;

type Fields = Pick<SegmentFields, 'replica' | 'replicaSeq' | 'prevHash' | 'basis' | 'cursor'>;

/** Compresses, encrypts and signs. */
export interface Packer {
  pack(
    fields: Fields & Pick<SegmentFields, 'firstLocalSeq' | 'lastLocalSeq' | 'maxClockMs'>,
    plaintext: Uint8Array,
  ): { bytes: Uint8Array; hash: string };
  unpack(bytes: Uint8Array): Unpacked;
}

/** The transactions of one segment, with the effects that each had when it was written. */
export interface Sealed {
  basis: number;
  layout: string;
  transactions: Transaction[];
  steps: Step[][];
}

export interface OutboxEntry {
  replicaSeq: number;
  hash: string;
  prevHash: string;
  lastClock: number;
}

/** This replica's segments, from before they are sent until their echo is applied. */
export class Outbox {
  readonly #db: Connection;
  readonly #names: Names;
  readonly #packer: () => Packer;
  readonly #cache = new Map<number, { sealed: Sealed; bytes: number }>();
  #cachedBytes = 0;

  constructor(db: Connection, names: Names, packer: () => Packer) {
    this.#db = db;
    this.#names = names;
    this.#packer = packer;
  }

  /** Stores a new segment, and returns its hash. */
  add(fields: Omit<Fields, 'basis'>, sealed: Sealed, lastClock: number): string {
    const { basis, transactions, layout } = sealed;
    const plaintext = encodeBody({ replica: fields.replica, layout, transactions });
    const { bytes, hash } = this.#pack({ ...fields, basis }, transactions, plaintext, lastClock);
    const changes = transactions.flatMap((transaction) => transaction.changes);
    // Old values stay on this device: only a rewind or a reissue needs them.
    const olds = changes.flatMap((change) =>
      change.before ? { ...change, before: change.old ?? change.before, after: null } : [],
    );
    const undo = encodeChanges(olds, layout);
    const settles = JSON.stringify(transactions.flatMap((transaction) => transaction.settles ?? []));
    const values = [
      fields.replicaSeq,
      hash,
      fields.prevHash,
      basis,
      settles,
      Math.max(1, changes.length),
      lastClock,
      bytes,
      undo,
    ];
    this.#db.run('INSERT INTO _tidemark_outbox VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)', values);
    // Echoes come oldest first, so a full cache keeps what it has.
    const weight = weightOf(sealed, plaintext, undo);
    if (this.#cachedBytes + weight <= CACHE_BYTES && logLength(this.#db) < BULK_LOG_ROWS)
      this.#remember(fields.replicaSeq, sealed, weight);
    discard(plaintext, bytes, undo);
    return hash;
  }

  /** Packs a segment again, with the clocks that `restamp` gives its changes; that returns the last. Returns the hash. */
  repack(fields: Omit<Fields, 'basis'>, restamp: (changes: Change[]) => number): string {
    const { replicaSeq, prevHash } = fields;
    const { basis, unpacked } = this.#read(replicaSeq);
    const body = decodeBody(unpacked.plaintext, null);
    const lastClock = restamp(body.transactions.flatMap(({ changes }) => changes));
    const { bytes, hash } = this.#pack({ ...fields, basis }, body.transactions, encodeBody(body), lastClock);
    const sql = 'UPDATE _tidemark_outbox SET hash = ?, prevHash = ?, lastClock = ?, bytes = ? WHERE replicaSeq = ?';
    this.#db.run(sql, [hash, prevHash, lastClock, bytes, replicaSeq]);
    this.#forget(replicaSeq);
    return hash;
  }

  open(replicaSeq: number): Sealed {
    return this.#cache.get(replicaSeq)?.sealed ?? this.#decode(replicaSeq, false).sealed;
  }

  /**
   * As {@link open}, for a caller that reads through the outbox. The memory of a part is freed at the end of the
   * caller's scope, so no blob of it may be kept beyond that.
   */
  borrow(replicaSeq: number): Sealed & Disposable {
    const cached = this.#cache.get(replicaSeq);
    const { sealed, buffers } = cached ? { ...cached, buffers: undefined } : this.#decode(replicaSeq, true);
    return {
      ...sealed,
      [Symbol.dispose]: () => {
        if (!buffers || !isPart(sealed.transactions[0])) return;
        this.#forget(replicaSeq);
        discard(...buffers);
      },
    };
  }

  #decode(replicaSeq: number, passing: boolean): { sealed: Sealed; buffers: Uint8Array[] } {
    const { basis, unpacked, undo } = this.#read(replicaSeq);
    const { plaintext } = unpacked;
    const { transactions, layout } = decodeBody(plaintext, this.#names);
    const olds = decodeChanges(undo, this.#names).values();
    const steps = transactions.map(({ changes }) => {
      const written: Step[] = [];
      changes.forEach((change, index) => {
        const old = change.before && (olds.next().value as Change);
        change.old = old?.table === change.table ? old.before : change.before;
        if (hasPlace(change)) written.push(asWritten(change, index));
      });
      return written;
    });
    const sealed = { basis, layout, transactions, steps };
    this.#remember(replicaSeq, sealed, weightOf(sealed, plaintext, undo), passing);
    return { sealed, buffers: [plaintext, undo] };
  }

  #pack(fields: Fields, transactions: Transaction[], plaintext: Uint8Array, lastClock: number) {
    const range = {
      firstLocalSeq: transactions[0].localSeq,
      lastLocalSeq: transactions[transactions.length - 1].localSeq,
    };
    return this.#packer().pack({ ...fields, ...range, maxClockMs: clockMs(lastClock) }, plaintext);
  }

  #read(replicaSeq: number): { basis: number; unpacked: Unpacked; undo: Uint8Array } {
    const sql = 'SELECT basis, bytes, undo FROM _tidemark_outbox WHERE replicaSeq = ?';
    const { basis, bytes, undo } = this.#db.get(sql, [replicaSeq]) as {
      basis: number;
      bytes: Uint8Array;
      undo: Uint8Array;
    };
    const unpacked = this.#packer().unpack(bytes);
    discard(bytes);
    return { basis, undo, unpacked };
  }

  unpack(replicaSeq: number): Unpacked {
    return this.#read(replicaSeq).unpacked;
  }

  removeUpto(replicaSeq: number): void {
    for (const entry of listOutbox(this.#db)) if (entry.replicaSeq <= replicaSeq) this.remove(entry.replicaSeq);
  }

  remove(replicaSeq: number): void {
    this.#db.run('DELETE FROM _tidemark_outbox WHERE replicaSeq = ?', [replicaSeq]);
    this.#forget(replicaSeq);
  }

  #remember(replicaSeq: number, sealed: Sealed, bytes: number, passing = false): void {
    // The parts of a large transaction are read in order, and holding on to them would only grow the heap.
    const room = passing || isPart(sealed.transactions[0]) ? 0 : CACHE_BYTES;
    for (const oldest of this.#cache.keys()) {
      if (this.#cachedBytes + bytes <= room) break;
      this.#forget(oldest);
    }
    this.#cache.set(replicaSeq, { sealed, bytes });
    this.#cachedBytes += bytes;
  }

  #forget(replicaSeq: number): void {
    this.#cachedBytes -= this.#cache.get(replicaSeq)?.bytes ?? 0;
    this.#cache.delete(replicaSeq);
  }
}

function weightOf({ transactions }: Sealed, plaintext: Uint8Array, undo: Uint8Array): number {
  return transactions.reduce((sum, { changes }) => sum + changes.length * CHANGE_BYTES, plaintext.length + undo.length);
}

export function listOutbox(db: Connection): OutboxEntry[] {
  return db.all('SELECT replicaSeq, hash, prevHash, lastClock FROM _tidemark_outbox ORDER BY replicaSeq');
}

export function outboxHash(db: Connection, replicaSeq: number): string | undefined {
  return db.get<{ hash: string }>('SELECT hash FROM _tidemark_outbox WHERE replicaSeq = ?', [replicaSeq])?.hash;
}

export function lastInOutbox(db: Connection): number {
  return db.get<{ last: number | null }>('SELECT max(replicaSeq) AS last FROM _tidemark_outbox')?.last ?? 0;
}

/** True while the log or the outbox holds something. */
export function hasUnsequenced(db: Connection): boolean {
  return lastLogId(db) > 0n || lastInOutbox(db) > 0;
}

/** The lowest segment above `replicaSeq`. */
export function nextToSend(
  db: Connection,
  replicaSeq: number,
): { replicaSeq: number; hash: string; bytes: Uint8Array } | undefined {
  return db.get(
    'SELECT replicaSeq, hash, bytes FROM _tidemark_outbox WHERE replicaSeq > ? ORDER BY replicaSeq LIMIT 1',
    [replicaSeq],
  );
}

export function countOutbox(db: Connection): { segments: number; changes: number } {
  return db.get('SELECT count(*) AS segments, total(changes) AS changes FROM _tidemark_outbox') as {
    segments: number;
    changes: number;
  };
}

/** The conflicts that segments in the outbox settle. */
export function settledHere(db: Connection): Set<string> {
  return new Set(
    db.all<{ value: string }>('SELECT value FROM _tidemark_outbox, json_each(settles)').map(({ value }) => value),
  );
}

/** Steps are stored as changes, with the index in the clock's place. */
export function encodeSteps(steps: (Effect & { index?: number })[], layout: string): Uint8Array {
  return encodeChanges(
    steps.map(({ table, before, after, index = 0 }) => ({
      table,
      before,
      after,
      clock: index,
      assigned: false,
      own: false,
    })),
    layout,
  );
}

export function decodeSteps(bytes: Uint8Array, names: Names): Step[] {
  return decodeChanges(bytes, names)
    .filter(hasPlace)
    .map(({ table, before, after, clock }) => stepOf(table, before as Row | null, after as Row | null, clock));
}

function asWritten({ table, old, after }: Change, index: number): Step {
  const before = old ? withoutBirths(old) : null;
  const row = after && withoutBirths(after);
  for (let i = 0; row && before && i < row.length; i++) if (row[i] === undefined) row[i] = before[i];
  return stepOf(table, before, row, index);
}

function stepOf(table: Table, before: Row | null, after: Row | null, index: number): Step {
  return new PlainStep(table, rowName(table, (before ?? after) as Row), before, after, index);
}
