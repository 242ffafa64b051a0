import { hash } from 'node:crypto';

/** Equal for two sets of rows with the same values, in any order. It streams, so checking costs little memory. */
export function digest(rows: Iterable<unknown[]>): string {
  let count = 0;
  let sum = 0n;
  for (const row of rows) {
    const text = JSON.stringify(row.map((value) => (value instanceof Uint8Array ? [hash('sha1', value)] : value)));
    sum += hash('sha1', text, 'buffer').readBigUInt64BE();
    count++;
  }
  return `${count} rows with the sum ${sum.toString(16)}`;
}

export function requireSame(name: string, found: string, expected: string): void {
  if (found !== expected) throw new Error(`${name} has ${found}, and should have ${expected}`);
}
