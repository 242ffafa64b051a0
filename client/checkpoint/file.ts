/**
 * A checkpoint is a SQLite file with no indexes. `about` holds its format and the store's definition, `t0`, `t1`… hold
 * the synced columns of each table, and the stream's bookkeeping is under its usual names. Local data never enters it.
 */
import { DOUBTED } from '../conflicts/table.ts';
import { DESCENT } from '../migrate/descent.ts';
import { RENUMBERED } from '../migrate/number-trail.ts';
import { GAP_MARK } from '../reconcile/gaps.ts';
import { requireFormat } from '../replica/state.ts';
import type { Definition } from '../schema/definition.ts';
import type { Table } from '../schema/table.ts';
import { Connection } from '../sqlite/connection.ts';
import { quote } from '../sqlite/sql.ts';

export interface About {
  definition: Definition;
  /** The highest clock in the stream so far. */
  clock: number;
}

/**
 * The format of a checkpoint whose history has a `doubtMark` or a gap. A reader that passed over those would miss
 * conflicts, or drop the values that it alone holds.
 */
const DOUBTING_FORMAT = 2;
/** That of one whose history says what migrations have made of rows without a key, which later deletes follow, or
 * whose store keeps its settings. */
const DESCENT_FORMAT = 3;

/** The format of one whose history says which numbers a void run's rows have in the store. */
const RENUMBERED_FORMAT = 4;

/** The lowest format that says all that is in the file. */
export function formatOf(file: Connection, about?: About): number {
  const has = (prefix: string) => file.get(`SELECT 1 FROM main._tidemark_history WHERE mark GLOB '${prefix}*'`);
  if (has(RENUMBERED)) return RENUMBERED_FORMAT;
  if (has(DESCENT) || about?.definition.keepsSettings) return DESCENT_FORMAT;
  return has(DOUBTED) || has(GAP_MARK) ? DOUBTING_FORMAT : 1;
}

export function requireCheckpointFormat(format: number): void {
  requireFormat(format, 'The checkpoint', RENUMBERED_FORMAT);
}

export function columnList(table: Table): string {
  return table.columns.map((column) => quote(column.name)).join(', ');
}

/** Opens a file that nobody else uses and that is worthless after a crash. */
export function openScratch(like: Connection, path: string): Connection {
  const scratch = new Connection(like.driver, path);
  scratch.exec('PRAGMA journal_mode = MEMORY; PRAGMA synchronous = OFF');
  return scratch;
}
