// The data path: the routes of protocol/routes.ts that devices sign. They touch the store's object and R2, never D1.
import type { Context } from 'hono';
import * as z from 'zod';
import { hash, shortId, storeId } from '../../protocol/accounts-api.ts';
import { parseAuthorization, type SignedRequest } from '../../protocol/auth.ts';
import type { Cursor } from '../../protocol/cursor.ts';
import { TidemarkError } from '../../protocol/errors.ts';
import { delimit } from '../../protocol/frame-stream.ts';
import { MAX_CHUNK_BYTES, MAX_ENTRY_BYTES, MAX_FRAME_BYTES, READ_BYTES, READ_PAGES } from '../../protocol/limits.ts';
import { parseRefusal } from '../../protocol/refusal.ts';
import { BINARY } from '../../protocol/routes.ts';
import { sha256 } from '../../protocol/signing.ts';
import { readBody } from '../body.ts';
import { chunkStore } from '../chunks.ts';
import type { App } from '../env.ts';
import { storeStub, unwrap } from '../store-stub.ts';
import { limitStrangers } from '../strangers.ts';
import { type Guard, type Input, type Router, route, type Spec } from './route.ts';

/** Only the object has the keys, so here the header is just seen to be well formed. */
const signed: Guard<SignedRequest> = {
  scheme: 'device',
  identify({ req }) {
    const authorization = req.header('Authorization');
    parseAuthorization(authorization);
    return { method: req.raw.method, path: req.path, authorization };
  },
};

const seq = z.coerce.number().int().nonnegative();
const ofStore = z.object({ store: storeId });
const at = (rest: string) => ({ path: `/v1/stores/{store}${rest}`, params: ofStore });
const atChunk = { ...at('/chunks/{hash}'), params: ofStore.extend({ hash }) };

const binary = (body: BodyInit) => new Response(body, { headers: { 'Content-Type': BINARY } });
const done = () => new Response(null, { status: 204 });

interface ReadPage {
  frame: Uint8Array;
  next: Cursor | null;
}

/** Asks the object for a page only when the client has taken the last one, so neither holds more than one. */
function streamPages(first: ReadPage, read: (cursor: Cursor) => Promise<ReadPage>): ReadableStream<Uint8Array> {
  let page: ReadPage | undefined = first;
  let cursor = first.next;
  let [pages, bytes] = [0, 0];
  return new ReadableStream(
    {
      async pull(controller) {
        // The status is already sent. The client asks again from where the pages end, and gets the refusal then.
        page ??= cursor ? await read(cursor).catch(() => undefined) : undefined;
        if (!page) return controller.close();
        controller.enqueue(delimit(page.frame));
        bytes += page.frame.length;
        cursor = ++pages < READ_PAGES && bytes < READ_BYTES ? page.next : null;
        page = undefined;
      },
    },
    { highWaterMark: 0 },
  );
}

export function deviceRoutes(router: Router): void {
  const on = <const S extends Spec>(
    spec: S,
    handle: (c: Context<App>, input: Input<S>, request: SignedRequest) => Promise<Response>,
  ) => route(router, signed, spec, (c, input, request) => limitStrangers(c, () => handle(c, input, request)));

  on(
    {
      method: 'post',
      ...at('/entries'),
      summary: 'Append entries',
      body: 'An append frame',
      response: 'An appended frame',
    },
    async (c, { store }, request) => {
      const body = await readBody(c.req.raw, MAX_FRAME_BYTES);
      return binary(await unwrap(storeStub(c.env, store).append(request, body)));
    },
  );

  on(
    {
      method: 'get',
      ...at('/entries'),
      summary: 'Read the stream after a cursor',
      query: z.object({ after: seq, hash, replica: shortId.optional() }),
      response: 'Page frames, each after its length',
    },
    async (c, { store, after, hash, replica }, request) => {
      const read = (cursor: Cursor) => unwrap(storeStub(c.env, store).read(request, cursor, replica));
      const first = await read({ seq: after, hash });
      return binary(first.next ? streamPages(first, read) : delimit(first.frame));
    },
  );

  on(
    {
      method: 'get',
      ...at('/members'),
      summary: 'Read the membership entries alone',
      query: z.object({ after: seq.default(0), from: seq.default(0) }),
      response: 'A members frame',
    },
    async (c, { store, after, from }, request) =>
      binary(await unwrap(storeStub(c.env, store).members(request, after, from))),
  );

  on(
    { method: 'put', ...atChunk, summary: 'Upload a chunk', body: 'The chunk' },
    async (c, { store, hash }, request) => {
      const sender = await unwrap(storeStub(c.env, store).admitDevice(request));
      const bytes = await readBody(c.req.raw, MAX_CHUNK_BYTES);
      if (bytes.length === 0 || sha256(bytes) !== hash)
        throw new TidemarkError('malformed', 'The chunk does not match its hash.');
      const chunk = { hash, length: bytes.length };
      if (!(await unwrap(storeStub(c.env, store).admitChunk(sender, chunk)))) return done();
      const chunks = chunkStore(c.env, store);
      await chunks.put(hash, bytes);
      const added = storeStub(c.env, store).addChunk(chunk);
      // The store was deleted meanwhile, so nothing else would ever remove the bytes.
      const outcome = await added;
      if ('refusal' in outcome && outcome.refusal.kind === 'no-such-store') await chunks.remove([hash]);
      await unwrap(added);
      return done();
    },
  );

  on(
    { method: 'get', ...atChunk, summary: 'Download a chunk; HEAD asks whether it is held', response: 'The chunk' },
    async (c, { store, hash }, request) => {
      const stub = storeStub(c.env, store);
      if (request.method === 'HEAD')
        return new Response(null, { status: (await unwrap(stub.hasChunk(request, hash))) ? 200 : 404 });
      await unwrap(stub.admitDownload(request, hash));
      const object = await chunkStore(c.env, store).get(hash);
      if (!object) throw new TidemarkError('missing-chunk', `The relay has lost chunk ${hash}.`);
      return binary(object.body);
    },
  );

  on(
    { method: 'put', ...at('/checkpoint'), summary: 'Publish a checkpoint', body: 'Its manifest' },
    async (c, { store }, request) => {
      const sender = await unwrap(storeStub(c.env, store).admitDevice(request));
      await unwrap(storeStub(c.env, store).putCheckpoint(sender, await readBody(c.req.raw, MAX_ENTRY_BYTES)));
      return done();
    },
  );

  on(
    {
      method: 'get',
      ...at('/checkpoint'),
      summary: 'The newest checkpoint, or the one at a seq',
      query: z.object({ seq: seq.optional() }),
      response: 'Its manifest',
    },
    async (c, { store, seq }, request) => binary(await unwrap(storeStub(c.env, store).checkpoint(request, seq))),
  );

  on({ method: 'get', ...at('/socket'), summary: 'Open a WebSocket', status: 101 }, async (c, { store }) => {
    const response = await storeStub(c.env, store).fetch(c.req.raw);
    if (!response.webSocket) throw parseRefusal(await response.text());
    // The headers of a fetched response can't be changed, and `Date` is still to come.
    return new Response(response.body, response);
  });
}
