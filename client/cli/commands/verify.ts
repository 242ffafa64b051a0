import type { Command } from 'commander';
import { TidemarkError } from '../../../protocol/errors.ts';
import type { VerifyReport } from '../../index.ts';
import { type Context, define } from '../context.ts';
import { withStore } from '../database.ts';
import type { Block } from '../output.ts';
import { withProgress } from '../progress.ts';
import { compareRows, count, nameRow } from '../text.ts';

const MAX_LISTED_ROWS = 20;

function describe({ differences, count: total }: VerifyReport): Block[] {
  const rows = differences
    .slice(0, MAX_LISTED_ROWS)
    .flatMap(({ table, key, found, expected }) => compareRows(nameRow(table, key), key, found, expected));
  const unlisted = total - MAX_LISTED_ROWS;
  return [
    { head: ['ROW', 'COLUMN', 'FILE', 'STREAM'], rows },
    ...(unlisted > 0 ? [`… and ${count(unlisted, 'more row')}; --json lists the first thousand.`] : []),
    '',
  ];
}

export function addVerify(program: Command, context: Context): void {
  const { out } = context;
  const examples = ['tidemark verify app.db', 'tidemark verify app.db --repair'];
  define(program, 'verify <db>', "compare the file with the stream's state; exit 1 if they differ", ...examples)
    .option('--repair', "put the stream's values back, and keep the file's as conflicts")
    .action((path, flags) =>
      withStore(path, flags, async (store) => {
        const report = await withProgress(context, (call) => store.verify({ repair: flags.repair, ...call }));
        const rows = count(report.count, 'row');
        if (report.count === 0) return out.result(report, () => [`${path} matches the stream at ${report.seq}.`]);
        if (report.repaired) {
          const done = `Repaired ${rows}. What the file held is kept: see \`tidemark conflicts\`.`;
          return out.result(report, () => [...describe(report), done]);
        }
        if (!out.isJson) out.result(report, () => describe(report));
        out.failure(new TidemarkError('differs', `${path} differs from the stream in ${rows}.`), report);
      }),
    );
}
