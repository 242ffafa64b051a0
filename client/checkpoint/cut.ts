/**
 * A checkpoint is copied from one read transaction, in slices. In WAL mode that snapshot holds up no writer, so the
 * application goes on running and writing however large the file is.
 */
import type { Cursor } from '../../protocol/cursor.ts';
import { seedTops } from '../apply/history.ts';
import { STREAM_TABLES, streamTablesIn } from '../replica/install.ts';
import type { State } from '../replica/state.ts';
import type { Definition } from '../schema/definition.ts';
import type { Schema } from '../schema/schema.ts';
import type { Connection } from '../sqlite/connection.ts';
import { quote } from '../sqlite/sql.ts';
import { type Abortable, pacer } from '../stream/index.ts';
import { type About, columnList, formatOf, openScratch } from './file.ts';

/** A slice grows or shrinks until it takes about this long. */
const SLICE_MS = 4;
const FIRST_SLICE_ROWS = 32;
const MAX_SLICE_ROWS = 4096;

/** What is committed in a database now, on its way into a new checkpoint file. */
export class Snapshot implements Disposable {
  readonly #file: Connection;

  constructor(db: Connection, path: string) {
    const file = openScratch(db, path);
    this.#file = file;
    try {
      file.exec(`PRAGMA encoding = '${db.pragma('encoding')}'; CREATE TABLE about(format INT, json TEXT)`);
      file.exec('PRAGMA temp_store = MEMORY; CREATE TEMP TABLE edge(key)');
      file.run('ATTACH ? AS source', [db.path]);
      file.exec('BEGIN; SELECT 1 FROM source.sqlite_master LIMIT 1');
      for (const [name, columns] of Object.entries(STREAM_TABLES)) file.exec(`CREATE TABLE main.${name}${columns}`);
    } catch (error) {
      file.close();
      throw error;
    }
  }

  /** The store's first checkpoint, from a file that was not yet a replica. */
  async cutFirst(schema: Schema, definition: Definition, { signal }: Abortable = {}): Promise<void> {
    seedTops(this.#file, schema, 'source');
    await this.#finish(schema, { definition, clock: 0 }, pacer(signal));
  }

  /**
   * Returns the checkpoint's cursor. Undefined if the replica holds unsent writes, or lacks some of the store's schema: its
   * rows are then not the stream's.
   */
  async cut(schema: Schema, { signal }: Abortable = {}): Promise<Cursor | undefined> {
    const file = this.#file;
    const state = file.get('SELECT * FROM source._tidemark_state') as State;
    const unsent = file.get(
      'SELECT 1 FROM source._tidemark_outbox UNION ALL SELECT 1 FROM source._tidemark_log WHERE kind',
    );
    if (unsent || state.schema !== 'current' || state.partialSeq > 0 || state.migrating) return undefined;
    const pace = pacer(signal);
    const held = streamTablesIn(file, 'source');
    for (const [name, columns] of Object.entries(STREAM_TABLES).filter(([name]) => held.includes(name))) {
      const order = columns.endsWith('WITHOUT ROWID') ? columns.slice(1, columns.indexOf(' ')) : 'rowid';
      await this.#copy('*', name, name, order, pace);
    }
    const { store } = file.get('SELECT store FROM source._tidemark_store') as { store: string };
    await this.#finish(schema, { definition: JSON.parse(store), clock: state.sequencedClock }, pace);
    return { seq: state.seq, hash: state.hash };
  }

  [Symbol.dispose](): void {
    this.#file.close();
  }

  async #finish(schema: Schema, about: About, pace: () => Promise<void>): Promise<void> {
    const file = this.#file;
    file.run('INSERT INTO main.about VALUES (?, ?)', [formatOf(file, about), JSON.stringify(about)]);
    for (const table of schema.tables) {
      const { id, name, rowid, columns, key, keyCollations } = table;
      const order = rowid ?? `${quote(columns[key[0]].name)} COLLATE ${quote(keyCollations[0])}`;
      file.exec(`CREATE TABLE main.t${id}(${columnList(table)})`);
      await this.#copy(columnList(table), quote(name), `t${id}`, order, pace);
    }
    file.exec('COMMIT');
  }

  /**
   * `order` is the first term of the order in which the source is stored. The keys at which slices end stay inside SQLite,
   * since no driver hands every UTF-16 text back unchanged.
   */
  async #copy(columns: string, source: string, target: string, order: string, pace: () => Promise<void>) {
    const file = this.#file;
    const edge = (back: number) => `(SELECT key FROM temp.edge ORDER BY rowid DESC LIMIT 1 OFFSET ${back})`;
    for (let rows = FIRST_SLICE_ROWS, first = true, more = true; more; first = false) {
      const startMs = performance.now();
      const from = (back: number) =>
        `FROM source.${source} NOT INDEXED WHERE ${first ? '1' : `${order} > ${edge(back)}`}`;
      const findEdge = `INSERT INTO temp.edge SELECT ${order} ${from(0)} ORDER BY ${order} LIMIT 1 OFFSET ?`;
      more = file.run(findEdge, [BigInt(rows)]) > 0;
      const slice = more ? `${from(1)} AND ${order} <= ${edge(0)}` : from(0);
      file.run(`INSERT INTO main.${target} SELECT ${columns} ${slice}`);
      file.run('DELETE FROM temp.edge WHERE rowid < (SELECT max(rowid) FROM temp.edge)');
      rows = performance.now() - startMs < SLICE_MS ? Math.min(rows * 2, MAX_SLICE_ROWS) : rows >> 1 || 1;
      await pace();
    }
  }
}

/** Writes a replica's committed state to a new checkpoint file. See {@link Snapshot.cut}. */
export async function cutCheckpoint(
  db: Connection,
  schema: Schema,
  path: string,
  options: Abortable = {},
): Promise<Cursor | undefined> {
  using snapshot = new Snapshot(db, path);
  return await snapshot.cut(schema, options);
}
