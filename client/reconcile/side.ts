import { type CellWrite, cellsOf, History } from '../apply/history.ts';
import { listOrigins, type Origin } from '../apply/ledger.ts';
import type { Connection } from '../sqlite/connection.ts';

/** One of two histories that have forked, and how far it has each replica's writes. */
export class Side {
  readonly db: Connection;
  readonly history: History;
  readonly origins: Origin[];
  readonly #byId: Map<number, Origin>;
  readonly #byReplica: Map<string, Origin>;

  constructor(db: Connection) {
    this.db = db;
    this.history = new History(db);
    this.origins = listOrigins(db);
    this.#byId = new Map(this.origins.map((origin) => [origin.id, origin]));
    this.#byReplica = new Map(this.origins.map((origin) => [origin.replica, origin]));
  }

  replicaOf(write: CellWrite): string {
    return this.#byId.get(write[2])?.replica ?? '';
  }

  origin(replica: string): Origin | undefined {
    return this.#byReplica.get(replica);
  }

  /** True if `other` lacks this write of ours. */
  isNewTo(other: Side, write: CellWrite): boolean {
    return write[1] > (other.origin(this.replicaOf(write))?.clock ?? 0);
  }

  /** All of a row's writes. The first is its insert or delete, which has the row's birth in the place of a total. */
  writesOf(name: string): CellWrite[] {
    const history = this.history.get(name);
    if (!history) return [['', 0, 0, 0]];
    return [['', history.bornClock, history.bornOrigin, history.bornSeq, history.birth], ...cellsOf(history)];
  }
}
