// The functions and extensions that a schema needs. An application passes them in code; a command gets them from files.
import { resolve } from 'node:path';
import type { DatabaseSync } from 'node:sqlite';
import { pathToFileURL } from 'node:url';
import type { Command } from 'commander';
import { TidemarkError } from '../../protocol/errors.ts';
import { repeatable } from './arguments.ts';

type Setup = (connection: DatabaseSync) => unknown;

export interface SetupFlags {
  setup?: string;
  extension?: string[];
}

export const withSetup = (command: Command): Command =>
  command
    .option('--setup <file>', "a module whose default export registers the schema's functions")
    .option('--extension <file>', 'a SQLite extension that the schema needs (repeatable)', repeatable);

const HINTS = {
  setup: "Give a module such as: export default (db) => { db.function('slug', { deterministic: true }, slug); }",
  extension: "Give the path of a SQLite extension that is built for this machine, such as './vec0.so'.",
};

function failure(option: keyof SetupFlags, file: string, cause: unknown): TidemarkError {
  const reason = cause instanceof Error ? cause.message : String(cause);
  return new TidemarkError('settings', `--${option} ${file} failed: ${reason}`, { hint: HINTS[option], cause });
}

async function importSetup(file: string): Promise<Setup> {
  try {
    const { default: setup } = await import(pathToFileURL(file).href);
    if (typeof setup !== 'function') throw new Error('its default export is not a function.');
    return setup;
  } catch (cause) {
    throw failure('setup', file, cause);
  }
}

export async function loadSetup({ setup: module, extension = [] }: SetupFlags): Promise<Setup> {
  const setup = module === undefined ? undefined : await importSetup(module);
  return (connection) => {
    for (const file of extension) {
      try {
        // A bare name would be sought on the system's library path, and not in the current folder.
        connection.loadExtension(resolve(file));
      } catch (cause) {
        throw failure('extension', file, cause);
      }
    }
    try {
      const result = setup?.(connection);
      if (!(result instanceof Promise)) return;
      result.catch(() => {});
      throw new Error('its function must not be async.');
    } catch (cause) {
      throw failure('setup', `${module}`, cause);
    }
  };
}
