/** Every way in which Tidemark fails, with what the user should do next. */
export const HINTS = {
  // The database file
  'not-sqlite': 'Check the path: it must name a SQLite database file.',
  'read-only': 'Make the file and its folder writable, and open the database for writing.',
  'in-memory': 'Open the database from a file.',
  'already-synced': 'Open it with open() or `tidemark sync`.',
  'not-synced': 'Make it a replica with `tidemark init` or `tidemark join`.',
  unsent: 'Sync first, or force it: the writes then stay in this file alone.',
  locked: 'Finish the open transaction on the database, then try again.',
  'disk-full': 'Free some disk space, then sync again.',
  database: 'Check the file with PRAGMA integrity_check.',
  settings: 'Correct the option and try again.',
  'setup-needed': 'Register it in the `setup` option, or give the command --setup FILE or --extension FILE.',
  'schema-changed': 'If the change is meant, confirm it with `tidemark migrate DB -- true`. Otherwise undo it.',
  'schema-ahead': 'Run the newer migrations on this replica, inside `tidemark migrate` or migrate(), then sync again.',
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
  segment:
    'The segment is damaged or forged. Sync again; if it stays on every replica, an owner runs `tidemark reseed`.',
  'below-floor': 'The stream repeats or reorders a transaction. Tell the owner of the store.',
  'replica-gap': 'A segment is missing from the stream. Tell the operator of the relay.',
  'replica-replay': 'A segment came twice. Tell the operator of the relay.',
  'store-behind': 'This file was copied or restored. Sync again, and it becomes a replica of its own.',
  'relay-rolled-back': 'Keep this file. If the relay lost data, run `tidemark reseed` on an owner, then sync again.',
  'old-key': 'Sync again to take the new key.',
  'below-horizon': 'Sync again to catch up.',
  // The relay and membership
  malformed: 'The bytes are damaged. Try again; if it stays, check what lies between this device and the relay.',
  'bad-link': 'The segment does not follow the last one of its replica. Sync again.',
  'bad-signature': 'The data is damaged or forged. Sync again; if it stays, tell the owner of the store.',
  'foreign-replica': 'This file belongs to another device. Join the store from this one.',
  'head-moved': 'Sync again.',
  'missing-chunk': 'Sync again to upload it. If the relay has lost it, an owner runs `tidemark reseed`.',
  'no-checkpoint': 'Let `tidemark init` finish on the first device, or run it again there.',
  membership: 'The list of members is damaged or forged. Tell the owner of the store.',
  'roster-moved': 'The members changed meanwhile. Try again.',
  unauthorized: 'Check the API key, ask for a new ticket, or join the store from this device.',
  'stale-auth': "Try again; the request is then signed with the relay's time.",
  forbidden: 'Ask an owner of the store, or the operator of the relay.',
  revoked: 'Ask an owner of the store for a new invite.',
  retired: 'Join the store again.',
  blocked: 'Ask the operator of the relay.',
  suspended: 'Ask the operator of the relay. Local writes are kept.',
  'invite-used': 'Ask an owner of the store for a new invite.',
  'invite-expired': 'Ask an owner of the store for a new invite.',
  'invite-cancelled': 'Ask an owner of the store for a new invite.',
  'no-such-store': "Check the relay's address. If it is right, the store was deleted or the relay lost it.",
  'store-exists': 'Join the store with an invite, or choose another name.',
  'not-found': 'Check the id, and the address of the relay.',
  'bad-request': 'Correct the request; the relay describes its API at /v1/openapi.json.',
  'too-large': 'Send less at a time.',
  limit: 'Remove what is no longer used, or ask the operator of the relay for a higher limit.',
  quota: 'Ask the operator of the relay for more storage. Local writes are kept.',
  'rate-limited': 'Wait, then try again. Local writes are kept.',
  'relay-error': 'Try again; if it stays, tell the operator of the relay.',
  // Reaching the relay
  'relay-down': 'Check the network and the address of the relay. Local writes are kept.',
  'relay-slow': 'Try again later. Local writes are kept.',
  'not-a-relay': 'Check the address of the relay, and whether a proxy or a sign-in page stands in the way.',
  'insecure-relay': 'Use an https:// address. Plain http is only for a relay on this machine.',
  // Keys, codes and checkpoints
  'bad-code': 'Copy the whole code again, or ask for a new one.',
  'no-keys': 'Point TIDEMARK_HOME or the `keys` option at the right folder, or join the store from this device.',
  'key-file': 'Check the key folder and its permissions, or choose another with TIDEMARK_HOME.',
  'bad-checkpoint': 'The checkpoint is damaged or forged. Try again; if it stays, tell the owner of the store.',
  'old-checkpoint': 'The relay withholds a newer checkpoint. Tell the operator of the relay.',
  // The command line
  'tool-failed': 'See its output, then run the migration again. What it had committed stays.',
  differs: "Add --repair to take the stream's values, and keep the file's as conflicts.",
  'old-node': 'Install Node 24 or later.',
  internal: 'This is a fault in Tidemark. Run the command again, and report it with the stack trace.',
} as const;

export type ErrorKind = keyof typeof HINTS;

export class TidemarkError extends Error {
  override readonly name = 'TidemarkError';
  readonly kind: ErrorKind;
  readonly hint: string;
  /** Set where waiting helps. */
  readonly retryAfterMs: number | undefined;

  constructor(
    kind: ErrorKind,
    message: string,
    options: { hint?: string; cause?: unknown; retryAfterMs?: number } = {},
  ) {
    super(message, options);
    this.kind = kind;
    this.hint = options.hint ?? HINTS[kind];
    this.retryAfterMs = options.retryAfterMs;
  }
}
