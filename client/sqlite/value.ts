/** TEXT whose bytes are not valid in the database's encoding, so that no JavaScript string can hold it. */
export class RawText {
  readonly bytes: Uint8Array;

  constructor(bytes: Uint8Array) {
    this.bytes = bytes;
  }
}

/** One JavaScript type per storage class: INTEGER is always a bigint, and REAL always a number. */
export type Value = null | bigint | number | string | Uint8Array | RawText;

/** A row by column position. A column that is not carried is `undefined`. */
export type Row = (Value | undefined)[];

/** True when both have the same storage class and the same bytes. */
export function same(a: unknown, b: unknown): boolean {
  if (Object.is(a, b)) return true;
  if (a instanceof Uint8Array) return b instanceof Uint8Array && Buffer.compare(a, b) === 0;
  return a instanceof RawText && b instanceof RawText && same(a.bytes, b.bytes);
}

export function asBuffer(bytes: Uint8Array): Buffer {
  return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.byteLength);
}

export function isKnownCollation(collation: string): boolean {
  return collation === 'BINARY' || collation === 'NOCASE' || collation === 'RTRIM';
}

/** Text that is equal for two values exactly when an index with this collation takes them for one. */
export function identity(value: Value, collation: string): string {
  switch (typeof value) {
    case 'bigint':
      return `${value}`;
    case 'number':
      return `${Number.isInteger(value) ? BigInt(value) : value}`;
    case 'string':
      if (collation === 'NOCASE') return `'${foldCase(value)}`;
      return `'${collation === 'RTRIM' ? value.replace(/(?<! ) +$/, '') : value}`;
    default:
      if (value === null) return '';
      return value instanceof RawText
        ? `t${asBuffer(value.bytes).toString('hex')}`
        : `x${asBuffer(value).toString('hex')}`;
  }
}

/** Text that is equal for two rows exactly when they have the same values in the same storage classes. */
export function exactText(row: Row): string {
  return JSON.stringify(row.map((value) => (typeof value)[0] + identity(value ?? null, 'BINARY')));
}

/** SQLite folds the case of ASCII letters only, in names as in NOCASE. */
export function foldCase(text: string): string {
  return text.replace(/[A-Z]+/g, (letters) => letters.toLowerCase());
}

export function highestOf(first: bigint, others: bigint[]): bigint {
  let highest = first;
  for (const other of others) if (other > highest) highest = other;
  return highest;
}

/** About how many bytes a row takes, for sizing batches. */
export function weigh(row: readonly unknown[]): number {
  let bytes = 0;
  for (const value of row) bytes += typeof value === 'string' || value instanceof Uint8Array ? value.length : 4;
  return bytes;
}
