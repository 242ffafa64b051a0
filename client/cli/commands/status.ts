import type { Command } from 'commander';
import { type Context, define } from '../context.ts';
import { withStore } from '../database.ts';
import { count, duration, size } from '../text.ts';

/** The relay's `Date` header has whole seconds, so a smaller offset means nothing. */
const CLOCK_NOISE_MS = 2000;

function describeClock(offsetMs: number | null): string {
  if (offsetMs === null) return 'not measured yet';
  if (Math.abs(offsetMs) < CLOCK_NOISE_MS) return 'in step with the relay';
  return `${duration(Math.abs(offsetMs))} ${offsetMs < 0 ? 'ahead of' : 'behind'} the relay`;
}

export function addStatus(program: Command, { out }: Context): void {
  define(program, 'status <db>', 'show where a replica stands; works offline', 'tidemark status app.db').action(
    (path, flags) =>
      withStore(path, flags, (store) => {
        // The connection is this command's own, and says nothing of a process that is syncing the file.
        const { connection: _, ...status } = store.status();
        const { ledger } = status;
        const rows = [
          ['Relay', status.relay],
          ['Store', status.store],
          ['Device', status.device],
          ['Replica', status.replica],
          ['Unsent', count(status.unsent, 'row change')],
          ['Cursor', status.cursor],
          ['Lag', `${status.lag} behind the relay at the last contact`],
          ['Clock', describeClock(status.clockOffsetMs)],
          ['Conflicts', status.conflicts],
          ['Seen ledger', `${count(ledger.rows, 'row')} of ${count(ledger.origins, 'origin')}, ${size(ledger.bytes)}`],
          ...status.unsynced.map(({ name, reason }, i) => [i === 0 ? 'Not synced' : '', `${name} (${reason})`]),
        ];
        out.result(status, () => [{ rows }]);
      }),
  );
}
