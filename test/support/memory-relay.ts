// A relay in this process, for the seeded simulator: a `fetch` function over the real rules of durable-objects/store.ts,
// with no workerd, no timers and no clock but the one handed in. It serves the routes of devices, over HTTP only.
import { checkGenesis, Store } from '../../durable-objects/store.ts';
import type { Entry } from '../../protocol/entry.ts';
import { TidemarkError } from '../../protocol/errors.ts';
import { delimit } from '../../protocol/frame-stream.ts';
import { decodeUp, encodeDown } from '../../protocol/frames.ts';
import { refusalResponse } from '../../protocol/refusal.ts';
import { checkReseed } from '../../protocol/reseed.ts';
import { BINARY } from '../../protocol/routes.ts';
import { sha256 } from '../../protocol/signing.ts';
import { MemoryStorage } from './memory-storage.ts';

const PATH = /^\/v1\/stores\/([0-9a-f]{32})(?:\/(\w+))?(?:\/([0-9a-f]{64}))?$/;

type Backup = Map<string, MemoryStorage['state']>;

interface Call {
  method: string;
  url: URL;
  authorization: string | undefined;
  body: Uint8Array;
}

const binary = (bytes: Uint8Array) =>
  new Response(bytes as Uint8Array<ArrayBuffer>, { headers: { 'Content-Type': BINARY } });
const empty = (status: number) => new Response(null, { status });

export class MemoryRelay {
  /** Loopback, so that clients accept plain http. Nothing listens there. */
  readonly url = 'http://127.0.0.1:1';
  readonly apiKey = 'the-key-of-the-memory-relay';
  /** Holds for every store, and may be changed at any time. */
  readonly policy = { suspended: false, maxBytes: 2 ** 40, retentionMs: 0, isBlocked: (_device: string) => false };
  readonly #stores = new Map<string, { store: Store; storage: MemoryStorage }>();
  readonly #now: () => number;

  constructor({ now = Date.now }: { now?: () => number } = {}) {
    this.#now = () => Math.floor(now());
  }

  readonly fetch = async (input: string | URL | Request, init: RequestInit = {}): Promise<Response> => {
    const from = input instanceof Request ? new Request(input, init) : init;
    from.signal?.throwIfAborted();
    const body =
      from.body instanceof Uint8Array ? from.body : from.body && (await new Response(from.body).arrayBuffer());
    const response = this.#answer({
      method: from.method ?? 'GET',
      url: new URL(input instanceof Request ? input.url : input),
      authorization: new Headers(from.headers).get('Authorization') ?? undefined,
      // A copy, as a network would make: the store keeps views of it.
      body: body ? new Uint8Array(body as ArrayBuffer) : new Uint8Array(),
    });
    response.headers.set('Date', new Date(this.#now()).toUTCString());
    return response;
  };

  /** The stream of a store, by default of the only one. The entry at `seq` is at `seq - 1`. */
  entries(id = [...this.#stores.keys()][0]): Entry[] {
    return this.#held(id).storage.state.stream.map(({ entry }) => entry);
  }

  /** Retires an ephemeral device, as the relay does when it has been idle. */
  lapse(id: string, device: string): void {
    this.#held(id).store.lapse(device);
  }

  backup(): Backup {
    return new Map([...this.#stores].map(([id, { storage }]) => [id, structuredClone(storage.state)]));
  }

  /** Loses all that came after the backup, as point-in-time recovery does. With none, it is a wipe. */
  restore(backup: Backup = new Map()): void {
    this.#stores.clear();
    for (const [id, state] of backup)
      this.#open(id, Object.assign(new MemoryStorage(), { state: structuredClone(state) }));
  }

  #open(id: string, storage: MemoryStorage): void {
    this.#stores.set(id, { store: new Store(id, storage, this.policy, this.#now), storage });
  }

  #held(id: string) {
    const held = this.#stores.get(id);
    if (!held) throw new TidemarkError('no-such-store', 'The relay has no such store.');
    return held;
  }

  #answer(call: Call): Response {
    try {
      return this.#route(call);
    } catch (error) {
      if (error instanceof TidemarkError) return refusalResponse(error);
      throw error;
    }
  }

  #route({ method, url, authorization, body }: Call): Response {
    if (url.pathname === '/health') return Response.json({ ok: true });
    const [, id, resource, hash] = PATH.exec(url.pathname) ?? [];
    if (id && (resource ? resource === 'reseed' && method === 'POST' : method === 'PUT')) {
      if (authorization !== `Bearer ${this.apiKey}`)
        throw new TidemarkError('unauthorized', 'The API key is not known.');
      const storage = new MemoryStorage();
      const held = this.#stores.get(id) ?? { store: new Store(id, storage, this.policy, this.#now), storage };
      if (resource) held.store.reseed(checkReseed(id, body));
      else held.store.create(checkGenesis(id, body));
      this.#stores.set(id, held);
      return empty(204);
    }
    const { store, storage } = this.#held(id);
    const sender = store.authenticate({ method, path: url.pathname, authorization });
    const { chunkBytes } = storage.state;
    const number = (name: string) => Number(url.searchParams.get(name));
    switch (`${method} ${resource}`) {
      case 'POST entries': {
        const frame = decodeUp(body);
        if (frame.type !== 'append') throw new TidemarkError('malformed', 'The body is not an append frame.');
        return binary(encodeDown(store.append(sender, frame)));
      }
      case 'GET entries':
        store.requireCursor({ seq: number('after'), hash: url.searchParams.get('hash') ?? '' });
        return binary(delimit(encodeDown(store.page(number('after')))));
      case 'GET members':
        return binary(encodeDown(store.members(number('after'), number('from'))));
      case 'PUT chunks':
        if (sha256(body) !== hash) throw new TidemarkError('malformed', 'The chunk does not match its hash.');
        if (store.admitChunk(sender, { hash, length: body.length })) store.addChunk({ hash, length: body.length });
        chunkBytes.set(hash, body);
        return empty(204);
      case 'HEAD chunks':
        return empty(chunkBytes.has(hash) ? 200 : 404);
      case 'GET chunks':
        store.requireChunk(hash);
        return binary(chunkBytes.get(hash) as Uint8Array);
      case 'PUT checkpoint':
        store.putCheckpoint(sender, body);
        return empty(204);
      case 'GET checkpoint':
        return binary(store.checkpoint(number('seq') || undefined));
      default:
        throw new TidemarkError('not-found', 'The relay has no such route.');
    }
  }
}
