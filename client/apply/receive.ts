import { TidemarkError } from '../../protocol/errors.ts';
import { pruneConflicts } from '../conflicts/table.ts';
import { applyBackfill, type Run } from '../migrate/backfill.ts';
import { differsInSettings } from '../migrate/inherit.ts';
import { judgeMigration, type Migration, NO_ROWS, type Verdict, withDetour } from '../migrate/migration.ts';
import { findUnrun, isRepeat, refuseUnrun, rewriteOf, withRewrite } from '../migrate/rewrites.ts';
import type { Session } from '../replica/session.ts';
import { addMembers, catchingUp, notMigrated, schemaAilment, updateEnrolled } from '../replica/state.ts';
import type { Rewrite } from '../schema/definition.ts';
import { generationOf } from '../schema/journal.ts';
import type { Names } from '../schema/names.ts';
import { differences, isAdditive, shapeOf } from '../schema/shape.ts';
import { clockMs } from '../seal/clock.ts';
import { type Body, decodeBody } from '../seal/codec.ts';
import { outboxHash, type Sealed } from '../seal/outbox.ts';
import { type Change, isPart, type Transaction } from '../seal/transaction.ts';
import type { VerifiedEntry, VerifiedSegment } from '../stream/index.ts';
import { pruneHistory } from './history.ts';
import { admit, findOrigin } from './ledger.ts';
import { pruneLinks } from './links.ts';
import type { Arrival } from './rebase.ts';
import { pruneRenumberings } from './renumberings.ts';
import { borrowStaged, dropStaged, pruneStaged, stage, stagedIds, stagedPlaintext } from './staging.ts';
import { findOpaque } from './strays.ts';

/** The application gets the lock and the event loop back after about this long, though not for a handful of changes. */
const SLICE_MS = 15;
const MIN_SLICE_CHANGES = 200;
/** What the relay stores for a segment besides its body, roughly. */
const SEGMENT_OVERHEAD_BYTES = 400;
const HISTORY_ROW_BYTES = 40;
/** More than a tombstone takes. Otherwise they could grow the file faster than the backlog, and put a checkpoint off for ever. */
const DELETE_BYTES = 200;
const RENUMBERING_LIFE_MS = 30 * 86_400_000;

export interface Received {
  /** How many of the entries are dealt with. */
  entries: number;
  /** How many transactions of other replicas that took. */
  transactions: number;
  /** Why the next entry was not. What came before it stays applied. */
  refusal?: TidemarkError;
}

/** A scratch file has no application, so the engine itself takes its tables through each migration. */
export interface Reshaper {
  /** Brings the tables to the new layout, for a rebuilding migration without their constraints. */
  before(session: Session, verdict: Verdict, migration: Migration, arrival: Arrival): Session;
  after(session: Session, verdict: Verdict, arrival: Arrival): Session;
}

/** Applies verified entries in order, for one slice of work. The log must have been sealed. */
export function receive(first: Session, entries: VerifiedEntry[], reshaper?: Reshaper): Received {
  const { db, state } = first;
  const ailment = schemaAilment(state);
  if (ailment) throw ailment;
  const received: Received = { entries: 0, transactions: 0 };
  let session = first;
  let work = 0;
  const endMs = performance.now() + SLICE_MS;
  for (const entry of entries) {
    // What is rewound has to be replayed for each slice, so a slice lasts long enough to be worth that.
    if (work >= Math.max(MIN_SLICE_CHANGES, session.rebase.unsequenced.owed / 2) && performance.now() > endMs) break;
    if (entry.seq > state.seq) {
      if (state.renew) session.renew();
      if (entry.type === 'member') {
        addMembers(db, [entry]);
        if (entry.horizon !== undefined) prune(session, entry.horizon);
      } else {
        using own = borrowEcho(session, entry);
        let admitted: Admitted;
        try {
          admitted = admitSegment(session, entry, own, reshaper !== undefined);
        } catch (error) {
          if (!(error instanceof TidemarkError)) throw error;
          return { ...received, refusal: error };
        }
        session = applySegment(session, entry, admitted, reshaper);
        for (const { changes } of admitted.fresh) {
          for (const { clock, after } of changes) {
            state.sequencedClock = Math.max(state.sequencedClock, clock);
            if (!after && entry.seq > state.checkpointSeq) state.backlog += DELETE_BYTES;
          }
          work += changes.length;
        }
        if (!admitted.echo) received.transactions += admitted.fresh.length;
        state.clock = Math.max(state.clock, state.sequencedClock);
        if (entry.seq > state.checkpointSeq) state.backlog += entry.header.plainLength + SEGMENT_OVERHEAD_BYTES;
      }
      Object.assign(state, entry.cursor);
    }
    work++;
    received.entries++;
  }
  if (state.renew) session.renew();
  return received;
}

/** Every replica forgets at the same `seq`, so that verdicts stay alike. */
function prune({ db, state, rebase, nowMs }: Session, horizon: number): void {
  rebase.history.flush();
  pruneConflicts(db, horizon);
  // The newest checkpoint still holds all this, so enough of it calls for a new one.
  state.backlog += pruneHistory(db, horizon) * HISTORY_ROW_BYTES;
  pruneStaged(db, horizon);
  pruneLinks(db, horizon);
  pruneRenumberings(db, nowMs - RENUMBERING_LIFE_MS);
}

interface Admitted {
  echo: boolean;
  arrival: Arrival;
  fresh: Transaction[];
  /** For a migration that takes effect. */
  verdict: Verdict | null;
  rewrite: Rewrite | undefined;
  opaque: string[];
}

/** The segment as the outbox holds it, if it is this file's own. */
function borrowEcho({ db, state, outbox }: Session, { header, hash }: VerifiedSegment) {
  const isOwn = header.replica === state.replica && outboxHash(db, header.replicaSeq) === hash;
  return isOwn ? outbox.borrow(header.replicaSeq) : undefined;
}

/** All that can refuse a segment. It writes only once nothing can. */
function admitSegment(session: Session, entry: VerifiedSegment, own: Sealed | undefined, reshapes: boolean): Admitted {
  const { db, state, names, rebase } = session;
  const { seq, hash, header } = entry;
  const { replica, replicaSeq, basis } = header;
  const echo = own !== undefined;
  if (replica === state.replica && !echo && !session.renew()) {
    throw new TidemarkError(
      'store-behind',
      `The stream holds a segment ${replicaSeq} of replica ${replica} that this file did not write.`,
    );
  }
  const body = own ? { replica, ...own } : opened(session, entry);
  const { migration, more } = body.transactions[0] ?? {};
  const verdict = migration && !more ? judgeMigration(session.store, migration, seq) : null;
  if (verdict && !reshapes) {
    const [theirs, ours] = [shapeOf(verdict.definition), shapeOf(session.definition)];
    if (!verdict.additive || !isAdditive(theirs, ours)) {
      const [generation, own] = [verdict.definition, session.definition].map(({ journal }) => generationOf(journal));
      // Its own migration was void, and another replica's has now brought the store to the same schema.
      const isThere = verdict.definition.layout === session.definition.layout && generation <= own;
      if (isThere || differsInSettings(session.definition, verdict.definition)) throw catchingUp();
      throw notMigrated(differences(ours, theirs).join('; '));
    }
  }
  const store = verdict?.definition ?? session.store;
  const rewrite = migration && !more ? rewriteOf(migration, writtenBy(session, entry), store, seq) : undefined;
  const [unrun] = rewrite && !reshapes ? findUnrun(db, session.definition, store, [rewrite]) : [];
  // Whether the rest of a run makes a difference to this file takes a mirror to tell.
  // So does a run that it has gone past before: its journal may have been squashed since.
  if (unrun && (unrun.begun || isRepeat(session.store, unrun))) throw catchingUp();
  if (unrun) throw refuseUnrun([unrun]);
  const calm = () => rebase.history.isCalm(findOrigin(db, replica)?.id ?? -1, basis);
  const ahead = verdict && !reshapes ? names.under(verdict.definition) : names;
  const judged = () => (migration ? (more ? [] : runOf(session, entry).parts()) : body.transactions);
  const opaque = ahead.partial && !echo ? findOpaque(db, rebase.history, ahead, replica, judged(), calm()) : [];
  const { origin, fresh } = admit(db, { ...header, hash, seq }, body);
  return { echo, arrival: { replica, origin, seq, basis }, fresh, verdict, rewrite, opaque };
}

function applySegment(session: Session, entry: VerifiedSegment, admitted: Admitted, reshaper?: Reshaper): Session {
  const { rebase, outbox } = session;
  const { echo, arrival, fresh, opaque } = admitted;
  for (const mark of opaque) rebase.history.touch(mark, { ...arrival, contested: false });
  if (fresh[0]?.migration && !fresh[0].more) {
    const next = applyMigration(session, entry, admitted, reshaper);
    if (fresh[0].part) dropStaged(session.db, arrival.origin);
    return next;
  }
  if (!echo) session.writer.triggers.foresee(fresh.reduce((sum, { changes }) => sum + changes.length, 0));
  if (fresh[0] && isPart(fresh[0])) {
    applyPart(session, entry, admitted);
  } else {
    for (const transaction of fresh) rebase[echo ? 'echo' : 'apply'](transaction, arrival);
    if (echo) outbox.remove(entry.header.replicaSeq);
  }
  return session;
}

function applyMigration(
  first: Session,
  entry: VerifiedSegment,
  { arrival, fresh, verdict, rewrite }: Admitted,
  reshaper?: Reshaper,
): Session {
  const [transaction] = fresh;
  const migration = transaction.migration as Migration;
  let session = first;
  if (verdict) {
    const { definition, additive, settingsOnly } = verdict;
    first.state.partialSeq ||= reshaper || definition.layout === first.names.layout ? 0 : arrival.seq - 1;
    const store = withRewrite(
      settingsOnly ? definition : { ...definition, basis: arrival.basis },
      first.store,
      rewrite,
    );
    session = first.reopen(() => updateEnrolled(first.db, { store }));
    session =
      reshaper?.before(session, verdict, settingsOnly ? { ...migration, ...NO_ROWS } : migration, arrival) ?? session;
    // Its changes are in the new layout, which may only now have places for them.
    if (!settingsOnly)
      applyBackfill(session, runOf(session, entry), { ...arrival, relaxed: !additive }, first.store, false);
    session = reshaper?.after(session, verdict, arrival) ?? session;
    if (!settingsOnly) return session;
  }
  const held = session.store;
  const store = withRewrite(withDetour(held, migration) ?? held, held, rewrite);
  if (store !== held) session = session.reopen(() => updateEnrolled(first.db, { store }));
  applyBackfill(session, runOf(session, entry), arrival, held, true);
  return session;
}

type Reader = Pick<Session, 'db'> & { names: Names | null };

/** The migration that ends with this segment. Its earlier parts are staged. */
function runOf({ db, names }: Reader, entry: VerifiedSegment): Run {
  const [last] = opened({ db, names }, entry).transactions;
  const ids = last.part ? stagedIds(db, findOrigin(db, entry.header.replica)?.id ?? -1) : [];
  function* parts() {
    for (const id of ids) yield decodeBody(stagedPlaintext(db, id), names).transactions[0];
    yield last;
  }
  return { last, parts };
}

/** Its changes, under the names that its author has. */
function* writtenBy({ db }: Session, entry: VerifiedSegment): Generator<Change> {
  for (const { changes } of runOf({ db, names: null }, entry).parts()) yield* changes;
}

function applyPart(
  { db, rebase, outbox, names }: Session,
  { header, plaintext }: VerifiedSegment,
  { echo, arrival, fresh }: Admitted,
): void {
  const [{ part = 0, more }] = fresh;
  if (!echo) {
    // A run that was never finished has been sent anew by its author.
    if (part === 0) dropStaged(db, arrival.origin);
    stage(db, arrival.origin, arrival.basis, plaintext as Uint8Array);
  }
  if (more) return;
  const ids = echo
    ? Array.from({ length: part + 1 }, (_, i) => header.replicaSeq - part + i)
    : stagedIds(db, arrival.origin);
  function* parts() {
    for (const id of ids) {
      using body = echo ? outbox.borrow(id) : borrowStaged(db, id, names);
      yield body.transactions[0];
    }
  }
  rebase.applyRun(parts, arrival, fresh[0]);
  dropStaged(db, arrival.origin);
  if (echo) for (const id of ids) outbox.remove(id);
}

/** A segment is held to the clock that it declares, and never judged by this device's. */
function opened({ names }: Reader, { header, plaintext, seq }: VerifiedSegment): Body {
  const body = decodeBody(plaintext as Uint8Array, names);
  for (const { localSeq, changes } of body.transactions) {
    if (localSeq > header.lastLocalSeq || changes.some(({ clock }) => clockMs(clock) > header.maxClockMs)) {
      throw new TidemarkError('segment', `Entry ${seq} holds a later clock or transaction than it declares.`);
    }
  }
  return body;
}
