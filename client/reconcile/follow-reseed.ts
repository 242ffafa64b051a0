/** A replica that meets a reseeded stream sends what it holds beyond that, and takes the result. */
import { TidemarkError } from '../../protocol/errors.ts';
import { ZERO_HASH } from '../../protocol/ids.ts';
import { findOrigin } from '../apply/ledger.ts';
import { modelOf } from '../migrate/model.ts';
import { renameSettings } from '../migrate/renames.ts';
import { refuseReseeded } from '../migrate/rewrites.ts';
import type { Engine } from '../replica/engine.ts';
import type { Session } from '../replica/session.ts';
import { membershipOf, notMigrated, readState } from '../replica/state.ts';
import { underSettings } from '../schema/definition.ts';
import { differences, shapeOf } from '../schema/shape.ts';
import { isNumbered } from '../schema/table.ts';
import { encodeBody } from '../seal/codec.ts';
import { listOutbox, outboxHash } from '../seal/outbox.ts';
import type { Member } from '../stream/index.ts';
import type { CallOptions } from '../sync/link.ts';
import { absorb } from './absorb.ts';
import { alignNumbers } from './align-numbers.ts';
import type { Blanks } from './blanks.ts';
import { Courier } from './courier.ts';
import { LostMigration, relate, renamesTo } from './lost-migration.ts';
import { type Mirror, withMirror } from './mirror.ts';
import { Moves, type SentRow, sentRows } from './moves.ts';
import { linkIn, reachOf } from './reach.ts';
import { settleOn } from './reconcile.ts';
import { recordOffline } from './record-offline.ts';
import { Reissuer } from './reissuer.ts';
import { Repeats } from './repeats.ts';
import { sealRecovery } from './send-recovery.ts';
import { migrationsOf, sequenceUnsent } from './sequence-unsent.ts';
import { Twin } from './twin.ts';
import { adoptVerdicts, deliveredCounts } from './verdicts.ts';
import { withCopy } from './working-copy.ts';

const MAX_TRIES = 10;

/** Brings the file onto the stream that `member` belongs to, which an owner has reseeded. */
export async function followReseed(engine: Engine, member: Member, options: CallOptions): Promise<void> {
  await recordOffline(engine, options);
  for (let tries = 1; ; tries++) {
    try {
      const done = await withMirror(engine, { ...options, member, from: 'newest' }, async (mirror) => {
        await mirror.follow();
        const courier = new Courier(mirror);
        return withCopy(engine, options, (copy) => recover(engine, mirror, copy, courier, options)).finally(() =>
          courier.retire().catch(engine.ignoreRefusal),
        );
      });
      if (!done) await absorb(engine, { ...options, member, doubtful: true });
      return;
    } catch (error) {
      // Another replica may have brought back the same writes meanwhile.
      if (!(error instanceof TidemarkError && error.kind === 'head-moved') || tries === MAX_TRIES) throw error;
    }
  }
}

/** False if the file's schema and the stream's have gone different ways. */
async function recover(
  engine: Engine,
  mirror: Mirror,
  copy: Mirror,
  courier: Courier,
  { signal }: CallOptions,
): Promise<boolean> {
  const { replica, membership } = readState(copy.db);
  // Another process on the file has been quicker.
  if (membership === membershipOf(mirror.member)) return true;
  const head = findOrigin(mirror.db, replica);
  const { twin, uptoSegment, rows, migrations, delivered } = copy.replica.write((session) => ({
    twin: new Twin(replica, session.names, []),
    uptoSegment: lastOwnSegment(session, mirror),
    migrations: migrationsOf(session),
    delivered: deliveredCounts(session, mirror),
    rows: unsequencedRows(session),
  }));
  const blanks = sequenceUnsent(copy, uptoSegment);
  copy.replica.write((session) => adoptVerdicts(session, mirror, delivered));
  const [ours, theirs] = [copy.store, mirror.store];
  const relation = relate(ours, theirs, migrations);
  if (relation === 'apart') return false;
  if (relation === 'behind') {
    const what = differences(shapeOf(ours), shapeOf(theirs)).join('; ');
    throw notMigrated(what);
  }
  const refusal = refuseReseeded(engine.db, theirs);
  if (refusal) throw refusal;

  const moves = new Moves();
  moves.addLanded(copy, replica, rows);
  const align = (stream: Session) => copy.replica.write((held) => alignNumbers(held, stream, moves));
  if (relation === 'ahead') await sendLostMigration(engine, mirror, copy, courier, blanks, moves);
  mirror.replica.write((stream) => {
    align(stream);
    sealRecovery(stream, copy, blanks, moves);
  });
  await courier.sendOwn();
  mirror.replica.write((stream) => {
    align(stream);
    for (const table of stream.schema.tables.filter(isNumbered)) {
      const isGone = (to: bigint | null) => !stream.writer.rows(table).hasNumber(to);
      moves.add(table, new Map([...moves.of(table).values()].filter(isGone).map((to) => [to as bigint, null])));
    }
  });
  // Joiners get a new schema from a checkpoint.
  if (relation === 'ahead') await mirror.publish().catch(engine.ignoreRefusal);
  const recovered = { sentUpto: readState(copy.db).localSeq, moves };
  // A twin's transactions have the same ids as this file's, so its clock is all that tells which may be in the stream.
  const compacted = uptoSegment < Infinity ? head : undefined;
  await settleOn(engine, mirror, { replica, twin, compacted, recovered }, { signal });
  return true;
}

function unsequencedRows(session: Session): SentRow[] {
  const { pendings } = session;
  const repeats = new Repeats(session);
  return [...pendings.values()].flatMap((pending) =>
    sentRows(session, pending, repeats.firstRows(pendings.transactionOf(pending).transaction)),
  );
}

/** If a copy of the file has taken the replica's chain another way, the last segment of the outbox that the stream knows. */
function lastOwnSegment(session: Session, mirror: Mirror): number {
  const { db, state } = session;
  const head = findOrigin(mirror.db, state.replica);
  if (!head || migrationsOf(session).length > 0) return Infinity;
  const own = findOrigin(db, state.replica);
  const leadsToOwn = own && reachOf(db, own, mirror.db).shared.replicaSeq === head.replicaSeq;
  if (leadsToOwn || outboxHash(db, head.replicaSeq) === head.hash) return Infinity;
  return listOutbox(db).findLast((entry) => linkIn(mirror.db, head, entry))?.replicaSeq ?? 0;
}

async function sendLostMigration(
  engine: Engine,
  mirror: Mirror,
  copy: Mirror,
  courier: Courier,
  blanks: Blanks,
  moves: Moves,
): Promise<void> {
  const to = copy.store;
  const renames = mirror.replica.write((stream) => {
    const found = renamesTo(to, stream);
    copy.replica.write((held) => alignNumbers(held, stream, moves, found));
    return found;
  });
  // This throws if the store's settings forbid the file's schema, which would stop every replica of the new stream.
  const { settings, keepsSettings } = mirror.store;
  if (keepsSettings) modelOf(engine.environment.connect, underSettings(to, renameSettings(settings, renames)));
  const { migration, changes, displaced } = new LostMigration(mirror, copy, blanks, renames, moves);
  mirror.replica.write((stream) => {
    const reissuer = new Reissuer(stream);
    stream.seal(displaced.map((change) => reissuer.aside([change], 'A migration has left no place for these values.')));
  });
  await courier.sendOwn();
  const replica = engine.replicaOptions.newId();
  const trail = Buffer.from(replica, 'hex').subarray(0, 6);
  const transaction = { localSeq: 1, tag: 0, trail, follows: [], settles: null, revives: [], changes, migration };
  const { member, cursor } = mirror;
  const chain = { replica, replicaSeq: 1, prevHash: ZERO_HASH, firstLocalSeq: 1, lastLocalSeq: 1 };
  const body = encodeBody({ replica, layout: to.layout, transactions: [transaction] });
  await courier.send(replica, member.pack({ ...chain, cursor, basis: cursor.seq, maxClockMs: 0 }, body).bytes);
}
