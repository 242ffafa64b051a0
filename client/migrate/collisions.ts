import { isLoose, type Table } from '../schema/table.ts';
import { hasPlace } from '../seal/place.ts';
import type { Cells, Change, Transaction } from '../seal/transaction.ts';
import { looksDrawn } from './drawn-keys.ts';

/**
 * A table of this file into which a migration inserts a fixed key or a unique value. If the file took that row before it
 * had migrated, its own tool would fail on the same insert, at every start.
 */
export function findCollidingSeed(parts: Iterable<Transaction>): Table | undefined {
  for (const { changes } of parts) {
    const seed = changes.find((change) => !change.before && hasPlace(change) && collides(change));
    if (seed) return seed.table;
  }
  return undefined;
}

function collides({ table, after, assigned }: Change): boolean {
  const cells = after as Cells;
  const isFresh = assigned || isLoose(table, cells) || table.key.some((column) => looksDrawn(cells[column]));
  return (
    !isFresh ||
    table.uniques.some(({ primary, terms }) => !primary && terms.every(({ column }) => cells[column] !== null))
  );
}
