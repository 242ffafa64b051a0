// A store while its object is in memory: its rules, storage, sockets and counters, wired together.
import { drizzle } from 'drizzle-orm/durable-sqlite';
import { migrate } from 'drizzle-orm/durable-sqlite/migrator';
import migrations from '../migrations/store/migrations.js';
import type { StoreDetail } from '../protocol/accounts-api.ts';
import type { SignedRequest } from '../protocol/auth.ts';
import { totalBytes } from '../protocol/codec.ts';
import { TidemarkError } from '../protocol/errors.ts';
import type { Down, Up } from '../protocol/frames.ts';
import { MAX_DEVICES } from '../protocol/limits.ts';
import { decodeManifest } from '../protocol/manifest.ts';
import type { Env } from '../worker/env.ts';
import { Activity } from './activity.ts';
import { settings } from './schema.ts';
import { Settings, type Terms } from './settings.ts';
import { type Socket, Sockets, type Subscription } from './sockets.ts';
import { type Database, SqlStorage } from './sql-storage.ts';
import { Store } from './store.ts';

/** An idle object hibernates after 10 seconds and forgets its counters, so they are saved before that. */
const SAVE_DELAY_MS = 8000;

export type StoreState = Pick<StoreDetail, 'head' | 'bytes' | 'checkpoint' | 'devices' | 'replicas'>;

/** Reads only, so that a made-up store id leaves nothing behind. */
export function storeExists({ sql }: DurableObjectStorage): boolean {
  return sql.exec("SELECT 1 FROM sqlite_master WHERE name = 'settings'").toArray().length > 0;
}

function migrated(storage: DurableObjectStorage): Database {
  const db = drizzle(storage);
  // It is declared async but does all its work at once. If it fails, the reads that follow fail too.
  migrate(db, migrations).catch(() => {});
  const [newest] = storage.sql.exec('SELECT max(created_at) FROM __drizzle_migrations').raw<[number]>();
  const known = migrations.journal.entries.at(-1)?.when ?? 0;
  if (newest[0] > known)
    throw new TidemarkError('newer-format', 'A newer release of the relay has migrated this store.');
  if (newest[0] < known) throw new Error("The store's tables could not be migrated.");
  return db;
}

export function createTables(storage: DurableObjectStorage, store: string, terms: Terms): void {
  migrated(storage)
    .insert(settings)
    .values({ store, ...terms })
    .run();
}

export class OpenStore {
  readonly db: Database;
  readonly settings: Settings;
  readonly storage: SqlStorage;
  readonly store: Store;
  readonly activity: Activity;
  readonly sockets: Sockets;
  readonly #ctx: DurableObjectState;
  readonly #handles = new WeakMap<WebSocket, Socket>();
  #saveDueMs = 0;

  constructor(ctx: DurableObjectState, env: Env) {
    const now = () => Date.now();
    this.#ctx = ctx;
    this.db = migrated(ctx.storage);
    this.settings = new Settings(this.db, Number(env.RETENTION_DAYS) * 86_400_000);
    this.storage = new SqlStorage(this.settings.store, ctx.storage, this.db);
    this.store = new Store(this.settings.store, this.storage, this.settings, now);
    this.activity = new Activity(this.db, this.storage, this.store, Number(env.DEVICE_REQUESTS_PER_SECOND));
    this.sockets = new Sockets(
      this.store,
      {
        request: (device) => this.#count(device),
        append: (device, frame) => this.append(device, frame),
        // An open socket knows its own position, so pushing to a replica that is already listed writes no row.
        sent: ({ replica, device, sentSeq }, bytes) =>
          this.sent(device, replica && !this.storage.replicas.has(replica) ? replica : null, sentSeq ?? 0, bytes),
      },
      now,
    );
    for (const ws of ctx.getWebSockets()) {
      if (ws.readyState === WebSocket.OPEN) this.#track(ws, ws.deserializeAttachment());
    }
  }

  /** Returns the sender of a request that is signed, let in and within its rate. */
  admit(request: SignedRequest): string {
    const sender = this.store.authenticate(request);
    this.#count(sender);
    return sender;
  }

  append(sender: string, frame: Up<'append'>): Down<'appended'> {
    const { head } = this.store;
    const answer = this.store.append(sender, frame);
    const members = this.store.roster.seq > head ? [...this.storage.membersAfter(head, 0)].length : 0;
    this.activity.traffic.segments += answer.head - head - members;
    this.activity.traffic.bytesIn += totalBytes(frame.entries);
    return answer;
  }

  sent(device: string, replica: string | null | undefined, seq: number, bytes: number): void {
    this.activity.traffic.bytesOut += bytes;
    if (replica) this.activity.reached(replica, device, seq, Date.now());
  }

  accept(ws: WebSocket, subscription: Subscription): void {
    this.#ctx.acceptWebSocket(ws);
    ws.serializeAttachment(subscription);
    this.#track(ws, subscription);
  }

  receive(ws: WebSocket, message: ArrayBuffer | string): void {
    const socket = this.#handles.get(ws);
    if (socket) this.sockets.receive(socket, typeof message === 'string' ? message : new Uint8Array(message));
  }

  closed(ws: WebSocket): void {
    const { device, replica, sentSeq }: Subscription = ws.deserializeAttachment();
    const socket = this.#handles.get(ws);
    if (socket) this.sockets.subscriptions.delete(socket);
    this.sent(device, replica, sentSeq ?? 0, 0);
    this.activity.left(device, Date.now());
    this.saveSoon();
  }

  /** Closes every socket. Their positions are in a stream that is gone, so they are not recorded. */
  dismiss(reason: TidemarkError): void {
    for (const [socket, subscription] of this.sockets.subscriptions) {
      socket.serializeAttachment({ ...subscription, replica: null });
      this.sockets.refuse(socket, reason);
    }
  }

  /**
   * The room for compacting goes by the quota, so that never drops below what the store was allowed to take. The store
   * is full either way.
   */
  setTerms({ suspended, maxBytes = this.settings.maxBytes }: Partial<Terms>): void {
    const takenBytes = Math.min(this.store.bytes, this.settings.maxBytes);
    this.settings.update({ suspended, maxBytes: Math.max(maxBytes, takenBytes) });
  }

  /** An alarm that is due stays as it is. Alarms fire a little late, so steady requests would put it off for ever. */
  saveSoon(): void {
    if (this.#saveDueMs !== 0) return;
    this.#saveDueMs = Date.now() + SAVE_DELAY_MS;
    void this.#ctx.storage.setAlarm(this.#saveDueMs);
  }

  /** Called when the alarm fires, so that the next request sets it again. */
  save(): void {
    this.#saveDueMs = 0;
    this.activity.save();
  }

  /** Sets the alarm for later work, unless a save is due anyway. */
  async wakeAt(atMs: number): Promise<void> {
    if (this.#saveDueMs === 0 && Number.isFinite(atMs)) await this.#ctx.storage.setAlarm(atMs);
  }

  describe(): StoreState {
    this.activity.save();
    const { head, bytes, roster, id: store } = this.store;
    const live = new Map(this.sockets.subscriptions.values().map(({ replica, sentSeq }) => [replica, sentSeq]));
    const newest = this.storage.checkpointAt(this.storage.checkpointSeq);
    const chunks = newest ? decodeManifest(store, newest.manifest).chunks : [];
    const devices = [...roster.devices.values()].filter(({ ephemeral, status }) => !ephemeral || status !== 'retired');
    return {
      head,
      bytes,
      checkpoint: newest
        ? { seq: newest.seq, atMs: newest.atMs, bytes: chunks.reduce((sum, { length }) => sum + length, 0) }
        : null,
      devices: devices
        .toSorted((a, b) => Number(b.status === 'active') - Number(a.status === 'active'))
        .slice(0, 2 * MAX_DEVICES)
        .map(({ id, role, status, ephemeral }) => ({
          id,
          role,
          status,
          ephemeral,
          blocked: this.settings.isBlocked(id),
        })),
      replicas: [...this.storage.replicas.values()].map(({ id, device, cursorSeq, lastContactMs }) => ({
        id,
        device,
        lag: head - (live.get(id) ?? cursorSeq),
        lastContactMs: live.has(id) ? Date.now() : lastContactMs,
        live: live.has(id),
      })),
    };
  }

  #count(sender: string): void {
    this.activity.request(sender, Date.now());
    this.saveSoon();
  }

  /** A socket can close at any moment, and sending to it then throws, which must not fail another device's append. */
  #track(ws: WebSocket, subscription: Subscription): void {
    const isOpen = () => ws.readyState === WebSocket.OPEN;
    const socket: Socket = {
      send: (frame) => isOpen() && ws.send(frame),
      close: (code, reason) => isOpen() && ws.close(code, reason),
      serializeAttachment: (value) => ws.serializeAttachment(value),
    };
    this.#handles.set(ws, socket);
    this.sockets.subscriptions.set(socket, subscription);
  }
}
