import { decode, encode } from '@msgpack/msgpack';
import { TidemarkError } from '../../protocol/errors.ts';
import type { Schema } from '../schema/schema.ts';
import { isLoose, isNumbered, type Table } from '../schema/table.ts';
import { foldCase } from '../sqlite/value.ts';
import { type PackedColumn, packColumns, unpackColumns } from './columns.ts';
import { Birth, type Cells, type Change, type Transaction } from './transaction.ts';

const VERSION = 1;

const Flag = { before: 1, after: 2, assigned: 4, own: 8 } as const;
const FLAG_BITS = 4;

/** Tables by name; per change, its table's position and flags; per change, its clock less the one before. */
type PackedChanges = [tables: [string, PackedColumn[]][], heads: number[], clocks: number[]];
type PackedTransaction = [
  gap: number,
  changes: number,
  tag?: number,
  follows?: number[],
  settles?: string | null,
  revives?: Transaction['revives'],
];

/** A segment's plaintext: its transactions, and the replica that their ids name. */
export interface Body {
  replica: string;
  transactions: Transaction[];
}

export function encodeBody({ replica, transactions }: Body): Uint8Array {
  const heads = transactions.map(({ localSeq, changes, tag, follows, settles, revives }, i): PackedTransaction => {
    const gap = localSeq - (transactions[i - 1]?.localSeq ?? 0);
    if (follows.length === 0 && settles === null) return [gap, changes.length, tag];
    return [gap, changes.length, tag, follows.map((other) => localSeq - other), settles, revives];
  });
  return encode([VERSION, replica, heads, packChanges(transactions.flatMap(({ changes }) => changes))]);
}

export function decodeBody(bytes: Uint8Array, schema: Schema): Body {
  return reading(bytes, ([replica, heads, packed]: [string, PackedTransaction[], PackedChanges]) => {
    if (typeof replica !== 'string') throw new RangeError('it names no replica');
    const all = unpackChanges(packed, schema);
    for (const change of all) requireWhole(change);
    let [localSeq, taken] = [0, 0];
    const transactions = listed(heads).map(([gap, count, tag = 0, follows = [], settles = null, revives = []]) => {
      localSeq += gap;
      taken += count;
      const valid =
        Number.isSafeInteger(gap) &&
        [localSeq - 1, count, tag].every(isCount) &&
        (settles === null || typeof settles === 'string') &&
        listed(follows).every((back) => isCount(back) && back > 0 && back < localSeq) &&
        listed(revives).every(([index, birth, number]) => isCount(index) && isCount(birth) && isInteger(number));
      if (!valid) throw new RangeError('a transaction is malformed');
      const changes = all.slice(taken - count, taken);
      return { localSeq, tag, follows: follows.map((back) => localSeq - back), settles, revives, changes };
    });
    if (taken !== all.length) throw new RangeError('the changes do not add up');
    return { replica, transactions };
  });
}

/** For changes that are kept in the database: undo data and conflicts. */
export function encodeChanges(changes: Change[]): Uint8Array {
  return encode([VERSION, packChanges(changes)]);
}

export function decodeChanges(bytes: Uint8Array, schema: Schema): Change[] {
  return reading(bytes, ([packed]: [PackedChanges]) => unpackChanges(packed, schema));
}

function reading<Fields, T>(bytes: Uint8Array, read: (fields: Fields) => T): T {
  try {
    // Nothing in a body can count more items than the body has bytes.
    const [version, ...fields] = decode(bytes, { maxArrayLength: bytes.length, maxMapLength: 0 }) as unknown[];
    if (typeof version === 'number' && version > VERSION) {
      throw new TidemarkError('newer-format', `A segment has format ${version}; this release reads up to ${VERSION}.`);
    }
    if (version !== VERSION) throw new RangeError('it has no version');
    return read(fields as Fields);
  } catch (error) {
    if (error instanceof TidemarkError) throw error;
    throw new TidemarkError('segment', `A segment's body is malformed: ${(error as Error).message}.`, { cause: error });
  }
}

function packChanges(changes: Change[]): PackedChanges {
  const tables = new Map<Table, { position: number; rows: Cells[] }>();
  const heads = changes.map(({ table, before, after, assigned, own }) => {
    let entry = tables.get(table);
    if (!entry) {
      entry = { position: tables.size, rows: [] };
      tables.set(table, entry);
    }
    if (before) entry.rows.push(before);
    if (after) entry.rows.push(after);
    const flags = (before ? Flag.before : 0) | (after ? Flag.after : 0) | (assigned ? Flag.assigned : 0);
    return (entry.position << FLAG_BITS) | flags | (own ? Flag.own : 0);
  });
  const clocks = changes.map(({ clock }, i) => clock - (i > 0 ? changes[i - 1].clock : 0));
  return [[...tables].map(([table, { rows }]) => [table.name, packColumns(table, rows)]), heads, clocks];
}

function unpackChanges([packed, heads, clocks]: PackedChanges, schema: Schema): Change[] {
  const tables = listed(packed).map(([name, columns]) => {
    const table = schema.byName.get(foldCase(name));
    if (!table) throw new TidemarkError('schema-ahead', `The store has a table ${name} that this file lacks.`);
    return { table, rows: unpackColumns(table, columns), taken: 0 };
  });
  let clock = 0;
  return listed(heads).map((head, i) => {
    const entry = tables[head >> FLAG_BITS];
    const before = head & Flag.before ? entry.rows[entry.taken++] : null;
    const after = head & Flag.after ? entry.rows[entry.taken++] : null;
    clock += clocks[i];
    if (before === undefined || after === undefined || !(before ?? after) || !isCount(clock)) {
      throw new RangeError('a change is malformed');
    }
    return { table: entry.table, clock, before, after, assigned: !!(head & Flag.assigned), own: !!(head & Flag.own) };
  });
}

/** Merging relies on these, so a segment that breaks one is refused by every replica alike. */
function requireWhole({ table, before, after, assigned }: Change): void {
  const named = (before ?? after) as Cells;
  const { key, columns } = table;
  const number = named[key[0]];
  const valid =
    key.every((column) => named[column] !== undefined) &&
    (!table.integerKey || typeof number === 'bigint' || number instanceof Birth) &&
    (!assigned || (!before && isNumbered(table) && typeof number === 'bigint')) &&
    !(isLoose(table, named) && ((before && after) || named.includes(undefined))) &&
    columns.every(({ numbers }, i) => numbers || !(before?.[i] instanceof Birth || after?.[i] instanceof Birth));
  if (!valid) throw new RangeError(`a change to ${table.name} is malformed`);
}

function isCount(value: unknown): boolean {
  return Number.isSafeInteger(value) && (value as number) >= 0;
}

/** True for a 64-bit integer in decimal. */
function isInteger(text: unknown): boolean {
  return typeof text === 'string' && /^-?\d{1,19}$/.test(text) && BigInt(text) === BigInt.asIntN(64, BigInt(text));
}

/** Bytes have a list's methods too, and would pass for one. */
function listed<T>(list: T[]): T[] {
  if (!Array.isArray(list)) throw new RangeError('a list is missing');
  return list;
}
