import type { Cursor } from '../../protocol/cursor.ts';
import { seedTops } from '../apply/history.ts';
import { STREAM_TABLES, streamTablesIn } from '../replica/install.ts';
import { FORMAT, type State } from '../replica/state.ts';
import type { Definition } from '../schema/definition.ts';
import type { Schema } from '../schema/schema.ts';
import type { Connection } from '../sqlite/connection.ts';
import { quote } from '../sqlite/sql.ts';
import { type About, columnList, openScratch } from './file.ts';

/** The store's first checkpoint, from what is committed in a file that is not yet a replica. */
export function cutFirstCheckpoint(db: Connection, schema: Schema, path: string, definition: Definition): void {
  cut(db, schema, path, (file) => {
    seedTops(file, schema, 'source');
    return { definition, clock: 0 };
  });
}

/**
 * Writes a replica's committed state to a new checkpoint file, and returns its cursor. It takes no write lock. Undefined
 * if the replica holds unsent writes, or lacks some of the store's schema: its rows are then not the stream's.
 */
export function cutCheckpoint(db: Connection, schema: Schema, path: string): Cursor | undefined {
  let cursor: Cursor | undefined;
  cut(db, schema, path, (file) => {
    const state = file.get('SELECT * FROM source._tidemark_state') as State;
    const unsent = file.get(
      'SELECT 1 FROM source._tidemark_outbox UNION ALL SELECT 1 FROM source._tidemark_log WHERE kind',
    );
    if (unsent || state.schema !== 'current' || state.partialSeq > 0 || state.migrating) return undefined;
    for (const name of streamTablesIn(file, 'source'))
      file.exec(`INSERT INTO main.${name} SELECT * FROM source.${name}`);
    const { store } = file.get('SELECT store FROM source._tidemark_store') as { store: string };
    cursor = { seq: state.seq, hash: state.hash };
    return { definition: JSON.parse(store), clock: state.sequencedClock };
  });
  return cursor;
}

/** `begin` fills the bookkeeping, in the one read transaction that the rows are then copied in. */
function cut(db: Connection, schema: Schema, path: string, begin: (file: Connection) => About | undefined): void {
  const file = openScratch(db, path);
  try {
    file.exec(`PRAGMA encoding = '${db.pragma('encoding')}'; CREATE TABLE about(format INT, json TEXT)`);
    file.run('ATTACH ? AS source', [db.path]);
    file.transaction('BEGIN', () => {
      for (const [name, columns] of Object.entries(STREAM_TABLES)) file.exec(`CREATE TABLE main.${name}${columns}`);
      const about = begin(file);
      if (!about) return;
      file.run('INSERT INTO main.about VALUES (?, ?)', [FORMAT, JSON.stringify(about)]);
      for (const table of schema.tables) {
        file.exec(`CREATE TABLE main.t${table.id}(${columnList(table)});
          INSERT INTO main.t${table.id} SELECT ${columnList(table)} FROM source.${quote(table.name)} NOT INDEXED`);
      }
    });
  } finally {
    file.close();
  }
}
