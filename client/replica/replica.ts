import { TidemarkError } from '../../protocol/errors.ts';
import { Pendings } from '../apply/pending.ts';
import { Rebase } from '../apply/rebase.ts';
import { Writer } from '../apply/writer.ts';
import { LogReader } from '../capture/reader.ts';
import { captureTriggers } from '../capture/triggers.ts';
import { isOurs, listObjects } from '../schema/objects.ts';
import { readSchema, type Schema } from '../schema/schema.ts';
import { differences, shapeOf } from '../schema/shape.ts';
import type { OffsetRecord } from '../seal/clock.ts';
import { Outbox, type Packer } from '../seal/outbox.ts';
import { type Sealable, type SealContext, seal } from '../seal/sealer.ts';
import type { Connection } from '../sqlite/connection.ts';
import { type Enrolled, noteChanged, readEnrolled, readState, type State, writeState } from './state.ts';

export interface ReplicaOptions {
  packer: Packer;
  now(): number;
  /** The newest record of the relay's time that this process has taken. */
  offset(): OffsetRecord | null;
}

/** What follows from the schema. */
interface Layout {
  schema: Schema;
  writer: Writer;
  version: number;
}

/** What follows from the outbox and the log. */
interface Unsent {
  outbox: Outbox;
  pendings: Pendings;
  reader: LogReader;
  revision: number;
}

/** One engine transaction. Rows, cursor, floors and clock commit together. */
export class Session implements SealContext {
  readonly db: Connection;
  readonly state: State;
  readonly schema: Schema;
  readonly writer: Writer;
  readonly outbox: Outbox;
  readonly pendings: Pendings;
  readonly rebase: Rebase;
  readonly nowMs: number;
  readonly #reader: LogReader;

  constructor(
    db: Connection,
    state: State,
    { schema, writer }: Layout,
    { outbox, pendings, reader }: Unsent,
    nowMs: number,
  ) {
    this.db = db;
    this.state = state;
    this.schema = schema;
    this.writer = writer;
    this.outbox = outbox;
    this.pendings = pendings;
    this.#reader = reader;
    this.nowMs = nowMs;
    this.rebase = new Rebase(db, writer, pendings, state.replica, nowMs);
  }

  /** Seals one segment's worth of the log. True if that was all of it. */
  sealSome(): boolean {
    const { commits, drained } = this.#reader.take();
    this.seal(commits);
    return drained;
  }

  seal(commits: Sealable[]): void {
    seal(commits, this);
  }
}

/** A replica's file, as the engine's connection sees it. Everything here is synchronous, and fails if the file is locked. */
export class Replica {
  readonly db: Connection;
  readonly #options: ReplicaOptions;
  #schema: { schema: Schema; version: number } | undefined;
  #layout: Layout | undefined;
  #unsent: Unsent | undefined;

  constructor(db: Connection, options: ReplicaOptions) {
    this.db = db;
    this.#options = options;
  }

  /** The schema as it is now, whether or not it is still the store's. */
  get schema(): Schema {
    const version = this.#version();
    if (this.#schema?.version !== version) {
      const { settings, members } = (readEnrolled(this.db) as Enrolled).definition;
      this.#schema = { schema: readSchema(this.db, settings, members), version };
    }
    return this.#schema.schema;
  }

  /** Runs `work` under the write lock. */
  write<T>(work: (session: Session) => T): T {
    const { db } = this;
    let begun = false;
    try {
      return db.transaction('BEGIN IMMEDIATE', () => {
        begun = true;
        const state = readState(db);
        const offset = this.#options.offset();
        if (offset) Object.assign(state, { offsetMs: offset.offsetMs, offsetAtMs: offset.atMs });
        const layout = this.#currentLayout();
        const unsent = this.#currentUnsent(layout, state.revision);
        const session = new Session(db, state, layout, unsent, this.#options.now());
        const result = work(session);
        session.rebase.finish(state.seq < state.head);

        unsent.revision = ++state.revision;
        for (const table of layout.writer.written) noteChanged(db, table.name, state.revision);
        layout.writer.written.clear();
        layout.writer.triggers.restore();
        layout.version = this.#version();
        this.#schema = layout;
        writeState(db, state);
        return result;
      });
    } catch (error) {
      // The rollback took the TEMP triggers and the outbox back to where the caches no longer are.
      if (begun) this.#schema = this.#layout = this.#unsent = undefined;
      throw error;
    }
  }

  #version(): number {
    return (this.db.get('PRAGMA schema_version') as { schema_version: number }).schema_version;
  }

  #currentLayout(): Layout {
    const version = this.#version();
    if (this.#layout?.version === version) return this.#layout;
    const { schema } = this;
    const { objects, members } = (readEnrolled(this.db) as Enrolled).definition;
    const faults = differences(shapeOf(schema.objects, members), shapeOf(objects, members));
    const installed = new Set(
      listObjects(this.db)
        .filter(isOurs)
        .map(({ name }) => name),
    );
    for (const table of schema.tables) {
      if (
        captureTriggers(table)
          .keys()
          .some((name) => !installed.has(name))
      )
        faults.push(`${table.name} has lost its capture triggers`);
    }
    if (faults.length > 0)
      throw new TidemarkError('schema-changed', `The schema is no longer the store's: ${faults.join('; ')}.`);
    this.#unsent = undefined;
    this.#layout = { schema, writer: new Writer(this.db, schema), version };
    return this.#layout;
  }

  #currentUnsent({ schema, writer }: Layout, revision: number): Unsent {
    if (this.#unsent?.revision === revision) return this.#unsent;
    const outbox = new Outbox(this.db, schema, this.#options.packer);
    const reader = new LogReader(this.db, schema.tables, (table, row) => writer.rows(table).read(row) !== undefined);
    this.#unsent = { outbox, pendings: new Pendings(this.db, schema, outbox), reader, revision };
    return this.#unsent;
  }
}
