// The policy of a store, kept in its object so that the data path never asks D1.
import { eq } from 'drizzle-orm';
import { blocked, settings } from './schema.ts';
import type { Database } from './sql-storage.ts';
import type { Policy } from './store.ts';

export interface Terms {
  suspended: boolean;
  maxBytes: number;
}

export class Settings implements Policy {
  readonly store: string;
  readonly retentionMs: number;
  suspended: boolean;
  maxBytes: number;
  readonly #db: Database;
  readonly #blocked: Set<string>;

  constructor(db: Database, retentionMs: number) {
    const [row] = db.select().from(settings).all();
    this.store = row.store;
    this.suspended = row.suspended;
    this.maxBytes = row.maxBytes;
    this.retentionMs = retentionMs;
    this.#db = db;
    this.#blocked = new Set(
      db
        .select()
        .from(blocked)
        .all()
        .map(({ device }) => device),
    );
  }

  update({ suspended = this.suspended, maxBytes = this.maxBytes }: Partial<Terms>): void {
    if (suspended === this.suspended && maxBytes === this.maxBytes) return;
    this.#db.update(settings).set({ suspended, maxBytes }).run();
    this.suspended = suspended;
    this.maxBytes = maxBytes;
  }

  isBlocked(device: string): boolean {
    return this.#blocked.has(device);
  }

  setBlocked(device: string, value: boolean): void {
    if (value) {
      this.#db.insert(blocked).values({ device }).onConflictDoNothing().run();
      this.#blocked.add(device);
    } else {
      this.#db.delete(blocked).where(eq(blocked.device, device)).run();
      this.#blocked.delete(device);
    }
  }
}
