import type { Connection } from '../sqlite/connection.ts';

export const PREFIX = '_tidemark_';

/** A row of sqlite_schema. */
export interface SchemaObject {
  type: 'table' | 'index' | 'view' | 'trigger';
  name: string;
  table: string;
  sql: string;
}

/** Everything that was created by a statement, Tidemark's own objects included, oldest first. */
export function listObjects(db: Connection): SchemaObject[] {
  return db.all<SchemaObject>(
    `SELECT type, name, tbl_name AS "table", sql FROM main.sqlite_master
     WHERE sql IS NOT NULL AND name NOT LIKE 'sqlite\\_%' ESCAPE '\\' ORDER BY rowid`,
  );
}

export function isOurs({ name }: { name: string }): boolean {
  return name.startsWith(PREFIX);
}
