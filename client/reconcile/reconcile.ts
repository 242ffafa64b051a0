/**
 * Reconciling is the one repair for a file that can no longer just pull: it is a copy, it was away for longer than the
 * retention, it has migrated, or the store was reseeded. The file takes the stream's state from a mirror, and its unsent
 * writes go back on top.
 */
import { TidemarkError } from '../../protocol/errors.ts';
import { ZERO_HASH } from '../../protocol/ids.ts';
import { findOrigin, listOrigins } from '../apply/ledger.ts';
import { differsInSettings, shareSettings } from '../migrate/inherit.ts';
import { judgeMigration } from '../migrate/migration.ts';
import { refuseReseeded } from '../migrate/rewrites.ts';
import type { Engine } from '../replica/engine.ts';
import type { Session } from '../replica/session.ts';
import { enrolledOf, membershipOf, readState } from '../replica/state.ts';
import { differences, isAdditive, shapeOf } from '../schema/shape.ts';
import type { Member } from '../stream/index.ts';
import type { CallOptions } from '../sync/link.ts';
import { type Evidence, Inheritance } from './inheritance.ts';
import { type Mirror, withMirror } from './mirror.ts';
import { refuseOvertaken } from './overtaken.ts';
import { reachOf } from './reach.ts';
import { sendMigration, sendShorterRuns } from './send-migration.ts';
import { takeBookkeeping, takeRows } from './transplant.ts';
import { Twin } from './twin.ts';

export interface ReconcileOptions extends CallOptions {
  /** The file needs no evidence from before the newest checkpoint. */
  quick: boolean;
  /** The file has become another device's, which cannot extend the old replica's chain. */
  heir?: boolean;
  member?: Member;
}

export async function reconcile(engine: Engine, options: ReconcileOptions): Promise<void> {
  const { replica, seq, hash } = readState(engine.db);
  const twin = await engine.afterSealing(
    ({ names, pendings }) =>
      new Twin(
        replica,
        names,
        pendings.values().map((pending) => (pending.part ?? pendings.transactionOf(pending).transaction).trail),
      ),
    options,
  );
  await withMirror(engine, { ...options, from: options.quick ? 'newest' : seq }, async (mirror) => {
    const compacted = mirror.startSeq > seq ? findOrigin(mirror.db, replica) : undefined;
    await mirror.follow(seq, twin.observe);
    // Below the horizon there is no running hash to compare, but each replica's chain still tells.
    // If another process has moved the file on meanwhile, it has made this check, and the chains are past the mirror's.
    const { db } = engine;
    const hasLost = () =>
      readState(db).seq === seq && listOrigins(db).some((origin) => reachOf(db, origin, mirror.db).certain);
    if (
      mirror.cursor.seq === seq
        ? mirror.cursor.hash !== hash
        : mirror.startSeq > seq && db.transaction('BEGIN', hasLost)
    ) {
      throw new TidemarkError('relay-rolled-back', `The relay's stream up to ${seq} is not this file's.`);
    }
    await settleOn(engine, mirror, { replica, twin, compacted }, options);
    // Joiners get the new schema from a checkpoint, so the first to migrate leaves one.
    const { store } = enrolledOf(mirror.db);
    if (mirror.reshaper.used && store.layout === enrolledOf(engine.db).definition.layout)
      await mirror.publish().catch(engine.ignoreRefusal);
  });
}

/** Brings the mirror to the head, then the file to the mirror. */
export async function settleOn(
  engine: Engine,
  mirror: Mirror,
  evidence: Evidence,
  options: Pick<ReconcileOptions, 'heir' | 'signal'>,
): Promise<void> {
  for (let next: Next = () => mirror.follow(Infinity, evidence.twin.observe); next; ) {
    await next();
    const outcome = await engine.afterSealing(
      (session) => adopt(session, mirror, evidence, options.heir ?? false),
      options,
    );
    if (outcome instanceof TidemarkError) throw outcome;
    next = outcome;
  }
  if (readState(engine.db).membership === membershipOf(mirror.member)) engine.member = mirror.member;
}

/** What has to happen before another try. */
type Next = (() => Promise<void>) | undefined;

function adopt(session: Session, mirror: Mirror, evidence: Evidence, heir: boolean): Next | TidemarkError {
  const { db, state, definition, pendings, outbox } = session;
  // Another process on the file has got further meanwhile, and may already have sent what it reissued.
  if (state.replica !== evidence.replica) return undefined;
  const follow = () => mirror.follow(Infinity, evidence.twin.observe);
  const reseeded = evidence.recovered !== undefined;
  if (!reseeded && state.seq > mirror.cursor.seq) {
    const { seq } = state;
    return async () => {
      await follow();
      if (mirror.cursor.seq < seq)
        throw new TidemarkError(
          'relay-rolled-back',
          `The file is at ${seq}, but the stream ends at ${mirror.cursor.seq}.`,
        );
    };
  }
  const inheritance = new Inheritance(session, mirror, evidence);
  const { unsent, origin, intact, deliveredUpto, moves, unsentRows } = inheritance;
  const { store } = enrolledOf(mirror.db);

  const keeps = intact && !heir && !reseeded && unsent.every(({ basis }) => basis >= mirror.member.horizon);
  if (keeps && unsent.some(({ transaction, layout }) => transaction.migration || layout !== definition.layout)) {
    return new TidemarkError('head-moved', 'The file has migrated again meanwhile.');
  }
  const migrated = unsent.find(
    ({ transaction: { migration } }) => migration && judgeMigration(store, migration, state.seq),
  );
  if (migrated) return sendMigration(session, mirror, migrated.replicaSeq, follow);
  if (differsInSettings(definition, store)) {
    shareSettings(session, store);
    return follow;
  }
  const [ours, theirs] = [shapeOf(definition), shapeOf(store)];
  const refusal = isAdditive(theirs, ours)
    ? reseeded
      ? refuseReseeded(db, store)
      : refuseOvertaken(session, mirror)
    : new TidemarkError(
        'schema-ahead',
        `The store is on another schema than this file: ${differences(ours, theirs).join('; ')}.`,
      );
  if (refusal) {
    if (keeps) state.schema = 'behind';
    return refusal;
  }
  const sendShorter = keeps ? undefined : sendShorterRuns(session, mirror, follow);
  if (sendShorter) return sendShorter;

  moves.carryOut(session, () => takeRows(session, mirror, { isStranger: (name) => unsentRows.has(name) }));
  if (keeps) {
    const next = takeBookkeeping(session, mirror, () => {
      for (const pending of pendings.values().filter(({ replicaSeq }) => replicaSeq <= deliveredUpto))
        pendings.remove(pending);
      outbox.removeUpto(deliveredUpto);
    });
    for (const { transaction, keepsakes } of unsent) {
      const locals = [...(keepsakes ?? [])].flatMap(([index, { locals }]) =>
        locals ? [[index, locals] as const] : [],
      );
      next.rebase.unsequenced.orphan(transaction.localSeq, new Map(locals));
    }
    return undefined;
  }
  const replica = state.replica;
  const next = takeBookkeeping(session, mirror, () => {
    outbox.removeUpto(Infinity);
    db.run('DELETE FROM _tidemark_rebased');
  });
  const localSeq = Math.max(state.localSeq, origin?.stagedUpto ?? 0);
  Object.assign(state, {
    replicaSeq: origin?.replicaSeq ?? 0,
    lastHash: origin?.hash ?? ZERO_HASH,
    localSeq,
    renew: Number(!intact),
  });
  if (heir || reseeded) {
    next.renew();
    state.retiring = null;
  }
  // Off the old chain, only the stream can count once what another copy of the file reissues too.
  inheritance.reissue(
    next,
    heir || (reseeded && evidence.compacted) ? { inherits: [replica, origin?.stagedUpto ?? 0] } : {},
  );
  if (state.renew) next.renew();
  return undefined;
}
