/**
 * Which rows the numbers in a lost write mean. The stream can tell for as long as the write keeps its place there. Before
 * it moves to another, as in a reissue or a reseed, each number whose row is gone is **voided**: it becomes a birth that
 * never took place.
 */
import { type Born, birthOf, birthsSince } from '../apply/births.ts';
import { replicaOf } from '../apply/ledger.ts';
import type { Session } from '../replica/session.ts';
import { isAutoincrement, isNumbered, type Table } from '../schema/table.ts';
import { Birth, type Cells, type Change, type Form, numberIn, transactionId } from '../seal/transaction.ts';
import type { Connection } from '../sqlite/connection.ts';
import {
  type ConflictRow,
  isKnownConflict,
  type LostChange,
  lostChanges,
  openConflicts,
  replaceChanges,
} from './table.ts';

/** The `local_seq` of a void birth, where no row had the number. The application can still supply it as a key. */
export const VACANT = 0;
/** The same, where another row had the number, or may have had. */
export const GONE = Number.MAX_SAFE_INTEGER;

/** The number that a write means, and whether the row that has it now is the same. */
export interface Meant {
  number: bigint;
  row: 'same' | 'other' | 'unknown';
}

/** Where a write stands in the stream. Its author had seen `basis`, and no row that was born after `seq`. */
export interface Standpoint {
  basis: number;
  seq: number;
}

export function tookNumber(born: Born | undefined, { basis, seq }: Standpoint): boolean {
  return born !== undefined && (born.diedSeq > basis || born.bornSeq > seq);
}

/** The `local_seq` under which a conflict names the rows that it inserts itself. */
export function localSeqOf({ id, kind }: ConflictRow): number | undefined {
  return kind === 'set-aside' ? Number(id.split(':')[1]) : undefined;
}

/** What a conflict's cell means in the stream. Undefined for the birth of a row whose insert is a conflict too. */
export function meantBy(
  { db, rebase }: Session,
  conflict: ConflictRow,
  table: Table,
  cell: Birth | bigint,
): Meant | undefined {
  const { kind, origin, basis, seq } = conflict;
  const judge = (number: bigint, isOther: (born: Born | undefined) => boolean): Meant => {
    const born = birthOf(db, table, number);
    if (mayBeForgotten(db, table, born, basis)) return { number, row: 'unknown' };
    return { number, row: isOther(born) ? 'other' : 'same' };
  };
  if (!(cell instanceof Birth)) {
    // The loser of a race can come earlier in the conflict's own segment than a delete. A reseed leaves no segment.
    const standpoint = { seq, basis: kind === 'set-aside' || seq === RESEEDED ? basis : Math.min(basis, seq - 1) };
    return judge(cell, (born) => tookNumber(born, standpoint));
  }
  const { localSeq, number } = cell;
  if (localSeq === GONE) return { number, row: 'other' };
  if (localSeq === VACANT) return judge(number, (born) => born !== undefined);
  const revived = rebase.history.finalNumber(origin, localSeq, table, number);
  // The horizon drops a settled conflict, but not where its retry has put the row.
  if (isKnownConflict(db, inserterOf(db, conflict, cell)) || (revived && revived.seq > seq))
    return revived && judge(revived.number, (born) => !born || born.bornSeq > revived.seq);
  return judge(number, (born) => born?.birth !== localSeq || born.bornOrigin !== origin);
}

/** The `seq` of all that a reseeded stream has taken over. */
export const RESEEDED = 1;

function mayBeForgotten(db: Connection, table: Table, born: Born | undefined, basis: number): boolean {
  return (born?.bornSeq ?? 0) <= RESEEDED && basis < (birthsSince(db) ?? 0) && !isAutoincrement(table);
}

/** The id of the transaction that a birth in the conflict names. */
export function inserterOf(db: Connection, { origin }: ConflictRow, { localSeq }: Birth): string {
  return transactionId(replicaOf(db, origin), localSeq);
}

/** Replaces each cell that names a numbered row, as `map` says. The key of an insert names none yet. */
export function mapNumbers<C extends Change>(
  change: C,
  map: (root: Table, cell: Birth | bigint, form: Form) => Cells[number],
): C {
  const { table, before, after } = change;
  const mapCells = (cells: Cells | null) =>
    cells?.map((cell, i) => {
      const root = table.columns[i].numbers;
      if (!root || (!before && root === table && table.key[0] === i)) return cell;
      if (cell instanceof Birth) return map(root, cell, cell.form) ?? cell;
      const number = numberIn(cell);
      return number === undefined ? cell : (map(root, number, typeof cell as Form) ?? cell);
    }) ?? null;
  return { ...change, before: mapCells(before), after: mapCells(after) };
}

/** A conflict's changes, in the file's tables. The row of an edit that found none is gone, whatever has its number. */
export function changesOf({ db, names }: Session, conflict: ConflictRow): LostChange[] {
  return lostChanges(db, conflict, names).map((change) => {
    const { table, before } = change;
    const number = before && conflict.kind === 'row-deleted' && isNumbered(table) && before[table.key[0]];
    if (!before || typeof number !== 'bigint') return change;
    return { ...change, before: before.with(table.key[0], new Birth(GONE, number, 'bigint')) };
  });
}

/** Makes the open conflicts name their rows by the numbers that those have now, and voids the others. */
export function restateConflicts(session: Session): void {
  const { db, names } = session;
  for (const conflict of openConflicts(db)) {
    let isRestated = false;
    const changes = changesOf(session, conflict).map((change) =>
      mapNumbers(change, (root, cell, form) => {
        const isOwn = cell instanceof Birth && cell.localSeq === localSeqOf(conflict);
        const meant =
          isOwn || (cell instanceof Birth && cell.localSeq === VACANT)
            ? undefined
            : meantBy(session, conflict, root, cell);
        if (!meant) return undefined;
        const { number, row } = meant;
        const stands = row === 'same' && session.writer.rows(root).hasNumber(number);
        isRestated ||= !stands || cell instanceof Birth;
        const birth = new Birth(row === 'same' ? VACANT : GONE, number, form);
        return stands ? birth.valueFor(number) : birth;
      }),
    );
    if (isRestated) replaceChanges(db, conflict, changes, names.layout);
  }
}
