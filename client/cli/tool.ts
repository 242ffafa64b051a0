import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { TidemarkError } from '../../protocol/errors.ts';
import type { Context } from './context.ts';

/** Settles only once the tool has ended, even after Ctrl-C, since capture must not come back under it. */
export async function runTool([program, ...args]: string[], { out, signal }: Context): Promise<void> {
  const tool = spawn(program, args, { stdio: ['inherit', out.isJson ? process.stderr : 'inherit', 'inherit'] });
  signal.addEventListener('abort', () => tool.kill());
  const [status, killedBy] = await once(tool, 'exit').catch((cause) => {
    throw new TidemarkError('tool-failed', `${program} could not be started (${cause.code}).`, {
      hint: "Check its name. There is no shell: give each argument apart, or use `-- sh -c '…'`.",
      cause,
    });
  });
  if (status === 0) return;
  if (signal.aborted) throw new TidemarkError('aborted', `${program} was stopped.`);
  throw new TidemarkError('tool-failed', `${program} ended with ${killedBy ?? `status ${status}`}.`);
}
