/**
 * What becomes of values that were written under another layout and have no place in this file. If the store has a
 * place for them, this file is on an older schema and catches up when it migrates. If not, they are a conflict.
 */
import { TidemarkError } from '../../protocol/errors.ts';
import { openConflict } from '../conflicts/table.ts';
import type { Names } from '../schema/names.ts';
import { hasPlace } from '../seal/place.ts';
import { type Change, type Transaction, withoutBirths } from '../seal/transaction.ts';
import type { Connection } from '../sqlite/connection.ts';
import { foldCase } from '../sqlite/value.ts';
import type { History } from './history.ts';
import type { Loss } from './plan.ts';

export function strayLosses({ changes }: Transaction, origin: number, names: Names): Loss[] {
  return changes.flatMap((change, index): Loss[] => {
    const stray = hasPlace(change) ? change.stray : change;
    if (!stray || isUnmigrated(change, names)) return [];
    const { table, clock } = stray;
    const after =
      stray.after &&
      withoutBirths(stray.after).map((value, i) =>
        stray !== change && (value === null || names.storeHas(table.name, table.columns[i].name)) ? undefined : value,
      );
    if (after ? after.every((value) => value === undefined) : !names.storeHas(table.name)) return [];
    const before = stray.before && withoutBirths(stray.before);
    return [{ kind: 'no-place', index, loser: { origin, clock }, winnerOrigin: 0, table, before, after, kept: null }];
  });
}

function isUnmigrated(change: Change, names: Names): boolean {
  return (
    !hasPlace(change) && names.storeHas(change.table.name) && !names.schema.byName.has(foldCase(change.table.name))
  );
}

/** The mark of a transaction whose verdict only replicas on the newer schema know. */
function opaqueMark(replica: string, localSeq: number): string {
  return `o${replica}:${localSeq}`;
}

/**
 * For a file on an older schema: finds the transactions whose verdict can depend on tables that it lacks. If one of
 * them also writes a table that it has, it cannot go on. `calm` is as for the first of them.
 */
export function findOpaque(
  db: Connection,
  history: History,
  names: Names,
  replica: string,
  transactions: Iterable<Transaction>,
  calm: boolean,
): string[] {
  const opaque = new Set<string>();
  const isOpaque = (mark: string) => opaque.has(mark) || history.get(mark) !== undefined;
  for (const { localSeq, changes, follows, settles, aside } of transactions) {
    const mayBeRefused = (change: Change) =>
      isUnmigrated(change, names) &&
      (names.canRefuse(change.table.name) ||
        (!change.before && !change.assigned && typeof change.after?.[change.table.key[0]] === 'bigint'));
    const unknown =
      (settles !== null && !openConflict(db, settles)) ||
      (!calm &&
        aside === undefined &&
        (changes.some(mayBeRefused) || follows.some((other) => isOpaque(opaqueMark(replica, other)))));
    if (!unknown) continue;
    if (changes.some(hasPlace)) {
      throw new TidemarkError(
        'schema-ahead',
        'The outcome of a transaction depends on a table that this file has not yet migrated to.',
      );
    }
    opaque.add(opaqueMark(replica, localSeq));
  }
  return [...opaque];
}
