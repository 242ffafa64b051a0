/**
 * Runs the application's migration tool. Capture stays on meanwhile, so that other processes' writes are not lost, and
 * a read transaction holds the file as it was, so that what the tool did can be worked out afterwards, offline.
 */
import { isDeepStrictEqual } from 'node:util';
import { loggedTables } from '../capture/log.ts';
import { isCaptureTrigger } from '../capture/triggers.ts';
import type { Engine } from '../replica/engine.ts';
import type { Session } from '../replica/session.ts';
import { isUnrecorded, readState, type State } from '../replica/state.ts';
import { isOurs, listObjects, PREFIX } from '../schema/objects.ts';
import { type Settings, withDefaults, withSettings } from '../schema/settings.ts';
import { shapeOf } from '../schema/shape.ts';
import type { Table } from '../schema/table.ts';
import type { Connection } from '../sqlite/connection.ts';
import { type Driver, inTransaction } from '../sqlite/handle.ts';
import { foldCase } from '../sqlite/value.ts';
import { sealBystanders } from './bystanders.ts';
import { countCommits } from './commits.ts';
import { waitForLock } from './lock.ts';
import { hasUnrecordedChange, recordFromLog } from './outside.ts';
import { generationIn, hasUnrecordedRuns, recordChange } from './record.ts';
import { type Alteration, watchStatements } from './statements.ts';
import { postWitnesses } from './witness.ts';

/** The settings are added to the store's, for the tables and columns that the migration brings. */
export interface MigrateOptions extends Partial<Settings> {
  /** Set it if the tool opens its own connection. Capture is then off, and other writes count as the tool's. */
  external?: boolean;
  signal?: AbortSignal;
}

export interface Migrated<T> {
  /** False if the schema and the journal are as they were, so that nothing is published. */
  changed: boolean;
  result: T;
}

/** The file as the tool finds it. */
interface Start {
  generation: number;
  /** The application's schema. */
  statements: string[];
  /** Undefined after a change that nobody recorded: only the relay knows what was there before that. */
  known?: Pick<Session, 'schema' | 'definition'>;
  /** For an external tool: how many commits there have been, the one that lets it start included. */
  commits?: () => number;
}

interface Run {
  earlier: Connection;
  settings: Settings;
  alterations: Alteration[];
  external: boolean;
  /** True if any connection but the application's handle has committed since the tool began. */
  othersWrote(): boolean;
}

export async function migrate<T>(engine: Engine, run: () => T, options: MigrateOptions): Promise<Migrated<Awaited<T>>> {
  const { db, environment } = engine;
  const { handle } = environment;
  const { external = false, signal, ...given } = options;
  const settings = withDefaults({ journals: [], ...given });
  const lock = await waitForLock(db, engine.signalOf({ signal }));
  let earlier: Connection | undefined;
  try {
    // A change that was made outside is recorded apart from the tool's, if that can be done without the relay.
    if (await environment.whenFree(() => hasUnrecordedChange(engine, readState(db)), signal)) {
      await engine
        .transact((state, open) => recordFromLog(engine, state, open, settings), { signal, migrating: true })
        .catch(engine.ignoreRefusal);
    }
    const snapshot = await environment.whenFree(() => environment.connect(db.path), signal);
    earlier = snapshot;
    const start = await engine.transact((state, open) => begin(engine, state, open, snapshot, external), {
      signal,
      migrating: true,
    });
    const version = await environment.whenFree(() => dataVersion(handle));
    const alterations: Alteration[] = [];
    engine.framer.markTool(true);
    const [outcome] = await Promise.allSettled([watchStatements(handle, db, alterations, run)]);
    if (outcome.status === 'rejected' && inTransaction(handle)) handle.exec('ROLLBACK');
    engine.framer.markTool(false);
    const recording = {
      earlier: snapshot,
      settings,
      alterations,
      external,
      othersWrote: () => dataVersion(handle) !== version,
    };
    const changed = await engine.transact((state, open) => finish(engine, state, open, start, recording), {
      migrating: true,
    });
    if (outcome.status === 'rejected') throw outcome.reason;
    return { changed, result: outcome.value };
  } finally {
    earlier?.close();
    lock.close();
  }
}

function begin(engine: Engine, state: State, open: () => Session, earlier: Connection, external: boolean): Start {
  const { db, replica } = engine;
  const intact = replica.schemaChanges.length === 0;
  if (state.migrating && (!intact || hasUnrecordedRuns(db))) state.schema = 'interrupted';
  // A tool that ran outside may have brought the file as far as the store.
  if (state.schema === 'behind' && hasUnrecordedRuns(db)) state.schema = 'migrated';
  state.migrating = 1;
  const known = intact && !isUnrecorded(state) ? open() : undefined;
  if (known) {
    known.sealAll();
    earlier.exec('BEGIN; SELECT 1 FROM sqlite_master');
  }
  if (external) postWitnesses(db, replica.schema.tables);
  const commits = known && external ? countCommits(db.path) : undefined;
  return { known, commits, generation: generationIn(db), statements: statementsIn(db) };
}

/** Returns whether the schema or the journal changed. */
function finish(
  engine: Engine,
  state: State,
  open: (change?: () => void) => Session,
  { known, commits, generation, statements }: Start,
  run: Run,
): boolean {
  const { db, replica } = engine;
  state.migrating = 0;
  const advanced = generationIn(db) !== generation;
  const reshaped = () => !isDeepStrictEqual(statementsIn(db), statements);
  if (!known) {
    const ran = advanced || (generation === 0 && reshaped());
    if (ran || state.schema !== 'interrupted') state.schema = ran ? 'interrupted' : 'confirmed';
    return advanced || replica.schemaChanges.length > 0;
  }
  const { definition, schema } = known;
  const sameSettings = isDeepStrictEqual(withSettings(definition.settings, run.settings), definition.settings);
  if (!run.external && !advanced && sameSettings && replica.schemaChanges.length === 0) return false;

  // Nothing tells an external tool's commits from another program's, unless there was only the one that migrated.
  const hadCompany = commits ? commits() !== 2 || !(advanced || reshaped()) : run.othersWrote();
  const objects = listObjects(db);
  const triggers = objects.filter(isCaptureTrigger);
  const watchedAs = ({ id }: Table) => triggers.find(({ name }) => name.startsWith(`${PREFIX}${id}_`))?.table;
  const logged = new Set(loggedTables(db));
  const [was, now] = [shapeOf(definition), shapeOf({ ...definition, objects })];
  const isUntouched = (table: Table) =>
    watchedAs(table) === table.name &&
    !logged.has(table.id) &&
    isDeepStrictEqual(was.get(foldCase(table.name)), now.get(foldCase(table.name)));
  const { effects, witnessed } = sealBystanders(engine, schema, state);
  return recordChange({
    ...run,
    db,
    state,
    open,
    schema,
    ordinary: false,
    bystanders: effects,
    skips: isUntouched,
    doubts: (old) => old !== undefined && (run.external ? witnessed : hadCompany && watchedAs(old) !== old.name),
    misses: (old) => hadCompany && (run.external || old === undefined),
  });
}

function statementsIn(db: Connection): string[] {
  return listObjects(db).flatMap((object) => (isOurs(object) ? [] : object.sql));
}

function dataVersion(handle: Driver): number {
  return Number(Object.values(handle.prepare('PRAGMA data_version').get() as object)[0]);
}
