import { join as joinPath } from 'node:path';
import { toHex } from '../protocol/codec.ts';
import { TidemarkError } from '../protocol/errors.ts';
import { ID_BYTES, type Jurisdiction } from '../protocol/ids.ts';
import { seedTops } from './apply/history.ts';
import { cutCheckpoint } from './checkpoint/cut.ts';
import { pragmaOf } from './checkpoint/file.ts';
import { Restorer } from './checkpoint/restore.ts';
import { sweepScratch, withScratch } from './checkpoint/scratch.ts';
import { type Environment, type OpenOptions, withEnvironment } from './replica/environment.ts';
import { createBookkeeping, firstState, startCapture, uninstall } from './replica/install.ts';
import { addMembers, type Enrolled, readEnrolled, readMembers, writeEnrolled, writeState } from './replica/state.ts';
import { requireWritable } from './schema/probe.ts';
import { reportOn, type SchemaReport } from './schema/report.ts';
import { readSchema } from './schema/schema.ts';
import { type Settings, withDefaults } from './schema/settings.ts';
import { Connection } from './sqlite/connection.ts';
import { explain } from './sqlite/failure.ts';
import { type Driver, type Handle, locate } from './sqlite/handle.ts';
import { Store } from './store.ts';
import { createStore, joinStore, type Member, openStore } from './stream/index.ts';
import type { CallOptions } from './sync/link.ts';

interface DeviceOptions {
  /** What the other members call this device; the host's name by default. */
  deviceName?: string;
}

export interface CreateOptions<H extends Handle = Handle>
  extends OpenOptions<H>,
    CallOptions,
    DeviceOptions,
    Partial<Settings> {
  relay: string;
  apiKey?: string;
  /** In place of an API key. */
  ticket?: string;
  /** The store's name in its account. The relay can read it. */
  name?: string;
  jurisdiction?: Jurisdiction;
}

export interface JoinOptions<H extends Handle = Handle> extends OpenOptions<H>, CallOptions, DeviceOptions {
  /** For a device with no lasting disk: it is retired when it closes or idles. */
  ephemeral?: boolean;
}

function idsOf({ relay, storeId, deviceId }: Member) {
  return { relay, storeId, deviceId };
}

function refuseSynced({ db }: Environment, enrolled: Enrolled | undefined): void {
  if (enrolled?.finished)
    throw new TidemarkError('already-synced', `${db.path} is already a replica of store ${enrolled.storeId}.`);
}

/** WAL mode lets the engine read while the application writes. */
function useWal({ db }: Environment): void {
  const mode = pragmaOf(db, 'journal_mode = WAL');
  if (mode !== 'wal')
    throw new TidemarkError('database', `${db.path} cannot be put in WAL mode.`, { hint: 'Keep it on a local disk.' });
}

/** Makes a store from an existing database, which becomes its first replica. */
export function create<H extends Handle>(handle: H, options: CreateOptions<H>): Promise<Store> {
  return withEnvironment(handle, options ?? {}, async (environment) => {
    const { db, whenFree, random } = environment;
    const { signal, onProgress } = options;
    const settings = withDefaults(options);
    await whenFree(() => {
      refuseSynced(environment, readEnrolled(db));
      requireWritable(db, readSchema(db, settings));
    }, signal);
    const { member, cursor, recoveryCode, settle } = await createStore({
      ...options,
      ...environment.member,
      path: db.path,
    });
    const replica = toHex(random(ID_BYTES));
    await whenFree(() => useWal(environment), signal);

    await withScratch(db.path, async (folder) => {
      const path = joinPath(folder, 'checkpoint');
      const locked = <T>(work: () => T) => whenFree(() => db.transaction('BEGIN IMMEDIATE', work));
      const enrolled = await locked(() => {
        refuseSynced(environment, readEnrolled(db));
        const schema = readSchema(db, settings);
        const definition = { settings, members: schema.tables.map(({ name }) => name), objects: schema.objects };
        cutCheckpoint(db, schema, path, { definition, clock: 0 }, true);
        // A run that was killed has sent nothing, and its writes are in the tables, so this one starts afresh.
        uninstall(db);
        createBookkeeping(db, schema);
        seedTops(db, schema);
        startCapture(db, schema);
        const unfinished = { ...idsOf(member), finished: false, definition };
        writeEnrolled(db, unfinished);
        writeState(db, firstState(replica, cursor, 0));
        addMembers(db, member.membership());
        return unfinished;
      });
      try {
        await member.putCheckpoint(path, cursor, {
          signal,
          progress: (done, total) => onProgress?.({ phase: 'upload', done, total }),
        });
        await locked(() => writeEnrolled(db, { ...enrolled, finished: true }));
      } catch (error) {
        await locked(() => uninstall(db));
        throw error;
      }
    });
    await settle();
    return whenFree(() => new Store(environment, member, recoveryCode));
  });
}

/** Makes a database a replica of the store that the code names. */
export function join<H extends Handle>(handle: H, code: string, options: JoinOptions<H> = {}): Promise<Store> {
  return withEnvironment(handle, options, async (environment) => {
    const { db, whenFree, random } = environment;
    const { signal, onProgress } = options;
    await whenFree(() => refuseSynced(environment, readEnrolled(db)), signal);
    const { member, settle } = await joinStore({ ...options, ...environment.member, code, path: db.path });

    await withScratch(db.path, async (folder) => {
      const path = joinPath(folder, 'checkpoint');
      const cursor = await member.getCheckpoint(path, {
        signal,
        progress: (done, total) => onProgress?.({ phase: 'download', done, total }),
      });
      await whenFree(() => {
        const restorer = new Restorer(db, path);
        try {
          db.transaction('BEGIN IMMEDIATE', () => {
            refuseSynced(environment, readEnrolled(db));
            uninstall(db);
            const { definition, clock } = restorer.about;
            startCapture(db, restorer.restore());
            writeEnrolled(db, { ...idsOf(member), finished: true, definition });
            writeState(db, firstState(toHex(random(ID_BYTES)), cursor, clock));
            addMembers(db, member.membership());
          });
        } finally {
          restorer.close();
        }
      }, signal);
    });
    await settle();
    const store = await start(environment, member);
    // The file is a replica now. If the relay fails here, the next sync goes on from the checkpoint.
    await store.sync({ signal, onProgress }).catch(() => {});
    return store;
  });
}

/** Opens a replica. It needs no network. */
export function open<H extends Handle>(handle: H, options: OpenOptions<H> = {}): Promise<Store> {
  return withEnvironment(handle, options, async (environment) => {
    const { db, whenFree } = environment;
    const enrolled = await whenFree(() => readEnrolled(db));
    if (!enrolled?.finished) {
      const why = enrolled ? 'its `init` was interrupted' : 'it has neither made nor joined a store';
      throw new TidemarkError('not-synced', `${db.path} is not a replica: ${why}.`);
    }
    sweepScratch(db.path);
    const membership = await whenFree(() => readMembers(db));
    return start(environment, await openStore({ ...environment.member, ...enrolled, membership }));
  });
}

function start(environment: Environment, member: Member): Promise<Store> {
  return environment.whenFree(() => {
    useWal(environment);
    return new Store(environment, member);
  });
}

/** Says how each table would sync, and changes nothing. A read-only handle will do. */
export function check(handle: Handle, settings: Partial<Settings> = {}): SchemaReport {
  const path = locate(handle as Driver);
  const db = new Connection(handle as Driver, path, true);
  try {
    const definition = readEnrolled(db)?.definition;
    return reportOn(readSchema(db, definition?.settings ?? withDefaults(settings), definition?.members));
  } catch (error) {
    throw explain(error, path);
  } finally {
    db.close();
  }
}
