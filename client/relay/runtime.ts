// The process that runs workerd for a local relay. Were Miniflare run in the caller's process, killing that with
// SIGKILL would leave workerd behind, holding the port and the data. This process sees its parent go, and stops workerd.
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { DatabaseSync } from 'node:sqlite';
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
export type Report = { url: string } | { failure: string } | { log: string } | { evicted: true };

const LOCK_WAIT_MS = 3000;

const report = (message: Report) => process.connected && process.send?.(message, undefined, undefined, () => {});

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

async function migrate(runtime: Runtime.Miniflare, migrations: Bundle['migrations']): Promise<void> {
  const db = await runtime.getD1Database('DIRECTORY');
  const [, applied] = await db.batch([
    db.prepare('CREATE TABLE IF NOT EXISTS d1_migrations (name TEXT PRIMARY KEY)'),
    db.prepare('SELECT name FROM d1_migrations'),
  ]);
  const names = (applied.results as { name: string }[]).map(({ name }) => name);
  if (names.some((name) => !migrations.some((known) => known.name === name))) {
    throw new Error('its data was written by a newer release of Tidemark');
  }
  for (const { name, statements } of migrations.filter(({ name }) => !names.includes(name))) {
    const record = db.prepare('INSERT INTO d1_migrations (name) VALUES (?)').bind(name);
    await db.batch([...statements.map((statement) => db.prepare(statement)), record]);
  }
}

/** Miniflare's front Worker is bypassed, which halves the cost of a request and keeps its debugging routes off the port. */
async function launch({ bundle, wrangler, port, data, vars, logs }: Launch): Promise<string> {
  lockFolder(data);
  const { Miniflare, convertV4MiniflareOptions }: typeof Runtime = createRequire(wrangler)('miniflare');
  workerName = String(bundle.options.name);
  const options = {
    ...bundle.options,
    bindings: { ...bundle.options.bindings, ...vars },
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
  await migrate(miniflare, bundle.migrations);
  return (await miniflare.unsafeGetDirectURL()).origin;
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
    return report({ failure: error instanceof Error ? error.message : String(error) });
  }
});

process.on('disconnect', async () => {
  await miniflare?.dispose().catch(() => {});
  process.exit();
});
