import { isNumbered, numberName, rowName, type Table } from '../schema/table.ts';
import type { Connection } from '../sqlite/connection.ts';
import { type Row, same, weigh } from '../sqlite/value.ts';
import { tagOf } from './frame.ts';
import { dropLogged, FIRST_VALUE, hasLogged, Logged, type LogRow, lastLogId, readLog } from './log.ts';
import { type Captured, net } from './net.ts';

/** A batch ends at the first commit after either of these. */
const BATCH_CAPTURES = 2000;
const BATCH_BYTES = 1 << 20;

const UNIX_EPOCH_DAY = 2440587.5;

/** A committed transaction, or an unframed run of them. */
export interface Commit {
  tag: number;
  captures: Captured[];
}

/** Turns the log into commits. Use it under the write lock, and make a new one when another process has sealed. */
export class LogReader {
  readonly #db: Connection;
  readonly #tables: Table[];
  readonly #exists: (table: Table, row: Row) => boolean;
  #displaced = new Set<bigint>();
  #judgedUptoId = 0n;

  constructor(db: Connection, tables: Table[], exists: (table: Table, row: Row) => boolean) {
    this.#db = db;
    this.#tables = tables;
    this.#exists = exists;
  }

  /** Takes the oldest commits out of the log. */
  take(): { commits: Commit[]; drained: boolean } {
    const lastId = lastLogId(this.#db);
    if (lastId === 0n) return { commits: [], drained: true };
    const rows: LogRow[] = [];
    let bytes = 0;
    let threatenedId = 0n;
    for (const row of readLog(this.#db, 0n)) {
      if ((rows.length >= BATCH_CAPTURES || bytes >= BATCH_BYTES) && isCut(rows[rows.length - 1], row)) break;
      if (kindOf(row) === Logged.threatened) threatenedId = row[0];
      bytes += weigh(row);
      rows.push(row);
    }
    if (threatenedId > this.#judgedUptoId) this.#findDisplaced(lastId);

    const commits: Commit[] = [];
    for (let start = 0, end = 1; end <= rows.length; end++) {
      if (end < rows.length && !isCut(rows[end - 1], rows[end])) continue;
      const captures = net(this.#captures(rows.slice(start, end)));
      if (captures.length > 0) commits.push({ tag: tagOf(rows[start][3]), captures });
      start = end;
    }
    const uptoId = rows[rows.length - 1][0];
    dropLogged(this.#db, uptoId);
    // An empty log starts its ids again.
    if (uptoId === lastId) this.#judgedUptoId = 0n;
    return { commits, drained: uptoId === lastId };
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
        supplied.add(numberName(table, row[FIRST_VALUE] as bigint));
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
        captures.push({ table, name, before: image, after: null, assigned: false, atMs });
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
    return this.#tables[Number(row[1]) >> 3];
  }
}

function kindOf(row: LogRow): number {
  return Number(row[1]) & 7;
}

function imageOf(table: Table, row: LogRow): Row {
  return row.slice(FIRST_VALUE, FIRST_VALUE + table.columns.length);
}

/** True only where a commit between two rows is certain. */
function isCut(previous: LogRow, next: LogRow): boolean {
  if (kindOf(previous) === Logged.cut || kindOf(next) === Logged.cut) return true;
  const [before, after] = [previous[3], next[3]];
  if (before < 0n || after < 0n) return before !== after;
  // total_changes() rises between the logging statements of one connection. Only threats come several to a statement.
  return after < before || (after === before && (previous[1] !== next[1] || kindOf(next) !== Logged.threatened));
}
