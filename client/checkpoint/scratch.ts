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

/**
 * Runs `work` with a private folder for scratch files. It is beside the database, since it holds the same data and may
 * be as large. Folders that killed processes left are removed first.
 */
export async function withScratch<T>(databasePath: string, work: (folder: string) => Promise<T>): Promise<T> {
  const parent = dirname(databasePath);
  const prefix = `${basename(databasePath)}-tidemark-`;
  let folder: string;
  try {
    for (const name of readdirSync(parent)) {
      const pid = name.startsWith(prefix) && /^(\d+)-\w{6}$/.exec(name.slice(prefix.length))?.[1];
      if (pid && !isRunning(Number(pid))) rmSync(join(parent, name), { recursive: true, force: true });
    }
    folder = mkdtempSync(join(parent, `${prefix}${process.pid}-`));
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
