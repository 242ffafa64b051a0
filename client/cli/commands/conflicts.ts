import { type Command, Option } from 'commander';
import { TidemarkError } from '../../../protocol/errors.ts';
import type { Conflict, RetryOptions, Store, Values } from '../../index.ts';
import { type Context, define } from '../context.ts';
import { withStore } from '../database.ts';
import { parseExactly, untagged } from '../json.ts';
import type { Block, Output } from '../output.ts';
import { secretFrom } from '../secrets.ts';
import { compareRows, count, moment, nameRow } from '../text.ts';

const MAX_LISTED_CHANGES = 20;
const NEXT_SYNC = 'The next sync settles it for all replicas.';

function describe({ id, kind, reason, time, device, changes }: Conflict): Block[] {
  const absent = kind === 'no-place' ? '(no place)' : undefined;
  const rows = changes
    .slice(0, MAX_LISTED_CHANGES)
    .flatMap(({ table, operation, key, lost, kept }) =>
      compareRows(`${operation} ${nameRow(table, key)}`, key, lost, kept, absent),
    );
  const unlisted = changes.length - MAX_LISTED_CHANGES;
  return [
    `${id}  ${kind}${time ? `, written ${moment(Date.parse(time))}` : ''}${device ? ` by device ${device}` : ''}`,
    reason,
    { head: ['CHANGE', 'COLUMN', 'LOST', 'KEPT'], rows },
    ...(unlisted > 0 ? [`… and ${count(unlisted, 'more change')}, which --json lists.`] : []),
    '',
  ];
}

function list(store: Store, out: Output): void {
  const conflicts = store.conflicts();
  const advice = `${count(conflicts.length, 'conflict')}. --retry ID writes what was lost; --dismiss ID drops it.`;
  out.result(conflicts, () => (conflicts.length === 0 ? ['No conflicts.'] : [...conflicts.flatMap(describe), advice]));
}

const wrongUsage = (message: string) =>
  new TidemarkError('usage', message, { hint: 'See `tidemark conflicts --help`.' });

/** The retry checks the columns and their values. */
function parseValues(text: string): RetryOptions['values'] {
  const ofChange = (json: unknown) => {
    if (typeof json !== 'object' || json === null || Array.isArray(json))
      throw wrongUsage('--values takes an object of columns, or a list with an object or null for each change.');
    return Object.fromEntries(Object.entries(json).map(([column, value]) => [column, untagged(value)])) as Values;
  };
  let json: unknown;
  try {
    json = parseExactly(text);
  } catch (error) {
    throw wrongUsage(`--values is not JSON: ${(error as Error).message}.`);
  }
  return Array.isArray(json) ? json.map((one) => (one === null ? undefined : ofChange(one))) : ofChange(json);
}

export function addConflicts(program: Command, context: Context): void {
  const { out } = context;
  const examples = [
    'tidemark conflicts app.db',
    'tidemark conflicts app.db --retry 9c41d7e2a05b3f68:12',
    `tidemark conflicts app.db --retry 9c41d7e2a05b3f68:12 --values '{"title": "merged"}'`,
  ];
  define(program, 'conflicts <db>', 'list conflicts with their values, or settle one', ...examples)
    .option('--retry <id>', 'apply the lost changes now')
    .option('--partial', 'with --retry: apply all of it that fits, and drop the rest')
    .option('--values <json>', 'with --retry: write these in place of the lost ones; - reads them from standard input')
    .addOption(new Option('--dismiss <id>', 'drop the lost changes').conflicts('retry'))
    .action(async (path, { retry, partial, values: json, dismiss, ...flags }) => {
      if ((partial || json !== undefined) && retry === undefined)
        throw wrongUsage(`${partial ? '--partial' : '--values'} needs --retry ID.`);
      const values = json === undefined ? undefined : parseValues(await secretFrom(json, context));
      return withStore(path, flags, async (store) => {
        if (retry !== undefined) {
          const retried = await store.retry(retry, { partial, values });
          out.result({ retried: retry, ...retried }, () => [
            ...retried.skipped.map(({ index, reason }) => `Dropped change ${index + 1}: ${reason}`),
            `Applied ${count(retried.applied, 'change')}. ${NEXT_SYNC}`,
          ]);
        } else if (dismiss !== undefined) {
          await store.dismiss(dismiss);
          out.result({ dismissed: dismiss }, () => [`Dismissed. ${NEXT_SYNC}`]);
        } else list(store, out);
      });
    });
}
