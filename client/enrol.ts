import { rmSync } from 'node:fs';
import { join as joinPath } from 'node:path';
import { TidemarkError } from '../protocol/errors.ts';
import type { Jurisdiction } from '../protocol/ids.ts';
import { seedTops } from './apply/history.ts';
import { Snapshot } from './checkpoint/cut.ts';
import { downloadPath, sweepScratch, withScratch } from './checkpoint/scratch.ts';
import { decodeCode } from './keys/invite-code.ts';
import { vetSchema } from './reconcile/align-schema.ts';
import { CALLS_FOR_RESEED, changeDevice } from './reconcile/reseed.ts';
import { type DetachOptions, detachFile } from './replica/detach.ts';
import { Engine } from './replica/engine.ts';
import { type Environment, type OpenOptions, withEnvironment } from './replica/environment.ts';
import { beginReplica, createBookkeeping, fileIdentity, uninstall } from './replica/install.ts';
import { type FillOptions, fillReplica, isBlank, rejoin } from './replica/join.ts';
import { type Enrolled, readEnrolled, readMembers, readState, updateEnrolled } from './replica/state.ts';
import { define } from './schema/definition.ts';
import { isOurs, listObjects } from './schema/objects.ts';
import { requireWritable } from './schema/probe.ts';
import { reportOn, type SchemaReport } from './schema/report.ts';
import { readSchema } from './schema/schema.ts';
import { type Settings, withDefaults } from './schema/settings.ts';
import { Connection } from './sqlite/connection.ts';
import { explain } from './sqlite/failure.ts';
import { type Driver, type Handle, locate } from './sqlite/handle.ts';
import { Store } from './store.ts';
import { createStore, joinStore, type Member, type MemberRecord, openStore } from './stream/index.ts';
import { type CallOptions, transferOptions } from './sync/link.ts';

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
  /** The application's migration tool. It runs as in `store.migrate`, once the file is a replica. */
  migrate?: () => unknown;
}

/** Gives a file the store's state. Resolves with true if that leaves nothing to sync. */
type Fill = (engine: Engine, options: FillOptions) => Promise<unknown>;

function refuseSynced({ db }: Environment, enrolled: Enrolled | undefined): void {
  if (enrolled?.finished)
    throw new TidemarkError('already-synced', `${db.path} is already a replica of store ${enrolled.storeId}.`);
  const clash = enrolled ? undefined : listObjects(db).find(isOurs);
  if (clash) {
    throw new TidemarkError('settings', `The ${clash.type} ${clash.name} has a name that Tidemark keeps for its own.`, {
      hint: 'Rename it.',
    });
  }
}

/** Makes a store from an existing database, which becomes its first replica. */
export function create<H extends Handle>(handle: H, options: CreateOptions<H>): Promise<Store> {
  return withEnvironment(handle, options ?? {}, async (environment) => {
    const { db, whenFree, useWal } = environment;
    const settings = withDefaults(options);
    await whenFree(() => {
      refuseSynced(environment, readEnrolled(db));
      requireWritable(db, readSchema(db, settings, undefined, true));
    }, options.signal);
    const { member, cursor, recoveryCode, settle } = await createStore({
      ...options,
      ...environment.member,
      path: db.path,
    });
    const engine = new Engine(environment, member);
    await useWal();

    await withScratch(db.path, async (folder) => {
      const path = joinPath(folder, 'checkpoint');
      using held = new DisposableStack();
      const locked = <T>(work: () => T) => whenFree(() => db.transaction('BEGIN IMMEDIATE', work));
      const { snapshot, schema, definition } = await locked(() => {
        refuseSynced(environment, readEnrolled(db));
        const { definition, schema } = define(db, settings);
        // The rows as of the moment at which capture starts.
        const snapshot = held.use(new Snapshot(db, path));
        // A run that was killed has sent no write, and its writes are in the tables, so this one starts afresh.
        uninstall(db);
        createBookkeeping(db, schema);
        seedTops(db, schema);
        beginReplica(db, schema, { definition, clock: 0 }, member, cursor, engine.replicaOptions.newId());
        updateEnrolled(db, { finished: false });
        return { snapshot, schema, definition };
      });
      try {
        await snapshot.cutFirst(schema, definition, options).finally(() => held.dispose());
        await member.putCheckpoint(path, cursor, transferOptions(options, 'upload'));
        await locked(() => updateEnrolled(db, { finished: true }));
      } catch (error) {
        await locked(() => uninstall(db));
        throw error;
      }
    });
    await settle();
    return whenFree(() => new Store(engine, { recoveryCode }));
  });
}

/**
 * Makes a database a replica of the store that the code names. Rows that it has are merged in. A replica of that store
 * whose device has lost its keys or its place joins again, with its unsent writes.
 */
export function join<H extends Handle>(handle: H, code: string, options: JoinOptions<H> = {}): Promise<Store> {
  return withEnvironment(handle, options, async (environment) => {
    const { db, whenFree } = environment;
    const enrolled = await whenFree(() => readEnrolled(db), options.signal);
    const again =
      enrolled?.finished &&
      enrolled.storeId === decodeCode(code).storeId &&
      (await isStranded(environment, enrolled, options));
    if (!again) refuseSynced(environment, enrolled);
    // A file that cannot join is refused while the invite is still unused.
    const merges = !again && !(await whenFree(() => isBlank(db), options.signal));
    const vet = merges ? (guest: Member) => vetSchema(new Engine(environment, guest), options) : undefined;
    const enrol = async (fill: Fill, held?: MemberRecord[]) => {
      const { member, manifest, settle } = await joinStore({
        ...options,
        ...environment.member,
        code,
        path: db.path,
        vet,
        held,
      });
      const engine = new Engine(environment, member);
      const isCurrent = (await fill(engine, { ...options, manifest })) === true;
      await settle();
      return { engine, isCurrent };
    };
    // An owner's file that has lost its keys must still be able to reseed a relay that has lost the stream.
    const { engine, isCurrent } = await enrol(again ? rejoin : fillReplica).catch((error) =>
      again && CALLS_FOR_RESEED.includes(error?.kind) ? enrol(changeDevice, readMembers(db)) : Promise.reject(error),
    );
    const store = await whenFree(() => new Store(engine, { retires: engine.member.ephemeral }));
    try {
      if (options.migrate) await store.migrate(options.migrate, { signal: options.signal });
    } catch (error) {
      await whenFree(() => engine.framer.close());
      throw error;
    }
    // The file is a replica now. If the relay fails here, the next sync goes on from where it is.
    if (!isCurrent || options.migrate) await store.sync(options).catch(engine.ignoreRefusal);
    return store;
  });
}

/** True if the file's device can no longer sync. */
async function isStranded(environment: Environment, enrolled: Enrolled, options: CallOptions): Promise<boolean> {
  try {
    const member = await openStore({ ...environment.member, ...enrolled, membership: readMembers(environment.db) });
    await member.fresh(options);
    return false;
  } catch (error) {
    if (!(error instanceof TidemarkError)) throw error;
    return ['no-keys', 'key-file', 'revoked', 'retired', 'unauthorized', 'relay-rolled-back'].includes(error.kind);
  }
}

/** Opens a replica. It needs no network. */
export function open<H extends Handle>(handle: H, options: OpenOptions<H> = {}): Promise<Store> {
  return withEnvironment(handle, options, async (environment) => {
    const { db, whenFree, useWal } = environment;
    const enrolled = await whenFree(() => readEnrolled(db));
    if (!enrolled?.finished) {
      const why = enrolled ? 'its `init` was interrupted' : 'it has neither made nor joined a store';
      throw new TidemarkError('not-synced', `${db.path} is not a replica: ${why}.`);
    }
    sweepScratch(db.path);
    rmSync(downloadPath(db.path), { force: true });
    const membership = await whenFree(() => readMembers(db));
    const engine = new Engine(environment, await openStore({ ...environment.member, ...enrolled, membership }));
    await useWal();
    const file = fileIdentity(db.path);
    if (readState(db).file !== file) {
      await engine.transact((state, open) => {
        Object.assign(state, { file, renew: 1 });
        if (engine.replica.schemaChanges.length === 0) open().renew();
      });
    }
    return whenFree(() => new Store(engine));
  });
}

/** As `store.detach()`, for a file whose keys may be gone. */
export async function detach(handle: Handle, options: DetachOptions = {}): Promise<void> {
  await withEnvironment(handle, {}, async (environment) => {
    await detachFile(environment, options);
    environment.db.close();
  });
}

/** Says how each table would sync, and changes nothing. A read-only handle will do. */
export function check<H extends Handle>(
  handle: H,
  { setup, ...settings }: Partial<Settings> & Pick<OpenOptions<H>, 'setup'> = {},
): SchemaReport {
  const path = locate(handle as Handle as Driver);
  const db = new Connection(handle as Handle as Driver, path, true);
  try {
    setup?.(db.driver as Handle as H);
    const definition = readEnrolled(db)?.definition;
    return reportOn(readSchema(db, definition?.settings ?? withDefaults(settings), definition?.members, !definition));
  } catch (error) {
    throw explain(error, path);
  } finally {
    db.close();
  }
}
