// Builds a store's new stream from what an owner knows of its members, and puts it in the place of the relay's.
import { asBuffer } from '../../protocol/codec.ts';
import { advance, type Cursor } from '../../protocol/cursor.ts';
import { decodeEntry, type EntryFields, FIRST_EPOCH, type MemberEntry, signEntry } from '../../protocol/entry.ts';
import { TidemarkError } from '../../protocol/errors.ts';
import { encodeReseed, owedRevocations } from '../../protocol/reseed.ts';
import type { Roster } from '../../protocol/roster.ts';
import { routes } from '../../protocol/routes.ts';
import { keyId } from '../../protocol/signing.ts';
import { bearer } from '../transport/bearer.ts';
import type { Abortable } from '../transport/transport.ts';
import { type Actor, blankActor, refresh, signedByNow } from './actor.ts';
import { holderFields, revokeFields } from './devices.ts';
import type { MemberRecord, Membership } from './membership.ts';

export interface ReseedOptions extends Abortable {
  readonly apiKey?: string | undefined;
  /** One that was minted for this store's id. */
  readonly ticket?: string | undefined;
  /** The store's name in its account, for a relay that has lost that too. */
  readonly name?: string | undefined;
}

/** The members as the relay has them, unless it does not know this device. */
async function servedMembers(known: Actor, options: Abortable): Promise<Membership | undefined> {
  const actor = blankActor(known);
  try {
    await refresh(actor, options);
    return actor.membership;
  } catch (error) {
    if (error instanceof TidemarkError && error.kind === 'relay-rolled-back') return undefined;
    throw error;
  }
}

/** Entries about the old stream mean nothing in the new one, and neither do ephemeral devices that are gone. */
function* lastingEntries(from: Membership, rosters: Roster[]): Generator<MemberEntry> {
  const stays = (device: string) => !rosters.some((roster) => roster.isGone(device));
  for (const { bytes } of from.records(0)) {
    const entry = decodeEntry(from.storeId, bytes) as MemberEntry;
    if (entry.type === 'genesis' || entry.type === 'invite' || entry.type === 'revoke') yield entry;
    else if (entry.type === 'join' && stays(keyId(entry.signingKey))) yield entry;
    else if (entry.type === 'lapse' && stays(entry.device)) yield entry;
    else if (entry.type === 'retire' && entry.replica === null && stays(entry.signer)) yield entry;
  }
}

/** Two histories that each rotated the key have different keys under the same epoch. */
function shareNewestKey(draft: Roster, other: Roster): boolean {
  if (draft.epoch === FIRST_EPOCH) return true;
  const [mine, theirs] = [draft, other].map(({ rotations }) => rotations[draft.rotations.length - 1]);
  return theirs !== undefined && asBuffer(mine.link).equals(theirs.link);
}

/** Takes what only the relay has, as far as it fits. A device whose join does not fit has to join again. */
function merge(draft: Membership, served: Roster, entries: Iterable<MemberEntry>): void {
  for (const entry of entries) {
    if (draft.roster.seqOf(entry.hash) !== undefined || !shareNewestKey(draft.roster, served)) continue;
    try {
      draft.fold(draft.roster.seq + 1, entry, { trusted: true });
    } catch (error) {
      if (!(error instanceof TidemarkError)) throw error;
    }
  }
}

/** Enters `actor` in the members that a file holds, by the recovery code. The relay hears of it with the next reseed. */
export async function joinWithoutRelay(
  actor: Actor,
  code: Actor,
  held: readonly MemberRecord[],
  name: string,
): Promise<void> {
  const { membership, identity, random } = actor;
  membership.foldRecords(held, { trusted: true });
  const invite = membership.roster.invites.get(code.identity.signer.id);
  if (invite?.role !== 'owner' || !invite.reusable) {
    throw new TidemarkError('relay-rolled-back', "The relay does not serve this file's stream.", {
      hint: 'Reseed from an owner first, or join with the recovery code and reseed from this file.',
    });
  }
  await membership.unlock(code.identity);
  const holder = await holderFields(identity, membership.newestKey, name, random);
  const fields = { type: 'join' as const, ...signedByNow(code), ...holder, ephemeral: false };
  membership.fold(
    membership.roster.seq + 1,
    signEntry(membership.storeId, fields, code.identity.signer) as MemberEntry,
  );
}

export async function reseed(known: Actor, options: ReseedOptions): Promise<{ actor: Actor; cursor: Cursor }> {
  const { identity, client } = known;
  const { storeId } = client;
  const authorization = bearer(options.ticket || options.apiKey);
  const served = await servedMembers(known, options);
  const rosters = [known.membership.roster, ...(served ? [served.roster] : [])];
  const draft = blankActor(known);
  const { membership } = draft;
  const { roster } = membership;
  const add = (entry: MemberEntry) => membership.fold(roster.seq + 1, entry, { trusted: true });
  const sign = (fields: EntryFields) => signEntry(storeId, fields, identity.signer) as MemberEntry;

  for (const entry of lastingEntries(known.membership, rosters)) add(entry);
  if (served) {
    merge(membership, served.roster, lastingEntries(served, rosters));
    for (const device of owedRevocations(served.roster, roster)) {
      await membership.unlock(identity);
      add(sign(await revokeFields(draft, device, served.roster)));
    }
  }
  await membership.unlock(identity);
  const signedBy = signedByNow(draft);
  const atMs = Math.max(signedBy.atMs, ...rosters.map((each) => (each.reseed?.atMs ?? 0) + 1));
  const last = sign({ type: 'reseed', ...signedBy, atMs, cursor: roster.prefix });
  const records = [...membership.records(0), { seq: roster.seq + 1, bytes: last.bytes }];

  // A membership that is in use takes no reseed, so the result starts from nothing once more.
  const actor = blankActor(known);
  actor.membership.foldRecords(records, { trusted: true });
  await actor.membership.unlock(identity);
  const body = encodeReseed(records.map(({ bytes }) => bytes));
  await client.endpoint.call(
    { ...routes.reseed(storeId, options.name), authorization, body, signal: options.signal },
    0,
  );
  return { actor, cursor: advance(roster.prefix, last.hash) };
}
