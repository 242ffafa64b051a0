/** Finds the writes that a file holds from a lost stream and the reseeded one lacks. Each origin's clock says which. */
import { addChange, amountOf } from '../apply/counter.ts';
import type { CellWrite } from '../apply/history.ts';
import type { Origin } from '../apply/ledger.ts';
import { isKnownConflict, lostChanges, openConflict, openConflictIds, openConflicts } from '../conflicts/table.ts';
import type { Session } from '../replica/session.ts';
import { readState } from '../replica/state.ts';
import { columnIndex } from '../schema/read-table.ts';
import { isLoose, isNumbered, numberName, rowName, type Table } from '../schema/table.ts';
import { Birth, type Change, type Form, numberIn } from '../seal/transaction.ts';
import { foldCase, type Row, same } from '../sqlite/value.ts';
import { diff, ViewReader, viewOf } from './diff.ts';
import type { Mirror } from './mirror.ts';
import type { RecoveredWrite } from './recovery.ts';
import { changeOf } from './reissuer.ts';
import { Side } from './side.ts';

const RACED = 'Another device wrote the same row while the relay was without this write.';
const SPLIT = 'A file and its copy both wrote as one replica while the relay was without this write.';
const FORGOTTEN = 'A replica held this when the store was reseeded, and its history does not reach back far enough.';

/** Stands for pruned writes. It loses every race, so that what it wrote is kept as a conflict. */
const UNKNOWN: CellWrite = ['', 0, 0, 0];

export class LostWrites {
  /** The origins of which the file has more than the stream. */
  readonly origins: Origin[];
  readonly changes: Change[] = [];
  readonly writes = new Map<Change, RecoveredWrite[]>();
  readonly conflicts: { changes: Change[]; reason: string }[] = [];
  /** The stream's open conflicts that the file has seen settled. */
  readonly settled: string[] = [];
  readonly #ours: Side;
  readonly #theirs: Side;
  /** The rows that SQLite numbered, by their names in the file. */
  readonly #born = new Set<string>();
  /** The replicas of which the file holds a transaction as set aside. */
  readonly #refused: Set<number>;
  /** True if the stream may lack writes whose history the file has pruned. */
  readonly #forgetful: boolean;
  /** The replicas that went on differently in the two forks, as a file and its copy can. Their clocks tell nothing. */
  readonly #split: Set<number>;
  /** True if the stream has pruned its history, so that it may have written any row without the file. */
  readonly #pruned: boolean;

  /** `stream` is a session on the mirror of the new stream. `copy` is the file, with its own writes counted as sequenced. */
  constructor(stream: Session, copy: Mirror, horizon: number) {
    this.#pruned = horizon > 0;
    this.#ours = new Side(copy.db);
    this.#theirs = new Side(stream.db);
    this.origins = this.#ours.origins.filter(
      ({ replica, stagedUpto }) => stagedUpto > (this.#theirs.origin(replica)?.stagedUpto ?? 0),
    );
    const open = openConflicts(copy.db);
    this.#refused = new Set(open.filter(({ kind }) => kind === 'set-aside').map(({ origin }) => origin));
    const own = readState(copy.db).replica;
    this.#forgetful = copy.member.horizon > 0 && this.origins.some(({ replica }) => replica !== own);
    const isSplit = ({ replica, replicaSeq, hash }: Origin) => {
      const other = this.#theirs.origin(replica);
      return other?.replicaSeq === replicaSeq && other.hash !== hash;
    };
    this.#split = new Set(this.#ours.origins.filter(isSplit).map(({ id }) => id));
    if (this.origins.length === 0 && this.#split.size === 0) return;
    copy.db.run('ATTACH ? AS stream', [stream.db.path]);
    try {
      for (const held of copy.replica.schema.tables)
        this.#compare(copy, held, stream.schema.byName.get(foldCase(held.name)) as Table);
    } finally {
      copy.db.exec('DETACH stream');
    }
    for (const change of this.changes) this.#nameBirths(change);
    for (const id of openConflictIds(stream.db))
      if (isKnownConflict(copy.db, id) && !openConflict(copy.db, id)) this.settled.push(id);
    for (const conflict of open) {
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
    const ourName = (row: Row) =>
      rowName(
        held,
        held.columns.map(({ name }) => row[columnIndex(table, name)]),
      );
    const ourWrites = (row: Row) => this.#ours.writesOf(ourName(row));
    const differing = new Set<string>();
    for (const { name, before, after } of diff(db, table, streams, mine)) {
      const row = (before ?? after) as Row;
      if (isLoose(table, row)) differing.add(name);
      this.#judge(table, before, after, ourWrites(row));
    }
    // Equal values can hide writes: two counters can each lack a change, and two multisets each a copy.
    for (const row of ours.rows()) {
      const writes = ourWrites(row);
      if (!writes.some(this.#isLost) || writes.some(([, , origin]) => this.#split.has(origin))) continue;
      const current = isLoose(table, row) ? undefined : theirs.read(row);
      if (current) this.#merge(table, current, row, writes, !!this.#ours.history.get(ourName(row))?.diedSeq);
      if (!isLoose(table, row) || differing.has(rowName(table, row)) || this.#raced(table, row).length === 0) continue;
      differing.add(rowName(table, row));
      const change = writes[0][3] > 0 ? changeOf(table, null, row) : changeOf(table, row, null);
      this.conflicts.push({ changes: [change], reason: RACED });
    }
  }

  readonly #isLost = (write: CellWrite): boolean => this.#ours.isNewTo(this.#theirs, write);

  /** For a row that the stream has as `before` and the file as `after`. */
  #judge(table: Table, before: Row | null, after: Row | null, writes: CellWrite[]): void {
    const row = (before ?? after) as Row;
    const raced = this.#raced(table, row);
    const change = { ...changeOf(table, before, after), assigned: !before && isNumbered(table) && !!writes[0][4] };
    const doubt = (reason: string) => void this.conflicts.push({ changes: [change], reason });
    if (writes.some(([, , origin]) => this.#split.has(origin))) {
      doubt(SPLIT);
      return;
    }
    if (!after && !isLoose(table, row)) {
      const [birth] = this.#theirs.writesOf(rowName(table, row));
      const isUnseen = this.#theirs.isNewTo(this.#ours, birth);
      // The file's tombstone under this number is another row's.
      if (isUnseen && birth[4]) return;
      // A recovered row can be under another key than its tombstone, but a file that saw it born has seen it go.
      if (!isUnseen && birth[3] > 1) {
        const author = this.#ours.origin(this.#theirs.replicaOf(birth))?.id ?? 0;
        if (raced.length > 0 || this.#refused.has(author)) doubt(RACED);
        else this.#add(change, []);
        return;
      }
    }
    if (!writes.some(this.#isLost)) {
      if (this.#forgetful && raced.every((write) => write === UNKNOWN)) doubt(FORGOTTEN);
    } else if (!before || !after) {
      const isClear = raced.length === 0 || (!before && !isLoose(table, row));
      if (this.#isLost(writes[0]) && isClear) this.#add(change, writes);
      else doubt(RACED);
    }
  }

  /** The stream's writes to a row that the file never had. */
  #raced(table: Table, row: Row): CellWrite[] {
    const known = this.#theirs.writesOf(rowName(table, row)).filter((write) => this.#theirs.isNewTo(this.#ours, write));
    return this.#pruned ? [...known, UNKNOWN] : known;
  }

  /** `sawDeath` says that the file has seen an earlier row under this key go. */
  #merge(table: Table, current: Row, row: Row, writes: CellWrite[], sawDeath: boolean): void {
    const isLost = this.#isLost;
    const theirWrites = this.#theirs.writesOf(rowName(table, current));
    const raced = this.#raced(table, current);
    const [born] = writes;
    // The file never had the stream's row, even if its insert was pruned before the reseed.
    if (isLost(born) && !sawDeath) raced.push(UNKNOWN);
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
