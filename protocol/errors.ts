/** Every way in which Tidemark fails, with what the user should do next. */
export const HINTS = {
  // The database file
  'not-sqlite': 'Check the path: it must name a SQLite database file.',
  'read-only': 'Make the file and its folder writable, and open the database for writing.',
  'in-memory': 'Open the database from a file.',
  'already-synced': 'Open it with open() or `tidemark sync`.',
  'not-synced': 'Make it a replica with `tidemark init` or `tidemark join`.',
  'not-empty': 'Join into a new file, or into one whose tables are empty.',
  locked: 'Finish the open transaction on the database, then try again.',
  'disk-full': 'Free some disk space, then sync again.',
  database: 'Check the file with PRAGMA integrity_check.',
  settings: 'Correct the option and try again.',
  'setup-needed': 'Register it in the `setup` option of create(), join() and open().',
  'schema-changed': 'Put the schema back as it was, then sync again.',
  'newer-format': 'Upgrade Tidemark.',
  closed: 'Open the store again.',
  aborted: 'Run it again to go on.',
  usage: 'See `tidemark --help`.',
  // Merging
  conflict: 'See `tidemark conflicts`, then retry or dismiss it.',
  'no-such-conflict': 'List the open conflicts with `tidemark conflicts`.',
  // The clock
  'clock-ahead': "Set this device's clock right. Its writes are kept and go out afterwards.",
  'future-clock': "Set this device's clock right, then sync again.",
  // The stream
  segment: 'The segment is damaged or forged. Sync again; if it stays, tell the owner of the store.',
  'below-floor': 'The stream repeats or reorders a transaction. Tell the owner of the store.',
  'replica-gap': 'A segment is missing from the stream. Tell the operator of the relay.',
  'replica-replay': 'A segment came twice. Tell the operator of the relay.',
  'store-behind': 'This file was copied or restored. Keep it, and join the store in a new file.',
  'relay-rolled-back': 'The relay lost data. Keep this file, and tell the operator of the relay.',
  'old-key': 'Sync again to take the new key.',
  'below-horizon': 'Sync again to catch up.',
} as const;

export type ErrorKind = keyof typeof HINTS;

export class TidemarkError extends Error {
  override readonly name = 'TidemarkError';
  readonly kind: ErrorKind;
  readonly hint: string;

  constructor(kind: ErrorKind, message: string, options: { hint?: string; cause?: unknown } = {}) {
    super(message, options);
    this.kind = kind;
    this.hint = options.hint ?? HINTS[kind];
  }
}
