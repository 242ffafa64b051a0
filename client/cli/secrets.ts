import { createInterface } from 'node:readline/promises';
import { text } from 'node:stream/consumers';
import { Option } from 'commander';
import { TidemarkError } from '../../protocol/errors.ts';
import type { Context } from './context.ts';

/** A person at a terminal ends the secret with Enter, and should not have to know of Ctrl-D. */
async function ask(signal: AbortSignal): Promise<string> {
  using lines = createInterface({ input: process.stdin, output: process.stderr });
  const closed = new AbortController();
  lines.on('close', () => closed.abort());
  return await lines.question('Paste it, then press Enter: ', { signal: AbortSignal.any([signal, closed.signal]) });
}

/** A secret given as `-` comes from standard input, which other users of the machine can't see as they can arguments. */
export async function secretFrom(argument: string, { signal }: Context): Promise<string> {
  if (argument !== '-') return argument;
  signal.addEventListener('abort', () => process.stdin.destroy());
  return (process.stdin.isTTY ? ask(signal) : text(process.stdin)).catch((cause) => {
    throw new TidemarkError('aborted', 'Standard input was not read to its end.', { cause });
  });
}

export const ticketOption = (): Option =>
  new Option('--ticket <ticket>', 'in place of an API key; - reads it from standard input');

/** What lets a command put a store on the relay. */
export async function credentialsOf({ ticket }: { ticket?: string }, context: Context) {
  const apiKey = process.env.TIDEMARK_API_KEY || process.env.TIDEMARK_ADMIN_KEY;
  return { apiKey, ticket: ticket && (await secretFrom(ticket, context)) };
}
