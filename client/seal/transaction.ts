import type { Migration } from '../migrate/migration.ts';
import type { Recovery } from '../reconcile/recovery.ts';
import type { Table } from '../schema/table.ts';
import type { Row, Value } from '../sqlite/value.ts';

/**
 * Stands for an integer key that SQLite assigned and that may still change: the row that the author's transaction
 * `localSeq` inserted under `number`.
 */
export class Birth {
  readonly localSeq: number;
  readonly number: bigint;
  /** How the column stores it. One without INTEGER affinity can refer to row 5 as 5.0 or '5'. */
  readonly form: Form;

  constructor(localSeq: number, number: bigint, form: Form) {
    this.localSeq = localSeq;
    this.number = number;
    this.form = form;
  }

  /** The column's value once the row has this number. */
  valueFor(number: bigint): Value {
    if (this.form === 'bigint') return number;
    return this.form === 'number' ? Number(number) : `${number}`;
  }
}

export const FORMS = ['bigint', 'number', 'string'] as const;
export type Form = (typeof FORMS)[number];

/** The integer key that a value refers to, if it can refer to one. */
export function numberIn(value: unknown): bigint | undefined {
  if (typeof value === 'bigint') return value;
  const whole = typeof value === 'string' ? /^[1-9]\d{0,17}$/.test(value) : Number.isSafeInteger(value);
  return whole ? BigInt(value as string | number) : undefined;
}

/** A row as it travels. A column that is not carried is `undefined`. */
export type Cells = (Value | Birth | undefined)[];

/** One row's part in a transaction. An insert has no `before`, a delete no `after`. */
export interface Change {
  table: Table;
  clock: number;
  /** The key, and the old value of each changed counter. All of a row that has no key. */
  before: Cells | null;
  /** The values written. */
  after: Cells | null;
  /** An insert whose integer key SQLite assigned. */
  assigned: boolean;
  /** The row comes from an insert of the author's that was not yet sequenced. On a migration's insert: see `Captured.paired`. */
  own: boolean;
  /** The values that were written under another layout, and have no column here. */
  stray?: Change;
  /** Only on its author: what the row held before. */
  old?: Cells | null;
  /** Set while a backfill is applied: its values are made of the row's, so the application's writes stay the latest. */
  derived?: boolean;
}

/** What few transactions have. */
export interface Rare {
  /** The conflict that it retries or dismisses. */
  settles: string | null;
  /** Where it redoes another transaction: by the index of an insert, the birth that it stands in for. */
  revives: [index: number, localSeq: number, number: string][];
  /** Why its author already knows that it cannot stand. It enters the stream only to be a conflict. */
  aside?: string;
  /** A large transaction travels as a run of parts, counted from 0, which stand or fall together. */
  part?: number;
  more?: boolean;
  migration?: Migration;
  /** On the last part of a migration that may hold its author's own writes, or numbers a new table's rows. It takes version 4. */
  moves?: boolean;
  /** It was written while a migration tool ran, perhaps over changes that follow it in the stream or never count. */
  bystander?: boolean;
  recovery?: Recovery;
  /** It was reissued by another device from a file of this replica, of which the stream then had this `local_seq`. */
  inherits?: [replica: string, stagedUpto: number];
}

export interface Transaction extends Rare {
  localSeq: number;
  /** Lets the handle that committed it find its outcome. 0 for another program's. */
  tag: number;
  /** Tells it from every other, except from itself in a copy of its file. See capture/trail.ts. */
  trail: Uint8Array;
  /** The author's unsequenced transactions whose rows it changed or referred to. */
  follows: number[];
  changes: Change[];
}

export function isPart({ part, more }: Pick<Rare, 'part' | 'more'>): boolean {
  return Boolean(part || more);
}

/** Each birth as the number that its row was inserted under. */
export function withoutBirths(cells: Cells): Row {
  return cells.map((cell) => (cell instanceof Birth ? cell.valueFor(cell.number) : cell));
}

export function transactionId(replica: string, localSeq: number): string {
  return `${replica}:${localSeq}`;
}
