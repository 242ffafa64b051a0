// `npm run bench`. The exit status is 1 if Tidemark fails or delivers wrong rows, and not for a missed target.
import { cpus, loadavg, totalmem } from 'node:os';
import { resolve } from 'node:path';
import { Argument, Command, InvalidArgumentError, Option } from 'commander';
import { note } from './harness/figure.ts';
import { DRIVERS } from './harness/sqlite.ts';
import { installPeers, PEER_VERSIONS } from './peers/install.ts';
import { SCENARIOS } from './scenarios/index.ts';
import { describe, type ScenarioResult, showScenario, survey } from './scenarios/survey.ts';
import { compare, showSideBySide } from './side-by-side/compare.ts';
import { contenders, PEERS } from './side-by-side/contenders.ts';
import { MEASURE_NAMES } from './side-by-side/measures.ts';

// Some peers run slower, with extra checks, anywhere else.
process.env.NODE_ENV = 'production';

const machine = {
  cpu: cpus()[0]?.model,
  cores: cpus().length,
  memoryGB: Math.round(totalmem() / 1e9),
  platform: `${process.platform} ${process.arch}`,
  node: process.version,
  loadAtStart: loadavg()[0],
};

function positive(text: string): number {
  if (!(Number(text) > 0 && Number.isFinite(Number(text)))) throw new InvalidArgumentError('It must be above 0.');
  return Number(text);
}

function count(text: string): number {
  if (!Number.isInteger(positive(text))) throw new InvalidArgumentError('It must be a whole number.');
  return Number(text);
}

/** An option that takes some of `choices`, with commas between them, and all by default. */
function someOf(flag: string, choices: readonly string[], orNone = false): Option {
  const description = `some of ${choices.join(',')}${orNone ? ', or none' : ''}`;
  return new Option(`${flag} <list>`, description).default(choices, 'all').argParser((text) => {
    const chosen = orNone && text === 'none' ? [] : text.split(',');
    if (chosen.some((name) => !choices.includes(name))) throw new InvalidArgumentError(`Choose ${description}.`);
    return [...new Set(chosen)];
  });
}

function addSize(text: string, sizes: Record<string, number>): Record<string, number> {
  const [name, value] = text.split('=');
  const known = new Set(Object.values(SCENARIOS).flatMap((scenario) => Object.keys(scenario.sizes)));
  if (!known.has(name)) throw new InvalidArgumentError(`The sizes are ${[...known].join(', ')}.`);
  return { ...sizes, [name]: count(value) };
}

function withCommonOptions(command: Command, repeats: number, timeoutSeconds: number): Command {
  return command
    .option('--repeats <n>', 'runs to take the median of', count, repeats)
    .option('--timeout-seconds <n>', 'the longest that one step may take', count, timeoutSeconds)
    .option('--profile <folder>', 'write a CPU profile of each client process there', (path) => resolve(path))
    .option('--json', 'print the results as JSON');
}

const HEADING = `${machine.cores} cores of ${machine.cpu}, ${machine.platform}, Node ${machine.node}`;

function printJson(options: object, results: object): void {
  console.log(JSON.stringify({ machine, options, ...results }, null, 2));
}

const program = new Command('npm run bench --');

withCommonOptions(program.command('compare', { isDefault: true }), 3, 120)
  .description('run Tidemark beside plain SQLite and its peers (the default)')
  .addOption(someOf('--measures', MEASURE_NAMES))
  .addOption(someOf('--peers', PEERS, true))
  .addOption(someOf('--drivers', DRIVERS))
  .option('--rows <n>', 'rows to write', count, 20_000)
  .option('--rows-per-transaction <n>', 'rows in each transaction', count, 100)
  .option('--updates <n>', 'single updates to take the latency from', count, 200)
  .option('--burst', 'give the event loop no turn between transactions')
  .action(async (options) => {
    const installed = options.peers.length === 0 || installPeers();
    if (!installed) note('The peers could not be installed, so this run goes without them.');
    const all = contenders(installed ? options.peers : [], options.drivers);
    const results = await compare(all, options);
    if (!installed) for (const name of options.peers) results.failures[name] = 'it could not be installed';
    if (options.json) printJson(options, { versions: PEER_VERSIONS, ...results });
    else console.log(`${HEADING}\n${showSideBySide(results)}`);
    if (all.some(({ name, kind }) => kind !== 'peer' && name in results.failures)) process.exitCode = 1;
  });

const catalogue = Object.entries(SCENARIOS).map(([name, { about, sizes }]) => `  ${describe(name, about, sizes)}`);

withCommonOptions(program.command('wide'), 1, 1800)
  .description('time Tidemark on other data, at other sizes, and through the CLI')
  .addArgument(new Argument('[scenarios...]', 'all by default').choices(Object.keys(SCENARIOS)))
  .addOption(someOf('--ways', [...DRIVERS, 'cli']))
  .option('--scale <factor>', 'multiply every default size', positive, 1)
  .option('--set <size=n>', 'set one size; it can be repeated', addSize, {})
  .addHelpText('after', `\nScenarios:\n${catalogue.join('\n')}`)
  .action(async (names: string[], options) => {
    const scenarios: Record<string, ScenarioResult> = {};
    if (!options.json) console.log(HEADING);
    for (const name of names.length > 0 ? names : Object.keys(SCENARIOS)) {
      scenarios[name] = await survey(name, options);
      // The whole list takes long, so each result shows as soon as it is known.
      if (!options.json) console.log(`${showScenario(name, scenarios[name])}\n`);
    }
    if (options.json) printJson(options, { scenarios });
    if (Object.values(scenarios).some(({ failures }) => Object.keys(failures).length > 0)) process.exitCode = 1;
  });

await program.parseAsync();
