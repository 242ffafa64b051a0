// Makes a store from a database. A run that is cut short at any point is finished by the next.
import { join as joinPath } from 'node:path';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';
import { TidemarkError } from '../protocol/errors.ts';
import { type Jurisdiction, jurisdictionOf } from '../protocol/ids.ts';
import { seedTops } from './apply/history.ts';
import { Snapshot } from './checkpoint/cut.ts';
import { withScratch } from './checkpoint/scratch.ts';
import { type DeviceOptions, memberOf, openEngine, refuseSynced, waitingHandover } from './enrol.ts';
import { type Handover, type HandoverOptions, handOver } from './keys/handover.ts';
import { Engine } from './replica/engine.ts';
import { type Environment, type OpenOptions, withEnvironment } from './replica/environment.ts';
import { beginReplica, createBookkeeping, uninstall } from './replica/install.ts';
import { type Enrolled, readEnrolled, updateEnrolled } from './replica/state.ts';
import { define } from './schema/definition.ts';
import { requireWritable } from './schema/probe.ts';
import { readSchema } from './schema/schema.ts';
import { type Settings, withDefaults } from './schema/settings.ts';
import type { Handle } from './sqlite/handle.ts';
import { Store } from './store.ts';
import { createStore, type Member } from './stream/index.ts';
import { type CallOptions, transferOptions } from './sync/link.ts';
import { relayUrl } from './transport/relay-url.ts';

/** After these, the relay may have done what was asked. */
const UNANSWERED = ['relay-down', 'relay-slow', 'relay-error', 'not-a-relay', 'aborted'];
const LAST_LOOK_MS = 2000;

export interface CreateOptions<H extends Handle = Handle>
  extends OpenOptions<H>,
    CallOptions,
    DeviceOptions,
    HandoverOptions,
    Partial<Settings> {
  relay: string;
  apiKey?: string;
  /** In place of an API key. */
  ticket?: string;
  /** The store's name in its account. The relay can read it. */
  name?: string;
  jurisdiction?: Jurisdiction;
}

type Choices = Omit<CreateOptions, 'setup'>;
type Founding = { engine: Engine; handover: Handover };

const locked = <T>({ db, whenFree }: Environment, work: () => T) =>
  whenFree(() => db.transaction('BEGIN IMMEDIATE', work));
const finish = (environment: Environment) =>
  locked(environment, () => updateEnrolled(environment.db, { finished: true }));

/** Makes a store from an existing database, which becomes its first replica. */
export async function create<H extends Handle>(handle: H, options: CreateOptions<H>): Promise<Store> {
  const { store, handover } = await found(handle, options);
  try {
    await handOver(handover, options);
  } catch (error) {
    await store.close();
    throw error;
  }
  return store;
}

/** As `create`, for a caller that settles the handover itself. */
export function found<H extends Handle>(
  handle: H,
  options: CreateOptions<H>,
): Promise<{ store: Store; handover: Handover }> {
  return withEnvironment(handle, options ?? {}, async (environment) => {
    const { db, whenFree } = environment;
    const settings = withDefaults(options);
    const enrolled = await whenFree(() => readEnrolled(db), options.signal);
    // A `create` that has just returned in this process settles first.
    if (enrolled) await nextTurn();
    const earlier = enrolled && (await waitingHandover(environment, enrolled));
    const { engine, handover } =
      (earlier && (await resume(environment, enrolled, earlier, settings, options))) ??
      (await begin(environment, settings, options));
    // The file has given up the store of an earlier run.
    if (enrolled?.storeId !== engine.member.storeId) earlier?.settle();
    return { store: await whenFree(() => new Store(engine, { recoveryCode: handover.recoveryCode })), handover };
  });
}

async function hasCheckpoint(member: Member, signal: AbortSignal | undefined): Promise<boolean> {
  try {
    return (await member.newestCheckpointSeq({ signal })) > 0;
  } catch (error) {
    if (error instanceof TidemarkError && ['no-checkpoint', 'relay-rolled-back'].includes(error.kind)) return false;
    throw error;
  }
}

/** Goes on from a run whose checkpoint reached the relay. Capture has been on since that was cut. */
async function resume(
  environment: Environment,
  enrolled: Enrolled,
  handover: Handover,
  settings: Settings,
  { relay, jurisdiction, signal }: Choices,
): Promise<Founding | undefined> {
  const { db, whenFree } = environment;
  const { storeId, definition, finished } = enrolled;
  const isSame =
    relayUrl(relay) === enrolled.relay &&
    isDeepStrictEqual(settings, definition.settings) &&
    (jurisdiction === undefined || jurisdiction === jurisdictionOf(storeId));
  if (finished && !isSame) {
    throw new TidemarkError(
      'already-synced',
      `${db.path} is already a replica of store ${storeId}, with other options.`,
      {
        hint: 'Its recovery code has yet to be shown: run `init` or create() with the same options as before.',
      },
    );
  }
  if (!finished) {
    const { objects } = await whenFree(() => define(db, settings).definition);
    if (!isSame || JSON.stringify(objects) !== JSON.stringify(definition.objects)) return undefined;
    if (!(await hasCheckpoint(await memberOf(environment, enrolled), signal))) return undefined;
    await finish(environment);
  }
  return { engine: await openEngine(environment, enrolled), handover };
}

async function begin(environment: Environment, settings: Settings, options: Choices): Promise<Founding> {
  const { db, whenFree, useWal } = environment;
  await whenFree(() => {
    refuseSynced(environment, readEnrolled(db));
    requireWritable(db, readSchema(db, settings, undefined, true));
  }, options.signal);
  const { member, cursor, ...handover } = await createStore({ ...options, ...environment.member, path: db.path });
  const engine = new Engine(environment, member);
  await useWal();

  await withScratch(db.path, async (folder) => {
    const path = joinPath(folder, 'checkpoint');
    using held = new DisposableStack();
    const { snapshot, schema, definition } = await locked(environment, () => {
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
    } catch (error) {
      // A store takes one first checkpoint, so a file whose checkpoint has arrived must keep capturing.
      const hasArrived =
        error instanceof TidemarkError &&
        UNANSWERED.includes(error.kind) &&
        (await hasCheckpoint(member, AbortSignal.timeout(LAST_LOOK_MS)).catch(() => false));
      if (!hasArrived) await locked(environment, () => uninstall(db));
      throw error;
    }
  });
  await finish(environment);
  return { engine, handover };
}
