// Opens the file that a command names.
import { statSync } from 'node:fs';
import { dirname, resolve } from 'node:path';
import type { DatabaseSync } from 'node:sqlite';
import { TidemarkError } from '../../protocol/errors.ts';
import type { OpenOptions, Store } from '../index.ts';
import { explain } from '../sqlite/failure.ts';
import { loadSetup, type SetupFlags } from './setup.ts';

type Library = typeof import('../index.ts');
type Mode = 'read' | 'write' | 'create';

function kindAt(path: string): 'file' | 'folder' | undefined {
  try {
    return statSync(path).isDirectory() ? 'folder' : 'file';
  } catch {
    return undefined;
  }
}

/** SQLite would make an empty database of a mistyped path. */
function requirePlace(path: string, mode: Mode): void {
  const kind = kindAt(path);
  if (kind === 'folder') throw new TidemarkError('not-sqlite', `${path} is a folder.`);
  if (!kind && mode !== 'create') throw new TidemarkError('not-sqlite', `${path} does not exist.`);
  if (kindAt(dirname(path)) !== 'folder') {
    throw new TidemarkError('not-sqlite', `The folder ${dirname(path)} does not exist.`, { hint: 'Make it first.' });
  }
}

export async function withDatabase<T>(
  given: string,
  mode: Mode,
  flags: SetupFlags,
  work: (db: DatabaseSync, library: Library, options: OpenOptions<DatabaseSync>) => Promise<T> | T,
): Promise<T> {
  if (given === ':memory:' || given === '') throw new TidemarkError('in-memory', 'A database in memory cannot sync.');
  const path = resolve(given);
  requirePlace(path, mode);
  const [{ DatabaseSync }, library] = await Promise.all([import('node:sqlite'), import('../index.ts')]);
  const setup = await loadSetup(flags);
  try {
    using db = new DatabaseSync(path, { readOnly: mode === 'read' });
    return await work(db, library, { setup });
  } catch (error) {
    throw explain(error, path);
  }
}

export function withStore<T>(path: string, flags: SetupFlags, work: (store: Store) => Promise<T> | T): Promise<T> {
  return withDatabase(path, 'write', flags, async (db, { open }, options) => {
    await using store = await open(db, options);
    return await work(store);
  });
}
