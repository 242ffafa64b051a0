/**
 * Every capture gets a random number, so two files hold the same number only if one was copied from the other after
 * the capture. A transaction's trail is enough of these numbers to know it again in such a twin. An unframed run can
 * have grown in either file since the copy, so its trail has a little of every capture's number.
 */
import { asBuffer } from '../sqlite/value.ts';
import type { LogRow } from './log.ts';

const FIRST_BYTES = 6;
const LATER_BYTES = 3;

export function trailOf(rows: LogRow[]): Uint8Array {
  const later = rows[0][3] < 0n ? 0 : rows.length - 1;
  const trail = Buffer.allocUnsafe(FIRST_BYTES + later * LATER_BYTES);
  const bits = (row: LogRow, bytes: number) => Number(BigInt.asUintN(bytes * 8, row[4] ?? 0n));
  trail.writeUIntBE(bits(rows[0], FIRST_BYTES), 0, FIRST_BYTES);
  for (let i = 0; i < later; i++)
    trail.writeUIntBE(bits(rows[i + 1], LATER_BYTES), FIRST_BYTES + i * LATER_BYTES, LATER_BYTES);
  return trail;
}

/** Equal for transactions that begin with the same capture. */
export function trailStart(trail: Uint8Array): string {
  return asBuffer(trail).toString('hex', 0, FIRST_BYTES);
}

/** True if `long` holds all the captures of `short`. */
export function covers(long: Uint8Array, short: Uint8Array): boolean {
  return asBuffer(short).equals(long.subarray(0, short.length));
}
