import { hash } from 'node:crypto';
import { tokenize } from '../sqlite/sql.ts';
import { exactText, identity, RawText, type Row, type Value } from '../sqlite/value.ts';

export interface Column {
  name: string;
  type: string;
  defaultSql: string | null;
  /** True where 1 and 1.0 can both be stored, so that comparing values is not enough to see a change. */
  untyped: boolean;
  numeric: boolean;
  /** SQL for what REPLACE stores in place of a NULL that the column forbids. */
  fallback: string | null;
  /** True if its default differs from one insert to the next, as the time does. */
  volatile: boolean;
  counter: boolean;
  /** Part of the key, a unique index or a foreign key, so a row's images always carry it. */
  watched: boolean;
  /** The table whose SQLite-assigned numbers this column holds, directly or through foreign keys. */
  numbers: Table | null;
}

/** A unique index, the primary key's included. */
export interface Unique {
  name: string;
  primary: boolean;
  /** `column` is -1 for an expression or a generated column. */
  terms: { sql: string; column: number; collation: string }[];
  where: string | null;
  /** The columns that can change what the index holds for a row. */
  reads: number[];
}

export interface Reference {
  child: Table;
  /** Ordered to match `parentColumns`, which go by name. */
  childColumns: number[];
  parent: Table;
  parentColumns: number[];
  /** Names the parent key, the same on every replica. */
  target: string;
  /** The parent key's collations. */
  collations: string[];
  /** False for one that only the `references` setting declares: it follows renumbering and refuses nothing. */
  enforced: boolean;
}

/** A synced table. */
export interface Table {
  id: number;
  name: string;
  sql: string;
  /** The columns that sync. */
  columns: Column[];
  /** The positions of those columns in the store's order, if that is another. See column-order.ts. */
  storeOrder?: number[];
  localColumns: string[];
  generatedColumns: string[];
  /** The primary key's columns; none if the table has no primary key. */
  key: number[];
  keyCollations: string[];
  /** True if the key is an INTEGER PRIMARY KEY. */
  integerKey: boolean;
  /** A name for the rowid that no column hides; null in a WITHOUT ROWID table. */
  rowid: string | null;
  uniques: Unique[];
  references: Reference[];
  referencedBy: Reference[];
  /** The tables that this table's guard triggers read. */
  guardReads: Table[];
  readByGuard: boolean;
  /** True if a BEFORE trigger or a foreign key's action can change a row after a write has taken its old image. */
  staleImages: boolean;
}

/** A table's ties to others, before foreign keys and triggers are read. */
export function unlinked() {
  return { references: [], referencedBy: [], guardReads: [], readByGuard: false, staleImages: false };
}

/** True if SQLite numbers this table's rows, so that two replicas can pick one number for different rows. */
export function isNumbered(table: Table): boolean {
  return table.integerKey && table.columns[table.key[0]].numbers === table;
}

/** SQL for the column's default, or NULL if that would differ between replicas. */
export function steadyDefault({ defaultSql, volatile }: Column): string {
  return (volatile ? null : defaultSql) ?? 'NULL';
}

/** True if SQLite never uses a number of this table again. */
export function isAutoincrement({ sql, integerKey }: Table): boolean {
  return integerKey && tokenize(sql).some(({ text }) => text === 'autoincrement');
}

/** A row with no key, or with NULL in its key, is one of a multiset: only its values name it. */
export function isLoose(table: Table, row: readonly unknown[]): boolean {
  return table.key.length === 0 || table.key.some((column) => row[column] === null);
}

const MAX_PLAIN_NAME = 120;

/** All of a row's values as text, the same on every replica. */
export function rowText({ storeOrder }: Table, row: Row): string {
  return exactText(storeOrder?.filter((i) => i < row.length).map((i) => row[i]) ?? row);
}

/** Names a row within the store, the same on every replica. */
export function rowName(table: Table, row: Row): string {
  const { key, keyCollations } = table;
  if (isLoose(table, row)) return digest(table, rowText(table, row));
  const text =
    key.length === 1
      ? identity(row[key[0]] as Value, keyCollations[0])
      : JSON.stringify(key.map((column, i) => identity(row[column] as Value, keyCollations[i])));
  return text.length > MAX_PLAIN_NAME ? digest(table, text) : `${table.id}:${text}`;
}

/** The name of the row that has this integer key. */
export function numberName(table: Table, number: bigint): string {
  return `${table.id}:${number}`;
}

export function numberNamed(name: string): bigint {
  return BigInt(name.slice(name.indexOf(':') + 1));
}

/** The key of the row that has this name, as its collation has folded it. Undefined for a digest. */
export function keyNamed(table: Table, name: string): Row | undefined {
  if (name.startsWith(`${table.id}#`)) return undefined;
  const text = name.slice(name.indexOf(':') + 1);
  const parts: string[] = table.key.length === 1 ? [text] : JSON.parse(text);
  const read = (part: string): Value => {
    if (part[0] === "'") return part.slice(1);
    if (part[0] === 'x') return Buffer.from(part.slice(1), 'hex');
    if (part[0] === 't') return new RawText(Buffer.from(part.slice(1), 'hex'));
    return /^-?\d{1,18}$/.test(part) ? BigInt(part) : Number(part);
  };
  return table.columns.map((_, i) => (table.key.includes(i) ? read(parts[table.key.indexOf(i)]) : undefined));
}

function digest(table: Table, text: string): string {
  return `${table.id}#${hash('sha256', text, 'base64').slice(0, 24)}`;
}
