import Table from 'cli-table3';

export type Unit = 'ms' | 'MB' | '×' | '%' | '/s' | '$' | '';

export type Target = { atMost: number } | { atLeast: number } | { above: number };

export function meets(value: number, target: Target): boolean {
  if ('atMost' in target) return value <= target.atMost;
  return 'above' in target ? value > target.above : value >= target.atLeast;
}

export function show(value: number, unit: Unit): string {
  const number = value.toLocaleString(
    'en',
    value >= 100 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 },
  );
  return unit === '$' ? `$${number}` : `${number} ${unit}`.trim();
}

export function showTarget(target: Target, unit: Unit): string {
  if ('atMost' in target) return `at most ${show(target.atMost, unit)}`;
  return 'above' in target ? `above ${show(target.above, unit)}` : `at least ${show(target.atLeast, unit)}`;
}

export function showVerdict(value: number, unit: Unit, met: boolean | undefined): string {
  return met === undefined ? show(value, unit) : `${show(value, unit)} ${met ? 'met' : 'MISSED'}`;
}

export function table(head: string[], rows: string[][]): string {
  const drawn = new Table({ head, style: { head: [], border: [], compact: true } });
  drawn.push(...rows);
  return drawn.toString();
}

/** Progress goes to standard error, which leaves standard output to the report. */
export function note(line: string): void {
  process.stderr.write(`${line}\n`);
}
