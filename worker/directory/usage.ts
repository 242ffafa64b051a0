// Usage, which each store's alarm reports in one batch.
import { and, eq, getTableColumns, lt, sql } from 'drizzle-orm';
import type { Traffic } from '../../durable-objects/activity.ts';
import type { StoreDetail } from '../../protocol/accounts-api.ts';
import type { Directory } from './directory.ts';
import { accounts, stores, traffic } from './schema.ts';
import { adjustAccount, allowance } from './stores.ts';

export const HOUR_MS = 3_600_000;
const KEPT_MS = 31 * 24 * HOUR_MS;

export const hourOf = (ms: number) => ms - (ms % HOUR_MS);

interface Usage {
  store: string;
  head: number;
  bytes: number;
  traffic: Traffic;
  nowMs: number;
}

/** Returns how large the store may grow now, if the directory still has it. */
export async function reportUsage(db: Directory, usage: Usage): Promise<number | undefined> {
  const { store, head, bytes, nowMs } = usage;
  const { requests, segments, bytesIn, bytesOut } = usage.traffic;
  const isStore = eq(stores.id, store);
  const results = await db.batch([
    adjustAccount(db, store, bytes),
    db.update(stores).set({ head, bytes }).where(isStore),
    db
      .insert(traffic)
      .select(
        sql`SELECT id, ${hourOf(nowMs)}, ${requests}, ${segments}, ${bytesIn}, ${bytesOut} FROM stores WHERE ${isStore}`,
      )
      .onConflictDoUpdate({
        target: [traffic.store, traffic.hourMs],
        set: {
          requests: sql`requests + excluded.requests`,
          segments: sql`segments + excluded.segments`,
          bytesIn: sql`bytes_in + excluded.bytes_in`,
          bytesOut: sql`bytes_out + excluded.bytes_out`,
        },
      }),
    db.delete(traffic).where(and(eq(traffic.store, store), lt(traffic.hourMs, nowMs - KEPT_MS))),
    db.select({ allowance }).from(stores).innerJoin(accounts, eq(stores.account, accounts.id)).where(isStore),
  ]);
  return results[4][0]?.allowance;
}

/** By the hour, with what the store has not yet reported added to this one. */
export async function trafficOf(db: Directory, store: string, unreported: Traffic): Promise<StoreDetail['traffic']> {
  const { store: _, ...shown } = getTableColumns(traffic);
  const hours = await db.select(shown).from(traffic).where(eq(traffic.store, store)).orderBy(traffic.hourMs);
  const hourMs = hourOf(Date.now());
  const current = hours.find((hour) => hour.hourMs === hourMs);
  if (!current) return unreported.requests > 0 ? [...hours, { hourMs, ...unreported }] : hours;
  for (const key of ['requests', 'segments', 'bytesIn', 'bytesOut'] as const) current[key] += unreported[key];
  return hours;
}
