/** Runs a command with wrangler's and Miniflare's calls home switched off, in a way that every shell understands. */
import { spawnSync } from 'node:child_process';

const [command = '', ...args] = process.argv.slice(2);
const { status, error } = spawnSync(command, args, {
  stdio: 'inherit',
  // On Windows, npm installs commands as .cmd files, which only a shell can start.
  shell: process.platform === 'win32',
  env: {
    ...process.env,
    WRANGLER_SEND_METRICS: 'false',
    WRANGLER_SEND_ERROR_REPORTS: 'false',
    WRANGLER_HIDE_BANNER: 'true',
    CLOUDFLARE_CF_FETCH_ENABLED: 'false',
  },
});
if (error) throw error;
process.exitCode = status ?? 1;
