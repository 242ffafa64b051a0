import { TidemarkError } from '../../protocol/errors.ts';
import { Writer } from '../apply/writer.ts';
import { effectOf } from '../capture/net.ts';
import { createBookkeeping, streamTablesIn } from '../replica/install.ts';
import { writeJournal } from '../schema/journal.ts';
import { listObjects, type SchemaObject } from '../schema/objects.ts';
import { requireWritable } from '../schema/probe.ts';
import { readSchema, type Schema } from '../schema/schema.ts';
import { isAutoincrement, type Table } from '../schema/table.ts';
import type { Connection } from '../sqlite/connection.ts';
import { literal, quote } from '../sqlite/sql.ts';
import { foldCase, type Value } from '../sqlite/value.ts';
import { type About, columnList, openScratch, requireCheckpointFormat } from './file.ts';

/** A downloaded checkpoint, on its way into a file that is not yet a replica. */
export class Restorer {
  readonly about: About;
  readonly #db: Connection;
  readonly #file: Connection;
  /** SQLite attaches only a file with the same text encoding. Otherwise the rows are copied one by one. */
  readonly #attached: boolean;

  /** Runs `work` in a write transaction on `db`. */
  static into(db: Connection, path: string, work: (restorer: Restorer) => void): void {
    const restorer = new Restorer(db, path);
    try {
      db.transaction('BEGIN IMMEDIATE', () => work(restorer));
    } finally {
      restorer.#file.close();
      if (restorer.#attached) db.exec('DETACH _tidemark_checkpoint');
    }
  }

  private constructor(db: Connection, path: string) {
    this.#db = db;
    this.#file = openScratch(db, path);
    try {
      const { format, json } = this.#file.get('SELECT * FROM about') as { format: number; json: string };
      requireCheckpointFormat(format);
      this.about = JSON.parse(json);
      const encoding = this.#file.pragma<string>('encoding');
      // This has no effect on a file that already has tables.
      db.exec(`PRAGMA encoding = '${encoding}'`);
      this.#attached = db.pragma<string>('encoding') === encoding;
      if (this.#attached) db.run('ATTACH ? AS _tidemark_checkpoint', [path]);
    } catch (error) {
      this.#file.close();
      throw error;
    }
  }

  /** Creates what is missing of the schema, and fills it. Call it inside a transaction; capture is not yet on. */
  restore(): Schema {
    const db = this.#db;
    const { definition } = this.about;
    createMissing(db, definition.objects);
    writeJournal(db, definition.journal);
    const schema = readSchema(db, definition.settings, definition.members);
    requireWritable(db, schema);
    createBookkeeping(db, schema);
    for (const name of streamTablesIn(this.#file)) this.#copy('*', name, name);

    // Rows go through a table's triggers only if these keep something up to date, such as a full-text index.
    const kept = new Set(schema.triggers.filter((trigger) => trigger.keeps).map((trigger) => trigger.on));
    const attached = Map.groupBy(
      listObjects(db).filter(({ type }) => type !== 'table'),
      (object) => foldCase(object.table),
    );
    db.exec('PRAGMA ignore_check_constraints = ON');
    try {
      for (const table of schema.tables.filter((table) => !kept.has(table))) {
        const objects = attached.get(foldCase(table.name)) ?? [];
        for (const { type, name } of objects) db.exec(`DROP ${type} main.${quote(name)}`);
        this.#copy(columnList(table), `t${table.id}`, `${quote(table.name)}(${columnList(table)})`);
        for (const { sql } of objects) db.exec(sql);
      }
      const writer = new Writer(db, schema);
      for (const table of schema.tables.filter((table) => kept.has(table))) this.#write(writer, table);
      writer.triggers.restore();
    } finally {
      db.exec('PRAGMA ignore_check_constraints = OFF');
    }
    raiseSequences(db, schema);
    return schema;
  }

  #rows(columns: string, source: string): Iterable<Value[]> {
    const sql = `SELECT ${columns} FROM ${source}`;
    return this.#file.rows(sql, [], (_, i) => [`${sql} LIMIT 1 OFFSET ?`, [BigInt(i)]]);
  }

  #copy(columns: string, source: string, target: string): void {
    if (this.#attached)
      this.#db.exec(`INSERT INTO main.${target} SELECT ${columns} FROM _tidemark_checkpoint.${source}`);
    else
      for (const row of this.#rows(columns, source))
        this.#db.run(`INSERT INTO main.${target} VALUES (${row.map(() => '?')})`, row);
  }

  #write(writer: Writer, table: Table): void {
    for (const row of this.#rows(columnList(table), `t${table.id}`)) {
      const refusal = writer.write([effectOf(table, null, row)]);
      if (refusal) throw new TidemarkError('bad-checkpoint', `A row of the checkpoint does not fit. ${refusal.reason}`);
    }
  }
}

export function createMissing(db: Connection, objects: SchemaObject[]): void {
  for (const { type, name, sql } of objects) {
    const exists = db.get('SELECT 1 FROM main.sqlite_master WHERE type = ? AND name = ? COLLATE NOCASE', [type, name]);
    // A prepared statement is one statement, so nothing can ride behind it.
    if (!exists && /^CREATE /i.test(sql)) db.driver.prepare(sql).run();
  }
}

/** AUTOINCREMENT promises never to use a number again, even that of a row that is gone. */
export function raiseSequences(db: Connection, schema: Schema): void {
  for (const { id, name } of schema.tables.filter(isAutoincrement)) {
    const used = `SELECT seq FROM main.sqlite_sequence WHERE name = ${literal(name)}`;
    const top = `SELECT ${literal(name)}, number FROM main._tidemark_top WHERE tableId = ${id} AND number > coalesce((${used}), 0)`;
    db.exec(
      `DELETE FROM main.sqlite_sequence WHERE name = ${literal(name)} AND EXISTS (${top}); INSERT INTO main.sqlite_sequence ${top}`,
    );
  }
}
