/**
 * A tool on its own connection cannot drop a column that a capture trigger names. Witnesses take the triggers' place: they
 * name no column, and only tell that a table was written, and whether through a handle of Tidemark's.
 */
import { kindFor, Logged } from '../capture/log.ts';
import { stopCapture } from '../replica/install.ts';
import { PREFIX } from '../schema/objects.ts';
import type { Table } from '../schema/table.ts';
import type { Connection } from '../sqlite/connection.ts';
import { quote } from '../sqlite/sql.ts';

export function postWitnesses(db: Connection, tables: Table[]): void {
  stopCapture(db);
  for (const table of tables) {
    for (const event of ['insert', 'update', 'delete']) {
      db.exec(`CREATE TRIGGER ${PREFIX}${table.id}_witness_${event} AFTER ${event} ON ${quote(table.name)} BEGIN
        INSERT INTO _tidemark_log(kind, day, stamp, chance) VALUES (${kindFor(table, Logged.cut)}, 0, 0, 0); END`);
    }
  }
}

/** Removes what the witnesses have logged. True if any of it came through a handle of Tidemark's. */
export function hearWitnesses(db: Connection): boolean {
  const testimony = `FROM _tidemark_log WHERE kind AND kind & 7 = ${Logged.cut}`;
  const framed = db.get(`SELECT 1 ${testimony} AND stamp < 0 LIMIT 1`) !== undefined;
  db.run(`DELETE ${testimony}`);
  return framed;
}
