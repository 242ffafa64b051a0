import { execFile } from 'node:child_process';
import { readdirSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';

/** Runs client.ts on the peer's file. Resolves with the number of its steps, or with nothing if it was killed. */
export function runClient({ path, driver, options: { keys } }, job, options) {
  const text = JSON.stringify({ path, driver, ...job, options: { keys, ...options } });
  const env = { ...process.env, NODE_COMPILE_CACHE: join(dirname(path), 'compiled') };
  return new Promise((resolve, reject) => {
    execFile(process.execPath, [join(import.meta.dirname, 'client.ts'), text], { env }, (error, steps) =>
      error && error.signal !== 'SIGKILL' ? reject(error) : resolve(error ? undefined : Number(steps)),
    );
  });
}

/** The lock file of `migrate` is there to stay. */
export const scratchOf = ({ path }) =>
  readdirSync(dirname(path)).filter((name) => name.startsWith(`${basename(path)}-tidemark`) && !name.endsWith('-lock'));
