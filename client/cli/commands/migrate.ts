import type { Command } from 'commander';
import { type Context, define } from '../context.ts';
import { withStore } from '../database.ts';
import { runTool } from '../tool.ts';
import { settingsOf, withSettings } from './check.ts';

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
