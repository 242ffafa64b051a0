import { type Row, same } from '../sqlite/value.ts';

/** How many rows are held against one, in a search for the most alike. */
export const CANDIDATES = 64;

/** How much speaks for one row being made of the other: values that are equal, or texts of which one holds the other. */
export function resemblance(a: Row, b: Row): number {
  return a.reduce<number>((sum, value, i) => {
    const other = b[i] ?? null;
    if ((value ?? null) === null || other === null) return sum;
    if (same(value, other)) return sum + 2;
    if (typeof value === 'object' || typeof other === 'object') return sum;
    const [x, y] = [value, other].map((one) => `${one}`.toLowerCase());
    return sum + Number(x.includes(y) || y.includes(x));
  }, 0);
}

/** The position of the candidate that is most like `row`, and of several the first. */
export function mostAlike(row: Row, candidates: Row[]): number {
  const scores = candidates.map((candidate) => resemblance(candidate, row));
  return scores.indexOf(Math.max(...scores));
}
