// The two ways to make an HTTP request. Node's own client is the default: loading `fetch` takes longer than a whole sync.
// Neither follows a redirect, which would carry the credentials to an address that nobody chose.
import type { IncomingMessage } from 'node:http';

export type Fetch = (url: string, init: RequestInit) => Promise<Response>;

/** What `fetch` calls itself. Cloudflare's Browser Integrity Check challenges a request that names no agent. */
export const USER_AGENT = { 'user-agent': 'node' };

interface Question {
  method: string;
  headers: Record<string, string>;
  body: Uint8Array | undefined;
  signal: AbortSignal;
}

export interface Answer {
  status: number;
  header(name: string): string | undefined;
  body: AsyncIterable<Uint8Array> | null;
}

/** Resolves once the headers have come. */
export type Exchange = (url: string, question: Question) => Promise<Answer>;

export const overNode: Exchange = (url, { body, headers, ...options }) =>
  new Promise((resolve, reject) => {
    // An `import` of these would read all their exports, and so load `fetch` after all.
    const { request } = url.startsWith('https:')
      ? process.getBuiltinModule('node:https')
      : process.getBuiltinModule('node:http');
    request(url, { ...options, headers: { ...USER_AGENT, ...headers } }, (response) => resolve(answerOf(response)))
      .on('error', reject)
      .end(body);
  });

export function answerOf(response: IncomingMessage): Answer {
  return { status: response.statusCode ?? 0, header: (name) => response.headers[name]?.toString(), body: response };
}

export function overFetch(fetch: Fetch): Exchange {
  return async (url, question) => {
    const { status, headers, body } = await fetch(url, { ...question, redirect: 'manual' } as RequestInit);
    return { status, header: (name) => headers.get(name) ?? undefined, body };
  };
}
