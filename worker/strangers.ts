// Bounds the requests that no device has signed. Only a store's object can check a signature, so each of them wakes
// one, even under a made-up id. Asking the rate limiter first would count every device's requests too. So it is told
// of refusals alone, and the isolate remembers the addresses that it found over the limit.
import type { Context } from 'hono';
import { TidemarkError } from '../protocol/errors.ts';
import { addressOf, RATE_PERIOD_MS } from './account-auth.ts';
import type { App } from './env.ts';

const MAX_REMEMBERED = 10_000;

const barredUntilMs = new Map<string, number>();
/** Many customers can share an address, so a barred one still reaches the stores that have let it in. */
const admitted = new Set<string>();

function trim(remembered: Set<string> | Map<string, number>): void {
  if (remembered.size <= MAX_REMEMBERED) return;
  const [oldest] = remembered.keys();
  remembered.delete(oldest);
}

const isStranger = (error: unknown) =>
  error instanceof TidemarkError && (error.kind === 'unauthorized' || error.kind === 'no-such-store');

export async function limitStrangers(c: Context<App>, handle: () => Promise<Response>): Promise<Response> {
  const address = addressOf(c);
  const visit = `${address} ${c.req.param('store')}`;
  const retryAfterMs = (barredUntilMs.get(address) ?? 0) - Date.now();
  if (retryAfterMs > 0 && !admitted.has(visit)) {
    throw new TidemarkError('rate-limited', 'This address has passed the limit of refused requests a minute.', {
      retryAfterMs,
    });
  }
  try {
    const response = await handle();
    trim(admitted.add(visit));
    return response;
  } catch (error) {
    if (isStranger(error) && !(await c.env.ACCOUNT_REQUESTS.limit({ key: `refused ${address}` })).success) {
      admitted.delete(visit);
      trim(barredUntilMs.set(address, Date.now() + RATE_PERIOD_MS));
    }
    throw error;
  }
}
