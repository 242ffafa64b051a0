// The command line. A command imports what it runs only when it runs, so that each starts fast.
import { createRequire } from 'node:module';
import { Command, CommanderError } from 'commander';
import { TidemarkError } from '../../protocol/errors.ts';
import { addAdmin } from './commands/admin.ts';
import { addCheck } from './commands/check.ts';
import { addCheckpoint, addReseed } from './commands/checkpoint.ts';
import { addConflicts } from './commands/conflicts.ts';
import { addDevices, addInvite, addRevoke } from './commands/devices.ts';
import { addDetach, addInit, addJoin } from './commands/enrol.ts';
import { addMigrate } from './commands/migrate.ts';
import { addRelay } from './commands/relay.ts';
import { addStatus } from './commands/status.ts';
import { addSync } from './commands/sync.ts';
import { addVerify } from './commands/verify.ts';
import type { Context } from './context.ts';
import { Output } from './output.ts';
import { withSetup } from './setup.ts';

const COMMANDS = [
  addRelay,
  addCheck,
  addInit,
  addInvite,
  addJoin,
  addSync,
  addStatus,
  addConflicts,
  addMigrate,
  addVerify,
  addCheckpoint,
  addReseed,
  addDevices,
  addRevoke,
  addDetach,
  addAdmin,
];

const EXIT_INTERRUPTED = 130;

const ENVIRONMENT = `
Environment:
  TIDEMARK_HOME       the folder of this device's keys
  TIDEMARK_API_KEY    the account key for init, reseed and admin
  TIDEMARK_ADMIN_KEY  the relay's secret, which also serves as an API key
  TIDEMARK_RELAY      the default for --relay

Exit status: 0 done, 1 refused, paused or failed, 2 wrong usage.`;

function buildProgram(context: Context): Command {
  const program = new Command('tidemark')
    .description('Keeps copies of a SQLite database in step, through a relay that cannot read them.')
    .version(createRequire(import.meta.url)('tidemark/package.json').version)
    .option('--json', 'print the result, or the error, as JSON')
    .configureHelp({ showGlobalOptions: true })
    .configureOutput({ outputError: () => {} })
    .addHelpText('after', ENVIRONMENT)
    .exitOverride();
  for (const add of COMMANDS) add(program, context);
  for (const command of program.commands) if (command.registeredArguments[0]?.name() === 'db') withSetup(command);
  return program;
}

/** The first signal lets the command stop at a clean point. The second does not wait, which loses nothing either. */
function abortOnSignals(): AbortSignal {
  const controller = new AbortController();
  const stop = () => (controller.signal.aborted ? process.exit(EXIT_INTERRUPTED) : controller.abort());
  process.on('SIGINT', stop).on('SIGTERM', stop);
  return controller.signal;
}

function explain(error: unknown, program: Command): TidemarkError {
  if (error instanceof TidemarkError) return error;
  if (error instanceof CommanderError) {
    const name = program.commands.find((command) => command.name() === program.args[0])?.name();
    const text = error.code === 'commander.help' ? 'a command is missing' : error.message.replace(/^error: /, '');
    const message = text.replace(/^./, (first) => first.toUpperCase()).replaceAll('\n', ' ');
    const advice = name === 'migrate' ? "Put -- before the tool's command. " : '';
    return new TidemarkError('usage', message, { hint: name && `${advice}See \`tidemark ${name} --help\`.` });
  }
  return new TidemarkError('internal', String(error), { cause: error });
}

export async function main(args: string[]): Promise<void> {
  // This is read by hand, since wrong usage is reported in JSON too. What follows `--` is a migration tool's.
  const out = new Output(args.find((argument) => argument === '--json' || argument === '--') === '--json');
  // A reader such as `head` may go before the output ends.
  process.stdout.on('error', (error: NodeJS.ErrnoException) => process.exit(error.code === 'EPIPE' ? undefined : 1));
  const program = buildProgram({ out, signal: abortOnSignals() });
  try {
    await program.parseAsync(args, { from: 'user' });
  } catch (error) {
    if (error instanceof CommanderError && error.exitCode === 0) return;
    const failure = explain(error, program);
    out.failure(failure);
    if (failure.kind === 'internal') console.error(error);
  }
}
