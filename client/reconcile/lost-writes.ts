/** Finds the writes that a file holds from a lost stream and the reseeded one lacks. Each origin's clock says which. */
import { addChange, amountOf } from '../apply/counter.ts';
import { type CellWrite, cellsOf, History, type RowHistory } from '../apply/history.ts';
import { listOrigins, type Origin } from '../apply/ledger.ts';
import { birthWrite } from '../apply/plan.ts';
import { isKnownConflict, lostChanges, openConflicts } from '../conflicts/table.ts';
import type { Session } from '../replica/session.ts';
import { columnIndex } from '../schema/read-table.ts';
import { isLoose, isNumbered, numberName, rowName, type Table } from '../schema/table.ts';
import { Birth, type Change, type Form, numberIn } from '../seal/transaction.ts';
import { foldCase, type Row, same } from '../sqlite/value.ts';
import { diff, ViewReader, viewOf } from './diff.ts';
import type { Mirror } from './mirror.ts';
import type { RecoveredWrite } from './recovery.ts';
import { changeOf } from './reissuer.ts';

const RACED = 'Another device wrote the same row while the relay was without this write.';

/** One side's history, and how far it has each replica's writes. */
class Side {
  readonly history: History;
  readonly origins: Origin[];
  readonly #byId: Map<number, Origin>;
  readonly #byReplica: Map<string, Origin>;

  constructor({ db }: Pick<Session, 'db'>) {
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
}

/** All of a row's writes, its insert or delete first. */
function writesOf(history: RowHistory | undefined): CellWrite[] {
  return [
    history ? ['', history.bornClock, history.bornOrigin, 0, history.birth] : birthWrite(history),
    ...cellsOf(history),
  ];
}

export class LostWrites {
  /** The origins of which the file has more than the stream. */
  readonly origins: Origin[];
  readonly changes: Change[] = [];
  readonly writes = new Map<Change, RecoveredWrite[]>();
  readonly conflicts: { changes: Change[]; reason: string }[] = [];
  readonly #ours: Side;
  readonly #theirs: Side;
  /** The rows that SQLite numbered, by their names in the file. */
  readonly #born = new Set<string>();

  /** `stream` is a session on the mirror of the new stream. `copy` is the file, with its own writes counted as sequenced. */
  constructor(stream: Session, copy: Mirror) {
    this.#ours = new Side(copy);
    this.#theirs = new Side(stream);
    this.origins = this.#ours.origins.filter(
      ({ replica, stagedUpto }) => stagedUpto > (this.#theirs.origin(replica)?.stagedUpto ?? 0),
    );
    if (this.origins.length === 0) return;
    copy.db.run('ATTACH ? AS stream', [stream.db.path]);
    try {
      for (const held of copy.replica.schema.tables)
        this.#compare(copy, held, stream.schema.byName.get(foldCase(held.name)) as Table);
    } finally {
      copy.db.exec('DETACH stream');
    }
    for (const change of this.changes) this.#nameBirths(change);
    for (const conflict of openConflicts(copy.db)) {
      const [replica, localSeq] = conflict.id.split(/[:.]/);
      const isNew =
        Number(localSeq) > (this.#theirs.origin(replica)?.stagedUpto ?? 0) && !isKnownConflict(stream.db, conflict.id);
      if (isNew)
        this.conflicts.push({ changes: lostChanges(copy.db, conflict, stream.names), reason: conflict.reason });
    }
  }

  /** Rows are in the stream's layout, `table`. Their names in the file go by `held`, which can have another id. */
  #compare({ db }: Mirror, held: Table, table: Table): void {
    const [mine, streams] = [viewOf('main', held, table), viewOf('stream', table)];
    const shared = [...table.columns.keys()].filter((i) => mine.columns[i]);
    const [ours, theirs] = [mine, streams].map((view) => new ViewReader(db, table, view, shared));
    const ourWrites = (row: Row) =>
      writesOf(
        this.#ours.history.get(
          rowName(
            held,
            held.columns.map(({ name }) => row[columnIndex(table, name)]),
          ),
        ),
      );
    const isLost = (write: CellWrite) => this.#ours.isNewTo(this.#theirs, write);
    for (const { before, after } of diff(db, table, streams, mine)) {
      const row = (before ?? after) as Row;
      if (before && after) continue;
      const writes = ourWrites(row);
      const change = { ...changeOf(table, before, after), assigned: !!after && isNumbered(table) && !!writes[0][4] };
      if (isLost(writes[0]) && !(before && !isLoose(table, row) && this.#raced(table, row).length > 0))
        this.#add(change, writes);
      else if (writes.some(isLost)) this.conflicts.push({ changes: [change], reason: RACED });
    }
    // Two counters can be equal and still each lack a change, so the history decides here, not the values.
    for (const row of table.key.length > 0 ? ours.rows() : []) {
      const writes = isLoose(table, row) ? [] : ourWrites(row);
      const current = writes.some(isLost) && theirs.read(row);
      if (current) this.#merge(table, current, row, writes);
    }
  }

  /** The stream's writes to a row that the file never had. */
  #raced(table: Table, row: Row): CellWrite[] {
    return writesOf(this.#theirs.history.get(rowName(table, row))).filter((write) =>
      this.#theirs.isNewTo(this.#ours, write),
    );
  }

  #merge(table: Table, current: Row, row: Row, writes: CellWrite[]): void {
    const isLost = (write: CellWrite) => this.#ours.isNewTo(this.#theirs, write);
    const theirWrites = writesOf(this.#theirs.history.get(rowName(table, current)));
    const raced = this.#raced(table, current);
    const [born] = writes;
    if (isLost(born) && born[4]) {
      // The same number, and another row.
      if (raced.length === 0) this.#add(changeOf(table, current, null), []);
      this.#add({ ...changeOf(table, null, row), assigned: true }, writes);
      return;
    }
    const [merged, beaten] = [current.slice(), current.slice()];
    const taken: CellWrite[] = [];
    table.columns.forEach(({ name, counter }, column) => {
      const own = writes.filter((write) => write[0] === name);
      const lost = (own.length > 0 ? own : [born]).filter(isLost);
      if (lost.length === 0 || row[column] === undefined) return;
      if (counter && !isLost(born) && lost.every((write) => write[4] !== undefined)) {
        for (const write of lost) {
          const known = theirWrites.find(
            (other) => other[0] === name && this.#theirs.replicaOf(other) === this.#ours.replicaOf(write),
          );
          const sum = addChange(merged[column], amountOf(known?.[4]), amountOf(write[4]));
          if (sum !== undefined && sum !== 'overflow') merged[column] = sum;
        }
        beaten[column] = merged[column];
        taken.push(...lost);
        return;
      }
      const rival = raced.findLast((write) => write[0] === name) ?? raced.find((write) => write[0] === '');
      const wins = !rival || lost[lost.length - 1][1] > rival[1];
      if (wins) taken.push(...lost.filter((write) => write[0] === name));
      merged[column] = wins ? row[column] : current[column];
      beaten[column] = !rival ? merged[column] : wins ? current[column] : row[column];
    });
    const differ = (a: Row, b: Row) => a.some((value, i) => !same(value, b[i]));
    if (differ(merged, current)) this.#add(changeOf(table, current, merged), taken);
    if (differ(beaten, merged)) this.conflicts.push({ changes: [changeOf(table, merged, beaten)], reason: RACED });
  }

  #add(change: Change, writes: CellWrite[]): void {
    const { table, after, assigned } = change;
    this.changes.push(change);
    if (assigned) this.#born.add(numberName(table, after?.[table.key[0]] as bigint));
    const recovered = writes.flatMap(([column, clock, id, , total]): RecoveredWrite[] => {
      const origin = this.origins.findIndex((one) => one.id === id);
      return origin < 0 ? [] : [total === undefined ? [column, clock, origin] : [column, clock, origin, total]];
    });
    this.writes.set(change, recovered);
  }

  /** A recovered row may have to take another number, and what refers to it follows. */
  #nameBirths(change: Change): void {
    const { table, after } = change;
    after?.forEach((cell, i) => {
      const root = table.columns[i].numbers;
      const number = root && !(root === table && table.key[0] === i) ? numberIn(cell) : undefined;
      if (root && number !== undefined && this.#born.has(numberName(root, number)))
        after[i] = new Birth(0, number, typeof cell as Form);
    });
  }
}
