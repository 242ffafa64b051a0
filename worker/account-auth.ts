// Who is calling, for the routes that take an API key.
import type { Context } from 'hono';
import { TidemarkError } from '../protocol/errors.ts';
import { openDirectory } from './directory/directory.ts';
import { type Caller, callerOfKey } from './directory/keys.ts';
import type { App } from './env.ts';

/** The period of ACCOUNT_REQUESTS in wrangler.toml. */
export const RATE_PERIOD_MS = 60_000;

export const addressOf = (c: Context<App>) => c.req.header('CF-Connecting-IP') ?? 'local';

/** Comes before any look-up in D1, which one address must not be able to flood. */
export async function limitAddress(c: Context<App>): Promise<void> {
  const { success } = await c.env.ACCOUNT_REQUESTS.limit({ key: addressOf(c) });
  if (success) return;
  throw new TidemarkError('rate-limited', 'This address has passed the limit of account requests a minute.', {
    retryAfterMs: RATE_PERIOD_MS,
  });
}

export function bearerToken(c: Context<App>): string {
  const token = /^Bearer +(.+)$/i.exec(c.req.header('Authorization') ?? '')?.[1];
  if (token) return token;
  throw new TidemarkError('unauthorized', 'The request has no API key.', { hint: 'Set TIDEMARK_API_KEY.' });
}

export async function requireCaller(c: Context<App>, apiKey = bearerToken(c)): Promise<Caller> {
  await limitAddress(c);
  const caller = await callerOfKey(openDirectory(c.env), apiKey, c.var.adminKey);
  if (caller) return caller;
  throw new TidemarkError('unauthorized', 'The API key is not known, or has been revoked.', {
    hint: 'Check the key, or ask the operator of the relay for a new one.',
  });
}
