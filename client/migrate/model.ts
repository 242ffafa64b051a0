import { createMissing } from '../checkpoint/restore.ts';
import type { Definition } from '../schema/definition.ts';
import { readSchema, type Schema } from '../schema/schema.ts';
import type { Connection } from '../sqlite/connection.ts';

/** The tables of a definition that no file at hand has. */
export function modelOf(connect: (path: string) => Connection, { objects, settings, members }: Definition): Schema {
  const db = connect(':memory:');
  try {
    createMissing(db, objects);
    return readSchema(db, settings, members);
  } finally {
    db.close();
  }
}
