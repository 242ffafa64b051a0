import { originById } from '../apply/ledger.ts';
import { narrow } from '../apply/renumberings.ts';
import { isLoose, type Table } from '../schema/table.ts';
import { clockMs, isBackfill } from '../seal/clock.ts';
import { type Cells, withoutBirths } from '../seal/transaction.ts';
import type { Connection } from '../sqlite/connection.ts';
import { RawText } from '../sqlite/value.ts';
import { type ConflictRow, lostChanges } from './table.ts';

/** Integers are numbers where that is exact, and bigints beyond. */
export type Values = Record<string, null | number | bigint | string | Uint8Array>;

export interface ConflictChange {
  table: string;
  operation: 'insert' | 'update' | 'delete';
  key: Values;
  /** What the losing write wanted to store; null for a delete. */
  lost: Values | null;
  /** What the row held instead; null if there was no such row. */
  kept: Values | null;
}

/** A write that did not take effect as written. Every replica has the same list. */
export interface Conflict {
  id: string;
  kind: ConflictRow['kind'];
  reason: string;
  /** Where in the stream it arose. */
  seq: number;
  /** When the losing write was made, and by which device. Both are null for a value that is older than the history. */
  time: string | null;
  device: string | null;
  /** Whose write stands, where that is one device's. */
  otherDevice: string | null;
  changes: ConflictChange[];
}

export function present(db: Connection, row: ConflictRow): Conflict {
  const { id, kind, reason, seq, clock, origin, otherOrigin } = row;
  const changes = lostChanges(db, row, null).map(({ table, before, after, kept }): ConflictChange => {
    const named = (before ?? after) as Cells;
    return {
      table: table.name,
      operation: before ? (after ? 'update' : 'delete') : 'insert',
      key: valuesOf(
        table,
        isLoose(table, named) ? named : named.map((cell, i) => (table.key.includes(i) ? cell : undefined)),
      ),
      lost: after && valuesOf(table, after),
      kept: kept && valuesOf(table, kept),
    };
  });
  const deviceOf = (id: number) => originById(db, id)?.device ?? null;
  const time = clock > 0 && !isBackfill(clock) ? new Date(clockMs(clock)).toISOString() : null;
  return { id, kind, reason, seq, time, device: deviceOf(origin), otherDevice: deviceOf(otherOrigin), changes };
}

export function valuesOf(table: Table, cells: Cells): Values {
  return Object.fromEntries(
    withoutBirths(cells).flatMap((value, i) => {
      if (value === undefined) return [];
      return [
        [
          table.columns[i].name,
          typeof value === 'bigint' ? narrow(value) : value instanceof RawText ? value.bytes : value,
        ],
      ];
    }),
  );
}
