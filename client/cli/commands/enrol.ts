import { existsSync, rmSync } from 'node:fs';
import type { DatabaseSync } from 'node:sqlite';
import { text } from 'node:stream/consumers';
import { type Command, Option } from 'commander';
import { TidemarkError } from '../../../protocol/errors.ts';
import { JURISDICTIONS } from '../../../protocol/ids.ts';
import { type Context, define, relayOption } from '../context.ts';
import { withDatabase } from '../database.ts';
import { withProgress } from '../progress.ts';
import { count } from '../text.ts';
import { describeSchema, settingsOf, withSettings } from './check.ts';

const deviceNameOption = () =>
  new Option('--device-name <name>', "what the other members call this device (default: the host's name)");

/** A secret given as `-` comes from standard input, which other users of the machine can't see as they can arguments. */
async function secretFrom(argument: string, { signal }: Context): Promise<string> {
  if (argument !== '-') return argument;
  signal.addEventListener('abort', () => process.stdin.destroy());
  return text(process.stdin).catch((cause) => {
    throw new TidemarkError('aborted', 'Standard input was not read to its end.', { cause });
  });
}

export function addInit(program: Command, context: Context): void {
  const example = 'TIDEMARK_API_KEY=… tidemark init app.db --relay https://relay.example.com --counter stock.qty';
  const command = define(program, 'init <db>', 'make a store from an existing database', example);
  withSettings(command.addOption(relayOption().makeOptionMandatory()))
    .option('--ticket <ticket>', 'in place of an API key; - reads it from standard input')
    .option('--name <name>', "the store's name in its account, which the relay can read")
    .addOption(new Option('--jurisdiction <name>', 'where the store is kept').choices(JURISDICTIONS))
    .addOption(deviceNameOption())
    .action(async (path, flags) => {
      const { relay, name, jurisdiction, deviceName } = flags;
      const apiKey = process.env.TIDEMARK_API_KEY || process.env.TIDEMARK_ADMIN_KEY;
      const ticket = flags.ticket && (await secretFrom(flags.ticket, context));
      const options = { relay, apiKey, ticket, name, jurisdiction, deviceName, ...settingsOf(flags) };
      await withDatabase(path, 'write', async (db, { create }) => {
        const replica = await withProgress(context, (call) => create(db, { ...options, ...call }));
        const { relay, store, device } = replica.status();
        const { recoveryCode } = replica;
        const report = replica.check();
        context.out.result({ relay, store, device, ...report, recoveryCode }, () => [
          `${path} is now the first replica of store ${store}.`,
          '',
          ...describeSchema(report),
          '',
          'The recovery code brings the store back if every device is lost. Keep it secret; it is shown only now:',
          '',
          `${recoveryCode}`,
        ]);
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
  define(
    program,
    'join <db> <code>',
    'make a database, new or existing, a replica; a code of - is read from standard input',
    'tidemark join app.db tmi_AV3k…',
    'ssh laptop tidemark invite app.db | tidemark join app.db -',
  )
    .option('--ephemeral', 'for a container: the device is retired when `sync --watch` ends, or after an idle day')
    .addOption(deviceNameOption())
    .action(async (path, given, options) => {
      const code = await secretFrom(given, context);
      const isNew = !existsSync(path);
      await withDatabase(path, 'create', async (db, { join }) => {
        const replica = await withProgress(context, (call) => join(db, code, { ...options, ...call })).catch(
          (error) => {
            if (isNew) removeIfEmpty(db, path);
            throw error;
          },
        );
        const { connection: _, ...status } = replica.status();
        const tables = count(replica.check().tables.length, 'table');
        context.out.result(status, () => [`${path} is now a replica of store ${status.store}, with ${tables}.`]);
      });
    });
}
