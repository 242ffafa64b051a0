import type { SegmentFields } from '../../protocol/entry.ts';
import type { Step } from '../apply/plan.ts';
import { effectOf } from '../capture/net.ts';
import type { Schema } from '../schema/schema.ts';
import type { Connection } from '../sqlite/connection.ts';
import type { Row } from '../sqlite/value.ts';
import { clockMs } from './clock.ts';
import { decodeBody, decodeChanges, encodeBody, encodeChanges } from './codec.ts';
import { Birth, type Cells, type Change, type Transaction } from './transaction.ts';

export const OUTBOX_TABLES = {
  _tidemark_outbox: `(replicaSeq INTEGER PRIMARY KEY, hash TEXT, prevHash TEXT, basis INT, settles TEXT, changes INT,
    lastClock INT, bytes BLOB, undo BLOB)`,
};

/** How many bytes of plaintext stay decoded in memory. */
const CACHE_BYTES = 16 << 20;

type Fields = Pick<SegmentFields, 'replica' | 'replicaSeq' | 'prevHash' | 'basis' | 'cursor'>;

/** Compresses, encrypts and signs. */
export interface Packer {
  pack(
    fields: Fields & Pick<SegmentFields, 'firstLocalSeq' | 'lastLocalSeq' | 'maxClockMs'>,
    plaintext: Uint8Array,
  ): { bytes: Uint8Array; hash: string };
  unpack(bytes: Uint8Array): { plaintext: Uint8Array };
}

/** The transactions of one segment, with the effects that each had when it was written. */
export interface Sealed {
  basis: number;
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
  readonly #schema: Schema;
  readonly #packer: Packer;
  readonly #cache = new Map<number, { sealed: Sealed; bytes: number }>();
  #cachedBytes = 0;

  constructor(db: Connection, schema: Schema, packer: Packer) {
    this.#db = db;
    this.#schema = schema;
    this.#packer = packer;
  }

  /** Stores a segment, in place of any under its number, and returns its hash. */
  put(fields: Omit<Fields, 'basis'>, sealed: Sealed, lastClock: number): string {
    const { basis, transactions, steps } = sealed;
    const plaintext = encodeBody({ replica: fields.replica, transactions });
    const firstLocalSeq = transactions[0].localSeq;
    const lastLocalSeq = transactions[transactions.length - 1].localSeq;
    const { bytes, hash } = this.#packer.pack(
      { ...fields, basis, firstLocalSeq, lastLocalSeq, maxClockMs: clockMs(lastClock) },
      plaintext,
    );
    // Old values stay on this device: only a rewind needs them.
    const all = steps.flat();
    const undo = encodeSteps(all.filter((step) => step.before).map((step) => ({ ...step, after: null })));
    const settles = JSON.stringify(transactions.flatMap((transaction) => transaction.settles ?? []));
    const values = [
      fields.replicaSeq,
      hash,
      fields.prevHash,
      basis,
      settles,
      Math.max(1, all.length),
      lastClock,
      bytes,
      undo,
    ];
    this.#db.run('INSERT OR REPLACE INTO _tidemark_outbox VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)', values);
    this.#remember(fields.replicaSeq, sealed, plaintext.length + undo.length);
    return hash;
  }

  open(replicaSeq: number): Sealed {
    const cached = this.#cache.get(replicaSeq);
    if (cached) return cached.sealed;
    const sql = 'SELECT basis, bytes, undo FROM _tidemark_outbox WHERE replicaSeq = ?';
    const { basis, bytes, undo } = this.#db.get(sql, [replicaSeq]) as {
      basis: number;
      bytes: Uint8Array;
      undo: Uint8Array;
    };
    const { plaintext } = this.#packer.unpack(bytes);
    const { transactions } = decodeBody(plaintext, this.#schema);
    const befores = decodeSteps(undo, this.#schema).values();
    const steps = transactions.map(({ changes }) =>
      changes.map((change, index) => asWritten(change, index, change.before && (befores.next().value as Step).before)),
    );
    const sealed = { basis, transactions, steps };
    this.#remember(replicaSeq, sealed, plaintext.length + undo.length);
    return sealed;
  }

  remove(replicaSeq: number): void {
    this.#db.run('DELETE FROM _tidemark_outbox WHERE replicaSeq = ?', [replicaSeq]);
    this.#forget(replicaSeq);
  }

  #remember(replicaSeq: number, sealed: Sealed, bytes: number): void {
    this.#forget(replicaSeq);
    for (const oldest of this.#cache.keys()) {
      if (this.#cachedBytes + bytes <= CACHE_BYTES) break;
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

export function listOutbox(db: Connection): OutboxEntry[] {
  return db.all('SELECT replicaSeq, hash, prevHash, lastClock FROM _tidemark_outbox ORDER BY replicaSeq');
}

export function outboxHash(db: Connection, replicaSeq: number): string | undefined {
  return db.get<{ hash: string }>('SELECT hash FROM _tidemark_outbox WHERE replicaSeq = ?', [replicaSeq])?.hash;
}

export function lastInOutbox(db: Connection): number {
  return db.get<{ last: number | null }>('SELECT max(replicaSeq) AS last FROM _tidemark_outbox')?.last ?? 0;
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
export function encodeSteps(steps: Step[]): Uint8Array {
  return encodeChanges(
    steps.map(({ table, before, after, index }) => ({
      table,
      before,
      after,
      clock: index,
      assigned: false,
      own: false,
    })),
  );
}

export function decodeSteps(bytes: Uint8Array, schema: Schema): Step[] {
  return decodeChanges(bytes, schema).map(({ table, before, after, clock }) => ({
    ...effectOf(table, before as Row | null, after as Row | null),
    index: clock,
  }));
}

/** Each birth as the number that its row was inserted under. */
export function withoutBirths(cells: Cells): Row {
  return cells.map((cell) => (cell instanceof Birth ? cell.valueFor(cell.number) : cell));
}

function asWritten({ table, after }: Change, index: number, before: Row | null): Step {
  const row = after && withoutBirths(after).map((value, i) => (value === undefined ? before?.[i] : value));
  return { ...effectOf(table, before, row), index };
}
