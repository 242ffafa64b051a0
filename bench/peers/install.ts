import { spawnSync } from 'node:child_process';
import { existsSync, readFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';

const at = (path: string) => new URL(path, import.meta.url);
const readJson = (path: string) => JSON.parse(readFileSync(at(path), 'utf8'));

export const PEER_VERSIONS: Record<string, string> = readJson('package.json').dependencies;

function isInstalled([name, version]: [string, string]): boolean {
  const path = `node_modules/${name}/package.json`;
  return existsSync(at(path)) && readJson(path).version === version;
}

/** Installs the peers unless the pinned versions are there. False if that fails. */
export function installPeers(): boolean {
  if (Object.entries(PEER_VERSIONS).every(isInstalled)) return true;
  const folder = fileURLToPath(at('.'));
  // `npm ci` refuses a lock file that lacks Turso's binaries for other platforms. This keeps to the lock file too.
  // The prefix and the log level override what `npm run` passes down.
  const flags = '--no-save --prefix . --loglevel warn --no-audit --no-fund';
  return spawnSync(`npm install ${flags}`, { cwd: folder, shell: true, stdio: ['ignore', 2, 2] }).status === 0;
}
