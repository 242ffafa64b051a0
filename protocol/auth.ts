// How a device, or a joiner that holds an invite, proves who it is: every request, the socket's upgrade included, has
//
//   Authorization: Tidemark <signer id>.<time in ms>.<signature in hex>[.<seq>.<hash>]
//
// The time is the relay's, as the device estimates it. If it is off by more than AUTH_WINDOW_MS the relay answers
// `stale-auth`; the device takes the offset from that answer's `Date` header and signs again. So a wrong clock costs one
// round trip, and a right one needs no challenge. Accounts send `Authorization: Bearer <API key or ticket>`.
//
// `seq` and `hash` name the last membership entry that the device knows. A relay that does not have it there, or was
// reseeded since, answers `relay-rolled-back` on every route. They are not signed, since they can only cause a refusal.
import { fromHex, toHex } from './codec.ts';
import { TidemarkError } from './errors.ts';
import { AUTH_WINDOW_MS } from './limits.ts';
import { type Device, type Invite, type Landmark, type Roster, requireActive, requireOpen } from './roster.ts';
import { type Signer, sha256, verifySignature } from './signing.ts';

/** `path` is one from routes.ts, and names the store. Its query is not signed. */
export interface Target {
  readonly method: string;
  readonly path: string;
}

export interface SignedRequest extends Target {
  readonly authorization: string | undefined;
}

const HEADER = /^Tidemark ([0-9a-f]{16})\.(\d{1,15})\.([0-9a-f]{128})(?:\.(\d{1,15})\.([0-9a-f]{64}))?$/;

function requestHash({ method, path }: Target, timeMs: number): string {
  return sha256(`tidemark request ${method} ${path.split('?')[0]} ${timeMs}`);
}

/** The value of the `Authorization` header. */
export function signRequest(signer: Signer, target: Target, relayNowMs: number, known?: Landmark): string {
  const timeMs = Math.max(0, Math.round(relayNowMs));
  const signature = toHex(signer.sign(requestHash(target, timeMs)));
  return `Tidemark ${signer.id}.${timeMs}.${signature}${known ? `.${known.seq}.${known.hash}` : ''}`;
}

export function parseAuthorization(header: string | undefined) {
  const match = HEADER.exec(header ?? '');
  if (!match) throw new TidemarkError('unauthorized', "The request has no device's signature.");
  const known: Landmark | undefined = match[4] ? { seq: Number(match[4]), hash: match[5] } : undefined;
  return { id: match[1], timeMs: Number(match[2]), signature: fromHex(match[3]), known };
}

/**
 * The active device or open invite that signed the request. An invite may read, and append its `join`. Once it is used
 * it is refused, and the joiner goes on as the device.
 */
export function authenticate(roster: Roster, request: SignedRequest, nowMs: number): Device | Invite {
  const { id, timeMs, signature } = parseAuthorization(request.authorization);
  const sender = roster.devices.get(id) ?? roster.invites.get(id);
  if (!sender || !verifySignature(sender.signingKey, { hash: requestHash(request, timeMs), signature })) {
    throw new TidemarkError('unauthorized', 'The request is not signed by a device or an invite of this store.');
  }
  if (Math.abs(timeMs - nowMs) > AUTH_WINDOW_MS) {
    throw new TidemarkError('stale-auth', "The time in the request's signature is far from the relay's.");
  }
  if ('ephemeral' in sender) requireActive(sender);
  else requireOpen(sender, nowMs);
  return sender;
}
