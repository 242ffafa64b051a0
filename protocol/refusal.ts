// How the relay says no: in a frame, or as the JSON body `{"error": {kind, message, hint, retryAfterMs}}`.
import { nullable, struct, text, uint, type Value } from './codec.ts';
import { type ErrorKind, HINTS, TidemarkError } from './errors.ts';

const MAX_MESSAGE_LENGTH = 1000;

export const refusal = struct({ kind: text(64), message: text(4 * MAX_MESSAGE_LENGTH), retryAfterMs: nullable(uint) });
export type Refusal = Value<typeof refusal>;

export function toRefusal({ kind, message, retryAfterMs }: TidemarkError): Refusal {
  return { kind, message: message.slice(0, MAX_MESSAGE_LENGTH), retryAfterMs: retryAfterMs ?? null };
}

/** A kind that this release does not know becomes `relay-error`. */
export function fromRefusal({ kind, message, retryAfterMs }: Refusal): TidemarkError {
  const known = Object.hasOwn(HINTS, kind) ? (kind as ErrorKind) : 'relay-error';
  return new TidemarkError(known, message, { retryAfterMs: retryAfterMs ?? undefined });
}

const STATUS: Partial<Record<ErrorKind, number>> = {
  malformed: 400,
  'bad-request': 400,
  'newer-format': 400,
  unauthorized: 401,
  'stale-auth': 401,
  forbidden: 403,
  revoked: 403,
  retired: 403,
  blocked: 403,
  suspended: 403,
  'invite-used': 403,
  'invite-expired': 403,
  'invite-cancelled': 403,
  limit: 403,
  quota: 403,
  'no-such-store': 404,
  'not-found': 404,
  'too-large': 413,
  'rate-limited': 429,
  'relay-error': 503,
};

export function refusalResponse({ kind, message, hint, retryAfterMs }: TidemarkError): Response {
  const headers = new Headers();
  if (retryAfterMs !== undefined) headers.set('Retry-After', String(Math.ceil(retryAfterMs / 1000)));
  return Response.json({ error: { kind, message, hint, retryAfterMs } }, { status: STATUS[kind] ?? 409, headers });
}

/** The error in the body of a failed response, or `undefined` if the body is not the relay's. */
export function parseRefusal(body: string): TidemarkError | undefined {
  try {
    const { kind, message, retryAfterMs } = JSON.parse(body).error;
    if (typeof kind !== 'string' || typeof message !== 'string') return undefined;
    const wait = Number.isSafeInteger(retryAfterMs) && retryAfterMs >= 0 ? retryAfterMs : null;
    return fromRefusal({ kind, message: message.slice(0, MAX_MESSAGE_LENGTH), retryAfterMs: wait });
  } catch {
    return undefined;
  }
}
