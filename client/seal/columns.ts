/**
 * Rows are stored column by column, which compresses far better than row by row. All the text of a column is one
 * string, so it crosses between bytes and JavaScript once.
 */
import type { Table } from '../schema/table.ts';
import { asBuffer, RawText } from '../sqlite/value.ts';
import { Birth, type Cells, FORMS } from './transaction.ts';

const Kind = { absent: 0, null: 1, integer: 2, wide: 3, real: 4, text: 5, blob: 6, raw: 7, birth: 8 } as const;

/** One kind per row; small integers and lengths; UTF-8 text; everything else. */
export type PackedColumn = [name: string, kinds: Uint8Array, numbers: number[], text: Uint8Array, bytes: Uint8Array];

export function packColumns(table: Table, rows: Cells[]): PackedColumn[] {
  return table.columns.flatMap(({ name }, column) =>
    rows.some((row) => row[column] !== undefined) ? [packColumn(name, rows, column)] : [],
  );
}

function packColumn(name: string, rows: Cells[], column: number): PackedColumn {
  const kinds = new Uint8Array(rows.length);
  const numbers: number[] = [];
  const texts: string[] = [];
  const bytes: Uint8Array[] = [];
  const eight = () => bytes[bytes.push(Buffer.allocUnsafe(8)) - 1] as Buffer;
  for (let i = 0; i < rows.length; i++) {
    const value = rows[i][column];
    if (typeof value === 'string') {
      kinds[i] = Kind.text;
      numbers.push(value.length);
      texts.push(value);
    } else if (typeof value === 'bigint') {
      const small = Number(value);
      kinds[i] = Number.isSafeInteger(small) ? Kind.integer : Kind.wide;
      if (kinds[i] === Kind.integer) numbers.push(small);
      else eight().writeBigInt64BE(value);
    } else if (typeof value === 'number') {
      kinds[i] = Kind.real;
      eight().writeDoubleBE(value);
    } else if (value === null) {
      kinds[i] = Kind.null;
    } else if (value instanceof Birth) {
      kinds[i] = Kind.birth;
      numbers.push(value.localSeq, FORMS.indexOf(value.form));
      eight().writeBigInt64BE(value.number);
    } else if (value !== undefined) {
      const blob = value instanceof RawText ? value.bytes : value;
      kinds[i] = blob === value ? Kind.blob : Kind.raw;
      numbers.push(blob.length);
      bytes.push(blob);
    }
  }
  return [name, kinds, numbers, Buffer.from(texts.join('')), Buffer.concat(bytes)];
}

/** Rows of `width` cells, with each column at its position. Throws if the columns are malformed. */
export function unpackColumns(columns: PackedColumn[], positions: number[], width: number): Cells[] {
  const count = columns[0][1].length;
  const blank: Cells = Array.from({ length: width });
  const rows = Array.from(asBuffer(columns[0][1]), () => blank.slice());
  for (const [index, [, kinds, numbers, textBytes, packed]] of columns.entries()) {
    const column = positions[index];
    const text = asBuffer(textBytes).toString();
    const bytes = asBuffer(packed);
    let [atNumber, atText, atByte] = [0, 0, 0];
    const number = () => {
      const value = numbers[atNumber++];
      if (!Number.isSafeInteger(value)) throw new RangeError('a number is missing');
      return value;
    };
    const length = () => Math.max(0, number());
    const skip = (size: number) => {
      atByte += size;
      return atByte - size;
    };
    for (let i = 0; i < count; i++) {
      switch (kinds[i]) {
        case Kind.absent:
          break;
        case Kind.null:
          rows[i][column] = null;
          break;
        case Kind.integer:
          rows[i][column] = BigInt(number());
          break;
        case Kind.wide:
          rows[i][column] = bytes.readBigInt64BE(skip(8));
          break;
        case Kind.real:
          rows[i][column] = bytes.readDoubleBE(skip(8));
          if (Number.isNaN(rows[i][column])) throw new RangeError('SQLite has no NaN');
          break;
        case Kind.text: {
          const start = atText;
          atText += length();
          rows[i][column] = text.slice(start, atText);
          break;
        }
        case Kind.blob:
        case Kind.raw: {
          const blob = bytes.subarray(skip(length()), atByte);
          rows[i][column] = kinds[i] === Kind.raw ? new RawText(blob) : blob;
          break;
        }
        case Kind.birth:
          rows[i][column] = new Birth(number(), bytes.readBigInt64BE(skip(8)), FORMS[number()] ?? 'bigint');
          break;
        default:
          throw new RangeError('a value has no known kind');
      }
    }
    if (atText !== text.length || atByte !== bytes.length) throw new RangeError('the lengths do not add up');
  }
  return rows;
}
