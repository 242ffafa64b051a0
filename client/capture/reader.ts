import { isNumbered, rowName, type Table } from '../schema/table.ts';
import type { Connection } from '../sqlite/connection.ts';
import { type Row, same, weigh } from '../sqlite/value.ts';
import { tagOf } from './frame.ts';
import { dropLogged, hasLogged, Logged, type LogRow, lastLogId, readLog, tableIdIn } from './log.ts';
import { endsAWrite, imageOf, kindOf, nameOf } from './log-row.ts';
import { type Captured, net } from './net.ts';
import { PartFinder } from './part.ts';
import { trailOf } from './trail.ts';

/** A batch ends at the first commit after either of these. */
const BATCH_CAPTURES = 1000;
const BATCH_BYTES = 1 << 20;

/** A larger transaction than either of these is read, sent and stored in parts, so that memory stays bounded. */
const WHOLE_CAPTURES = 20_000;
const WHOLE_BYTES = 2 << 20;

const UNIX_EPOCH_DAY = 2440587.5;

/** A committed transaction, or an unframed run of them. */
export interface Commit {
  tag: number;
  trail: Uint8Array;
  captures: Captured[];
  part?: number;
  more?: boolean;
}

/** Turns the log into commits. Use it under the write lock, and make a new one when another process has sealed. */
export class LogReader {
  readonly #db: Connection;
  readonly #tables: Map<number, Table>;
  readonly #exists: (table: Table, row: Row) => boolean;
  #displaced = new Set<bigint>();
  #judgedUptoId = 0n;

  constructor(db: Connection, tables: Map<number, Table>, exists: (table: Table, row: Row) => boolean) {
    this.#db = db;
    this.#tables = tables;
    this.#exists = exists;
  }

  /** Takes the oldest commits out of the log. `part` counts the parts of the oldest that have been taken before. */
  take(part: number): { commits: Commit[]; drained: boolean } {
    const lastId = lastLogId(this.#db);
    if (lastId === 0n) return { commits: [], drained: true };
    const { runs, more } = this.#read(part > 0);
    const rows = runs.flat();
    if (rows.some((row) => kindOf(row) === Logged.threatened && row[0] > this.#judgedUptoId))
      this.#findDisplaced(lastId);

    const commits: Commit[] = [];
    for (const run of runs) {
      const commit = { tag: tagOf(run[0][3] ?? 0n), trail: trailOf(run), captures: net(this.#captures(run)) };
      if (more || part > 0) commits.push({ ...commit, part, more });
      else if (commit.captures.length > 0) commits.push(commit);
    }
    const uptoId = rows[rows.length - 1][0];
    dropLogged(this.#db, uptoId);
    // An empty log starts its ids again.
    if (uptoId === lastId) this.#judgedUptoId = 0n;
    return { commits, drained: uptoId === lastId };
  }

  /** The rows of one segment, by transaction. `more` says that there is one, and that it goes on. */
  #read(continuing: boolean): { runs: LogRow[][]; more: boolean } {
    const runs: LogRow[][] = [];
    let [count, bytes, runBytes] = [0, 0, 0];
    const first = new PartFinder((row) => this.#tableOf(row));
    for (const row of readLog(this.#db, 0n)) {
      let run = runs[runs.length - 1];
      if (!run || isCut(run[run.length - 1], row)) {
        if (run && (continuing || count >= BATCH_CAPTURES || bytes >= BATCH_BYTES)) break;
        run = [];
        runs.push(run);
        runBytes = 0;
      } else if (
        (run.length >= WHOLE_CAPTURES || runBytes >= WHOLE_BYTES || (continuing && first.isFull)) &&
        endsAWrite(run[run.length - 1])
      ) {
        // A part is alone in its segment.
        return runs.length === 1
          ? { runs: [run.slice(0, first.length(run))], more: true }
          : { runs: runs.slice(0, -1), more: false };
      }
      const weight = weigh(row);
      if (runs.length === 1) first.add(row, weight);
      bytes += weight;
      runBytes += weight;
      count++;
      run.push(row);
    }
    return { runs, more: false };
  }

  #captures(rows: LogRow[]): Captured[] {
    const captures: Captured[] = [];
    const supplied = new Set<string>();
    rows.forEach((row, i) => {
      const kind = kindOf(row);
      if (kind === Logged.cut || kind === Logged.old) return;
      if (kind === Logged.threatened && !this.#displaced.has(row[0])) return;
      const table = this.#tableOf(row);
      if (kind === Logged.supplied) {
        supplied.add(nameOf(table, row));
        return;
      }
      const image = imageOf(table, row);
      const name = rowName(table, image);
      const atMs = Math.round((row[2] - UNIX_EPOCH_DAY) * 86_400_000);
      if (kind === Logged.insert) {
        const assigned = isNumbered(table) && !supplied.delete(name) && image[table.key[0]] !== -1n;
        captures.push({ table, name, before: null, after: image, assigned, atMs });
      } else if (kind === Logged.new) {
        const before = imageOf(table, rows[i - 1]);
        table.columns.forEach(({ watched }, column) => {
          if (!watched && same(before[column], image[column])) before[column] = image[column] = undefined;
        });
        captures.push({ table, name, before, after: image, assigned: false, atMs });
      } else {
        captures.push({
          table,
          name,
          before: image,
          after: null,
          assigned: false,
          atMs,
          early: kind === Logged.threatened,
        });
      }
    });
    return captures;
  }

  /**
   * A threatened row survives OR IGNORE and upserts, and no trigger can tell. What comes next does: the row was
   * displaced if it is inserted again, or is gone, with no delete or further threat in between.
   */
  #findDisplaced(lastId: bigint): void {
    this.#displaced = new Set();
    this.#judgedUptoId = lastId;
    if (!hasLogged(this.#db, Logged.threatened)) return;
    const threats = new Map<string, { id: bigint; table: Table; image: Row }>();
    for (const row of readLog(this.#db, 0n, [Logged.insert, Logged.delete, Logged.threatened])) {
      const table = this.#tableOf(row);
      const image = imageOf(table, row);
      const name = rowName(table, image);
      const threat = threats.get(name);
      if (threat && kindOf(row) === Logged.insert) this.#displaced.add(threat.id);
      if (kindOf(row) === Logged.threatened) threats.set(name, { id: row[0], table, image });
      else threats.delete(name);
    }
    for (const { id, table, image } of threats.values()) if (!this.#exists(table, image)) this.#displaced.add(id);
  }

  #tableOf(row: LogRow): Table {
    return this.#tables.get(tableIdIn(Number(row[1]))) as Table;
  }
}

/** True only where a commit between two rows is certain. */
function isCut(previous: LogRow, next: LogRow): boolean {
  if (kindOf(previous) === Logged.cut || kindOf(next) === Logged.cut) return true;
  const [before, after] = [previous[3], next[3]];
  if (before < 0n || after < 0n) return before !== after;
  // total_changes() rises between the logging statements of one connection. Only threats come several to a statement.
  return after < before || (after === before && (previous[1] !== next[1] || kindOf(next) !== Logged.threatened));
}
