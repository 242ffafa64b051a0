import type { Rows } from '../apply/rows.ts';
import type { Session } from '../replica/session.ts';
import type { Definition } from '../schema/definition.ts';
import { generationOf } from '../schema/journal.ts';
import { isLoose, type Table } from '../schema/table.ts';
import { hasPlace } from '../seal/place.ts';
import { type Cells, type Change, withoutBirths } from '../seal/transaction.ts';
import type { Run } from './backfill.ts';
import { looksDrawn } from './drawn-keys.ts';
import { generationIn } from './record.ts';

/**
 * A table of this file into which a migration to `next` inserts a fixed key or a unique value. If the file took that row
 * before it had migrated, its own tool would fail on the same insert, at every start.
 */
export function findCollidingSeed({ db, definition, writer }: Session, next: Definition, run: Run): Table | undefined {
  // A tool that ran outside `migrate` and changed only data shows in the file's journal alone.
  if (Math.max(generationOf(definition.journal), generationIn(db)) >= generationOf(next.journal)) return undefined;
  for (const { changes } of run.parts()) {
    const seed = changes.find(
      (change) => !change.before && hasPlace(change) && collides(change) && !isHeld(writer.rows(change.table), change),
    );
    if (seed) return seed.table;
  }
  return undefined;
}

function hasFixedKey({ table, after, assigned }: Change): boolean {
  const cells = after as Cells;
  return !assigned && !isLoose(table, cells) && !table.key.some((column) => looksDrawn(cells[column]));
}

function collides(change: Change): boolean {
  const cells = change.after as Cells;
  return (
    hasFixedKey(change) ||
    change.table.uniques.some(({ primary, terms }) => !primary && terms.every(({ column }) => cells[column] !== null))
  );
}

/** A longer run repeats the seeds of the migrations that this file has run. Its tool is past those. */
function isHeld(rows: Rows, change: Change): boolean {
  const row = withoutBirths(change.after as Cells);
  if (!change.assigned && !isLoose(change.table, row) && rows.read(row)) return true;
  return change.table.uniques.some(({ primary, terms, where }) => {
    const [columns, collations] = [terms.map(({ column }) => column), terms.map(({ collation }) => collation)];
    const values = columns.map((column) => row[column]);
    return !primary && !where && !values.includes(undefined) && rows.has(columns, collations, values);
  });
}
