import { join, resolve } from 'node:path';
import type { Command } from 'commander';
import { parsePort } from '../arguments.ts';
import { type Context, define, stopped } from '../context.ts';

const quoteForShell = (text: string) => `'${text.replaceAll("'", `'"'"'`)}'`;

export function addRelay(program: Command, { out, signal }: Context): void {
  define(
    program,
    'relay',
    'run a relay on this machine, until Ctrl-C',
    'tidemark relay --port 8787 --data ./relay-data',
  )
    .option('--port <number>', 'the port on 127.0.0.1; 0 takes a free one', parsePort, 8787)
    .option('--data <folder>', 'where the relay keeps its data', '.tidemark-relay')
    .option('--log', "print the relay's log to standard error")
    .action(async ({ port, data, log }) => {
      const { startRelay } = await import('../../relay/start.ts');
      const adminKey = process.env.TIDEMARK_ADMIN_KEY;
      const relay = await startRelay({ port, data, adminKey, log: log && ((line) => console.error(line)) });
      const folder = resolve(data);
      // The key is a secret, and this output often ends up in a log.
      const keyFile = adminKey ? null : join(folder, 'admin-key');
      out.result({ url: relay.url, data: folder, keyFile }, () => [
        `The relay is listening on ${relay.url}, with its data in ${folder}.`,
        ...(keyFile
          ? [
              'For `tidemark init` and `tidemark admin`, use its key:',
              `  export TIDEMARK_API_KEY="$(cat ${quoteForShell(keyFile)})"`,
            ]
          : ['Its key is TIDEMARK_ADMIN_KEY.']),
      ]);
      await stopped(signal);
      await relay.close();
    });
}
