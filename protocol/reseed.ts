// A reseed replaces a store's whole stream with its membership entries, numbered anew, and a `reseed` entry after them.
//
// An owner's signature alone does not make that safe: a revoked owner can sign a history in which it was never revoked,
// or in which it invited an accomplice first. So the relay and each replica hold the new roster to the one they knew.
import { blob, format, list } from './codec.ts';
import { decodeEntry, type EntryOf, type MemberEntry } from './entry.ts';
import { TidemarkError } from './errors.ts';
import { AUTH_WINDOW_MS, MAX_ENTRY_BYTES, MAX_RESEED_ENTRIES } from './limits.ts';
import { Roster, requireActive } from './roster.ts';

const body = format('reseed', list(blob(MAX_ENTRY_BYTES), MAX_RESEED_ENTRIES));

export const encodeReseed = body.encode;

/** A new stream whose entries have passed the roster's rules. */
export interface Reseed {
  /** The entry at `seq` is at `seq - 1`. */
  readonly entries: readonly MemberEntry[];
  readonly last: EntryOf<'reseed'>;
  readonly roster: Roster;
}

export function checkReseed(store: string, bytes: Uint8Array): Reseed {
  const roster = new Roster();
  const entries = body.decode(bytes).map((entryBytes, index) => {
    const entry = decodeEntry(store, entryBytes);
    if (entry.type === 'segment' || entry.type === 'horizon') {
      throw new TidemarkError('membership', `A reseed carries no ${entry.type}.`);
    }
    roster.apply(index + 1, entry);
    return entry;
  });
  const last = entries.at(-1);
  if (last?.type !== 'reseed') throw new TidemarkError('membership', 'A reseed ends with its reseed entry.');
  return { entries, last, roster };
}

/** The devices that `known` has revoked, and those that have their place in `next` only through one of them. */
export function distrusted(known: Roster, next: Roster): Set<string> {
  const found = new Set(known.revoked);
  // The loop also visits the devices that it adds.
  for (const id of found) {
    const used = [known, next].flatMap((roster) => roster.devices.get(id)?.invites ?? []);
    const isExposed = (invite: string) => used.includes(invite) || next.invites.get(invite)?.madeBy === id;
    for (const device of next.devices.values()) {
      const before = known.devices.get(device.id);
      const hasGained = !before || (before.role === 'writer' && device.role === 'owner');
      if (hasGained && device.invites.some(isExposed)) found.add(device.id);
    }
  }
  return found;
}

/** The devices that `next` has to revoke before anything is written under its key. */
export function owedRevocations(known: Roster, next: Roster): string[] {
  return [...distrusted(known, next)].filter(
    // A joiner never hears of ephemeral devices that are gone, so it can't tell that they came in good time.
    (id) => !next.revoked.has(id) && (known.revoked.has(id) || !next.isGone(id)),
  );
}

/** The relay's verdict. `held` is the roster that it has, if any. Returns whether the reseed is new, or throws. */
export function judgeReseed({ last, roster }: Reseed, held: Roster | undefined, nowMs: number): boolean {
  // A wiped relay remembers no earlier reseed, so there the time is all that stops a replay.
  if (Math.abs(last.atMs - nowMs) > AUTH_WINDOW_MS) {
    throw new TidemarkError('forbidden', "The time in the reseed is far from the relay's. Reseed again.");
  }
  if (!held) return true;
  if (held.genesisHash !== roster.genesisHash) throw new TidemarkError('store-exists', 'Another store has this id.');
  if (held.reseed?.hash === last.hash) return false;
  if (held.reseed && last.atMs <= held.reseed.atMs) {
    throw new TidemarkError('forbidden', 'The relay holds a later reseed.');
  }
  const signer = held.devices.get(last.signer);
  if (signer) requireActive(signer);
  if (distrusted(held, roster).has(last.signer)) {
    throw new TidemarkError('revoked', `Device ${last.signer} is revoked, or came in by a revoked device's invite.`);
  }
  const [undone] = owedRevocations(held, roster);
  if (undone === undefined) return true;
  const fault = `The reseed would undo the revocation of device ${undone}.`;
  if (signer) throw new TidemarkError('roster-moved', fault);
  throw new TidemarkError(
    'forbidden',
    `${fault} Reseed from an owner that the relay knows, or join again as an owner.`,
  );
}
