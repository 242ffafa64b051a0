import { decode, encode } from '@msgpack/msgpack';
import { totalBytes } from '../../protocol/codec.ts';
import { TidemarkError } from '../../protocol/errors.ts';
import { discard } from '../memory.ts';
import type { Names } from '../schema/names.ts';
import { isLoose, type Table } from '../schema/table.ts';
import { type PackedColumn, packColumns, unpackColumns } from './columns.ts';
import { hasPlace, isWhole, place, placementOf } from './place.ts';
import type { Cells, Change, Rare, Transaction } from './transaction.ts';

const VERSION = 1;
/** That of a recovery with gaps, which a reader must fill. */
const GAPS_VERSION = 2;
/** A migration can ask for any below this one by its `format`, and for this one if it `moves`. */
const NEWEST_VERSION = 4;

const Flag = { before: 1, after: 2, assigned: 4, own: 8 } as const;
const FLAG_BITS = 4;
/** About what a change takes besides its text and blobs. */
const BYTES_PER_CHANGE = 64;

/** `key` holds positions in `columns`. */
type PackedTable = [name: string, key: number[], columns: PackedColumn[]];
/** Per change, `heads` has its table's position and its flags, and `clocks` its clock less the one before. */
type PackedChanges = [layout: string, tables: PackedTable[], heads: number[], clocks: number[]];
/** `gap` is its `local_seq` less the one before, `follows` counts back from it, and `rare` is JSON. */
type PackedTransaction = [
  gap: number,
  changes: number,
  tag: number,
  trail: Uint8Array,
  follows?: number[],
  rare?: string,
];

/** A segment's plaintext: its transactions, the replica that their ids name, and the layout that their names are from. */
export interface Body {
  replica: string;
  layout: string;
  transactions: Transaction[];
}

export function encodeBody({ replica, layout, transactions }: Body): Uint8Array {
  const heads = transactions.map((transaction, i): PackedTransaction => {
    const {
      localSeq,
      changes,
      tag,
      trail,
      follows,
      settles,
      revives,
      aside,
      part,
      more,
      migration,
      bystander,
      recovery,
      inherits,
    } = transaction;
    const head: PackedTransaction = [localSeq - (transactions[i - 1]?.localSeq ?? 0), changes.length, tag, trail];
    const isRare =
      settles || revives.length > 0 || aside || part || more || migration || bystander || recovery || inherits;
    if (isRare || follows.length > 0) head.push(follows.map((other) => localSeq - other));
    if (isRare)
      head.push(JSON.stringify({ settles, revives, aside, part, more, migration, bystander, recovery, inherits }));
    return head;
  });
  return encodeWith(
    [versionOf(transactions[0] ?? {}), replica, heads],
    transactions.flatMap(({ changes }) => changes),
    layout,
  );
}

function versionOf({ recovery, migration, moves }: Partial<Rare>): number {
  if (recovery?.gaps?.length) return GAPS_VERSION;
  return migration && moves ? NEWEST_VERSION : (migration?.format ?? VERSION);
}

function encodeWith(fields: unknown[], changes: Change[], layout: string): Uint8Array {
  const packed = packChanges(changes, layout);
  const columns = packed[1].flatMap(([, , columns]) => columns);
  const values = columns.flatMap(([, , , text, bytes]) => [text, bytes]);
  // A buffer that is too small would be doubled and copied until it fits.
  const initialBufferSize = totalBytes(values) + changes.length * BYTES_PER_CHANGE + 1024;
  const encoded = encode([...fields, packed], { initialBufferSize });
  discard(...values);
  return encoded;
}

/** Without `names`, the changes keep the names that they were written under, and none has a place. */
export function decodeBody(bytes: Uint8Array, names: Names | null): Body {
  return reading(bytes, ([replica, heads, packed]: [string, PackedTransaction[], PackedChanges], version) => {
    if (typeof replica !== 'string') throw new RangeError('it names no replica');
    const all = unpackChanges(packed, names);
    const [layout] = packed;
    if (typeof layout !== 'string') throw new RangeError('it names no layout');
    // What is set aside by its author may well be so because it has no place.
    if (
      layout === names?.layout &&
      !heads.some((head) => head[5] !== undefined && readRare(head[5]).aside !== undefined)
    ) {
      const broken = all.find(
        (change) => change.stray || !hasPlace(change) || !isWhole(change) || isSparseLoose(change),
      );
      if (broken) throw new RangeError(`a change to ${broken.table.name} does not fit the table`);
    }
    let [localSeq, taken] = [0, 0];
    const transactions = listed(heads).map(([gap, count, tag, trail, follows = [], json]): Transaction => {
      localSeq += gap;
      taken += count;
      if (
        !Number.isSafeInteger(gap) ||
        ![localSeq - 1, count, tag].every(isCount) ||
        !listed(follows).every((back) => isCount(back) && back > 0 && back < localSeq) ||
        !(trail instanceof Uint8Array)
      ) {
        throw new RangeError('a transaction is malformed');
      }
      const changes = all.slice(taken - count, taken);
      const usual = {
        localSeq,
        tag,
        trail,
        follows: follows.map((back) => localSeq - back),
        settles: null,
        revives: [],
        changes,
      };
      return json === undefined
        ? usual
        : { ...usual, ...readRare(json), ...(version === NEWEST_VERSION && { moves: true }) };
    });
    if (taken !== all.length) throw new RangeError('the changes do not add up');
    if (transactions.length > 1 && transactions.some(({ migration, part, more }) => migration || part || more)) {
      throw new RangeError('a migration or a part of a large transaction is not alone');
    }
    return { replica, layout, transactions };
  });
}

function isSparseLoose({ table, before, after }: Change): boolean {
  return !before && isLoose(table, after as Cells) && (after as Cells).includes(undefined);
}

function readRare(json: string): Rare {
  const { settles, revives, aside, part, more, migration, bystander, recovery, inherits } = JSON.parse(json) as Rare;
  const valid =
    (settles === null || typeof settles === 'string') &&
    listed(revives).every(([index, localSeq, number]) => isCount(index) && isCount(localSeq) && isInteger(number)) &&
    (aside === undefined || typeof aside === 'string') &&
    (part === undefined || isCount(part)) &&
    (inherits === undefined || (typeof inherits[0] === 'string' && isCount(inherits[1])));
  if (!valid) throw new RangeError('a transaction is malformed');
  return { settles, revives, aside, part, more, migration, bystander, recovery, inherits };
}

/** For changes that are kept in the database: undo data and conflicts. */
export function encodeChanges(changes: Change[], layout: string): Uint8Array {
  return encodeWith([VERSION], changes, layout);
}

export function decodeChanges(bytes: Uint8Array, names: Names | null): Change[] {
  return reading(bytes, ([packed]: [PackedChanges]) => unpackChanges(withBlanks(packed), names));
}

/** The old values of a keyless row's stray have no column at all, which leaves no count of rows. */
function withBlanks([layout, tables, heads, clocks]: PackedChanges): PackedChanges {
  const blank = (): PackedColumn => ['', new Uint8Array(heads.length), [], new Uint8Array(), new Uint8Array()];
  return [
    layout,
    tables.map(([name, key, columns]) => [name, key, columns.length > 0 ? columns : [blank()]]),
    heads,
    clocks,
  ];
}

function reading<Fields, T>(bytes: Uint8Array, read: (fields: Fields, version: number) => T): T {
  try {
    // Nothing in a body can count more items than the body has bytes.
    const [version, ...fields] = decode(bytes, { maxArrayLength: bytes.length, maxMapLength: 0 }) as unknown[];
    if (typeof version === 'number' && version > NEWEST_VERSION) {
      throw new TidemarkError(
        'newer-format',
        `A segment has format ${version}; this release reads up to ${NEWEST_VERSION}.`,
      );
    }
    if (!Number.isInteger(version) || (version as number) < VERSION) throw new RangeError('it has no version');
    return read(fields as Fields, version as number);
  } catch (error) {
    if (error instanceof TidemarkError) throw error;
    throw new TidemarkError('segment', `A segment's body is malformed: ${(error as Error).message}.`, { cause: error });
  }
}

function packChanges(changes: Change[], layout: string): PackedChanges {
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
  const packed = [...tables].map(([table, { rows }]): PackedTable => {
    const columns = packColumns(table, rows);
    const key = table.key.map((column) => columns.findIndex(([name]) => name === table.columns[column]?.name));
    return [table.name, key.filter((position) => position >= 0), columns];
  });
  return [layout, packed, heads, changes.map(({ clock }, i) => clock - (i > 0 ? changes[i - 1].clock : 0))];
}

function unpackChanges([layout, packed, heads, clocks]: PackedChanges, names: Names | null): Change[] {
  const tables = listed(packed).map(([name, key, columns]) => {
    if (
      typeof name !== 'string' ||
      !listed(key).every((i) => i in listed(columns)) ||
      columns.some(([column]) => typeof column !== 'string')
    ) {
      throw new RangeError('a table is malformed');
    }
    const placement = placementOf(
      names,
      layout,
      name,
      columns.map(([column]) => column),
      key,
    );
    const { written, table, positions } = placement;
    // Under this file's own layout, values go straight to their places.
    const direct = table && layout === names?.layout && !positions.includes(-1);
    const rows = direct
      ? unpackColumns(columns, positions, table.columns.length)
      : unpackColumns(columns, [...columns.keys()], columns.length);
    return { table: direct ? table : written, placement, direct, rows, taken: 0 };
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
    const change = {
      table: entry.table,
      clock,
      before,
      after,
      assigned: !!(head & Flag.assigned),
      own: !!(head & Flag.own),
    };
    if (!entry.direct) return place(change, entry.placement);
    if (!before?.includes(undefined) || after || !isLoose(entry.table, before)) return change;
    // A conflict can carry the delete of a keyless row from before a column was added. That names no row now.
    const { written, positions } = entry.placement;
    return { ...change, table: written, before: positions.map((position) => before[position]) };
  });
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
