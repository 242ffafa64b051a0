/**
 * Settling is a new transaction that names its conflict. A retry writes the lost values over what is there now, under
 * all of the schema's constraints; a dismissal writes nothing.
 */
import { TidemarkError } from '../../protocol/errors.ts';
import { addChange } from '../apply/counter.ts';
import { checkWithoutHistory, missingParent } from '../apply/foreign-keys.ts';
import type { RowHistory } from '../apply/history.ts';
import { originById } from '../apply/ledger.ts';
import { numberedIn } from '../apply/merge.ts';
import { Refusal } from '../apply/refusal.ts';
import { type Captured, effectOf, net } from '../capture/net.ts';
import type { Session } from '../replica/session.ts';
import { columnIndex } from '../schema/read-table.ts';
import { isLoose, isNumbered, numberName, type Table } from '../schema/table.ts';
import { hasPlace } from '../seal/place.ts';
import { Birth, type Cells, numberIn, type Transaction, transactionId } from '../seal/transaction.ts';
import { highestOf, type Row, type Value } from '../sqlite/value.ts';
import type { Values } from './list.ts';
import { type ConflictRow, isKnownConflict, type LostChange, lostChanges, openConflict } from './table.ts';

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

/** The number that a conflict means, and whether another row has it now. */
interface Found {
  number: bigint;
  replaced: boolean;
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
  const changes = lostChanges(session.db, conflict, session.names);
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
    return written === undefined ? [] : [[index, redo.localSeq, `${written}`]];
  });
  session.seal([{ tag: 0, captures, settles: id, revives }]);
  return { applied: changes.length - skipped.length, skipped };
}

/** Writes a conflict's changes to the tables as they are now. */
class Redo {
  readonly captures: Captured[] = [];
  /** By a new row's name, the number that it has in the conflict. */
  readonly revived = new Map<string, bigint>();
  readonly localSeq: number;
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
    this.localSeq = conflict.kind === 'set-aside' ? Number(conflict.id.split(':')[1]) : 0;
    const next = new Map<Table, bigint>();
    for (const { table, before, after, assigned } of changes) {
      if (before || !isNumbered(table) || !(assigned || conflict.kind === 'row-deleted')) continue;
      const written = after?.[table.key[0]] as bigint;
      const rows = session.writer.rows(table);
      let number = written;
      if (next.has(table) || rows.has(table.key, table.keyCollations, [written])) {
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
    const captures: Captured[] = [];
    for (const index of indexes) {
      const images = this.#images(this.#changes[index], this.#overrides[index]);
      if (images instanceof Refusal) return [{ index, reason: images.reason }];
      if (!images) continue;
      const effect = effectOf(this.#changes[index].table, ...images);
      captures.push({ ...effect, assigned: !effect.before && this.revived.has(effect.name), atMs: nowMs });
    }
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
  #images(change: LostChange, override: Values | undefined): [Row | null, Row | null] | Refusal | null {
    const { table } = change;
    if (!hasPlace(change) || change.stray) return new Refusal(`The table ${table.name} has no place for it.`);
    const [replacedKey, replacedValues] = [new Set<number>(), new Set<number>()];
    const base = change.before && this.#resolve(table, change.before, replacedKey);
    const values = change.after && this.#resolve(table, change.after, replacedValues);
    if (base instanceof Refusal) return base;
    if (values instanceof Refusal) return values;
    if (values && !base && isNumbered(table)) {
      values[table.key[0]] =
        this.#numbers.get(numberName(table, values[table.key[0]] as bigint)) ?? values[table.key[0]];
    }
    const given = new Set<number>();
    for (const [name, value] of values ? Object.entries(override ?? {}) : []) {
      const column = columnIndex(table, name);
      if (column < 0 || (base && table.key.includes(column))) {
        throw new TidemarkError('usage', `${table.name}.${name} is not a column that this retry can set.`);
      }
      (values as Row)[column] = storable(value, `${table.name}.${name}`);
      given.add(column);
    }
    const named = (base ?? values) as Row;
    const orphan = table.references.find(
      ({ enforced, childColumns }) =>
        enforced && childColumns.some((column) => replacedValues.has(column) && !given.has(column)),
    );
    if (orphan) return missingParent(orphan);
    if (!base && isLoose(table, named)) return [null, this.#session.writer.rows(table).withDefaults(named)];
    const gone =
      base &&
      ((isNumbered(table) && this.#conflict.kind === 'row-deleted') ||
        table.key.some((column) => replacedKey.has(column)));
    const current = gone ? undefined : this.#session.writer.rows(table).read(named);
    if (!values) return current ? [current, null] : null;
    if (!current) return base ? new Refusal(`Its row of ${table.name} has been deleted.`) : [null, values];
    if (!base && isNumbered(table) && this.#session.rebase.history.get(effectOf(table, current, null).name)?.birth) {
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

  /** Puts numbers in place of births. `replaced` gets the columns whose number now belongs to another row. */
  #resolve(table: Table, cells: Cells, replaced: Set<number>): Row | Refusal {
    const row = cells.slice() as Row;
    for (const [column, cell] of cells.entries()) {
      const root = table.columns[column].numbers;
      const found = root && (cell instanceof Birth ? this.#findBirth(root, cell) : this.#findNumber(root, cell));
      if (found instanceof Refusal) return found;
      if (found?.replaced) replaced.add(column);
      if (found && cell instanceof Birth) row[column] = cell.valueFor(found.number);
    }
    return row;
  }

  #findNumber(table: Table, value: unknown): Found | undefined {
    const { kind, seq, basis } = this.#conflict;
    const number = numberIn(value);
    if (number === undefined) return undefined;
    // A transaction's numbers are those that its author saw. A lost value's are those of the conflict's own segment.
    // A recovery can name a row that was gone before its basis.
    return this.#find(table, number, ({ bornSeq, diedSeq }) =>
      kind === 'set-aside' ? diedSeq > basis || bornSeq > seq : diedSeq > 0 && bornSeq >= seq,
    );
  }

  #findBirth(table: Table, { localSeq, number }: Birth): Found | Refusal {
    const { db, pendings, rebase } = this.#session;
    const { origin } = this.#conflict;
    const own = localSeq === this.localSeq ? this.#numbers.get(numberName(table, number)) : undefined;
    if (own !== undefined) return { number: own, replaced: false };
    const id = transactionId(originById(db, origin)?.replica ?? '', localSeq);
    if (!isKnownConflict(db, id)) {
      return this.#find(table, number, ({ birth, bornOrigin }) => birth !== localSeq || bornOrigin !== origin);
    }

    // Its insert was set aside too, so the row exists only if a retry has brought it back.
    const missing = new Refusal(`It uses a row of ${table.name} that ${id} inserts; retry that one first.`);
    const pending = pendings.holderOf(`s${id}`);
    if (!pending) {
      const revived = rebase.history.finalNumber(origin, localSeq, table, number);
      return revived ? this.#find(table, revived.number, ({ bornSeq }) => bornSeq > revived.seq) : missing;
    }
    const { transaction } = pendings.transactionOf(pending);
    const indexes = transaction.revives.filter(([, , written]) => written === `${number}`).map(([index]) => index);
    const row = numberedIn(transaction, pendings.stepsOf(pending)).find(
      (row) => row.table === table && indexes.includes(row.index),
    );
    return row
      ? { number: row.number, replaced: pendings.inserterOf(row.name)?.localSeq !== pending.localSeq }
      : missing;
  }

  /** `isOther` judges the row that SQLite has given this number in the stream, if there is one. */
  #find(table: Table, number: bigint, isOther: (history: RowHistory) => boolean): Found {
    const name = numberName(table, number);
    const history = this.#session.rebase.history.get(name);
    const replaced =
      this.#session.pendings.inserterOf(name)?.written !== undefined ||
      this.revived.has(name) ||
      (!!history?.birth && isOther(history));
    return { number, replaced };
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
