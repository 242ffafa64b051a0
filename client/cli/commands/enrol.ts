import { existsSync, rmSync } from 'node:fs';
import type { DatabaseSync } from 'node:sqlite';
import { type Command, Option } from 'commander';
import { JURISDICTIONS } from '../../../protocol/ids.ts';
import { type Context, define, relayOption } from '../context.ts';
import { withDatabase } from '../database.ts';
import { withProgress } from '../progress.ts';
import { credentialsOf, secretFrom, ticketOption } from '../secrets.ts';
import { count } from '../text.ts';
import { runTool } from '../tool.ts';
import { describeSchema, settingsOf, withSettings } from './check.ts';
import { watch } from './sync.ts';

const deviceNameOption = () =>
  new Option('--device-name <name>', "what the other members call this device (default: the host's name)");

export function addInit(program: Command, context: Context): void {
  const example = 'TIDEMARK_API_KEY=… tidemark init app.db --relay https://relay.example.com --counter stock.qty';
  const command = define(program, 'init <db>', 'make a store from an existing database', example);
  withSettings(command.addOption(relayOption().makeOptionMandatory()))
    .addOption(ticketOption())
    .option('--name <name>', "the store's name in its account, which the relay can read")
    .addOption(new Option('--jurisdiction <name>', 'where the store is kept').choices(JURISDICTIONS))
    .addOption(deviceNameOption())
    .action(async (path, flags) => {
      const { name, jurisdiction, deviceName } = flags;
      const credentials = await credentialsOf(flags, context);
      await withDatabase(path, 'write', flags, async (db, _, opening) => {
        const { found } = await import('../../create.ts');
        const options = {
          relay: flags.relay,
          name,
          jurisdiction,
          deviceName,
          ...credentials,
          ...settingsOf(flags),
          ...opening,
        };
        const { handover, ...made } = await withProgress(context, (call) => found(db, { ...options, ...call }));
        await using replica = made.store;
        const { relay, store, device } = replica.status();
        const { recoveryCode } = handover;
        const report = replica.check();
        context.out.result({ relay, store, device, ...report, recoveryCode }, () => [
          `${path} is now the first replica of store ${store}.`,
          '',
          ...describeSchema(report),
          '',
          'The recovery code brings the store back if every device is lost. Keep it secret; it is shown only now:',
          '',
          recoveryCode,
        ]);
        // Output that was not written leaves the code for the next run.
        if (await context.out.flush()) handover.settle();
      });
    });
}

/** Opening a new path makes a file, which a failed join does not leave behind. */
function removeIfEmpty(db: DatabaseSync, path: string): void {
  if (db.prepare('SELECT 1 FROM sqlite_schema').get()) return;
  db.close();
  rmSync(path, { force: true });
}

export function addJoin(program: Command, context: Context): void {
  const command = define(
    program,
    'join <db> <code> [command...]',
    'make a database, new or existing, a replica; a code of - is read from standard input',
    'tidemark join app.db tmi_AV3k…',
    'ssh laptop tidemark invite app.db | tidemark join app.db -',
    'tidemark join app.db tmi_AV3k… -- npx drizzle-kit migrate',
  );
  withSettings(command)
    .usage('[options] <db> <code> [-- <command...>]')
    .option('--ephemeral', 'for a container: the device is retired when --watch ends, or after an idle day')
    .option('--watch', 'then stay connected, as `sync --watch` does')
    .addOption(deviceNameOption())
    .action(async (path, given, tool, { ephemeral, deviceName, ...flags }) => {
      // The rest of a code that has spaces in it must not be run.
      if (tool.length > 0 && (!tool[0] || process.argv.at(-tool.length - 1) !== '--'))
        command.error("too many arguments: quote the code, and put -- before a migration tool's command");
      const settings = settingsOf(flags);
      if (tool.length === 0 && Object.values(settings).some(Boolean))
        command.error("--counter, --local and --reference need a migration tool's command, after --");
      const migrateOptions = { ...settings, external: true };
      const migrate = tool.length > 0 ? () => runTool(tool, context) : undefined;
      const code = await secretFrom(given, context);
      const isNew = !existsSync(path);
      await withDatabase(path, 'create', flags, async (db, { join }, opening) => {
        const options = { ephemeral, deviceName, migrate, migrateOptions, ...opening };
        const replica = await withProgress(context, (call) => join(db, code, { ...options, ...call })).catch(
          (error) => {
            if (isNew) removeIfEmpty(db, path);
            throw error;
          },
        );
        const { connection: _, ...status } = replica.status();
        const tables = count(replica.check().tables.length, 'table');
        context.out.result(status, () => [`${path} is now a replica of store ${status.store}, with ${tables}.`]);
        if (flags.watch) await watch(replica, context);
        // Closing the store that joined would retire an ephemeral device before its first use.
        else if (!ephemeral) await replica.close();
      });
    });
}

export function addDetach(program: Command, { out }: Context): void {
  define(program, 'detach <db>', 'remove all of Tidemark from the file, and leave the data', 'tidemark detach app.db')
    .option('--force', 'go ahead though writes are unsent; they stay in this file alone')
    .action((path, flags) =>
      withDatabase(path, 'write', flags, async (db, { detach }) => {
        await detach(db, { force: flags.force });
        out.result({ detached: path }, () => [
          `${path} is an ordinary database again. Its device stays a member until it is revoked.`,
        ]);
      }),
    );
}
