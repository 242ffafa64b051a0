import { execFile } from 'node:child_process';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { run } from '../cli/cli.ts';
import { useRelay } from '../stream/peer.ts';

export const ROOT = join(import.meta.dirname, '../..');
export const FROM_SOURCE = ['--import', new URL('from-source.ts', import.meta.url).href];
export const execute = promisify(execFile);
export const example = (path: string) => join(ROOT, 'examples', path);

export function usePrograms() {
  const { relay, path } = useRelay();
  let keys: string;
  function env(extra = {}) {
    keys ??= path();
    const tidemark = { TIDEMARK_HOME: keys, TIDEMARK_RELAY: relay().url, TIDEMARK_API_KEY: relay().apiKey };
    return { PATH: process.env.PATH, ...tidemark, ...extra };
  }
  async function node(args: string[], extra = {}, cwd = ROOT) {
    return (await execute(process.execPath, [...FROM_SOURCE, ...args], { env: env(extra), cwd })).stdout;
  }
  const cli = (...args: string[]) => run(args, env());
  const invitedBy = async (file: string) => ({ TIDEMARK_INVITE: (await cli('invite', file)).stdout });
  return { relay, path, env, node, cli, invitedBy };
}
