import { type ErrorKind, TidemarkError } from '../../protocol/errors.ts';

const NODE_CODES: Record<number, string> = {
  5: 'BUSY',
  8: 'READONLY',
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
  const [kind, what] = KINDS[code] ?? ['database', 'failed'];
  return new TidemarkError(kind, `${path} ${what} (${message}).`, { cause: error });
}
