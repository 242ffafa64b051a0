import { TidemarkError } from '../../protocol/errors.ts';
import { checkpointDebt, moveHorizon, writeCheckpoint } from '../checkpoint/upkeep.ts';
import { recordOutsideRuns } from '../migrate/outside-runs.ts';
import type { Engine } from '../replica/engine.ts';
import { isUnrecorded, readState, schemaAilment } from '../replica/state.ts';
import { explain } from '../sqlite/failure.ts';
import type { CallOptions } from './link.ts';
import { Puller } from './pull.ts';
import { findAilment, REPAIRABLE, repair } from './repair.ts';
import { errorOf, type Refused, refused, runRound, type SyncReport } from './round.ts';

/** One repair can uncover the need for the next. */
const MAX_REPAIRS = 6;
/** The relay's `Date` header has whole seconds. */
const OFFSET_NOISE_MS = 2000;

/** Pushes and pulls over HTTP, with whatever repairs that takes. */
export async function synchronize(engine: Engine, options: CallOptions): Promise<SyncReport> {
  const { db, environment } = engine;
  const refusalOf = (error: unknown): Refused => {
    if (error instanceof TidemarkError && error.kind === 'aborted') throw error;
    return refused(explain(error, db.path));
  };
  const unwritable = await engine
    .cutLog()
    .then(() => recordOutsideRuns(engine, options))
    .then(() => undefined, refusalOf);
  if (unwritable)
    return {
      push: { ...unwritable, segments: 0 },
      pull: { ...unwritable, transactions: 0 },
    };
  let [segments, transactions] = [0, 0];
  for (let repairs = 0; ; repairs++) {
    // An engine transaction waits for a migration that runs, and notices one that was killed.
    if (readState(db).migrating) await engine.transact(() => {}, options).catch(engine.ignoreRefusal);
    await engine.learnMembers();
    const state = readState(db);
    const link = engine.link(engine.member.http(state.replica), options);
    const puller = new Puller(link);
    const changed = engine.replica.schemaChanges.length > 0 || isUnrecorded(state);
    const blocked = findAilment(engine) ?? schemaAilment(state);
    const report = changed && !state.migrating ? nothingDone() : await runRound(link, puller, !blocked);
    if (blocked && report.pull.kind === undefined) report.pull = { ...refused(blocked), transactions: 0 };
    report.push.segments = segments += report.push.segments;
    report.pull.transactions = transactions += report.pull.transactions;
    if (report.push.status === 'skipped' && segments > 0) report.push = { status: 'done', segments };

    const steps = [report.push, report.pull].filter((step) => step.status === 'refused');
    const cause = steps.find(({ kind }) => REPAIRABLE.includes(kind));
    // A file that has migrated catches up only once the relay has its migration.
    if (cause && repairs < MAX_REPAIRS && (cause.kind !== 'schema-changed' || cause === steps[0])) {
      const failure = await repair(engine, errorOf(cause), link).then(() => undefined, refusalOf);
      if (!failure || failure.kind === 'head-moved') continue;
      report.pull = { ...failure, transactions };
      if (cause === report.push || changed) report.push = { ...failure, segments };
    } else if (steps.every(({ kind }) => kind === 'quota')) {
      const upkeep = await keepUp(engine, puller, link, steps.length > 0).then(() => undefined, refusalOf);
      if (upkeep) report.upkeep = upkeep;
    }
    // An idle round writes only if it has news of the relay's clock.
    const heard = !steps.some(({ kind }) => kind === 'locked') && environment.time.record;
    if (heard && !(Math.abs(heard.offsetMs - (readState(db).offsetMs ?? Infinity)) < OFFSET_NOISE_MS))
      await engine.transact(() => {}).catch(engine.ignoreRefusal);
    return report;
  }
}

function nothingDone(): SyncReport {
  return { push: { status: 'skipped', segments: 0 }, pull: { status: 'skipped', transactions: 0 } };
}

/** True if {@link keepUp} has something to do. */
export function needsUpkeep(engine: Engine, puller: Puller): boolean {
  return isDue(checkpointDebt(engine), puller) || isRipe(engine, puller) || readState(engine.db).retiring !== null;
}

/** The last writer goes first, so that replicas do not all checkpoint at once. */
function isDue(debt: number, { wroteLast }: Puller): boolean {
  return debt >= (wroteLast ? 1 : 3);
}

function isRipe({ db, member }: Engine, { ripeSeq }: Puller): boolean {
  return (
    member.isOwner &&
    ripeSeq > member.horizon &&
    ripeSeq > Math.max(member.firstCheckpointSeq, readState(db).rejectedSeq)
  );
}

/** A store that is `full` gets out by compacting, which starts with a checkpoint. */
export async function keepUp(engine: Engine, puller: Puller, options: CallOptions, full = false): Promise<void> {
  const { retiring, backlog } = readState(engine.db);
  if (retiring !== null) {
    await engine.member.retireReplica(retiring, options);
    await engine.transact((state) => void Object.assign(state, { retiring: null }), options);
  }
  if (isRipe(engine, puller)) await moveHorizon(engine, puller.ripeSeq, options);
  const debt = checkpointDebt(engine);
  if (isDue(debt, puller) || (full && backlog > 0)) await writeCheckpoint(engine, full || debt >= 4, options);
}
