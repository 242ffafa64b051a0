// Who has been in touch, and how much. It is counted in memory and written by the alarm, so a request costs no row.
import { eq } from 'drizzle-orm';
import { TidemarkError } from '../protocol/errors.ts';
import { EPHEMERAL_IDLE_MS, MAX_REPLICAS } from '../protocol/limits.ts';
import { contacts } from './schema.ts';
import type { Database, Replica, SqlStorage } from './sql-storage.ts';
import type { Store } from './store.ts';

const BURST_SECONDS = 20;

export interface Traffic {
  requests: number;
  segments: number;
  bytesIn: number;
  bytesOut: number;
}

const noTraffic = (): Traffic => ({ requests: 0, segments: 0, bytesIn: 0, bytesOut: 0 });

export class Activity {
  /** Since the last report to D1. */
  traffic = noTraffic();
  readonly #db: Database;
  readonly #storage: SqlStorage;
  readonly #store: Store;
  readonly #perSecond: number;
  /** A token bucket for each sender. */
  readonly #senders = new Map<string, { tokens: number; atMs: number; saved: boolean }>();
  readonly #unsaved = new Map<string, Replica>();

  constructor(db: Database, storage: SqlStorage, store: Store, requestsPerSecond: number) {
    this.#db = db;
    this.#storage = storage;
    this.#store = store;
    this.#perSecond = requestsPerSecond;
  }

  /** Counts a request or a frame, or refuses it. */
  request(sender: string, nowMs: number): void {
    const burst = this.#perSecond * BURST_SECONDS;
    const last = this.#senders.get(sender) ?? { tokens: burst, atMs: nowMs };
    const tokens = Math.min(burst, last.tokens + (Math.max(0, nowMs - last.atMs) * this.#perSecond) / 1000);
    if (tokens < 1) {
      const message = `Device ${sender} has passed the limit of ${this.#perSecond} requests a second.`;
      throw new TidemarkError('rate-limited', message, {
        retryAfterMs: Math.ceil(1000 / Math.min(1, this.#perSecond)),
      });
    }
    this.#senders.set(sender, { tokens: tokens - 1, atMs: nowMs, saved: false });
    this.traffic.requests++;
  }

  /** Notes how far a replica has been sent the stream. */
  reached(replica: string, device: string, cursorSeq: number, nowMs: number): void {
    if (this.#unsaved.size >= MAX_REPLICAS && !this.#unsaved.has(replica)) return;
    this.#unsaved.set(replica, { id: replica, device, cursorSeq, lastContactMs: nowMs });
  }

  /** Counts the end of a socket as contact, since its pings never reach the object. */
  left(device: string, nowMs: number): void {
    this.#senders.set(device, {
      tokens: this.#senders.get(device)?.tokens ?? this.#perSecond,
      atMs: nowMs,
      saved: false,
    });
  }

  takeTraffic(): Traffic {
    const { traffic } = this;
    this.traffic = noTraffic();
    return traffic;
  }

  addTraffic(more: Traffic): void {
    for (const key of Object.keys(more) as (keyof Traffic)[]) this.traffic[key] += more[key];
  }

  save(): void {
    for (const replica of this.#unsaved.values()) if (this.#mayRecord(replica)) this.#storage.saveReplica(replica);
    this.#unsaved.clear();
    for (const [device, sender] of this.#senders) {
      const { ephemeral, status } = this.#store.roster.devices.get(device) ?? {};
      if (status === 'retired') this.#senders.delete(device);
      else if (ephemeral && !sender.saved) this.#saveContact(device, sender.atMs);
      sender.saved = true;
    }
  }

  /** When each ephemeral device lapses, unless it is in touch before then. Call it after `save`. */
  deadlines(connected: ReadonlySet<string>, nowMs: number): Map<string, number> {
    const seen = new Map(
      this.#db
        .select()
        .from(contacts)
        .all()
        .map(({ device, atMs }) => [device, atMs]),
    );
    const deadlines = new Map<string, number>();
    for (const { id, ephemeral, status } of this.#store.roster.devices.values()) {
      if (!ephemeral || status !== 'active') continue;
      const atMs = seen.get(id);
      // A deploy drops sockets without a word, so an open one is written down well before its device would lapse.
      const renew = atMs === undefined || (connected.has(id) && nowMs - atMs >= EPHEMERAL_IDLE_MS / 4);
      if (renew) this.#saveContact(id, nowMs);
      deadlines.set(id, (renew ? nowMs : atMs) + EPHEMERAL_IDLE_MS / (connected.has(id) ? 2 : 1));
    }
    for (const id of seen.keys())
      if (!deadlines.has(id)) this.#db.delete(contacts).where(eq(contacts.device, id)).run();
    return deadlines;
  }

  #saveContact(device: string, atMs: number): void {
    this.#db
      .insert(contacts)
      .values({ device, atMs })
      .onConflictDoUpdate({ target: contacts.device, set: { atMs } })
      .run();
  }

  /** A replica that only reads is listed too, unless it is another device's or a retired one. */
  #mayRecord({ id, device }: Replica): boolean {
    if (this.#store.roster.devices.get(device)?.status !== 'active') return false;
    const known = this.#storage.replicas.get(id);
    if (known) return known.device === device;
    return this.#storage.replicas.size < MAX_REPLICAS / 2 && !this.#storage.chainHead(id);
  }
}
