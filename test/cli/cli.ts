// Runs the CLI as a process, from its source.
import { type ChildProcessWithoutNullStreams, spawn } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { text } from 'node:stream/consumers';
import { onTestFinished } from 'vitest';

const BIN = join(import.meta.dirname, '../../client/cli/bin.ts');

export type Environment = Record<string, string | undefined>;

export function start(args: string[], environment: Environment): ChildProcessWithoutNullStreams {
  const child = spawn(process.execPath, [BIN, ...args], { env: { PATH: process.env.PATH, ...environment } });
  onTestFinished(() => void child.kill());
  return child;
}

export async function run(args: string[], environment: Environment, input = '') {
  const child = start(args, environment);
  child.stdin.on('error', () => {}).end(input);
  const [stdout, stderr, [status]] = await Promise.all([text(child.stdout), text(child.stderr), once(child, 'close')]);
  return { status, stdout, stderr };
}

/** A long-running command under `--json`. */
export function follow(args: string[], environment: Environment) {
  const child = start([...args, '--json'], environment);
  const closed = once(child, 'close').then(([status]) => status);
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
  return {
    closed,
    interrupt: () => child.kill('SIGINT'),
    /** The next line that has this text. */
    async next(wanted: string) {
      for (let line = await lines.next(); !line.done; line = await lines.next()) {
        if (line.value.includes(wanted)) return JSON.parse(line.value);
      }
      throw new Error(`The command ended before it printed ${wanted}: ${await text(child.stderr)}`);
    },
  };
}
