import { type FSWatcher, watch } from 'node:fs';

const POLL_MS = 500;
/** A commit shows only after its disk sync, which ends some time after the write that the watch reports. */
const RECHECK_MS = [1, 3, 10, 40];

/**
 * Calls back when a commit to the database may have happened, in any process. Watching opens no descriptor of the
 * file, so it leaves SQLite's locks alone. A slow poll covers file systems that report nothing.
 */
export class Watcher {
  readonly #changed: () => void;
  readonly #poll: NodeJS.Timeout;
  readonly #rechecks: NodeJS.Timeout[];
  #watcher: FSWatcher | undefined;

  constructor(path: string, changed: () => void) {
    this.#changed = changed;
    this.#poll = setInterval(changed, POLL_MS);
    this.#rechecks = RECHECK_MS.map((delayMs) => setTimeout(changed, delayMs));
    try {
      this.#watcher = watch(`${path}-wal`, () => this.#notice()).on('error', () => this.#watcher?.close());
    } catch {
      // The system is out of watches, and the poll does the job alone.
    }
  }

  close(): void {
    this.#watcher?.close();
    for (const timer of [this.#poll, ...this.#rechecks]) clearTimeout(timer);
  }

  #notice(): void {
    this.#changed();
    for (const timer of this.#rechecks) timer.refresh();
  }
}
