import type { Connection } from '../sqlite/connection.ts';
import { quote } from '../sqlite/sql.ts';
import type { Schema } from './schema.ts';

/** Compiles a write of each kind to each table, so that a missing function or module shows now and not in a merge. */
export function requireWritable(db: Connection, { tables, objects }: Schema): void {
  // Without its module, the tables that a virtual table keeps for itself would pass for the application's, and sync.
  for (const { name, sql } of objects) {
    if (/^CREATE VIRTUAL/i.test(sql)) db.driver.prepare(`SELECT 1 FROM main.${quote(name)}`);
  }
  for (const { name, columns } of tables) {
    const target = `main.${quote(name)}`;
    const assignments = columns.map((column) => `${quote(column.name)} = NULL`).join(', ');
    for (const sql of [
      `INSERT INTO ${target} DEFAULT VALUES`,
      `UPDATE ${target} SET ${assignments}`,
      `DELETE FROM ${target}`,
    ]) {
      db.driver.prepare(sql);
    }
  }
}
