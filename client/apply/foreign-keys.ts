import { changes, type Effect } from '../capture/net.ts';
import { isLoose, isNumbered, type Reference } from '../schema/table.ts';
import type { Row } from '../sqlite/value.ts';
import { childMark } from './footprint.ts';
import { Refusal } from './refusal.ts';
import type { Writer } from './writer.ts';

/**
 * Checks the foreign keys around effects that have just been written. The engine's connection has foreign keys off, so
 * nothing cascades: the author's own cascades are among the effects, and a child that it never saw stops the delete.
 * `isNew` says whether a mark was touched by a write that the author had not seen.
 */
export function checkForeignKeys(writer: Writer, effects: Effect[], isNew: (mark: string) => boolean): Refusal | null {
  for (const effect of effects) {
    const { table, before, after } = effect;
    const changedKey = (row: Row | null, columns: number[]) => {
      const values =
        row && columns.some((column) => changes(effect, column)) ? columns.map((column) => row[column] ?? null) : null;
      return values?.includes(null) ? null : values;
    };
    for (const reference of table.references) {
      const values = reference.enforced && changedKey(after, reference.childColumns);
      if (values && !hasParent(writer, reference, values)) return missingParent(reference);
    }
    for (const reference of table.referencedBy) {
      const values = reference.enforced && changedKey(before, reference.parentColumns);
      if (!values) continue;
      // A deleted row's number can go to a new row in the same transaction. Unseen children meant the old one.
      const asChild = markOfChildren(reference, before as Row);
      const replaced =
        !after && isNumbered(table) && reference.parentColumns[0] === table.key[0] && isNew(asChild ?? '');
      if (!replaced && hasParent(writer, reference, values)) continue;
      if (writer.rows(reference.child).has(reference.childColumns, reference.collations, values)) {
        return new Refusal(
          `A row of ${reference.child.name} still refers to the row of ${table.name} that it removes.`,
        );
      }
    }
  }
  return null;
}

/** The mark of the rows that refer to `parent`. */
export function markOfChildren(reference: Reference, parent: Row): string | null {
  return childMark({ ...reference, childColumns: reference.parentColumns }, parent);
}

function hasParent(writer: Writer, { parent, parentColumns, collations }: Reference, values: Row): boolean {
  return writer.rows(parent).has(parentColumns, collations, values);
}

/**
 * As {@link checkForeignKeys}, where no history says what the author had seen. A child that the effects did not write is
 * then taken for one of the deleted row, not of the new row that has its number.
 */
export function checkWithoutHistory(writer: Writer, effects: Effect[]): Refusal | null {
  const removed = effects.filter(({ table, after }) => !after && isNumbered(table) && table.referencedBy.length > 0);
  const written = new Map<string | null, number>();
  for (const { table, after } of removed.length > 0 ? effects : []) {
    for (const mark of after ? table.references.map((reference) => childMark(reference, after)) : [])
      written.set(mark, (written.get(mark) ?? 0) + 1);
  }
  const held = new Map<string | null, number>();
  for (const { table, before } of removed) {
    for (const reference of table.referencedBy) {
      const { child, childColumns, parentColumns, collations } = reference;
      const mark = markOfChildren(reference, before as Row);
      const values = parentColumns.map((column) => before?.[column] ?? null);
      if (parentColumns[0] !== table.key[0] || !hasParent(writer, reference, values)) continue;
      held.set(mark, (held.get(mark) ?? 0) + writer.rows(child).count(childColumns, collations, values));
    }
  }
  return checkForeignKeys(writer, effects, (mark) => (held.get(mark) ?? 0) > (written.get(mark) ?? 0));
}

export function missingParent({ child, parent }: Reference): Refusal {
  return new Refusal(`A row of ${child.name} would refer to a row of ${parent.name} that is gone.`);
}

/** As much of an effect as {@link checkForeignKeys} reads, if anything. */
export function keysOnly({ table, name, before, after }: Effect): Effect[] {
  const watched = (row: Row | null) =>
    row && !isLoose(table, row) ? row.map((value, i) => (table.columns[i].watched ? value : undefined)) : row;
  const isKeyed = table.columns.some(({ watched }, i) => watched && changes({ before, after }, i));
  return isKeyed && table.references.length + table.referencedBy.length > 0
    ? [{ table, name, before: watched(before), after: watched(after) }]
    : [];
}
