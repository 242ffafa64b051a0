import { exactText, type Row, same } from '../sqlite/value.ts';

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

/**
 * Pairs rows whose order says nothing, by their positions: the equal ones, then the most alike, then what is left. A value
 * that is `undefined` in one of `olds` is like no other.
 */
export function pairUp(olds: Row[], news: Row[]): Map<number, number> {
  const pairs = new Map<number, number>();
  const free = new Set(olds.keys());
  const join = (i: number, old: number | undefined) => {
    if (old !== undefined && !pairs.has(i) && free.delete(old)) pairs.set(i, old);
  };
  const equals = Map.groupBy(free, (old) => exactText(olds[old]));
  for (const [i, row] of news.entries()) join(i, equals.get(exactText(row))?.pop());

  const clues = (row: Row) => row.map((value, column) => `${column}${exactText([value]).toLowerCase()}`);
  const byClue = Map.groupBy(
    free.values().flatMap((old) => clues(olds[old]).map((clue) => ({ clue, old }))),
    ({ clue }) => clue,
  );
  const few = free.size <= CANDIDATES ? [...free] : undefined;
  const sharers = (row: Row) =>
    clues(row).flatMap((clue) => {
      const some = byClue.get(clue) ?? [];
      return some.length <= CANDIDATES ? some.map(({ old }) => old) : [];
    });
  const scored = news.flatMap((row, i) =>
    pairs.has(i) ? [] : (few ?? sharers(row)).map((old) => ({ i, old, score: resemblance(olds[old], row) })),
  );
  for (const { i, old } of scored.sort((a, b) => b.score - a.score)) join(i, old);

  const left = [...free];
  for (const i of news.keys()) if (!pairs.has(i)) join(i, left.pop());
  return pairs;
}

/** The position of the candidate that is most like `row`, and of several the first. */
export function mostAlike(row: Row, candidates: Row[]): number {
  const scores = candidates.map((candidate) => resemblance(candidate, row));
  return scores.indexOf(Math.max(...scores));
}
