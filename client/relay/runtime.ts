// The process that runs workerd for a local relay. Were Miniflare run in the caller's process, killing that with
// SIGKILL would leave workerd behind, holding the port and the data. This process sees its parent go, and stops workerd.
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { DatabaseSync } from 'node:sqlite';
import { setTimeout as sleep } from 'node:timers/promises';
import type * as Runtime from 'miniflare';
import type { Bundle } from './bundle.ts';

export interface Launch {
  bundle: Bundle;
  /** The path of wrangler's package.json: its own Miniflare is the one that fits its workerd. */
  wrangler: string;
  port: number;
  data: string;
  vars: Record<string, unknown>;
  logs: boolean;
}

export type Command = { launch: Launch } | { evict: string };
export type Report = { url: string } | { failure: string; hint?: string } | { log: string } | { evicted: true };

const LOCK_WAIT_MS = 3000;
const DISPOSE_WAIT_MS = 2000;

const report = (message: Report) => process.connected && process.send?.(message, undefined, undefined, () => {});

class OldWrangler extends Error {}

let miniflare: Runtime.Miniflare | undefined;
let lock: DatabaseSync | undefined;
let workerName = '';

/** Two runtimes on one folder would each believe that it alone holds a store. The system frees this lock at any exit. */
function lockFolder(data: string): void {
  try {
    lock = new DatabaseSync(join(data, 'lock'), { timeout: LOCK_WAIT_MS });
    lock.exec('PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE');
  } catch (error) {
    throw String(error).includes('locked') ? new Error(`another relay is running on ${data}`) : error;
  }
}

/** Miniflare's front Worker is bypassed, which saves each request a hop and keeps its debugging routes off the port. */
async function launch({ bundle, wrangler, port, data, vars, logs }: Launch): Promise<string> {
  lockFolder(data);
  const { Miniflare, convertV4MiniflareOptions }: typeof Runtime = createRequire(wrangler)('miniflare');
  if (!convertV4MiniflareOptions)
    throw new OldWrangler(`wrangler ${createRequire(wrangler)(wrangler).version} is too old`);
  workerName = String(bundle.options.name);
  const options = {
    ...bundle.options,
    bindings: { ...bundle.options.bindings, ...vars, MIGRATIONS: bundle.migrations },
    modules: true,
    script: bundle.script,
    host: '127.0.0.1',
    port: 0,
    cf: false,
    unsafeDirectSockets: [{ host: '127.0.0.1', port }],
    resourcePersistencePath: data,
    handleStructuredLogs: ({ message }: { message: string }) => logs && report({ log: message }),
  };
  miniflare = new Miniflare(convertV4MiniflareOptions(options as Parameters<typeof convertV4MiniflareOptions>[0]));
  await miniflare.ready;
  const { origin } = await miniflare.unsafeGetDirectURL();
  const health = await miniflare.dispatchFetch(`${origin}/health`);
  const answer = await health.text();
  if (!health.ok) throw new Error(answer);
  return origin;
}

process.on('message', async (command: Command) => {
  try {
    if ('launch' in command) return report({ url: await launch(command.launch) });
    await miniflare?.unsafeEvictDurableObject(workerName, 'StoreObject', {
      name: command.evict,
      webSockets: 'hibernate',
    });
    return report({ evicted: true });
  } catch (error) {
    const hint = error instanceof OldWrangler ? 'Run `npm i -D wrangler@latest`.' : undefined;
    return report({ failure: error instanceof Error ? error.message : String(error), hint });
  }
});

process.on('disconnect', async () => {
  // Should disposing hang, Miniflare's exit hook kills workerd.
  await Promise.race([miniflare?.dispose().catch(() => {}), sleep(DISPOSE_WAIT_MS)]);
  process.exit();
});
