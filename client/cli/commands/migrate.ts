import { spawn } from 'node:child_process';
import { once } from 'node:events';
import type { Command } from 'commander';
import { TidemarkError } from '../../../protocol/errors.ts';
import { type Context, define } from '../context.ts';
import { withStore } from '../database.ts';
import { settingsOf, withSettings } from './check.ts';

/** Settles only once the tool has ended, even after Ctrl-C, since capture must not come back under it. */
async function runTool([program, ...args]: string[], { out, signal }: Context): Promise<void> {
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

export function addMigrate(program: Command, context: Context): void {
  const command = define(
    program,
    'migrate <db> <command...>',
    'run a migration tool; stop the other programs that write to the file first',
    'tidemark migrate app.db -- npx drizzle-kit migrate',
    "tidemark migrate app.db -- sqlite3 app.db 'ALTER TABLE task ADD COLUMN due TEXT'",
  );
  withSettings(command)
    .usage('[options] <db> -- <command...>')
    .action((path, tool, flags) => {
      if (!tool[0]) command.error('the command after -- is empty');
      return withStore(path, flags, async (store) => {
        const options = { ...settingsOf(flags), external: true, signal: context.signal };
        const { changed } = await store.migrate(() => runTool(tool, context), options);
        context.out.result({ changed }, () => [
          changed ? 'Migrated. The next sync publishes the change.' : 'The schema is as it was.',
        ]);
      });
    });
}
