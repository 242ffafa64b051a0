// One HTTP exchange with a relay: it bounds time and size, takes the relay's time, and gives every failure a kind.
import type { Target } from '../../protocol/auth.ts';
import { TidemarkError } from '../../protocol/errors.ts';
import { parseRefusal } from '../../protocol/refusal.ts';
import { BINARY } from '../../protocol/routes.ts';
import { abortedBy, backoffMs, sleep } from './backoff.ts';
import { DEFAULT_TIMEOUT_MS, within } from './deadline.ts';
import { type Answer, type Exchange, type Fetch, overFetch, overNode } from './exchange.ts';
import { relayUrl } from './relay-url.ts';

const MAX_REFUSAL_BYTES = 64 * 1024;
const MAX_TRIES = 3;
/** A longer wait is left to the caller, in the error's `retryAfterMs`. */
const MAX_INLINE_WAIT_MS = 2000;
/** What a kept-alive connection gives when the relay closed it meanwhile. */
const STALE_CONNECTION = ['UND_ERR_SOCKET', 'ECONNRESET', 'EPIPE'];

export interface EndpointOptions {
  readonly fetch?: Fetch | undefined;
  readonly now?: (() => number) | undefined;
  /** Gets the relay's time from every answer and frame, before any error that it causes is thrown. */
  readonly onTime?: ((relayMs: number) => void) | undefined;
  /** How long the relay may stay silent; 20 seconds by default. */
  readonly timeoutMs?: number | undefined;
}

export interface Call extends Target {
  /** Called for each try, since a signature holds the time. */
  readonly authorization: () => string;
  readonly body?: Uint8Array | undefined;
  /** Of both the body and the answer; binary by default. */
  readonly type?: string;
  readonly signal?: AbortSignal | undefined;
}

function causeOf(error: unknown): string {
  const { cause, code, message } = Object(error) as NodeJS.ErrnoException;
  return cause ? causeOf(cause) : typeof code === 'string' ? code : (message ?? String(error));
}

/** Joins the parts, and stops reading once they pass `maxBytes`. */
async function collect(parts: AsyncIterable<Uint8Array>, maxBytes: number): Promise<Buffer | undefined> {
  const held: Uint8Array[] = [];
  let length = 0;
  for await (const part of parts) {
    length += part.length;
    if (length > maxBytes) return undefined;
    held.push(part);
  }
  return Buffer.concat(held, length);
}

export class Endpoint {
  readonly url: string;
  readonly timeoutMs: number;
  readonly #options: EndpointOptions;
  readonly #exchange: Exchange;
  readonly #now: () => number;
  #offsetMs = 0;

  constructor(relay: string, options: EndpointOptions = {}) {
    this.url = relayUrl(relay);
    this.timeoutMs = options.timeoutMs ?? DEFAULT_TIMEOUT_MS;
    this.#options = options;
    this.#exchange = options.fetch ? overFetch(options.fetch) : overNode;
    this.#now = options.now ?? (() => Date.now());
  }

  /** The relay's time, as estimated from its last answer. */
  relayNow(): number {
    return Math.max(0, Math.round(this.#now() + this.#offsetMs));
  }

  takeTime(relayMs: number): void {
    if (!Number.isFinite(relayMs)) return;
    this.#offsetMs = relayMs - this.#now();
    this.#options.onTime?.(relayMs);
  }

  /** The whole answer. */
  async call(call: Call, maxBytes: number): Promise<Uint8Array> {
    const bytes = await collect(this.stream(call), maxBytes);
    if (!bytes) throw new TidemarkError('too-large', `The relay's answer is longer than ${maxBytes} bytes.`);
    return bytes;
  }

  /** The answer as it arrives. */
  async *stream(call: Call): AsyncGenerator<Uint8Array> {
    for (let tries = 1; ; tries++) {
      const cancel = new AbortController();
      let started = false;
      try {
        const answer = await this.#send(call, cancel.signal);
        started = true;
        yield* this.#body(answer, call.signal);
        return;
      } catch (error) {
        cancel.abort();
        const waitMs = !started && tries < MAX_TRIES ? retryWaitMs(error, call) : undefined;
        if (waitMs === undefined) throw error;
        if (waitMs > 0) await sleep(waitMs, call.signal);
      }
    }
  }

  /** The error for an answer that is no success. Only the relay's own answers tell its time; a proxy's clock does not. */
  async failure(answer: Answer, signal: AbortSignal | undefined): Promise<TidemarkError> {
    const { status, header } = answer;
    const refusal = parseRefusal((await collect(this.#body(answer, signal), MAX_REFUSAL_BYTES))?.toString() ?? '');
    if (refusal) this.takeTime(Date.parse(header('date') ?? ''));
    if (refusal?.retryAfterMs !== undefined) return refusal;
    const retryAfter = header('retry-after') ?? '';
    const waitMs = /^\d+$/.test(retryAfter) ? Number(retryAfter) * 1000 : Date.parse(retryAfter) - this.relayNow();
    const options = { retryAfterMs: waitMs >= 0 ? waitMs : undefined };
    if (refusal) return new TidemarkError(refusal.kind, refusal.message, options);
    if (status === 429) return new TidemarkError('rate-limited', `${this.url} takes no more requests now.`, options);
    const what = status >= 300 && status < 400 ? 'a redirect' : (header('content-type')?.slice(0, 80) ?? 'no type');
    const message = `The answer from ${this.url} is not a relay's: status ${status}, ${what}.`;
    return new TidemarkError('not-a-relay', message, options);
  }

  unreachable(cause: unknown): TidemarkError {
    if (cause instanceof TidemarkError) return cause;
    return new TidemarkError('relay-down', `The connection to ${this.url} failed (${causeOf(cause)}).`, { cause });
  }

  async #send(call: Call, cancel: AbortSignal): Promise<Answer> {
    const { method, path, body, type = BINARY, signal } = call;
    if (signal?.aborted) throw abortedBy(signal);
    const headers = { authorization: call.authorization(), ...(body && { 'content-type': type }) };
    const exchange = this.#exchange(this.url + path, { method, headers, body, signal: cancel });
    const answer = await this.#wait(exchange, signal, body?.length);
    const { status, header } = answer;
    const isOurs = status === 204 || method === 'HEAD' || header('content-type')?.startsWith(type);
    if (status >= 300 || !isOurs) throw await this.failure(answer, signal);
    this.takeTime(Date.parse(header('date') ?? ''));
    return answer;
  }

  async *#body({ body }: Answer, signal: AbortSignal | undefined): AsyncGenerator<Uint8Array> {
    const parts = body?.[Symbol.asyncIterator]();
    if (!parts) return;
    try {
      for (;;) {
        const { done, value } = await this.#wait(parts.next(), signal);
        if (done) return;
        yield value;
      }
    } finally {
      // This frees the connection when the caller stops early. It rejects if the body failed, which is reported above.
      parts.return?.().catch(() => {});
    }
  }

  #wait<T>(work: Promise<T>, signal: AbortSignal | undefined, sentBytes?: number): Promise<T> {
    return within(work, { timeoutMs: this.timeoutMs, signal, sentBytes }).catch((cause) => {
      throw this.unreachable(cause);
    });
  }
}

/** How long to wait before the same call is made again, or `undefined` if the failure is the caller's to handle. */
function retryWaitMs(error: unknown, { type }: Call): number | undefined {
  if (!(error instanceof TidemarkError)) return undefined;
  if (error.kind === 'stale-auth') return 0;
  // Every binary call can be repeated safely. The JSON calls of accounts can't.
  if (error.kind === 'relay-down' && !type && STALE_CONNECTION.includes(causeOf(error))) return 0;
  const isShort = error.kind === 'rate-limited' && (error.retryAfterMs ?? Infinity) <= MAX_INLINE_WAIT_MS;
  return isShort ? backoffMs(1, error) : undefined;
}
