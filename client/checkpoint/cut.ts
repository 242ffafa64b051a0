import { seedTops } from '../apply/history.ts';
import { STREAM_TABLES } from '../replica/install.ts';
import { FORMAT } from '../replica/state.ts';
import type { Schema } from '../schema/schema.ts';
import type { Connection } from '../sqlite/connection.ts';
import { quote } from '../sqlite/sql.ts';
import { type About, columnList, openScratch, pragmaOf } from './file.ts';

/**
 * Writes what is committed in `db` to a new checkpoint file. The caller makes sure that this is the stream's state, and
 * that nobody commits meanwhile. A file that is not yet a replica has no bookkeeping to copy.
 */
export function cutCheckpoint(
  db: Connection,
  schema: Schema,
  path: string,
  about: Pick<About, 'definition' | 'clock'>,
  first: boolean,
): void {
  const file = openScratch(db, path);
  try {
    file.exec(`PRAGMA encoding = '${pragmaOf(db, 'encoding')}'; CREATE TABLE about(format INT, json TEXT)`);
    const whole: About = {
      ...about,
      userVersion: pragmaOf(db, 'user_version'),
      applicationId: pragmaOf(db, 'application_id'),
    };
    file.run('INSERT INTO about VALUES (?, ?)', [FORMAT, JSON.stringify(whole)]);
    file.run('ATTACH ? AS source', [db.path]);
    file.transaction('BEGIN', () => {
      for (const [name, columns] of Object.entries(STREAM_TABLES)) {
        file.exec(`CREATE TABLE main.${name}${columns}`);
        if (!first) file.exec(`INSERT INTO main.${name} SELECT * FROM source.${name}`);
      }
      for (const table of schema.tables) {
        const source = `source.${quote(table.name)}`;
        file.exec(`CREATE TABLE main.t${table.id}(${table.columns.map((_, i) => `c${i}`).join(', ')});
          INSERT INTO main.t${table.id} SELECT ${columnList(table)} FROM ${source} NOT INDEXED`);
      }
      if (first) seedTops(file, schema, 'source');
    });
  } finally {
    file.close();
  }
}
