import { same } from '../sqlite/value.ts';

type Amount = bigint | number;

function isAmount(value: unknown): value is Amount {
  return typeof value === 'bigint' || Number.isFinite(value);
}

/**
 * `current`, changed by as much as a write changed `from` to `to`. An empty counter counts from zero. Undefined if the
 * write is no addition, as when it stores NULL or text: it then races like any other.
 */
export function addChange(current: unknown, from: unknown, to: unknown): Amount | 'overflow' | undefined {
  if (!isAmount(to)) return undefined;
  if (same(current, from)) return to;
  const base = from === null ? 0n : from;
  if (!isAmount(current) || !isAmount(base)) return undefined;
  if (typeof current === 'bigint' && typeof base === 'bigint' && typeof to === 'bigint') {
    const sum = current + to - base;
    return sum === BigInt.asIntN(64, sum) ? sum : 'overflow';
  }
  return Number(current) + (Number(to) - Number(base));
}

/** A sum of changes, as JSON can hold it: a REAL as a number, an INTEGER as text. */
export type Total = string | number;

export function amountOf(total: Total | undefined): Amount {
  return typeof total === 'number' ? total : BigInt(total ?? 0);
}

/** `total`, after one more write. */
export function addToTotal(total: Total | undefined, from: unknown, to: unknown): Total | undefined {
  const sum = addChange(amountOf(total), from, to);
  if (sum === undefined || sum === 'overflow') return total;
  return typeof sum === 'bigint' ? `${sum}` : sum;
}
