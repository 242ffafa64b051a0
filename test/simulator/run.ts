// npm run simulate -- [--years [--with FAMILY]...] [--seeds N] [--from S] [--shrink] [--keep-going]
import { parseArgs } from 'node:util';
import { simulate } from './simulate.ts';
import { FAMILIES } from './years/events.ts';
import { simulateYears } from './years/simulate.ts';

const { values } = parseArgs({
  options: {
    seeds: { type: 'string', default: '1000' },
    from: { type: 'string', default: '0' },
    years: { type: 'boolean', default: false },
    with: { type: 'string', multiple: true, default: [] },
    shrink: { type: 'boolean', default: false },
    'keep-going': { type: 'boolean', default: false },
  },
});
const [from, seeds] = [Number(values.from), Number(values.seeds)];
if (![from, seeds].every((number) => Number.isSafeInteger(number) && number >= 0)) {
  console.error('--from and --seeds take whole numbers.');
  process.exit(2);
}

if (values.with.some((name) => !Object.hasOwn(FAMILIES, name))) {
  console.error(`--with takes one of: ${Object.keys(FAMILIES).join(', ')}.`);
  process.exit(2);
}

const totals = {};
let [run, failed] = [0, 0];
for await (const { failure, reached } of (values.years ? simulateYears : simulate)({
  from,
  seeds,
  shrink: values.shrink,
  always: values.with,
})) {
  for (const [what, count] of Object.entries(reached)) totals[what] = (totals[what] ?? 0) + count;
  if (++run % 1000 === 0) console.log(`${run} seeds`);
  if (!failure) continue;
  failed++;
  console.error(values['keep-going'] ? failure.split('\n')[0] : failure);
  if (!values['keep-going']) break;
}
for (const what of Object.keys(totals).sort()) console.log(`${String(totals[what]).padStart(9)} ${what}`);
const { user, system } = process.cpuUsage();
console.log(`${run} seeds from ${from}, ${failed} failed, ${Math.round((user + system) / 1000 / run)} ms of CPU each`);
process.exitCode = failed > 0 ? 1 : 0;
