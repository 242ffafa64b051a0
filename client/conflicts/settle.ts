/**
 * Settling is a new transaction that names its conflict. A retry writes the lost values over what is there now, under
 * all of the schema's constraints; a dismissal writes nothing.
 */
import { TidemarkError } from '../../protocol/errors.ts';
import { birthOf } from '../apply/births.ts';
import { addChange } from '../apply/counter.ts';
import { checkWithoutHistory, missingParent } from '../apply/foreign-keys.ts';
import { numberedIn } from '../apply/merge.ts';
import { Refusal } from '../apply/refusal.ts';
import { type Captured, effectOf, net } from '../capture/net.ts';
import type { Session } from '../replica/session.ts';
import { columnIndex } from '../schema/read-table.ts';
import { isLoose, isNumbered, numberName, type Table } from '../schema/table.ts';
import { hasPlace } from '../seal/place.ts';
import { Birth, type Cells, numberIn, type Transaction } from '../seal/transaction.ts';
import { highestOf, type Row, same, type Value } from '../sqlite/value.ts';
import { Draft } from './draft.ts';
import type { Values } from './list.ts';
import { changesOf, inserterOf, localSeqOf, type Meant, meantBy } from './numbers.ts';
import { type ConflictRow, type LostChange, openConflict } from './table.ts';

export interface RetryOptions {
  /** Applies every change that fits and drops the others. By default it is all or nothing. */
  partial?: boolean;
  /** Values to write in place of the lost ones: for the conflict's only change, or a list with one entry per change. */
  values?: Values | (Values | undefined)[];
}

export interface Retried {
  applied: number;
  /** The changes that a partial retry dropped, by their position in the conflict. */
  skipped: { index: number; reason: string }[];
}

function requireOpen({ db, pendings }: Session, id: string): ConflictRow {
  const conflict = openConflict(db, id);
  if (conflict && !pendings.holderOf(`s${id}`)) return conflict;
  throw new TidemarkError('no-such-conflict', `There is no open conflict ${id}.`);
}

export function dismiss(session: Session, id: string): void {
  requireOpen(session, id);
  session.seal([{ tag: 0, captures: [], settles: id }]);
}

export function retry(session: Session, id: string, { partial = false, values = [] }: RetryOptions): Retried {
  const conflict = requireOpen(session, id);
  const changes = changesOf(session, conflict);
  const overrides = Array.isArray(values) ? values : [values];
  if (overrides.length > changes.length || (!Array.isArray(values) && changes.length > 1)) {
    throw new TidemarkError(
      'usage',
      `Conflict ${id} has ${changes.length} changes; give one entry of values for each.`,
    );
  }
  const redo = new Redo(session, conflict, changes, overrides);
  let skipped = redo.write(changes.map((_, index) => index));
  if (skipped.length > 0 && !partial) {
    throw new TidemarkError('conflict', `Conflict ${id} still does not fit. ${skipped[0].reason}`, {
      hint: 'Remove the cause, retry it in part or with other values, or dismiss it.',
    });
  }
  if (skipped.length > 0) {
    // One change can make room for another, so this goes round until no more fit.
    skipped = changes.map((_, index) => ({ index, reason: '' }));
    for (let count = Infinity; skipped.length < count; ) {
      count = skipped.length;
      skipped = skipped.flatMap(({ index }) => redo.write([index]));
    }
  }
  const captures = net(redo.captures);
  const revives = captures.flatMap(({ name, assigned }, index): Transaction['revives'] => {
    const written = assigned ? redo.revived.get(name) : undefined;
    return written === undefined ? [] : [[index, localSeqOf(conflict) ?? 0, `${written}`]];
  });
  session.seal([{ tag: 0, captures, settles: id, revives }]);
  return { applied: changes.length - skipped.length, skipped };
}

/** Writes a conflict's changes to the tables as they are now. */
class Redo {
  readonly captures: Captured[] = [];
  /** By a new row's name, the number that it has in the conflict. */
  readonly revived = new Map<string, bigint>();
  readonly #session: Session;
  readonly #conflict: ConflictRow;
  readonly #changes: LostChange[];
  readonly #overrides: (Values | undefined)[];
  readonly #numbers = new Map<string, bigint>();

  constructor(session: Session, conflict: ConflictRow, changes: LostChange[], overrides: (Values | undefined)[]) {
    this.#session = session;
    this.#conflict = conflict;
    this.#changes = changes;
    this.#overrides = overrides;
    const next = new Map<Table, bigint>();
    for (const { table, before, after, assigned } of changes) {
      if (before || !isNumbered(table) || !(assigned || conflict.kind === 'row-deleted')) continue;
      const written = after?.[table.key[0]] as bigint;
      const rows = session.writer.rows(table);
      let number = written;
      if (next.has(table) || rows.hasNumber(written)) {
        const others = () =>
          changes.flatMap((other) =>
            other.table === table && !other.before ? (numberIn(other.after?.[table.key[0]]) ?? []) : [],
          );
        number = next.get(table) ?? highestOf(rows.highest(), [...others(), session.rebase.history.top(table)]) + 1n;
        next.set(table, number + 1n);
      }
      this.#numbers.set(numberName(table, written), number);
      this.revived.set(numberName(table, number), written);
    }
  }

  /** Writes all of these changes or none, and says why not. */
  write(indexes: number[]): Retried['skipped'] {
    const { writer, nowMs } = this.#session;
    const draft = new Draft(writer);
    for (const index of indexes) {
      const images = this.#images(this.#changes[index], this.#overrides[index], draft);
      if (images instanceof Refusal) return [{ index, reason: images.reason }];
      if (images) draft.add(effectOf(this.#changes[index].table, ...images));
    }
    const captures = draft.effects.map(
      (effect): Captured => ({ ...effect, assigned: !effect.before && this.revived.has(effect.name), atMs: nowMs }),
    );
    const refusal = writer.write(captures, () => checkWithoutHistory(writer, captures));
    if (refusal) return [{ index: indexes[0], reason: refusal.reason }];
    // Reading back gives each value the storage class that its column made of it.
    for (const capture of captures)
      this.captures.push({
        ...capture,
        after: capture.after && (writer.rows(capture.table).read(capture.after) ?? capture.after),
      });
    return [];
  }

  /** The row before and after; null if there is nothing left to do. */
  #images(change: LostChange, override: Values | undefined, draft: Draft): [Row | null, Row | null] | Refusal | null {
    const { table } = change;
    if (!hasPlace(change) || change.stray) return new Refusal(`The table ${table.name} has no place for it.`);
    const [replacedKey, replacedValues] = [new Map<number, Meant>(), new Map<number, Meant>()];
    const base = change.before && this.#resolve(table, change.before, replacedKey);
    // A value that is given stands in for a row that is still to be retried, too.
    const overridden = new Set(Object.keys(override ?? {}).map((name) => columnIndex(table, name)));
    const isDropped = (cell: Cells[number], column: number) =>
      cell instanceof Birth && overridden.has(column) && !(base && table.key.includes(column));
    const lost = change.after?.map((cell, column) => (isDropped(cell, column) ? null : cell));
    const values = lost ? this.#resolve(table, lost, replacedValues, !base) : null;
    if (base instanceof Refusal) return base;
    if (values instanceof Refusal) return values;
    if (values && !base && isNumbered(table)) {
      values[table.key[0]] =
        this.#numbers.get(numberName(table, values[table.key[0]] as bigint)) ?? values[table.key[0]];
    }
    const named = (base ?? values) as Row;
    const identifies = (column: number) => base && (isLoose(table, base) || table.key.includes(column));
    const given = new Set<number>();
    for (const [name, value] of Object.entries(override ?? {})) {
      const column = columnIndex(table, name);
      const stored = storable(value, `${table.name}.${name}`);
      // To repeat the key is to vouch for its row.
      const repeats = column >= 0 && identifies(column) && same(stored, named[column]);
      if (repeats && replacedKey.get(column)?.row === 'unknown') replacedKey.delete(column);
      if (!values) continue;
      if (column < 0 || (base && table.key.includes(column) && !repeats)) {
        throw new TidemarkError('usage', `${table.name}.${name} is not a column that this retry can set.`);
      }
      if (!repeats || !table.key.includes(column)) values[column] = stored;
      given.add(column);
    }
    const isUnknown = (column: number) =>
      (replacedKey.get(column)?.row === 'unknown' && identifies(column)) ||
      (replacedValues.get(column)?.row === 'unknown' && !given.has(column));
    const doubtful = table.columns.find((_, column) => isUnknown(column));
    if (doubtful) {
      return new Refusal(
        `It names a row of ${doubtful.numbers?.name} by a number that may have gone to another row. If it is the same row, give ${doubtful.name} in the retry's values.`,
      );
    }
    const orphan = table.references.find(
      ({ enforced, childColumns }) =>
        enforced && childColumns.some((column) => replacedValues.has(column) && !given.has(column)),
    );
    if (orphan) return missingParent(orphan);
    if (!base && isLoose(table, named)) return [null, this.#session.writer.rows(table).withDefaults(named)];
    const gone = base && table.key.some((column) => replacedKey.has(column));
    const current = gone ? undefined : draft.read(table, named);
    if (!values) return current ? [current, null] : null;
    if (!current) return base ? new Refusal(`Its row of ${table.name} has been deleted.`) : [null, values];
    if (!base && isNumbered(table) && birthOf(this.#session.db, table, current[table.key[0]] as bigint)) {
      return new Refusal(`Another row of ${table.name} has the number ${named[table.key[0]]}.`);
    }
    const after = current.map((held, column) => {
      const value = values[column];
      const adds = table.columns[column].counter && this.#conflict.kind === 'set-aside' && !given.has(column);
      const sum = adds ? addChange(held, base ? base[column] : 0n, value) : undefined;
      if (sum !== undefined && sum !== 'overflow') return sum;
      return value === undefined ? held : value;
    });
    return [current, after];
  }

  /** Puts numbers in place of births. `replaced` gets the columns whose number is another row's now, or may be. */
  #resolve(table: Table, cells: Cells, replaced: Map<number, Meant>, isInsert = false): Row | Refusal {
    const row = cells.slice() as Row;
    for (const [column, cell] of cells.entries()) {
      const root = table.columns[column].numbers;
      const named = cell instanceof Birth ? cell : numberIn(cell);
      if (!root || named === undefined || (isInsert && root === table && table.key[0] === column)) continue;
      const meant = this.#find(root, named);
      if (meant instanceof Refusal) return meant;
      if (meant.row !== 'same') replaced.set(column, meant);
      if (cell instanceof Birth) row[column] = cell.valueFor(meant.number);
    }
    return row;
  }

  #find(table: Table, cell: Birth | bigint): Meant | Refusal {
    const isOwn = cell instanceof Birth && cell.localSeq === localSeqOf(this.#conflict);
    const own = isOwn ? this.#numbers.get(numberName(table, cell.number)) : undefined;
    if (own !== undefined) return { number: own, row: 'same' };
    const meant = meantBy(this.#session, this.#conflict, table, cell);
    if (!meant) return this.#findRevived(table, cell as Birth);
    // The stream does not know of the rows that unsent writes have inserted, this retry among them.
    const name = numberName(table, meant.number);
    const isTaken = this.#session.pendings.inserterOf(name)?.written !== undefined || this.revived.has(name);
    return isTaken ? { ...meant, row: 'other' } : meant;
  }

  /** Its insert was set aside too, so the row exists only if an unsent retry has brought it back. */
  #findRevived(table: Table, birth: Birth): Meant | Refusal {
    const { db, pendings } = this.#session;
    const id = inserterOf(db, this.#conflict, birth);
    const missing = new Refusal(`It uses a row of ${table.name} that ${id} inserts; retry that one first.`);
    const pending = pendings.holderOf(`s${id}`);
    if (!pending) return missing;
    const { transaction } = pendings.transactionOf(pending);
    const indexes = transaction.revives
      .filter(([, , written]) => written === `${birth.number}`)
      .map(([index]) => index);
    const row = numberedIn(transaction, pendings.stepsOf(pending)).find(
      (row) => row.table === table && indexes.includes(row.index),
    );
    if (!row) return missing;
    const isSame = pendings.inserterOf(row.name)?.localSeq === pending.localSeq && !this.revived.has(row.name);
    return { number: row.number, row: isSame ? 'same' : 'other' };
  }
}

/** A whole JavaScript number is an INTEGER here, as conflicts show it. */
function storable(value: unknown, name: string): Value {
  if (typeof value === 'string') return value.toWellFormed();
  if (typeof value === 'number' && !Number.isNaN(value)) return Number.isSafeInteger(value) ? BigInt(value) : value;
  if (
    value === null ||
    value instanceof Uint8Array ||
    (typeof value === 'bigint' && value === BigInt.asIntN(64, value))
  )
    return value;
  throw new TidemarkError('usage', `The value for ${name} is not one that SQLite can store.`);
}
