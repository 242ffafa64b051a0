import { statfsSync } from 'node:fs';
import { dirname } from 'node:path';
import { type ErrorKind, TidemarkError } from '../../protocol/errors.ts';

const NODE_CODES: Record<number, string> = {
  5: 'BUSY',
  8: 'READONLY',
  10: 'IOERR',
  13: 'FULL',
  14: 'CANTOPEN',
  19: 'CONSTRAINT',
  20: 'MISMATCH',
  26: 'NOTADB',
};

/** The engine has to wait for something other than SQLite's lock, and does so in the same way. */
export class Busy extends Error {
  readonly code = 'SQLITE_BUSY';
}

/** SQLite's primary result code by name, from either driver's error. Undefined for any other error. */
export function resultCode(error: unknown): string | undefined {
  const { code, errcode } = Object(error) as { code?: unknown; errcode?: number };
  if (errcode !== undefined) return NODE_CODES[errcode & 0xff] ?? 'ERROR';
  return typeof code === 'string' && code.startsWith('SQLITE_') ? code.split('_')[1] : undefined;
}

const KINDS: Record<string, [ErrorKind, string]> = {
  BUSY: ['locked', 'stayed locked by another connection'],
  READONLY: ['read-only', 'is read-only'],
  CANTOPEN: ['read-only', 'or a file beside it cannot be opened for writing'],
  FULL: ['disk-full', 'cannot grow, because the disk is full'],
  NOTADB: ['not-sqlite', 'is not a SQLite database'],
};

/** What SQLite writes at a time as it grows the index of the WAL. */
const WAL_INDEX_BYTES = 32 << 10;

/** SQLite says FULL only for pages. Where it cannot make or grow the files beside the database, it has other codes. */
function isDiskFull(path: string): boolean {
  try {
    const { bavail, bsize, blocks } = statfsSync(dirname(path));
    return blocks > 0 && bavail * bsize < WAL_INDEX_BYTES;
  } catch {
    // The folder itself is out of reach, which SQLite's own error says.
    return false;
  }
}

/** Gives a driver's error its kind. Other errors pass through. */
export function explain(error: unknown, path: string): unknown {
  const code = resultCode(error);
  if (code === undefined) return error;
  const { message } = error as Error;
  const lacking = /(?:no such|unknown) (function|module|collation sequence|tokenizer): (.*)/.exec(message);
  if (lacking) {
    const text = `The schema of ${path} needs the ${lacking[1]} ${lacking[2]}, which this connection lacks.`;
    return new TidemarkError('setup-needed', text, { cause: error });
  }
  const [kind, what] = KINDS[['IOERR', 'CANTOPEN'].includes(code) && isDiskFull(path) ? 'FULL' : code] ?? [
    'database',
    'failed',
  ];
  return new TidemarkError(kind, `${path} ${what} (${message}).`, { cause: error });
}
