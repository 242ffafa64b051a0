import { addToTotal, amountOf, type Total } from '../apply/counter.ts';
import { type CellWrite, cellsOf, History } from '../apply/history.ts';
import { listOrigins, type Origin } from '../apply/ledger.ts';
import { lostChanges, openConflicts } from '../conflicts/table.ts';
import { COUNTED } from '../migrate/counts.ts';
import { isLoose, rowName, type Table } from '../schema/table.ts';
import { isBackfill } from '../seal/clock.ts';
import type { Connection } from '../sqlite/connection.ts';
import type { Row } from '../sqlite/value.ts';
import { type Reach, reachOf, type Standing } from './reach.ts';

const UNRECORDED: CellWrite = ['', 0, 0, 0];

/** One of two histories that have forked, and how much of it the other has. */
export class Side {
  readonly db: Connection;
  readonly history: History;
  readonly origins: Origin[];
  /** True if the other may lack writes whose history this one has pruned. */
  readonly forgetful: boolean;
  readonly #byId: Map<number, Origin>;
  readonly #byReplica: Map<string, Origin>;
  readonly #reaches: Map<number, Reach>;
  readonly #news = new Map<string, boolean>();
  /** The replica and clock of each change that it holds as set aside. */
  #unapplied: Set<string> | undefined;

  constructor(db: Connection, other: Connection) {
    this.db = db;
    this.history = new History(db);
    this.origins = listOrigins(db);
    this.#byId = new Map(this.origins.map((origin) => [origin.id, origin]));
    this.#byReplica = new Map(this.origins.map((origin) => [origin.replica, origin]));
    this.#reaches = new Map(this.origins.map((origin) => [origin.id, reachOf(db, origin, other)]));
    this.forgetful = this.#reaches.values().some(({ forgotten }) => forgotten);
  }

  static pair(a: Connection, b: Connection): [Side, Side] {
    return [new Side(a, b), new Side(b, a)];
  }

  replicaOf(write: CellWrite): string {
    return this.#byId.get(write[2])?.replica ?? '';
  }

  origin(replica: string): Origin | undefined {
    return this.#byReplica.get(replica);
  }

  reach({ id }: Origin): Reach {
    return this.#reaches.get(id) as Reach;
  }

  /** What a migration tool wrote counts as held, since each fork runs the tool for itself. */
  standing([column, clock, origin, , total]: CellWrite): Standing {
    const reach = this.#reaches.get(origin);
    if (!reach) return 'held';
    // A backfill takes the place of its origin's clock in a counter, but not of its total.
    if (isBackfill(clock)) return column !== '' && total !== undefined ? reach.rest : 'held';
    return clock <= reach.shared.clock ? 'held' : clock <= reach.told.clock ? 'told' : reach.rest;
  }

  readonly isNew = (write: CellWrite): boolean => this.standing(write) !== 'held';

  /** Those of the other's writes whose values this one never had: it lacks them, or has set their transactions aside. */
  neverHad(other: Side, writes: CellWrite[]): CellWrite[] {
    this.#unapplied ??= new Set(
      openConflicts(this.db)
        .filter(({ kind }) => kind === 'set-aside')
        .flatMap((conflict) =>
          lostChanges(this.db, conflict, null).map(({ clock }) => this.#stampOf(['', clock, conflict.origin, 0])),
        ),
    );
    return writes.filter(
      (write) => other.isNew(write) || (isReal(write) && this.#unapplied?.has(other.#stampOf(write))),
    );
  }

  #stampOf(write: CellWrite): string {
    return `${this.replicaOf(write)} ${write[1]}`;
  }

  /** True for a backfill that the other lacks. It may have replaced a write that the other lacks too. */
  mayHide([, clock, origin, seq]: CellWrite): boolean {
    const reach = this.#reaches.get(origin);
    return isBackfill(clock) && !!reach && reach.rest !== 'held' && seq > reach.shared.seq;
  }

  /**
   * All of a row's writes. The first is its insert or delete, which has the row's birth in the place of a total. The
   * totals of counters are without what migrations have added.
   */
  writesOf(name: string): CellWrite[] {
    const history = this.history.get(name);
    if (!history) return [UNRECORDED];
    const cells = cellsOf(history).map((cell): CellWrite => {
      const [column, clock, origin, seq, total] = cell;
      if (total === undefined) return cell;
      const own = addToTotal(total, amountOf(this.counted(name, column, origin)), 0n);
      return isBackfill(clock) && Number(own) === 0 ? [column, clock, origin, seq] : [column, clock, origin, seq, own];
    });
    return [['', history.bornClock, history.bornOrigin, history.bornSeq, history.birth], ...cells];
  }

  /** A keyless row is named by its values, so its history from before a column was added is under a shorter name. */
  writesOfRow(table: Table, row: Row): CellWrite[] {
    const writes = this.writesOf(rowName(table, row));
    if (isReal(writes[0]) || !isLoose(table, row)) return writes;
    for (let width = row.length - 1; width > Math.max(0, ...table.key); width--) {
      const earlier = this.writesOf(rowName(table, row.slice(0, width)));
      if (isReal(earlier[0])) return earlier;
    }
    return writes;
  }

  /** True if it has inserted, or deleted, some row of the table, and the other lacks that. */
  hasNew({ id }: Table, what: 'insert' | 'delete'): boolean {
    const sql = `SELECT max(bornClock) AS clock, bornOrigin AS origin FROM _tidemark_history
      WHERE mark GLOB ? AND ${what === 'insert' ? 'bornSeq' : 'NOT bornSeq'} GROUP BY bornOrigin`;
    const found =
      this.#news.get(what + id) ??
      this.db
        .all<{ clock: number; origin: number }>(sql, [`${id}[:#]*`])
        .some(({ clock, origin }) => this.isNew(['', clock, origin, 0]));
    this.#news.set(what + id, found);
    return found;
  }

  /** What migrations have added to a counter: those that `origin` sent, or all. */
  counted(name: string, column: string, origin?: number): Total | undefined {
    return cellsOf(this.history.get(COUNTED + name))
      .filter((cell) => cell[0] === column && (origin === undefined || cell[2] === origin))
      .reduce<Total | undefined>((sum, cell) => addToTotal(sum, 0n, amountOf(cell[4])), undefined);
  }
}

/** True for a write of the application's that the history still knows. */
export function isReal([, clock]: CellWrite): boolean {
  return clock > 0 && !isBackfill(clock);
}
