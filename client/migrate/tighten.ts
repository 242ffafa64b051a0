import { Rows } from '../apply/rows.ts';
import { ViewReader, viewOf } from '../reconcile/diff.ts';
import type { Schema } from '../schema/schema.ts';
import { isLoose, rowName, type Table } from '../schema/table.ts';
import type { Connection } from '../sqlite/connection.ts';
import { resultCode } from '../sqlite/failure.ts';
import { quote } from '../sqlite/sql.ts';
import type { Row } from '../sqlite/value.ts';

function fits(write: () => void): boolean {
  try {
    write();
    return true;
  } catch (error) {
    if (resultCode(error) !== 'CONSTRAINT' && resultCode(error) !== 'MISMATCH') throw error;
    return false;
  }
}

export function remove(rows: Rows, table: Table, row: Row): void {
  if (isLoose(table, row)) rows.deleteLoose(rows.findLoose(row) ?? null);
  else rows.delete(row);
}

/**
 * Copies rows into the tables of `schema`, and returns those that break a constraint. The rows that the migration's author
 * had seen come first, so that of two rows that collide, the `unseen` one gives way on every replica.
 */
export function fill(
  db: Connection,
  schema: Schema,
  sourceOf: (table: Table) => Table,
  unseen: Set<string>,
): [Table, Row][] {
  const misfits: [Table, Row][] = [];
  const inOrder = (table: Table, rows: Iterable<Row>) =>
    Array.from(rows, (row) => ({ row, name: rowName(table, row) })).sort(
      (a, b) => Number(unseen.has(a.name)) - Number(unseen.has(b.name)) || (a.name < b.name ? -1 : 1),
    );
  for (const table of schema.tables) {
    const columns = table.columns.map(({ name }) => quote(name));
    const source = sourceOf(table);
    const copy = `INSERT OR ABORT INTO main.${quote(table.name)}(${columns}) SELECT ${columns} FROM main.${source.name}`;
    if (fits(() => db.exec(copy))) continue;
    // Only the unseen rows are taken one by one, unless the others do not fit either.
    const reader = new ViewReader(db, table, viewOf('main', source));
    const late = reader
      .rows()
      .filter((row) => unseen.has(rowName(table, row)))
      .toArray();
    for (const row of late) remove(new Rows(db, source), source, row);
    const rows = new Rows(db, table);
    for (const { row } of inOrder(table, fits(() => db.exec(copy)) ? late : [...reader.rows(), ...late]))
      if (!fits(() => rows.insert(row))) misfits.push([table, row]);
  }

  // A row that dangled before the migration stays as it was. One that the merge has left dangling goes.
  for (let count = -1; count < misfits.length; ) {
    count = misfits.length;
    for (const { child, childColumns, parent, parentColumns, collations } of schema.tables.flatMap(({ references }) =>
      references.filter(({ enforced }) => enforced),
    )) {
      const values = childColumns.map((column) => `a.${quote(child.columns[column].name)}`);
      const matches = parentColumns.map(
        (column, i) => `p.${quote(parent.columns[column].name)} = +${values[i]} COLLATE ${quote(collations[i])}`,
      );
      const dangles = `${values.map((value) => `${value} NOT NULL`).join(' AND ')} AND NOT EXISTS (SELECT 1 FROM main.${quote(parent.name)} AS p WHERE ${matches.join(' AND ')})`;
      const rows = new Rows(db, child);
      const lostParent = misfits.some(([table]) => table === parent);
      for (const { row, name } of inOrder(child, new ViewReader(db, child, viewOf('main', child)).rows(dangles))) {
        const key: Row = parent.columns.map((_, column) => row[childColumns[parentColumns.indexOf(column)]] ?? null);
        if (!lostParent && !unseen.has(name) && !unseen.has(rowName(parent, key))) continue;
        remove(rows, child, row);
        misfits.push([child, row]);
      }
    }
  }
  return misfits;
}
