/**
 * Runs the application's migration tool. Capture stays on meanwhile, so that other processes' writes are not lost, and
 * a read transaction holds the file as it was, so that what the tool did can be worked out afterwards, offline.
 */
import { isDeepStrictEqual } from 'node:util';
import { Pendings } from '../apply/pending.ts';
import { Rows } from '../apply/rows.ts';
import { stampsOf } from '../capture/frame.ts';
import { dropStamped, loggedTables } from '../capture/log.ts';
import { LogReader } from '../capture/reader.ts';
import { isCaptureTrigger } from '../capture/triggers.ts';
import type { Engine } from '../replica/engine.ts';
import { stopCapture } from '../replica/install.ts';
import type { Session } from '../replica/session.ts';
import { type Enrolled, readEnrolled } from '../replica/state.ts';
import { generationOf, readJournal } from '../schema/journal.ts';
import { listObjects } from '../schema/objects.ts';
import { type Settings, withDefaults } from '../schema/settings.ts';
import { shapeOf } from '../schema/shape.ts';
import type { Table } from '../schema/table.ts';
import { Outbox } from '../seal/outbox.ts';
import { seal } from '../seal/sealer.ts';
import type { Connection } from '../sqlite/connection.ts';
import { type Driver, inTransaction } from '../sqlite/handle.ts';
import { tokenize } from '../sqlite/sql.ts';
import { foldCase, type Row } from '../sqlite/value.ts';
import { sleep } from '../stream/index.ts';
import { tryLock } from './lock.ts';
import { recordChange } from './record.ts';

const LOCK_POLL_MS = 20;

/** The settings are added to the store's, for the tables and columns that the migration brings. */
export interface MigrateOptions extends Partial<Settings> {
  /** Set it if the tool opens its own connection. Capture is then off while it runs, so stop other writers first. */
  external?: boolean;
  signal?: AbortSignal;
}

export interface Migrated<T> {
  /** False if the schema and the journal are as they were, so that nothing is published. */
  changed: boolean;
  result: T;
}

export async function migrate<T>(engine: Engine, run: () => T, options: MigrateOptions): Promise<Migrated<Awaited<T>>> {
  const { db, environment } = engine;
  const { external = false, signal, ...given } = options;
  const settings = withDefaults({ journals: [], ...given });
  let lock = tryLock(db);
  for (; !lock; lock = tryLock(db)) await sleep(LOCK_POLL_MS, signal);
  let earlier: Connection | undefined;
  try {
    earlier = environment.connect(db.path);
    const snapshot = earlier;
    const begun = await engine.transact(
      (state, open) => {
        // After a change that nobody recorded, or a migration that was killed, only the relay knows what was there before.
        const trusted = !state.migrating && state.schema !== 'confirmed' && engine.replica.schemaChanges.length === 0;
        state.migrating = 1;
        if (!trusted) return undefined;
        const session = open();
        session.sealAll();
        snapshot.exec('BEGIN; SELECT 1 FROM sqlite_master');
        return { session, generation: generationNow(db), dataVersion: db.pragma('data_version') };
      },
      { signal, migrating: true },
    );
    if (external) await engine.transact(() => stopCapture(db), { migrating: true });
    const tag = await environment.whenFree(() => engine.framer.nextTag());
    const outcome = await Promise.try(() => unblockingDrops(environment.handle, run)).then(
      (result) => ({ result }),
      (error) => ({ error }),
    );
    if ('error' in outcome && inTransaction(environment.handle)) environment.handle.exec('ROLLBACK');
    engine.framer.nextTag();
    const changed = await engine.transact(
      (state, open) => {
        state.migrating = 0;
        if (!begun) {
          state.schema = 'confirmed';
          return engine.replica.schemaChanges.length > 0;
        }
        const { session, generation, dataVersion } = begun;
        const { definition } = session;
        const unchanged = engine.replica.schemaChanges.length === 0 && generationNow(db) === generation;
        if (unchanged && !addsTo(definition.settings, settings)) return false;

        const logged = new Set(loggedTables(db));
        const [was, now] = [shapeOf(definition), shapeOf({ ...definition, objects: listObjects(db) })];
        const captured = new Set(
          listObjects(db)
            .filter(isCaptureTrigger)
            .map(({ table }) => table),
        );
        const quiet = db.pragma('data_version') === dataVersion;
        const skips = ({ id, name }: Table) =>
          quiet ||
          (captured.has(name) &&
            !logged.has(id) &&
            isDeepStrictEqual(was.get(foldCase(name)), now.get(foldCase(name))));
        dropStamped(db, ...stampsOf(tag));
        const sealed = sealOthers(engine, session, state);
        return recordChange({
          db,
          state,
          open,
          earlier: snapshot,
          schema: session.schema,
          ordinary: false,
          settings,
          skips,
          excludes: ({ name }) => sealed.has(name),
        });
      },
      { migrating: true },
    );
    if ('error' in outcome) throw outcome.error;
    return { changed, result: outcome.result };
  } finally {
    earlier?.close();
    lock.close();
  }
}

function generationNow(db: Connection): number {
  return generationOf(readJournal(db, listObjects(db), (readEnrolled(db) as Enrolled).definition.settings));
}

function addsTo(held: Settings, given: Settings): boolean {
  const lists = ['counters', 'local', 'journals'] as const;
  return (
    lists.some((list) => given[list].some((name) => !held[list].includes(name))) ||
    Object.keys(given.references).some((name) => !(name in held.references))
  );
}

/** Seals what other connections wrote while the tool ran, which is in the old layout. Returns the names of their rows. */
function sealOthers(engine: Engine, { schema, names, nowMs, newId }: Session, state: Session['state']): Set<string> {
  const { db } = engine;
  const exists = (table: Table, row: Row) => {
    const now = engine.replica.schema.byId.get(table.id);
    return (
      !now || `${now.key}` !== `${table.key}` || table.key.length === 0 || new Rows(db, now).read(row) !== undefined
    );
  };
  const reader = new LogReader(db, schema.byId, exists);
  const outbox = new Outbox(db, names, () => engine.member);
  const context = { state, names, outbox, pendings: new Pendings(db, names, outbox), nowMs, newId };
  const sealed = new Set<string>();
  for (let part = 0, drained = false; !drained; ) {
    const batch = reader.take(part);
    for (const { captures } of batch.commits) for (const { name } of captures) sealed.add(name);
    seal(batch.commits, context);
    part = batch.commits[0]?.more ? part + 1 : 0;
    drained = batch.drained;
  }
  return sealed;
}

/** SQLite refuses to drop a column that a trigger names, so the table's capture triggers go just before such a statement. */
async function unblockingDrops<T>(handle: Driver, run: () => T): Promise<Awaited<T>> {
  const { exec, prepare } = handle;
  const unblock = (sql: unknown) => {
    if (typeof sql !== 'string' || !/\balter\b/i.test(sql)) return;
    const tokens = tokenize(sql);
    const tables = tokens.flatMap(({ text }, i) =>
      text === 'drop' && tokens.slice(Math.max(0, i - 5), i).some((token) => token.text === 'alter')
        ? tokens[i - 1].name
        : [],
    );
    if (tables.length === 0) return;
    const triggers = prepare
      .call(handle, "SELECT name || ' ' || tbl_name FROM main.sqlite_master WHERE type = 'trigger'")
      .all()
      .map((row) => /^(\S+) (.*)$/s.exec(Object.values(row as object)[0]) ?? [])
      .map(([, name = '', table = '']) => ({ name, table: foldCase(table) }))
      .filter(isCaptureTrigger);
    // The same text may first rename the table, which hides which one it is.
    const renames = tokens.some(({ text }) => text === 'rename');
    for (const { name, table } of triggers)
      if (renames || tables.includes(table)) exec.call(handle, `DROP TRIGGER main.${name}`);
  };
  const own = Object.getOwnPropertyDescriptors(handle);
  for (const [name, method] of Object.entries({ exec, prepare })) {
    const value = (sql: string, ...rest: unknown[]) => {
      unblock(sql);
      return Reflect.apply(method, handle, [sql, ...rest]);
    };
    Object.defineProperty(handle, name, { value, configurable: true, writable: true });
  }
  try {
    return await run();
  } finally {
    for (const name of ['exec', 'prepare']) {
      if (own[name]) Object.defineProperty(handle, name, own[name]);
      else Reflect.deleteProperty(handle, name);
    }
  }
}
