import type { Command } from 'commander';
import type { SchemaReport, Settings, TableReport } from '../../index.ts';
import { parseReference, repeatable } from '../arguments.ts';
import { type Context, define } from '../context.ts';
import { withDatabase } from '../database.ts';
import type { Block } from '../output.ts';

interface SettingFlags {
  counter?: string[];
  local?: string[];
  reference?: Record<string, string>;
}

/** The options that `check` tries out, `init` fixes for good and `migrate` adds to. */
export const withSettings = (command: Command): Command =>
  command
    .option('--counter <table.column>', 'concurrent changes to this column add up (repeatable)', repeatable)
    .option('--local <table[.column]>', 'this table or column never leaves the device (repeatable)', repeatable)
    .option(
      '--reference <table.column=parent>',
      "this column holds the parent table's integer key, though no foreign key says so (repeatable)",
      parseReference,
    );

export function settingsOf({ counter, local, reference }: SettingFlags): Partial<Settings> {
  return { counters: counter, local, references: reference };
}

function keyOf({ key, renumbered }: TableReport): string {
  if (key.length === 0) return 'none: rows are matched by their values';
  return key.join(', ') + (renumbered ? ' (can be renumbered)' : '');
}

export function describeSchema({ tables, unsynced }: SchemaReport, { inDetail = false } = {}): Block[] {
  const rows = tables.flatMap((table) => {
    const notes = [
      ...table.counters.map((column) => `${column} is a counter`),
      ...table.localColumns.map((column) => `${column} stays local`),
      ...(inDetail ? [...new Set(table.constraints)].map((constraint) => `can conflict on ${constraint}`) : []),
    ];
    return [[table.name, keyOf(table), notes[0] ?? ''], ...notes.slice(1).map((note) => ['', '', note])];
  });
  const blocks: Block[] = [tables.length > 0 ? { head: ['SYNCS', 'KEY', 'NOTES'], rows } : 'No table syncs.'];
  if (unsynced.length > 0) {
    blocks.push('', { head: ['DOES NOT SYNC', 'WHY'], rows: unsynced.map(({ name, reason }) => [name, reason]) });
  }
  const possible = tables.flatMap(({ name, possibleCounters }) =>
    possibleCounters.map((column) => `${name}.${column}`),
  );
  if (inDetail && possible.length > 0) {
    blocks.push('', 'These look like counters. If concurrent changes should add up, pass them to `tidemark init`:');
    blocks.push(...possible.map((column) => `  --counter ${column}`));
  }
  return blocks;
}

export function addCheck(program: Command, { out }: Context): void {
  const description = 'say how each table would sync, and change nothing';
  withSettings(define(program, 'check <db>', description, 'tidemark check app.db --local cache')).action(
    (path, flags) =>
      withDatabase(path, 'read', flags, (db, { check }, options) => {
        const report = check(db, { ...settingsOf(flags), ...options });
        out.result(report, () => describeSchema(report, { inDetail: true }));
      }),
  );
}
