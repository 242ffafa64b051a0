import { TidemarkError } from '../../protocol/errors.ts';
import { Writer } from '../apply/writer.ts';
import { effectOf } from '../capture/net.ts';
import { createBookkeeping, STREAM_TABLES } from '../replica/install.ts';
import { type Definition, requireFormat } from '../replica/state.ts';
import { listObjects } from '../schema/objects.ts';
import { requireWritable } from '../schema/probe.ts';
import { readSchema, type Schema } from '../schema/schema.ts';
import { differences, shapeOf } from '../schema/shape.ts';
import type { Table } from '../schema/table.ts';
import type { Connection } from '../sqlite/connection.ts';
import { literal, quote } from '../sqlite/sql.ts';
import { foldCase, type Value } from '../sqlite/value.ts';
import { type About, columnList, openScratch, pragmaOf } from './file.ts';

/** A downloaded checkpoint, on its way into a file that is not yet a replica. */
export class Restorer {
  readonly about: About;
  readonly #db: Connection;
  readonly #file: Connection;
  /** SQLite attaches only a file with the same text encoding. Otherwise the rows are copied one by one. */
  readonly #attached: boolean;

  /** Call it outside a transaction. */
  constructor(db: Connection, path: string) {
    this.#db = db;
    this.#file = openScratch(db, path);
    try {
      const { format, json } = this.#file.get('SELECT * FROM about') as { format: number; json: string };
      requireFormat(format, 'The checkpoint');
      this.about = JSON.parse(json);
      const encoding = pragmaOf(this.#file, 'encoding');
      // This has no effect on a file that already has tables.
      db.exec(`PRAGMA encoding = '${encoding}'`);
      this.#attached = pragmaOf(db, 'encoding') === encoding;
      if (this.#attached) db.run('ATTACH ? AS _tidemark_checkpoint', [path]);
    } catch (error) {
      this.#file.close();
      throw error;
    }
  }

  /** Creates what is missing of the schema, and fills it. Call it inside a transaction; capture is not yet on. */
  restore(): Schema {
    const db = this.#db;
    const { definition, userVersion, applicationId } = this.about;
    createMissing(db, definition);
    const schema = readSchema(db, definition.settings, definition.members);
    for (const { name } of schema.tables) {
      if (db.get(`SELECT 1 FROM main.${quote(name)} LIMIT 1`))
        throw new TidemarkError('not-empty', `The table ${name} already has rows.`);
    }
    requireWritable(db, schema);
    createBookkeeping(db, schema);
    for (const name of Object.keys(STREAM_TABLES)) this.#copy(name, name);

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
        this.#copy(`t${table.id}`, `${quote(table.name)}(${columnList(table)})`);
        for (const { sql } of objects) db.exec(sql);
      }
      const writer = new Writer(db, schema);
      for (const table of schema.tables.filter((table) => kept.has(table))) this.#write(writer, table);
      writer.triggers.restore();
    } finally {
      db.exec('PRAGMA ignore_check_constraints = OFF');
    }
    raiseSequences(db, schema);
    if (userVersion) db.exec(`PRAGMA main.user_version = ${Number(userVersion)}`);
    if (applicationId) db.exec(`PRAGMA main.application_id = ${Number(applicationId)}`);
    return schema;
  }

  close(): void {
    this.#file.close();
    if (this.#attached) this.#db.exec('DETACH _tidemark_checkpoint');
  }

  #rows(source: string): Iterable<Value[]> {
    const sql = `SELECT * FROM ${source}`;
    return this.#file.rows(sql, [], (_, i) => [`${sql} LIMIT 1 OFFSET ?`, [BigInt(i)]]);
  }

  #copy(source: string, target: string): void {
    if (this.#attached) this.#db.exec(`INSERT INTO main.${target} SELECT * FROM _tidemark_checkpoint.${source}`);
    else
      for (const row of this.#rows(source))
        this.#db.run(`INSERT INTO main.${target} VALUES (${row.map(() => '?')})`, row);
  }

  #write(writer: Writer, table: Table): void {
    for (const row of this.#rows(`t${table.id}`)) {
      const refusal = writer.write([effectOf(table, null, row)]);
      if (refusal) throw new TidemarkError('bad-checkpoint', `A row of the checkpoint does not fit. ${refusal.reason}`);
    }
  }
}

function createMissing(db: Connection, { objects, members }: Definition): void {
  for (const { type, name, sql } of objects) {
    const exists = db.get('SELECT 1 FROM main.sqlite_master WHERE type = ? AND name = ? COLLATE NOCASE', [type, name]);
    // A prepared statement is one statement, so nothing can ride behind it.
    if (!exists && /^CREATE /i.test(sql)) db.driver.prepare(sql).run();
  }
  const faults = differences(shapeOf(listObjects(db), members), shapeOf(objects, members));
  if (faults.length > 0) {
    throw new TidemarkError('schema-changed', `The schema of ${db.path} is not the store's: ${faults.join('; ')}.`, {
      hint: 'Join into a new file, or bring this one to the same schema first.',
    });
  }
}

/** AUTOINCREMENT promises never to use a number again, even that of a row that is gone. */
function raiseSequences(db: Connection, schema: Schema): void {
  for (const { id, name } of schema.tables.filter(
    ({ sql, integerKey }) => integerKey && /\bAUTOINCREMENT\b/i.test(sql),
  )) {
    const top = `SELECT ${literal(name)}, number FROM main._tidemark_top WHERE tableId = ${id}`;
    db.exec(
      `DELETE FROM main.sqlite_sequence WHERE name = ${literal(name)} AND EXISTS (${top}); INSERT INTO main.sqlite_sequence ${top}`,
    );
  }
}
