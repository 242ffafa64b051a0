/**
 * A row without a key is named by its values, so filling its new column deletes it and inserts another. Taken apart, the
 * insert would bring back a row that another replica has deleted. So the two travel side by side, and count together.
 */
import type { Writer } from '../apply/writer.ts';
import type { Effect } from '../capture/net.ts';
import { isLoose, rowName, type Table } from '../schema/table.ts';
import { hasPlace } from '../seal/place.ts';
import type { Change } from '../seal/transaction.ts';
import { exactText, type Row } from '../sqlite/value.ts';

type IsOld = (table: Table, column: number) => boolean;

function oldValues(table: Table, row: Row, isOld: IsOld): string {
  return exactText(row.map((value, i) => (isOld(table, i) ? (value ?? null) : null)));
}

export function isLooseDelete({ table, before, after }: Pick<Change, 'table' | 'before' | 'after'>): boolean {
  return !!before && !after && isLoose(table, before);
}

/** Moves each such delete of one table to just before its insert. */
export function* inPairs(effects: Iterable<Effect>, isOld: IsOld): Generator<Effect> {
  const deletes = new Map<string, Effect[]>();
  for (const effect of effects) {
    const { table, before, after } = effect;
    if (isLoose(table, (before ?? after) as Row)) {
      const values = oldValues(table, (before ?? after) as Row, isOld);
      const held = deletes.get(values) ?? [];
      if (before) {
        held.push(effect);
        deletes.set(values, held);
        continue;
      }
      yield* held.splice(-1);
    }
    yield effect;
  }
  for (const held of deletes.values()) yield* held;
}

/** For both changes of each pair, whether the row is still there as the tool found it. */
export function findPairs(
  writer: Writer,
  changes: Change[],
  resolve: (change: Change) => Row,
  isOld: IsOld,
): Map<Change, boolean> {
  const pairs = changes.flatMap((first, i) => {
    const [{ table }, second] = [first, changes[i + 1]];
    if (!hasPlace(first) || !isLooseDelete(first) || second?.table !== table || second.before) return [];
    const [was, now] = [first, second].map((change) => oldValues(table, resolve(change), isOld));
    return was === now ? { table, first, second, name: rowName(table, resolve(first)) } : [];
  });
  const found = new Map<Change, boolean>();
  for (const [table, some] of Map.groupBy(pairs, (pair) => pair.table)) {
    const copies = writer.rows(table).findAllLoose(new Set(some.map(({ name }) => name)));
    for (const { first, second, name } of some) {
      const isThere = copies.get(name)?.pop() !== undefined;
      found.set(first, isThere).set(second, isThere);
    }
  }
  return found;
}
