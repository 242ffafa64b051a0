import { TidemarkError } from '../../protocol/errors.ts';
import { Pendings } from '../apply/pending.ts';
import { Writer } from '../apply/writer.ts';
import { LogReader } from '../capture/reader.ts';
import { isMigrating } from '../migrate/lock.ts';
import { inOrderOf } from '../schema/column-order.ts';
import { Names } from '../schema/names.ts';
import { NEW_TABLE, readSchema, type Schema } from '../schema/schema.ts';
import { differences, shapeOf } from '../schema/shape.ts';
import type { OffsetRecord } from '../seal/clock.ts';
import { Outbox, type Packer } from '../seal/outbox.ts';
import type { Connection } from '../sqlite/connection.ts';
import { Busy } from '../sqlite/failure.ts';
import { uncaptured, upgradeBookkeeping } from './install.ts';
import { type Host, type Parts, Session } from './session.ts';
import { type Enrolled, enrolledOf, noteChanged, readState, type State, writeState } from './state.ts';

export interface ReplicaOptions {
  packer(): Packer;
  now(): number;
  newId(): string;
  /** The newest record of the relay's time that this process has taken. */
  offset(): OffsetRecord | null;
}

/** `open` begins a session, after `change` if there is one. */
export type Work<T> = (state: State, open: (change?: () => void) => Session) => T;

export interface TransactOptions {
  /** For the transactions of `migrate` itself, which do not wait for it. */
  migrating?: boolean;
  /** Runs first, on a file that may not be a replica yet. */
  prepare?: () => void;
  /** False if the commit need not wait for the disk, because it seals nothing and the relay could send all of it again. */
  flush?: boolean;
}

/** What follows from the schema, as of one value of SQLite's count of schema changes. */
interface Layout extends Pick<Parts, 'definition' | 'store' | 'names'> {
  version: number;
  /** How the schema has changed since capture was set up for it. */
  changes: string[];
  writer?: Writer;
}

/** A replica's file, as the engine's connection sees it. Everything here is synchronous, and fails if the file is locked. */
export class Replica {
  readonly db: Connection;
  readonly #options: ReplicaOptions;
  #layout: Layout | undefined;
  #parts: Parts | undefined;
  #revision = -1;

  constructor(db: Connection, options: ReplicaOptions) {
    this.db = db;
    this.#options = options;
  }

  /** The synced tables as they are now. */
  get schema(): Schema {
    return this.#currentLayout().names.schema;
  }

  /** How the schema has been changed behind the engine's back. */
  get schemaChanges(): string[] {
    return this.#currentLayout().changes;
  }

  /** Runs `work` under the write lock. */
  write<T>(work: (session: Session) => T): T {
    return this.transact((_, open) => work(open()));
  }

  /** As {@link write}, for work that has to mend the schema before a session can open on it. */
  transact<T>(work: Work<T>, { migrating = false, prepare, flush = true }: TransactOptions = {}): T {
    const { db } = this;
    let begun = false;
    if (!flush) db.exec('PRAGMA synchronous = NORMAL');
    try {
      return db.transaction('BEGIN IMMEDIATE', () => {
        begun = prepare !== undefined;
        prepare?.();
        const state = readState(db);
        if (state.migrating && !migrating) {
          // A migration's own writes are in the log until it ends.
          if (isMigrating(db)) throw new Busy('a migration is running');
          Object.assign(state, { migrating: 0, schema: 'interrupted' });
        }
        begun = true;
        const offset = this.#options.offset();
        if (offset) Object.assign(state, { offsetMs: offset.offsetMs, offsetAtMs: offset.atMs });
        if (state.revision !== this.#revision) this.#parts = undefined;
        state.revision++;

        let session: Session | undefined;
        const reopen = (change?: () => void) => {
          if (session) this.#finish(session);
          if (change) {
            change();
            this.#layout = this.#parts = undefined;
          }
          session = new Session(host, this.#currentParts());
          return session;
        };
        const host: Host = { db, state, nowMs: this.#options.now(), newId: this.#options.newId, reopen };
        const result = work(state, reopen);
        if (session) this.#finish(session);
        writeState(db, state);
        this.#revision = state.revision;
        return result;
      });
    } catch (error) {
      // The rollback took the TEMP triggers and the outbox back to where the caches no longer are.
      if (begun) this.#layout = this.#parts = undefined;
      throw error;
    } finally {
      if (!flush) db.exec('PRAGMA synchronous = FULL');
    }
  }

  #finish({ rebase, writer, state }: Session): void {
    rebase.finish(state.seq < state.head);
    for (const table of writer.written) noteChanged(this.db, table.name, state.revision);
    writer.written.clear();
    writer.hasty = false;
    writer.triggers.restore();
    if (this.#layout) this.#layout.version = this.db.pragma('schema_version');
  }

  #currentLayout(): Layout {
    const { db } = this;
    const version = db.pragma('schema_version');
    if (this.#layout?.version === version) return this.#layout;
    const enrolled = enrolledOf(db);
    const { definition, store } = enrolled;
    const schema = inOrderOf(readSchema(db, definition.settings, definition.members), store);
    this.#parts = undefined;
    this.#layout = {
      version,
      definition,
      store,
      names: new Names(schema, definition, store),
      changes: changesIn(db, schema, enrolled),
    };
    return this.#layout;
  }

  #currentParts(): Parts {
    const { db } = this;
    if (!this.#parts) upgradeBookkeeping(db);
    const layout = this.#currentLayout();
    if (this.#parts) return this.#parts;
    if (layout.changes.length > 0)
      throw new TidemarkError('schema-changed', `The schema has changed: ${layout.changes.join('; ')}.`);
    const { schema } = layout.names;
    layout.writer ??= new Writer(db, schema);
    const { writer } = layout;
    // Another process may have applied a migration, which changes the store's definition and not this file's schema.
    const { definition, store } = enrolledOf(db);
    const names = new Names(inOrderOf(schema, store), definition, store);
    const outbox = new Outbox(db, names, this.#options.packer);
    const reader = new LogReader(db, schema.byId, (table, row) => writer.rows(table).read(row) !== undefined);
    this.#parts = { definition, store, names, writer, outbox, pendings: new Pendings(db, names, outbox), reader };
    return this.#parts;
  }
}

export function changesIn(db: Connection, schema: Schema, { definition }: Enrolled): string[] {
  const changes = differences(shapeOf({ ...definition, objects: schema.objects }), shapeOf(definition));
  for (const { name } of uncaptured(db, schema)) changes.push(`${name} has lost its capture triggers`);
  for (const { name, reason } of schema.unsynced) if (reason === NEW_TABLE) changes.push(`the table ${name} is new`);
  return changes;
}
