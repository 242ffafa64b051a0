/** Finds the writes that a file holds from a lost stream and the reseeded one lacks. */
import type { CellWrite } from '../apply/history.ts';
import { openConflicts } from '../conflicts/table.ts';
import type { Session } from '../replica/session.ts';
import { columnIndex } from '../schema/read-table.ts';
import { isLoose, isNumbered, rowName, type Table } from '../schema/table.ts';
import { isBackfill } from '../seal/clock.ts';
import type { Change } from '../seal/transaction.ts';
import { foldCase, type Row } from '../sqlite/value.ts';
import type { Blanks } from './blanks.ts';
import { diff, ViewReader, viewOf } from './diff.ts';
import { gapsIn, UNCAPTURED_MARK } from './gaps.ts';
import { type Doubt, type Forks, mergeCells, type Pair, UNKNOWN } from './lost-cells.ts';
import type { Mirror } from './mirror.ts';
import { changeOf } from './reissuer.ts';
import { isReal, Side } from './side.ts';

export class LostWrites {
  readonly forks: Forks;
  /** The changes that bring writes back, with those writes. */
  readonly changes = new Map<Change, CellWrite[]>();
  /** What cannot be brought back. */
  readonly doubts: { change: Change; doubt: Doubt }[] = [];
  /** The replicas of which the file holds a transaction as set aside. */
  readonly #refused: Set<number>;

  /** `stream` is a session on the mirror of the new stream. `copy` is the file, with its own writes counted as sequenced. */
  constructor(stream: Session, copy: Mirror, blanks: Blanks) {
    const [ours, theirs] = Side.pair(copy.db, stream.db);
    this.forks = { ours, theirs, blanks, gaps: gapsIn(stream) };
    const asides = openConflicts(copy.db).filter(({ kind }) => kind === 'set-aside');
    this.#refused = new Set(asides.map(({ origin }) => origin));
    if (this.forks.gaps.isEmpty && ours.origins.every((origin) => ours.reach(origin).unknown.length === 0)) return;
    copy.db.run('ATTACH ? AS stream', [stream.db.path]);
    try {
      for (const held of copy.replica.schema.tables)
        this.#compare(copy, stream, held, stream.schema.byName.get(foldCase(held.name)) as Table);
    } finally {
      copy.db.exec('DETACH stream');
    }
    // With no lost write to work on, two runs of a tool differ only by chance, as in the random values that it makes.
    if (this.changes.size === 0 && this.doubts.every(({ doubt }) => doubt === 'stray')) this.doubts.length = 0;
  }

  /** Rows are in the stream's layout, `table`. Their names in the file go by `held`, which can have another id. */
  #compare({ db }: Mirror, stream: Session, held: Table, table: Table): void {
    const { ours, theirs } = this.forks;
    const [mine, streams] = [viewOf('main', held, table), viewOf('stream', table)];
    const shared = [...table.columns.keys()].filter((i) => mine.columns[i]);
    const [ourRows, theirRows] = [mine, streams].map((view) => new ViewReader(db, table, view, shared));
    const defaults = stream.writer.rows(table).defaults();
    const mayHideWrites = theirs.forgetful || gapsIn(stream, UNCAPTURED_MARK).has(table.name);
    const pairOf = (row: Row): Pair => {
      const ourRow = held.columns.map(({ name }) => row[columnIndex(table, name)]);
      const theirWrites = theirs.writesOfRow(table, row);
      const raced = ours.neverHad(theirs, theirWrites);
      return {
        table,
        defaults,
        writes: ours.writesOfRow(held, ourRow),
        sawDeath: !!ours.history.get(rowName(held, ourRow))?.diedSeq,
        theirWrites,
        raced: mayHideWrites ? [...raced, UNKNOWN] : raced,
      };
    };
    // A keyless row is named by all its values, also by those in the columns that the file lacks.
    let wholes: Map<string, Row[]> | undefined;
    const whole = (row: Row) => {
      if (!isLoose(table, row) || !row.includes(undefined)) return row;
      const loose = () => new ViewReader(db, table, streams).rows().filter((one) => isLoose(table, one));
      wholes ??= Map.groupBy(loose(), (one) =>
        rowName(
          table,
          one.map((value, i) => (mine.columns[i] ? value : undefined)),
        ),
      );
      return wholes.get(rowName(table, row))?.pop() as Row;
    };
    const compared = new Set<string>();
    let names: Set<string> | undefined;
    for (const { name, before, after } of diff(db, table, streams, mine)) {
      const pair = pairOf((before ?? after) as Row);
      // Whatever the stream has forgotten, a keyless row that it has no copy of is short of one.
      if (!before && isLoose(table, after as Row) && theirs.forgetful && !compared.has(name)) {
        names ??= new Set(theirRows.rows().map((row) => rowName(table, row)));
        if (!names.has(name)) pair.raced = pair.raced.filter((write) => write !== UNKNOWN);
      }
      compared.add(name);
      if (before && after) this.#merge(pair, before, after);
      else if (before) this.#judgeGone(pair, whole(before), held);
      else this.#judgeExtra(pair, stream.writer.rows(table).withDefaults(after as Row), held);
    }
    // Equal values can hide writes: two counters can each lack a change, and two multisets each a copy.
    for (const row of ourRows.rows()) {
      const name = rowName(table, row);
      if (compared.has(name)) continue;
      const pair = pairOf(row);
      const [last] = pair.writes;
      if (!isLoose(table, row)) {
        if (pair.writes.some(ours.isNew) || !this.forks.gaps.isEmpty)
          this.#merge(pair, theirRows.read(row) as Row, row);
      } else if (this.#isMissing(pair) && pair.raced.length > 0 && !this.#isTwin(pair)) {
        compared.add(name);
        this.#doubt(last[3] > 0 ? changeOf(table, null, row) : changeOf(table, row, null), pair);
      }
    }
  }

  /** True if the stream lacks the row's insert or delete, or may. */
  #isMissing({ table, writes: [last], theirWrites: [their] }: Pair): boolean {
    const { ours, gaps, blanks } = this.forks;
    if (['lost', 'doubtful'].includes(ours.standing(last))) return true;
    return (
      gaps.has(table.name) && !blanks.lacked.has(table.name) && !ours.isNew(last) && their[1] < Math.max(1, last[1])
    );
  }

  /** True if both have the very same insert or delete, though on two branches of its replica. */
  #isTwin({ writes: [last], theirWrites: [their] }: Pair): boolean {
    const { ours, theirs } = this.forks;
    return last[1] === their[1] && ours.replicaOf(last) === theirs.replicaOf(their);
  }

  #doubt(change: Change, { writes: [last] }: Pair, doubt: Doubt = 'raced'): void {
    this.doubts.push({ change, doubt: this.forks.ours.standing(last) === 'doubtful' ? 'split' : doubt });
  }

  #decide(change: Change, pair: Pair, isClear: boolean): void {
    if (isClear && this.forks.ours.standing(pair.writes[0]) !== 'doubtful') this.changes.set(change, pair.writes);
    else this.#doubt(change, pair);
  }

  /** For a row that only the stream has. */
  #judgeGone(pair: Pair, row: Row, held: Table): void {
    const { ours, theirs, blanks } = this.forks;
    const { table, raced, writes } = pair;
    const [birth] = pair.theirWrites;
    const change = changeOf(table, row, null);
    const keyed = !isLoose(table, row);
    // The file's tombstone under this number is another row's.
    if (keyed && theirs.isNew(birth) && birth[4]) return;
    if (this.#isMissing(pair) && writes[0][1] > 0) {
      this.#decide(change, pair, raced.length === 0 && !(isBackfill(birth[1]) && birth[4]));
    } else if (blanks.lacked.has(table.name) || theirs.isNew(birth) || ours.isNew(writes[0])) {
      return;
    } else if (keyed && isReal(birth) && birth[3] > 1) {
      // A recovered row can be under another key than its tombstone, but a file that saw it born has seen it go.
      const author = ours.origin(theirs.replicaOf(birth))?.id ?? 0;
      this.#decide(change, pair, raced.length === 0 && !this.#refused.has(author));
    } else if (blanks.uncaptured.has(table.name)) this.#decide(change, pair, raced.length === 0);
    else if (ours.forgetful) this.#doubt(change, pair, 'forgotten');
    else if (blanks.unwatched.has(table.name)) this.#doubt(change, pair, 'migrated');
    else if (this.#isUnexplained(pair, row) && ours.hasNew(held, 'delete')) this.#doubt(change, pair, 'migrated');
  }

  /** For a row that only the file has. */
  #judgeExtra(pair: Pair, row: Row, held: Table): void {
    const { ours, blanks } = this.forks;
    const { table, raced, writes } = pair;
    const [birth] = writes;
    const change = { ...changeOf(table, null, row), assigned: isNumbered(table) && !!birth[4] };
    if (this.#isMissing(pair))
      this.#decide(change, pair, raced.length === 0 || (ours.isNew(birth) && !isLoose(table, row)));
    else if (writes.some((write) => ['lost', 'doubtful'].includes(ours.standing(write)))) this.#doubt(change, pair);
    else if (blanks.uncaptured.has(table.name)) {
      // Where the history has no such row alive, an uncaptured insert has made it. Any other may have been edited.
      const isInserted = !isReal(birth) || birth[3] <= 0;
      this.#decide(change, pair, isInserted && raced.length === 0);
    } else if (ours.isNew(birth)) return;
    else if (ours.forgetful && !isReal(birth)) this.#doubt(change, pair, 'forgotten');
    else if (this.#isUnexplained(pair, row) && !isReal(birth)) {
      const matters = ours.mayHide(birth) || blanks.unwatched.has(table.name) || ours.hasNew(held, 'insert');
      if (matters || raced.length === 0) this.#doubt(change, pair, matters ? 'migrated' : 'stray');
    }
  }

  /** A migration can give a row another name than its history has, and a keyless one most easily. */
  #isUnexplained({ table, raced }: Pair, row: Row): boolean {
    return raced.every((write) => write === UNKNOWN && isLoose(table, row));
  }

  /** For a key that the stream has as `current` and the file as `row`. */
  #merge(pair: Pair, current: Row, row: Row): void {
    const { table, writes, raced, sawDeath } = pair;
    const [birth] = writes;
    if (this.#isMissing(pair) && !this.#isTwin(pair) && (birth[4] || (sawDeath && raced.length === 0))) {
      // The same key, and another row. The file never had the stream's unless it has seen that go.
      if (raced.length === 0 && sawDeath) this.#decide(changeOf(table, current, null), pair, true);
      this.#decide({ ...changeOf(table, null, row), assigned: !!birth[4] }, pair, true);
      return;
    }
    const { change, taken, doubts } = mergeCells(this.forks, pair, current, row);
    if (change) this.changes.set(change, taken);
    this.doubts.push(...doubts);
  }
}
