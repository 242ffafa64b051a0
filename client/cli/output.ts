// Where a command's words go. Results go to standard output, as JSON or for people; notes and progress go to standard
// error, so that a pipe gets the result alone. All text passes through `printable` here.
import { styleText } from 'node:util';
import Table from 'cli-table3';
import type { TidemarkError } from '../../protocol/errors.ts';
import { toJson } from './json.ts';
import { printable } from './text.ts';

type Cell = string | number;
/** A table has `head`, unless it is a list of labels and values. */
export type Block = string | { readonly head?: string[]; readonly rows: Cell[][] };

const EXIT_FAILED = 1;
const EXIT_USAGE = 2;

const BORDERS = 'top top-mid top-left top-right bottom bottom-mid bottom-left bottom-right left left-mid mid mid-mid';
const CHARS = Object.fromEntries(`${BORDERS} right right-mid middle`.split(' ').map((name) => [name, '']));

/** `styleText` leaves the text plain in a pipe and under NO_COLOR. */
function render(block: Block): string {
  if (typeof block === 'string') return printable(block);
  const table = new Table({
    head: block.head?.map((title) => styleText('bold', title)),
    chars: CHARS,
    style: { head: [], border: [], 'padding-left': 0, 'padding-right': 2, compact: true },
  });
  for (const row of block.rows) table.push(row.map((cell) => printable(String(cell))));
  return table.toString().replace(/ +$/gm, '');
}

export class Output {
  readonly isJson: boolean;

  constructor(isJson: boolean) {
    this.isJson = isJson;
  }

  result(value: unknown, forPeople: () => Block[]): void {
    process.stdout.write(`${this.isJson ? toJson(value) : forPeople().map(render).join('\n')}\n`);
  }

  /** False if a result could not be written, as to a pipe whose reader has gone. */
  async flush(): Promise<boolean> {
    return !(await new Promise((resolve) => process.stdout.write('', resolve)));
  }

  note(text: string): void {
    if (!this.isJson) process.stderr.write(`${printable(text)}\n`);
  }

  /** Also sets the exit status. `beside` adds fields to the JSON, next to `error`. */
  failure(error: TidemarkError, beside: object = {}): void {
    process.exitCode = error.kind === 'usage' ? EXIT_USAGE : EXIT_FAILED;
    const label = styleText('red', `error (${error.kind}):`, { stream: process.stderr });
    if (this.isJson) process.stdout.write(`${toJson({ ...beside, error })}\n`);
    else process.stderr.write(`${label} ${printable(error.message)}\n${printable(error.hint)}\n`);
  }
}
