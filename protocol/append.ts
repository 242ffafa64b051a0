// The relay's verdict on one entry that a device appends. It changes nothing: it says whether the entry is new or a
// duplicate, or throws the refusal. Duplicates come first, so that a retry after a lost answer always succeeds.
import type { Cursor } from './cursor.ts';
import type { ChunkRef, MemberEntry, Segment } from './entry.ts';
import { TidemarkError } from './errors.ts';
import { ZERO_HASH } from './ids.ts';
import { DRIFT_TOLERANCE_MS, MAX_DEVICES, MAX_DRIFT_MS, MAX_OPEN_INVITES } from './limits.ts';
import { isExpired, type Roster, requireOpen, requireSignature, requireSinceReseed } from './roster.ts';
import { keyId } from './signing.ts';

/** The last segment of a replica. */
export interface ChainHead {
  readonly device: string;
  readonly replicaSeq: number;
  readonly hash: string;
  readonly lastLocalSeq: number;
}

/** What a verdict reads of a store. */
export interface StreamView {
  readonly head: Cursor;
  readonly hasCheckpoint: boolean;
  hashAt(seq: number): string | undefined;
  chainHead(replica: string): ChainHead | undefined;
  segmentAt(replica: string, replicaSeq: number): { seq: number; hash: string } | undefined;
  chunkLength(hash: string): number | undefined;
}

export interface AppendContext {
  readonly stream: StreamView;
  readonly roster: Roster;
  /** The authenticated device or invite. */
  readonly sender: string;
  readonly nowMs: number;
}

/** Throws if the cursor is seen to be on another history than the relay's. */
function requireHistory(stream: StreamView, roster: Roster, { seq, hash }: Cursor): void {
  requireSinceReseed(roster, seq);
  if (seq > stream.head.seq) {
    throw new TidemarkError(
      'relay-rolled-back',
      `The replica is at ${seq}, but the stream ends at ${stream.head.seq}.`,
    );
  }
  const held = stream.hashAt(seq);
  if (held !== hash && (held !== undefined || seq >= roster.horizon)) {
    throw new TidemarkError('relay-rolled-back', `The relay's stream up to ${seq} differs from the replica's.`);
  }
}

export function requireCursor(stream: StreamView, roster: Roster, cursor: Cursor): void {
  requireHistory(stream, roster, cursor);
  if (cursor.seq < roster.horizon) {
    throw new TidemarkError('below-horizon', `The cursor, ${cursor.seq}, is below the horizon, ${roster.horizon}.`);
  }
}

export function requireChunks(stream: StreamView, chunks: readonly ChunkRef[]): void {
  const missing = chunks.find(({ hash, length }) => stream.chunkLength(hash) !== length);
  if (missing) throw new TidemarkError('missing-chunk', `The relay does not hold chunk ${missing.hash}.`);
}

/** Returns the `seq` of the segment if it is a duplicate, and `undefined` if it is to be stored. */
export function judgeSegment(segment: Segment, { stream, roster, sender, nowMs }: AppendContext): number | undefined {
  const { replica, replicaSeq } = segment;
  const name = `segment ${replicaSeq} of replica ${replica}`;
  const last = stream.chainHead(replica);
  if (segment.device !== sender || (last && last.device !== sender)) {
    throw new TidemarkError('foreign-replica', `Replica ${replica} does not belong to device ${sender}.`);
  }
  if (replicaSeq < 1 || segment.firstLocalSeq < 1 || segment.lastLocalSeq < segment.firstLocalSeq) {
    throw new TidemarkError('segment', `The numbers of ${name} are out of range.`);
  }
  const next = (last?.replicaSeq ?? 0) + 1;
  if (replicaSeq < next) {
    const held = stream.segmentAt(replica, replicaSeq);
    if (held?.hash === segment.hash) return held.seq;
    requireHistory(stream, roster, segment.cursor);
    if (!held) throw new TidemarkError('below-horizon', `The relay no longer holds ${name}.`);
    throw new TidemarkError('store-behind', `The relay holds another ${name}: the file was restored or copied.`);
  }
  // A relay that lost data also sees gaps; the cursor tells the true cause, so it is checked first.
  requireCursor(stream, roster, segment.cursor);
  if (replicaSeq > next) throw new TidemarkError('replica-gap', `The relay got ${name}, but expects segment ${next}.`);
  if (segment.prevHash !== (last?.hash ?? ZERO_HASH)) {
    throw new TidemarkError('bad-link', `The previous hash in ${name} is not that of the segment before it.`);
  }
  requireSignature(roster.authorOf(stream.head.seq + 1, segment).signingKey, segment, name);
  if (last && segment.firstLocalSeq <= last.lastLocalSeq) {
    throw new TidemarkError('below-floor', `The transactions of ${name} do not start above ${last.lastLocalSeq}.`);
  }
  if (segment.basis > segment.cursor.seq)
    throw new TidemarkError('segment', `The basis of ${name} is past its cursor.`);
  if (segment.basis < roster.horizon) {
    throw new TidemarkError('below-horizon', `The basis of ${name} is below the horizon, ${roster.horizon}.`);
  }
  const aheadMs = segment.maxClockMs - nowMs;
  if (aheadMs > MAX_DRIFT_MS + DRIFT_TOLERANCE_MS) {
    throw new TidemarkError(
      'future-clock',
      `The clock of ${name} is ${Math.round(aheadMs / 1000)} s ahead of the relay.`,
    );
  }
  if (!stream.hasCheckpoint) throw new TidemarkError('no-checkpoint', 'The store has no checkpoint yet.');
  if (segment.body.type === 'chunks') requireChunks(stream, segment.body.chunks);
  return undefined;
}

function requireRoom(what: string, held: Iterable<unknown>, limit: number): void {
  if ([...held].length >= limit)
    throw new TidemarkError('limit', `The store has reached its limit of ${limit} ${what}.`);
}

/**
 * Returns the `seq` of the entry if it is a duplicate, or else the step that folds it into the roster. It adds to the
 * roster's own rules those that need the relay's clock or limits.
 */
export function judgeMember(
  entry: MemberEntry,
  { stream, roster, sender, nowMs }: AppendContext,
): number | (() => void) {
  if (entry.type === 'lapse') throw new TidemarkError('forbidden', 'Only the relay retires an idle device.');
  if (entry.type === 'reseed') throw new TidemarkError('forbidden', 'A reseed entry comes only with a new stream.');
  const held = roster.seqOf(entry.hash);
  if (held !== undefined) return held;
  const joiner = entry.type === 'join' ? keyId(entry.signingKey) : undefined;
  if (sender !== entry.signer && sender !== joiner) {
    throw new TidemarkError('forbidden', `The ${entry.type} entry was not signed by its sender.`);
  }
  // A join that is run again has a fresh grant and so another hash.
  const member = joiner === undefined ? undefined : roster.devices.get(joiner);
  if (member?.status === 'active' && member.invites.includes(entry.signer)) return member.seq;

  const fold = roster.prepare(stream.head.seq + 1, entry);
  if (entry.type === 'join') {
    const invite = roster.invites.get(entry.signer);
    if (invite) requireOpen(invite, nowMs);
    const active = roster.devices.values().filter(({ status }) => status === 'active');
    if (member?.status !== 'active') requireRoom('devices', active, MAX_DEVICES);
  } else if (entry.type === 'invite') {
    const open = roster.invites.values().filter((invite) => invite.status === 'open' && !isExpired(invite, nowMs));
    requireRoom('open invites', open, MAX_OPEN_INVITES);
  } else if (entry.type === 'revoke') {
    // A device that a reseed left out still holds the key. Only the revoker can tell which invites it knows.
    const mayCancel = roster.reseed !== undefined && !roster.devices.has(entry.device);
    if (!mayCancel && !roster.devices.has(entry.device)) {
      throw new TidemarkError('not-found', `The store has no device ${entry.device}.`);
    }
    const granted = new Set(entry.grants.map(({ to }) => to));
    const recipients = roster.recipients(entry.device, entry.atMs).filter(({ id }) => !mayCancel || granted.has(id));
    if (granted.size !== recipients.length || recipients.some(({ id }) => !granted.has(id))) {
      throw new TidemarkError('roster-moved', 'The revocation does not give the new key to exactly those who remain.');
    }
  }
  return fold;
}
