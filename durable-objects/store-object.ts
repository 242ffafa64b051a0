// The Durable Object of one store. The Worker calls it by RPC, and hands it socket upgrades through `fetch`.
import { DurableObject } from 'cloudflare:workers';
import type { SignedRequest } from '../protocol/auth.ts';
import type { Cursor } from '../protocol/cursor.ts';
import type { ChunkRef } from '../protocol/entry.ts';
import { TidemarkError } from '../protocol/errors.ts';
import { decodeUp, encodeDown, PING, PONG } from '../protocol/frames.ts';
import { fromRefusal, type Refusal, refusalResponse, toRefusal } from '../protocol/refusal.ts';
import { checkReseed, judgeReseed } from '../protocol/reseed.ts';
import type { Env } from '../worker/env.ts';
import { logFailure } from '../worker/log.ts';
import { createTables, OpenStore, storeExists } from './open-store.ts';
import type { Terms } from './settings.ts';
import { checkGenesis } from './store.ts';
import { upkeep } from './upkeep.ts';

const UPKEEP_RETRY_MS = 60_000;
const CLOSE_NORMAL = 1000;
const CLOSE_FAILED = 1011;

/** RPC strips an error of its class, so a refusal travels as a value. */
export type Outcome<T> = { value: T } | { refusal: Refusal };

export class StoreObject extends DurableObject<Env> {
  #open: OpenStore | undefined;

  constructor(ctx: DurableObjectState, env: Env) {
    super(ctx, env);
    ctx.setWebSocketAutoResponse(new WebSocketRequestResponsePair(PING, PONG));
  }

  exists() {
    return this.#outcome(() => storeExists(this.ctx.storage));
  }

  create(id: string, genesisBytes: Uint8Array, terms: Terms) {
    return this.#outcome(() => {
      const genesis = checkGenesis(id, genesisBytes);
      this.ctx.storage.transactionSync(() => {
        if (!storeExists(this.ctx.storage)) createTables(this.ctx.storage, id, terms);
        this.#opened().store.create(genesis);
      });
    });
  }

  /** Lets the Worker see a reseed pass before it enters the store in the directory. Returns the genesis entry's hash. */
  admitReseed(id: string, bytes: Uint8Array) {
    return this.#outcome(() => {
      const reseed = checkReseed(id, bytes);
      if (storeExists(this.ctx.storage)) this.#opened().store.admitReseed(reseed);
      else judgeReseed(reseed, undefined, Date.now());
      return reseed.entries[0].hash;
    });
  }

  reseed(id: string, bytes: Uint8Array, terms: Terms) {
    return this.#outcome(() => {
      const reseed = checkReseed(id, bytes);
      if (!storeExists(this.ctx.storage)) {
        judgeReseed(reseed, undefined, Date.now());
        createTables(this.ctx.storage, id, terms);
      }
      const old = this.#opened();
      // The directory has the last word on a suspension that the object's rollback undid.
      old.settings.update(terms);
      if (!old.store.reseed(reseed)) return;
      old.dismiss(new TidemarkError('relay-rolled-back', 'The store has been reseeded.'));
      this.#open = undefined;
      const open = this.#opened();
      open.activity.addTraffic(old.activity.takeTraffic());
      open.saveSoon();
    });
  }

  append(request: SignedRequest, body: Uint8Array) {
    return this.#signed(request, (open, sender) => {
      const frame = decodeUp(body);
      if (frame.type !== 'append') throw new TidemarkError('malformed', 'The body is not an append frame.');
      const answer = open.append(sender, frame);
      open.sockets.push();
      return encodeDown(answer);
    });
  }

  read(request: SignedRequest, cursor: Cursor, replica: string | undefined) {
    return this.#signed(request, (open, sender) => {
      open.store.requireCursor(cursor);
      const page = open.store.page(cursor.seq);
      const frame = encodeDown(page);
      open.sent(sender, replica, page.end.seq, frame.length);
      return { frame, next: page.end.seq < page.head ? page.end : null };
    });
  }

  members(request: SignedRequest, after: number, from: number) {
    return this.#signed(request, ({ store }) => encodeDown(store.members(after, from)));
  }

  /** Lets the Worker refuse a request before it reads the body. */
  admitDevice(request: SignedRequest) {
    return this.#signed(request, ({ store }, sender) => {
      store.requireDevice(sender);
      return sender;
    });
  }

  admitChunk(sender: string, chunk: ChunkRef) {
    return this.#outcome(() => this.#opened().store.admitChunk(sender, chunk));
  }

  addChunk(chunk: ChunkRef) {
    return this.#outcome(() => {
      const open = this.#opened();
      open.store.addChunk(chunk);
      open.activity.traffic.bytesIn += chunk.length;
      open.saveSoon();
    });
  }

  hasChunk(request: SignedRequest, hash: string) {
    return this.#signed(request, ({ storage }) => storage.chunkLength(hash) !== undefined);
  }

  admitDownload(request: SignedRequest, hash: string) {
    return this.#signed(request, ({ store, activity }) => {
      activity.traffic.bytesOut += store.requireChunk(hash);
    });
  }

  putCheckpoint(sender: string, manifest: Uint8Array) {
    return this.#outcome(() => this.#opened().store.putCheckpoint(sender, manifest));
  }

  checkpoint(request: SignedRequest, seq: number | undefined) {
    return this.#signed(request, ({ store }) => new Uint8Array(store.checkpoint(seq)));
  }

  describe() {
    return this.#outcome(() => {
      const open = this.#opened();
      return { ...open.describe(), unreported: open.activity.traffic };
    });
  }

  setTerms(terms: Partial<Terms>) {
    return this.#outcome(() => {
      const open = this.#opened();
      open.setTerms(terms);
      open.sockets.enforce();
    });
  }

  setBlocked(device: string, blocked: boolean) {
    return this.#outcome(() => {
      const { settings, sockets, store } = this.#opened();
      if (!store.roster.devices.has(device)) throw new TidemarkError('not-found', `The store has no device ${device}.`);
      settings.setBlocked(device, blocked);
      sockets.enforce();
    });
  }

  async destroy(): Promise<Outcome<void>> {
    this.#outcome(() => this.#opened().dismiss(new TidemarkError('no-such-store', 'The store has been deleted.')));
    this.#open = undefined;
    return { value: await this.ctx.storage.deleteAll() };
  }

  override fetch(upgrade: Request): Response {
    const authorization = upgrade.headers.get('Authorization') ?? undefined;
    const request = { method: upgrade.method, path: new URL(upgrade.url).pathname, authorization };
    const outcome = this.#signed(request, (open, sender) => {
      const subscription = open.sockets.admit(sender);
      if (upgrade.headers.get('Upgrade')?.toLowerCase() !== 'websocket') {
        throw new TidemarkError('bad-request', 'This route takes a WebSocket upgrade.');
      }
      const { 0: client, 1: server } = new WebSocketPair();
      open.accept(server, subscription);
      return new Response(null, { status: 101, webSocket: client });
    });
    return 'refusal' in outcome ? refusalResponse(fromRefusal(outcome.refusal)) : outcome.value;
  }

  override webSocketMessage(ws: WebSocket, message: ArrayBuffer | string): void {
    try {
      const outcome = this.#outcome(() => this.#opened().receive(ws, message));
      if ('refusal' in outcome) ws.close(CLOSE_FAILED, outcome.refusal.kind);
    } catch (error) {
      logFailure('socket', error, { object: this.ctx.id.toString() });
      ws.close(CLOSE_FAILED, 'relay-error');
    }
  }

  override webSocketClose(ws: WebSocket): void {
    this.#outcome(() => this.#opened().closed(ws));
    if (ws.readyState !== WebSocket.CLOSED) ws.close(CLOSE_NORMAL);
  }

  override webSocketError(ws: WebSocket): void {
    this.#outcome(() => this.#opened().closed(ws));
  }

  /** The platform gives up on an alarm that keeps throwing, so a failure sets a new one instead. */
  override async alarm(): Promise<void> {
    if (!storeExists(this.ctx.storage)) return;
    try {
      const open = this.#opened();
      const nextMs = await upkeep(open, this.ctx, this.env);
      if (this.#open === open) await open.wakeAt(nextMs);
    } catch (error) {
      if (!storeExists(this.ctx.storage)) return;
      logFailure('upkeep', error, { object: this.ctx.id.toString() });
      await this.ctx.storage.setAlarm(Date.now() + UPKEEP_RETRY_MS);
    }
  }

  #opened(): OpenStore {
    if (!this.#open && !storeExists(this.ctx.storage))
      throw new TidemarkError('no-such-store', 'The relay has no such store.');
    this.#open ??= new OpenStore(this.ctx, this.env);
    return this.#open;
  }

  #signed<T>(request: SignedRequest, work: (open: OpenStore, sender: string) => T): Outcome<T> {
    return this.#outcome(() => {
      const open = this.#opened();
      return work(open, open.admit(request));
    });
  }

  #outcome<T>(work: () => T): Outcome<T> {
    try {
      return { value: work() };
    } catch (error) {
      if (error instanceof TidemarkError) return { refusal: toRefusal(error) };
      // A transaction may have been rolled back under what is in memory, so all of that is read again.
      this.#open = undefined;
      throw error;
    }
  }
}
