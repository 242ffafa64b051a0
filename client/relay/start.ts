// Runs the real Worker on local workerd, on loopback.
import { type ChildProcess, fork } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { existsSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { tmpdir } from 'node:os';
import { extname, join, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { TidemarkError } from '../../protocol/errors.ts';
import { loadBundle } from './bundle.ts';
import type { Command, Report } from './runtime.ts';

export interface RelayOptions {
  /** By default a free one. */
  port?: number;
  /** The folder that keeps the relay's data. By default a temporary one, removed by `close`. */
  data?: string;
  /** By default one is made, and kept in the data folder as `admin-key`. */
  adminKey?: string;
  /** Overrides the variables of wrangler.toml. */
  vars?: { RETENTION_DAYS?: number; DEVICE_REQUESTS_PER_SECOND?: number };
  /** Gets each line that the relay logs. */
  log?: (line: string) => void;
}

export interface LocalRelay extends AsyncDisposable {
  readonly url: string;
  /** The admin key, which also serves as an API key. */
  readonly apiKey: string;
  /** Puts a store's object out of memory as Cloudflare does when it is idle. Its sockets stay open. */
  evict(store: string): Promise<void>;
  close(): Promise<void>;
}

/** Looks beside this package, then in the current project, since Tidemark may be installed globally. */
function findWrangler(): string {
  for (const from of [import.meta.url, join(process.cwd(), 'package.json')]) {
    try {
      return createRequire(from).resolve('wrangler/package.json');
    } catch {}
  }
  throw new TidemarkError('settings', 'The local relay runs on wrangler, which is not installed.', {
    hint: 'Run `npm i -D wrangler@latest`.',
  });
}

function keptAdminKey(data: string): string {
  const path = join(data, 'admin-key');
  const kept = existsSync(path) && readFileSync(path, 'utf8').trim();
  if (kept) return kept;
  const made = `tma_${randomBytes(32).toString('hex')}`;
  writeFileSync(path, `${made}\n`, { mode: 0o600, flush: true });
  return made;
}

function ask(runtime: ChildProcess, command: Command): Promise<Report> {
  const { promise, resolve, reject } = Promise.withResolvers<Report>();
  const onExit = () => reject(new Error('its runtime has stopped'));
  const onMessage = (report: Report) => {
    if ('failure' in report) reject(Object.assign(new Error(report.failure), { hint: report.hint }));
    else if (!('log' in report)) resolve(report);
  };
  runtime
    .on('message', onMessage)
    .on('exit', onExit)
    .send(command, (error) => error && reject(error));
  return promise.finally(() => runtime.off('message', onMessage).off('exit', onExit));
}

function forkRuntime(): ChildProcess {
  const here = fileURLToPath(import.meta.url);
  return fork(join(here, '..', `runtime${extname(here)}`), {
    execArgv: ['--disable-warning=ExperimentalWarning'],
    stdio: ['ignore', 'ignore', 'inherit', 'ipc'],
    env: { ...process.env, CLOUDFLARE_CF_FETCH_ENABLED: 'false', WRANGLER_SEND_METRICS: 'false' },
  });
}

export async function startRelay({ port = 0, data, adminKey, vars, log }: RelayOptions = {}): Promise<LocalRelay> {
  const wrangler = findWrangler();
  const folder = data === undefined ? mkdtempSync(join(tmpdir(), 'tidemark-relay-')) : resolve(data);
  const runtime = forkRuntime();
  const exited = once(runtime, 'exit').catch(() => {});
  runtime.on('message', (report: Report) => 'log' in report && log?.(report.log));

  async function close(): Promise<void> {
    if (runtime.connected) runtime.disconnect();
    await exited;
    if (data === undefined) rmSync(folder, { recursive: true, force: true, maxRetries: 5 });
  }

  try {
    // The default folder lies in the user's project, and holds the admin key.
    if (mkdirSync(folder, { recursive: true, mode: 0o700 })) writeFileSync(join(folder, '.gitignore'), '*\n');
    const apiKey = adminKey || keptAdminKey(folder);
    const allVars = { ...vars, TIDEMARK_ADMIN_KEY: apiKey, LOCAL: 'true' };
    const launch = { bundle: await loadBundle(), wrangler, port, data: folder, vars: allVars, logs: log !== undefined };
    const { url } = (await ask(runtime, { launch })) as { url: string };
    const evict = async (store: string) => void (await ask(runtime, { evict: store }));
    return { url, apiKey, evict, close, [Symbol.asyncDispose]: close };
  } catch (cause) {
    await close();
    const reason = cause instanceof Error ? cause.message : String(cause);
    const problem = /address already in use/i.test(reason) ? `port ${port} is in use` : reason;
    throw new TidemarkError('settings', `The local relay could not start: ${problem}.`, {
      hint: (cause as { hint?: string }).hint ?? 'Choose another port or data folder.',
      cause,
    });
  }
}
