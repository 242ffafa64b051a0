// Turns a page from the relay into entries that may be applied.
//
// Checking each signature would cost more than applying a small segment. A segment's hash covers the hash of the one before
// it, so the signature of a replica's last segment vouches for its whole run. Segments are therefore first linked, and wait
// as unproven until a membership entry, a refusal or the end of the page; nothing unproven is decrypted or returned.
import { advance, type Cursor } from '../../protocol/cursor.ts';
import { decodeEntry, type Entry, type Segment } from '../../protocol/entry.ts';
import { type ErrorKind, TidemarkError } from '../../protocol/errors.ts';
import type { Page } from '../../protocol/frames.ts';
import { ZERO_HASH } from '../../protocol/ids.ts';
import { verifySignature } from '../../protocol/signing.ts';
import { inParallel } from '../transport/in-parallel.ts';
import type { Abortable } from '../transport/transport.ts';
import type { Actor } from './actor.ts';
import { pacer } from './pace.ts';
import { headerOf, nameOf, openBody, requireSizes, type SegmentHeader } from './segment.ts';
import type { Trail } from './trail.ts';

/** One call stops once it holds this much plaintext. */
const PLAINTEXT_BUDGET_BYTES = 8 * 1024 * 1024;
/** The refusals that blame one entry's bytes, and so explain a wrong running hash without casting doubt on the order. */
const DAMAGE: readonly ErrorKind[] = ['malformed', 'too-large', 'newer-format', 'bad-signature'];

/** The last segment of a replica that the stream holds up to the cursor. */
export interface ChainHead {
  readonly replicaSeq: number;
  readonly hash: string;
  readonly device: string;
}

/** Where the replica stands. Both functions are called before `verify` first yields to the event loop, and never later. */
export interface Position {
  readonly cursor: Cursor;
  head(replica: string): ChainHead | undefined;
  /** Whether this file's outbox holds the segment. */
  isEcho(hash: string, replicaSeq: number): boolean;
}

interface Placed {
  readonly seq: number;
  /** The cursor after this entry. */
  readonly cursor: Cursor;
}

export interface VerifiedMember extends Placed {
  readonly type: 'member';
  readonly bytes: Uint8Array;
  /** Set if the entry moves the horizon: the `seq` that it moves to. */
  readonly horizon?: number;
}

export interface VerifiedSegment extends Placed {
  readonly type: 'segment';
  readonly header: SegmentHeader;
  readonly hash: string;
  /** `undefined` for an echo. */
  readonly plaintext: Uint8Array | undefined;
}

export type VerifiedEntry = VerifiedMember | VerifiedSegment;

export interface Verified {
  /** The entries after the cursor that passed, in order. */
  readonly entries: VerifiedEntry[];
  /** What stopped it at the next entry. */
  readonly refusal?: TidemarkError;
  /** It stopped early to bound memory: apply these entries, then verify the same page again from the new cursor. */
  readonly more: boolean;
}

interface Step<E extends Entry = Entry> {
  readonly entry: E;
  readonly cursor: Cursor;
  isEcho?: boolean;
}

function asRefusal(error: unknown): TidemarkError {
  if (error instanceof TidemarkError) return error;
  throw error;
}

/** Decodes the entries after the cursor, up to the first that is malformed. */
function decodePage(storeId: string, page: Page, from: Cursor): { steps: Step[]; refusal?: TidemarkError } {
  const steps: Step[] = [];
  try {
    for (const bytes of page.entries.slice(from.seq - page.after)) {
      const entry = decodeEntry(storeId, bytes);
      steps.push({ entry, cursor: advance(steps.at(-1)?.cursor ?? from, entry.hash) });
    }
    return { steps };
  } catch (error) {
    return { steps, refusal: asRefusal(error) };
  }
}

/** Checks the order and the authors of a page's entries. */
class Linker {
  readonly passed: Step[] = [];
  readonly #actor: Actor;
  readonly #position: Position;
  readonly #trail: Trail;
  readonly #heads = new Map<string, ChainHead>();
  #unproven: Step<Segment>[] = [];

  constructor(actor: Actor, position: Position, trail: Trail) {
    this.#actor = actor;
    this.#position = position;
    this.#trail = trail;
  }

  /** Fills `passed`, and returns the refusal that ended it. Unless `foldsMembers`, it ends at a membership entry. */
  run(steps: readonly Step[], foldsMembers: boolean): TidemarkError | undefined {
    this.#trail.resumeAt(this.#position.cursor);
    for (const { entry, cursor } of steps) {
      const forged = entry.type === 'segment' ? undefined : this.#prove();
      if (forged) return forged;
      try {
        if (entry.type === 'segment') this.#link({ entry, cursor });
        else if (!foldsMembers) return undefined;
        else {
          this.#actor.membership.fold(cursor.seq, entry);
          this.passed.push({ entry, cursor });
        }
      } catch (error) {
        // An altered field breaks whichever check reads it first; the signature names the true cause.
        return this.#prove() ?? (entry.type === 'segment' ? this.#forgery(entry) : undefined) ?? asRefusal(error);
      }
      this.#trail.add(cursor);
    }
    return this.#prove();
  }

  #link(step: Step<Segment>): void {
    const { entry: segment, cursor } = step;
    const { membership } = this.#actor;
    const head = this.#heads.get(segment.replica) ?? this.#position.head(segment.replica);
    const expected = (head?.replicaSeq ?? 0) + 1;
    const refuse = (kind: ErrorKind, fault: string) =>
      new TidemarkError(kind, `Entry ${cursor.seq}, ${nameOf(segment)}, ${fault}.`);
    if (segment.replicaSeq > expected) throw refuse('replica-gap', `comes before segment ${expected}`);
    if (segment.replicaSeq < expected) throw refuse('replica-replay', `comes after segment ${expected - 1}`);
    if (head && head.device !== segment.device) throw refuse('foreign-replica', 'is written by another device');
    if (segment.prevHash !== (head?.hash ?? ZERO_HASH)) throw refuse('bad-link', 'does not follow the one before it');
    const seen = segment.cursor;
    if (seen.seq >= cursor.seq || (this.#trail.hashAt(seen.seq) ?? seen.hash) !== seen.hash) {
      throw refuse('relay-rolled-back', `was written on another history up to ${seen.seq} than this replica has`);
    }
    if (membership.hasEntryAt(cursor.seq)) throw refuse('membership', 'stands in the place of a membership entry');
    membership.roster.authorOf(cursor.seq, segment);
    if (segment.basis > seen.seq || segment.firstLocalSeq < 1 || segment.lastLocalSeq < segment.firstLocalSeq) {
      throw refuse('segment', 'has numbers out of range');
    }
    requireSizes(segment);
    step.isEcho = this.#position.isEcho(segment.hash, segment.replicaSeq);
    this.#heads.set(segment.replica, segment);
    this.#unproven.push(step);
  }

  /** Passes the unproven segments, up to the first that no signature vouches for. */
  #prove(): TidemarkError | undefined {
    const steps = this.#unproven;
    this.#unproven = [];
    const lastOfRun = new Map(steps.map((step) => [step.entry.replica, step]));
    const isProven = new Map(lastOfRun.entries().map(([id, last]) => [id, last.isEcho || !this.#forgery(last.entry)]));
    for (const step of steps) {
      const forged = isProven.get(step.entry.replica) || step.isEcho ? undefined : this.#forgery(step.entry);
      if (forged) return forged;
      this.passed.push(step);
    }
    return undefined;
  }

  #forgery(segment: Segment): TidemarkError | undefined {
    const author = this.#actor.membership.roster.devices.get(segment.device);
    if (!author || verifySignature(author.signingKey, segment)) return undefined;
    return new TidemarkError('bad-signature', `The signature of ${nameOf(segment)} is wrong.`);
  }
}

function link(actor: Actor, trail: Trail, page: Page, position: Position): { steps: Step[]; refusal?: TidemarkError } {
  const from = position.cursor;
  if (page.after > from.seq) {
    const message = `The page starts after ${page.after}, but the replica is at ${from.seq}.`;
    return { steps: [], refusal: new TidemarkError('replica-gap', message) };
  }
  const isCounted = page.after + page.entries.length === page.end.seq;
  // Another process on the same file has applied all of it meanwhile.
  if (isCounted && page.end.seq < from.seq) return { steps: [] };
  const decoded = decodePage(actor.membership.storeId, page, from);
  const isWhole = isCounted && !decoded.refusal && (decoded.steps.at(-1)?.cursor ?? from).hash === page.end.hash;
  const linker = new Linker(actor, position, trail);
  // The roster never forgets, so it takes nothing from a page that does not add up.
  const found = linker.run(decoded.steps, isWhole);
  const refusal = found ?? decoded.refusal;
  if (isWhole || (isCounted && refusal && DAMAGE.includes(refusal.kind))) return { steps: linker.passed, refusal };
  const mismatch = isCounted
    ? new TidemarkError('relay-rolled-back', `The running hash at ${page.end.seq} differs from the relay's.`)
    : new TidemarkError('malformed', `The page up to ${page.end.seq} has too few or too many entries.`);
  return { steps: [], refusal: refusal ?? mismatch };
}

async function fetchChunks({ client }: Actor, segment: Segment, options: Abortable): Promise<Uint8Array[]> {
  if (segment.body.type === 'inline') return [segment.body.bytes];
  return Array.fromAsync(
    inParallel(segment.body.chunks, async (ref) => {
      const chunk = await client.getChunk(ref, options);
      if (!chunk) throw new TidemarkError('segment', `A chunk of ${nameOf(segment)} does not match its hash.`);
      return chunk;
    }),
  );
}

export async function verify(
  actor: Actor,
  trail: Trail,
  page: Page,
  position: Position,
  options: Abortable,
): Promise<Verified> {
  const { membership, identity } = actor;
  const pace = pacer();
  membership.prune(position.cursor.seq);
  const { steps, refusal } = link(actor, trail, page, position);
  const entries: VerifiedEntry[] = [];
  let heldBytes = 0;
  try {
    await membership.unlock(identity);
    for (const { entry, cursor, isEcho } of steps) {
      if (heldBytes >= PLAINTEXT_BUDGET_BYTES) return { entries, more: true };
      const { seq } = cursor;
      if (entry.type === 'segment') {
        const plaintext = isEcho ? undefined : openBody(membership, entry, await fetchChunks(actor, entry, options));
        heldBytes += plaintext?.length ?? 0;
        await pace();
        entries.push({ type: 'segment', seq, cursor, header: headerOf(entry), hash: entry.hash, plaintext });
      } else {
        entries.push({
          type: 'member',
          seq,
          cursor,
          bytes: entry.bytes,
          ...(entry.type === 'horizon' && { horizon: entry.seq }),
        });
      }
    }
  } catch (error) {
    return { entries, refusal: asRefusal(error), more: false };
  }
  return { entries, refusal, more: false };
}
