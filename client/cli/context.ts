import { type Command, Option } from 'commander';
import type { Output } from './output.ts';

/** What every command runs with. */
export interface Context {
  readonly out: Output;
  /** Aborted by Ctrl-C or SIGTERM. */
  readonly signal: AbortSignal;
}

/** Adds a command, whose help ends with its examples. */
export function define(parent: Command, usage: string, description: string, ...examples: string[]): Command {
  const help = examples.map((example) => `  ${example}`).join('\n');
  return parent
    .command(usage)
    .description(description)
    .addHelpText('after', `\nExample${examples.length > 1 ? 's' : ''}:\n${help}`);
}

/** Resolves once the user asks a long-running command to stop. */
export function stopped(signal: AbortSignal): Promise<void> {
  return new Promise((resolve) => (signal.aborted ? resolve() : signal.addEventListener('abort', () => resolve())));
}

export const relayOption = (): Option => new Option('--relay <url>', "the relay's address").env('TIDEMARK_RELAY');
