import { type SpawnSyncOptions, spawnSync } from 'node:child_process';
import { createRequire } from 'node:module';
import { join } from 'node:path';

const BIN = join(createRequire(import.meta.url).resolve('wrangler/package.json'), '..', 'bin', 'wrangler.js');

export function tryWrangler(args: string[], options: SpawnSyncOptions = {}) {
  return spawnSync(process.execPath, [BIN, ...args], { stdio: 'inherit', ...options, encoding: 'utf8' });
}

/** Returns what wrangler printed, if that is piped. Its failure ends this process. */
export function wrangler(args: string[], options: SpawnSyncOptions = {}): string {
  const { status, stdout } = tryWrangler(args, options);
  if (status !== 0) process.exit(status ?? 1);
  return stdout;
}

/** With no terminal on its input, wrangler applies migrations without asking. */
export function migrateDirectory(...where: string[]): void {
  wrangler(['d1', 'migrations', 'apply', 'DIRECTORY', ...where], { stdio: ['ignore', 'inherit', 'inherit'] });
}
