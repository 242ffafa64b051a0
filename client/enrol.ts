import { rmSync } from 'node:fs';
import { TidemarkError } from '../protocol/errors.ts';
import { downloadPath, sweepScratch } from './checkpoint/scratch.ts';
import { type Handover, type HandoverOptions, handOver } from './keys/handover.ts';
import { decodeCode } from './keys/invite-code.ts';
import { type MigrateOptions, migrate } from './migrate/migrate.ts';
import { vetSchema } from './reconcile/align-schema.ts';
import { CALLS_FOR_RESEED, changeDevice } from './reconcile/reseed.ts';
import { type DetachOptions, detachFile } from './replica/detach.ts';
import { Engine } from './replica/engine.ts';
import { type Environment, type OpenOptions, withEnvironment } from './replica/environment.ts';
import { fileIdentity } from './replica/install.ts';
import { type FillOptions, fillReplica, isBlank, rejoin } from './replica/join.ts';
import { type Enrolled, readEnrolled, readMembers, readState } from './replica/state.ts';
import { isOurs, listObjects } from './schema/objects.ts';
import { reportOn, type SchemaReport } from './schema/report.ts';
import { readSchema } from './schema/schema.ts';
import { type Settings, withDefaults } from './schema/settings.ts';
import { Connection } from './sqlite/connection.ts';
import { explain } from './sqlite/failure.ts';
import { type Driver, type Handle, locate } from './sqlite/handle.ts';
import { Store } from './store.ts';
import { findHandover, joinStore, type Member, type MemberRecord, openStore } from './stream/index.ts';
import type { CallOptions } from './sync/link.ts';

export interface DeviceOptions {
  /** What the other members call this device; the host's name by default. */
  deviceName?: string;
}

export interface JoinOptions<H extends Handle = Handle> extends OpenOptions<H>, CallOptions, DeviceOptions {
  /** For a device with no lasting disk: it is retired when it closes or idles. */
  ephemeral?: boolean;
  /**
   * The application's migration tool. It runs as in `store.migrate`, once the file is a replica. A file that would be
   * refused as `schema-ahead` runs it first.
   */
  migrate?: () => unknown;
  /** The options of `store.migrate`, for that tool. */
  migrateOptions?: Omit<MigrateOptions, 'signal'>;
}

/** Gives a file the store's state. Resolves with true if that leaves nothing to sync. */
type Fill = (engine: Engine, options: FillOptions) => Promise<unknown>;

export function refuseSynced({ db }: Environment, enrolled: Enrolled | undefined): void {
  if (enrolled?.finished)
    throw new TidemarkError('already-synced', `${db.path} is already a replica of store ${enrolled.storeId}.`);
  const clash = enrolled ? undefined : listObjects(db).find(isOurs);
  if (clash) {
    throw new TidemarkError('settings', `The ${clash.type} ${clash.name} has a name that Tidemark keeps for its own.`, {
      hint: 'Rename it.',
    });
  }
}

function stored({ db, member, whenFree }: Environment, enrolled: Enrolled) {
  return whenFree(() => ({ ...member, ...enrolled, membership: readMembers(db) }));
}

export const memberOf = (environment: Environment, enrolled: Enrolled): Promise<Member> =>
  stored(environment, enrolled).then(openStore);

/** The recovery code of a file whose `create` or `revoke` was cut short. */
export const waitingHandover = (environment: Environment, enrolled: Enrolled): Promise<Handover | undefined> =>
  stored(environment, enrolled).then(findHandover);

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
    const merges = !again && !(await whenFree(() => isBlank(db), options.signal));
    const migrateOptions = { ...options.migrateOptions, signal: options.signal };
    let tool = options.migrate;
    // A file that cannot join is refused while the invite is still unused.
    const vet = async (guest: Member) => {
      const check = () => vetSchema(new Engine(environment, guest), options);
      if (!tool) return check().catch(askForTool);
      await check().catch(async (error) => {
        if (!isSchemaAhead(error)) throw error;
        await tool?.();
        // All that is left for `migrate` is to take its settings.
        tool = () => {};
        await check();
      });
    };
    // A file that has lost its keys cannot be opened, so it can migrate nowhere but here.
    const refill: Fill = async (engine, fillOptions) => {
      if (!tool) return rejoin(engine, fillOptions).catch(askForTool);
      try {
        return await rejoin(engine, fillOptions);
      } catch (error) {
        if (!isSchemaAhead(error)) throw error;
      }
      const run = tool;
      tool = undefined;
      return closingOnFailure(engine, async () => {
        await migrate(engine, run, migrateOptions);
        await refill(engine, fillOptions);
      });
    };
    const enrol = async (fill: Fill, held?: MemberRecord[]) => {
      const { member, manifest, settle } = await joinStore({
        ...options,
        ...environment.member,
        code,
        path: db.path,
        vet: merges ? vet : undefined,
        held,
      });
      const engine = new Engine(environment, member);
      const isCurrent = (await fill(engine, { ...options, manifest })) === true;
      await settle();
      return { engine, isCurrent };
    };
    // An owner's file that has lost its keys must still be able to reseed a relay that has lost the stream.
    const { engine, isCurrent } = await enrol(again ? refill : fillReplica).catch((error) =>
      again && CALLS_FOR_RESEED.includes(error?.kind) ? enrol(changeDevice, readMembers(db)) : Promise.reject(error),
    );
    const store = await whenFree(() => new Store(engine, { retires: engine.member.ephemeral }));
    await closingOnFailure(engine, async () => tool && store.migrate(tool, migrateOptions));
    // The file is a replica now. If the relay fails here, the next sync goes on from where it is.
    if (!isCurrent || options.migrate) await store.sync(options).catch(engine.ignoreRefusal);
    return store;
  });
}

/** A join that fails leaves nothing on the application's handle. */
async function closingOnFailure(engine: Engine, work: () => Promise<unknown>): Promise<void> {
  try {
    await work();
  } catch (error) {
    await engine.environment.whenFree(() => engine.framer.close());
    throw error;
  }
}

const isSchemaAhead = (error: unknown): error is TidemarkError =>
  error instanceof TidemarkError && error.kind === 'schema-ahead';

function askForTool(error: unknown): never {
  if (!isSchemaAhead(error)) throw error;
  throw new TidemarkError(error.kind, error.message, {
    hint: "Join again with the same code and the newer migrations: `tidemark join DB CODE -- COMMAND`, or join()'s `migrate`.",
  });
}

/** True if the file's device can no longer sync. */
async function isStranded(environment: Environment, enrolled: Enrolled, options: CallOptions): Promise<boolean> {
  try {
    const member = await memberOf(environment, enrolled);
    await member.fresh(options);
    return false;
  } catch (error) {
    if (!(error instanceof TidemarkError)) throw error;
    return ['no-keys', 'key-file', 'revoked', 'retired', 'unauthorized', 'relay-rolled-back'].includes(error.kind);
  }
}

export async function openEngine(environment: Environment, enrolled: Enrolled): Promise<Engine> {
  const { db, useWal } = environment;
  sweepScratch(db.path);
  rmSync(downloadPath(db.path), { force: true });
  const engine = new Engine(environment, await memberOf(environment, enrolled));
  await useWal();
  const file = fileIdentity(db.path);
  if (readState(db).file !== file) {
    await engine.transact((state, open) => {
      Object.assign(state, { file, renew: 1 });
      if (engine.replica.schemaChanges.length === 0) open().renew();
    });
  }
  return engine;
}

/** Opens a replica. It needs no network. */
export function open<H extends Handle>(handle: H, options: OpenOptions<H> & HandoverOptions = {}): Promise<Store> {
  return withEnvironment(handle, options, async (environment) => {
    const { db, whenFree } = environment;
    const enrolled = await whenFree(() => readEnrolled(db));
    if (!enrolled?.finished) {
      const why = enrolled ? 'its `init` was interrupted' : 'it has neither made nor joined a store';
      throw new TidemarkError('not-synced', `${db.path} is not a replica: ${why}.`);
    }
    const handover = options.onRecoveryCode && (await waitingHandover(environment, enrolled));
    if (handover) await handOver(handover, options);
    const engine = await openEngine(environment, enrolled);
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
