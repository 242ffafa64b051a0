import { mkdtempSync, readdirSync, rmSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { TidemarkError } from '../../protocol/errors.ts';

function isRunning(pid: number): boolean {
  try {
    return process.kill(pid, 0);
  } catch (error) {
    return (error as NodeJS.ErrnoException).code === 'EPERM';
  }
}

const prefixOf = (databasePath: string) => `${basename(databasePath)}-tidemark-`;

/** A join's download has a fixed name, so that a join that is run again keeps what has arrived. */
export const downloadPath = (databasePath: string) => `${databasePath}-tidemark-download`;

/** Removes the scratch folders that killed processes left, each with a copy of the data in it. */
export function sweepScratch(databasePath: string): void {
  const parent = dirname(databasePath);
  const prefix = prefixOf(databasePath);
  try {
    for (const name of readdirSync(parent)) {
      const pid = name.startsWith(prefix) && /^(\d+)-\w{6}$/.exec(name.slice(prefix.length))?.[1];
      if (pid && !isRunning(Number(pid))) rmSync(join(parent, name), { recursive: true, force: true });
    }
  } catch {
    // Another user's leftovers are no reason to fail.
  }
}

/**
 * Runs `work` with a private folder for scratch files. It is beside the database, since it holds the same data and may
 * be as large.
 */
export async function withScratch<T>(databasePath: string, work: (folder: string) => Promise<T>): Promise<T> {
  const parent = dirname(databasePath);
  let folder: string;
  try {
    sweepScratch(databasePath);
    folder = mkdtempSync(join(parent, `${prefixOf(databasePath)}${process.pid}-`));
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException;
    throw new TidemarkError(
      code === 'ENOSPC' ? 'disk-full' : 'read-only',
      `No scratch file can be made in ${parent} (${code}).`,
      { cause: error },
    );
  }
  try {
    return await work(folder);
  } finally {
    rmSync(folder, { recursive: true, force: true });
  }
}
