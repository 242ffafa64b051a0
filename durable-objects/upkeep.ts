// What a store's alarm does: retire idle ephemeral devices, compact, and report usage to D1.
import { chunkStore } from '../worker/chunks.ts';
import { openDirectory } from '../worker/directory/directory.ts';
import { reportUsage } from '../worker/directory/usage.ts';
import type { Env } from '../worker/env.ts';
import { deadChunks, dropSegments, forgetChunks, nextAbandonedMs } from './compaction.ts';
import type { OpenStore } from './open-store.ts';

const NEVER = Number.POSITIVE_INFINITY;

function retireIdle({ activity, sockets, store }: OpenStore, nowMs: number): number {
  const connected = new Set(sockets.subscriptions.values().map(({ device }) => device));
  let nextMs = NEVER;
  for (const [device, deadlineMs] of activity.deadlines(connected, nowMs)) {
    if (deadlineMs <= nowMs) store.lapse(device);
    else nextMs = Math.min(nextMs, deadlineMs);
  }
  sockets.push();
  return nextMs;
}

async function compact({ db, storage, store }: OpenStore, ctx: DurableObjectState, env: Env, nowMs: number) {
  const { horizon } = store.roster;
  const moreSegments = dropSegments(db, horizon);
  const hashes = deadChunks(db, horizon, nowMs);
  if (hashes.length > 0) {
    // No request may name one of these chunks between its removal from R2 and that of its row. A throw in here would
    // reset the object and drop its sockets, so the failure is carried out.
    const failure = await ctx.blockConcurrencyWhile(() =>
      chunkStore(env, store.id)
        .remove(hashes)
        .then(() => forgetChunks(db, hashes))
        .catch((error: unknown) => error),
    );
    if (failure) throw failure;
  }
  if (horizon > 0 || hashes.length > 0) storage.measure();
  return moreSegments || deadChunks(db, horizon, nowMs).length > 0 ? nowMs : nextAbandonedMs(db);
}

async function report(open: OpenStore, env: Env, nowMs: number): Promise<void> {
  const { activity, store } = open;
  const traffic = activity.takeTraffic();
  const usage = { store: store.id, head: store.head, bytes: store.bytes, traffic, nowMs };
  const maxBytes = await reportUsage(openDirectory(env), usage).catch((error: unknown) => {
    activity.addTraffic(traffic);
    throw error;
  });
  open.setTerms({ maxBytes });
}

/** Returns when there is next something to do, or Infinity. */
export async function upkeep(open: OpenStore, ctx: DurableObjectState, env: Env): Promise<number> {
  const nowMs = Date.now();
  open.save();
  const nextMs = Math.min(retireIdle(open, nowMs), await compact(open, ctx, env, nowMs));
  await report(open, env, nowMs);
  return nextMs;
}
