// When to try again.
import { randomBytes } from 'node:crypto';
import { setTimeout } from 'node:timers/promises';
import { asBuffer } from '../../protocol/codec.ts';
import { type ErrorKind, TidemarkError } from '../../protocol/errors.ts';
import type { Random } from '../keys/cipher.ts';

const FIRST_DELAY_MS = 250;
const MAX_DELAY_MS = 30_000;
const MAX_RETRY_AFTER_MS = 3_600_000;

const TRANSIENT: readonly ErrorKind[] = [
  'relay-down',
  'relay-slow',
  'relay-error',
  'not-a-relay',
  'rate-limited',
  'stale-auth',
];

/** Whether the same request may succeed later with nobody's help. */
export const isTransient = (error: TidemarkError): boolean =>
  TRANSIENT.includes(error.kind) || error.retryAfterMs !== undefined;

/**
 * The wait after `failures` failures in a row: at least what the relay asked for, plus a random share of a doubling
 * span, so that replicas that lost the relay together don't come back together.
 */
export function backoffMs(failures: number, error?: TidemarkError, random: Random = randomBytes): number {
  const spanMs = Math.min(MAX_DELAY_MS, FIRST_DELAY_MS * 2 ** Math.max(0, failures - 1));
  const share = asBuffer(random(2)).readUInt16BE() / 0xffff;
  return Math.min(error?.retryAfterMs ?? 0, MAX_RETRY_AFTER_MS) + Math.round(spanMs * (0.25 + 0.75 * share));
}

export const abortedBy = (signal: AbortSignal): TidemarkError =>
  new TidemarkError('aborted', 'The operation was stopped.', { cause: signal.reason });

/** Rejects as `aborted`. */
export async function sleep(delayMs: number, signal?: AbortSignal): Promise<void> {
  await setTimeout(delayMs, undefined, { signal }).catch((error) => {
    throw signal ? abortedBy(signal) : error;
  });
}
