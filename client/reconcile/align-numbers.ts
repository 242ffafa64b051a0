/**
 * Two forks can give one number to different rows, and one row different numbers. Comparing them by key would then land
 * an edit on a stranger. A row that SQLite numbered is known by its insert's author and clock, so a scratch copy of the
 * file first moves its rows to where the stream has them.
 */
import { TidemarkError } from '../../protocol/errors.ts';
import { type Born, birthsIn } from '../apply/births.ts';
import type { CellWrite } from '../apply/history.ts';
import { type Effect, effectOf } from '../capture/net.ts';
import { COUNTED } from '../migrate/counts.ts';
import { successionOf } from '../migrate/patch.ts';
import type { Session } from '../replica/session.ts';
import type { Rename } from '../schema/definition.ts';
import { columnIndex } from '../schema/read-table.ts';
import { isNumbered, numberName, type Table } from '../schema/table.ts';
import { isBackfill } from '../seal/clock.ts';
import { exactText, highestOf, type Row } from '../sqlite/value.ts';
import { ViewReader, viewOf } from './diff.ts';
import { lookalikesIn } from './lookalikes.ts';
import { Moves } from './moves.ts';
import { isReal, Side } from './side.ts';

/** Adds what it has moved to `moves`. `renames` lead from the stream's names to the copy's. */
export function alignNumbers(copy: Session, stream: Session, moves: Moves, renames: Rename[] = []): void {
  const [ours, theirs] = Side.pair(copy.db, stream.db);
  const now = new Moves();
  for (const { old, table, sources } of stream.schema.tables.map((one) => successionOf(one, copy.schema, renames))) {
    if (!table || !isNumbered(table) || !isNumbered(old)) continue;
    const content = table.columns.filter(
      ({ numbers, volatile, counter }, i) => sources[i] >= 0 && !numbers && !volatile && !counter,
    );
    const columns = content.map(({ name }) => columnIndex(table, name));
    const moved = movesOf(
      new Numbering(copy, ours, table, columns),
      new Numbering(
        stream,
        theirs,
        old,
        columns.map((i) => sources[i]),
      ),
    );
    for (const each of [now, moves]) each.add(table, moved);
  }
  for (const table of copy.schema.tables) if (now.touches(table)) move(copy, table, now);
}

/** One side's rows of a table that SQLite numbers. */
class Numbering {
  readonly side: Side;
  readonly #session: Session;
  readonly #table: Table;
  readonly #content: number[];
  readonly #births: Map<bigint, Born>;

  constructor(session: Session, side: Side, table: Table, content: number[]) {
    this.side = side;
    this.#session = session;
    this.#table = table;
    this.#content = content;
    this.#births = birthsIn(side.db, table);
  }

  /** The numbers that SQLite assigned. */
  assigned(): bigint[] {
    return [...this.#births.keys()];
  }

  birthOf(number: bigint): CellWrite {
    const born = this.#births.get(number);
    if (!born) return this.side.writesOf(numberName(this.#table, number))[0];
    return ['', born.bornClock, born.bornOrigin, born.bornSeq, born.birth];
  }

  /** Equal on both sides for one row. A clock does not tell a tool's rows apart, nor those of a file and its copy. */
  idOf(number: bigint): string {
    const birth = this.birthOf(number);
    const id = isBackfill(birth[1]) ? 'tool' : `${this.side.replicaOf(birth)} ${birth[1]}`;
    if (isReal(birth) && ['held', 'lost'].includes(this.side.standing(birth))) return id;
    const row = this.read(number);
    return `${id} ${exactText(this.#content.map((i) => row?.[i]))}`;
  }

  read(number: bigint): Row | undefined {
    return this.#session.writer.rows(this.#table).read(this.#table.columns.map(() => number));
  }

  /** Finds this side's rows whose inserts it has forgotten, by the values that `other` has for them. */
  lookalikesOf(other: Numbering, admits: (number: bigint) => boolean): (number: bigint) => bigint | undefined {
    const find = lookalikesIn(this.side.db, this.#table, other.#table, admits);
    return (number) => find(other.read(number));
  }

  get top(): bigint {
    return highestOf(this.side.history.top(this.#table), [this.#session.writer.rows(this.#table).highest()]);
  }
}

function movesOf(ours: Numbering, theirs: Numbering): Map<bigint, bigint> {
  const [mine, streams] = [ours.assigned(), theirs.assigned()];
  const candidates = Map.groupBy(streams, (number) => theirs.idOf(number));
  const known = new Map<bigint, bigint>();
  for (const number of mine) {
    const alike = candidates.get(ours.idOf(number)) ?? [];
    const [match] = alike.splice(Math.max(0, alike.indexOf(number)), 1);
    if (match !== undefined) known.set(number, match);
  }
  const taken = new Set(known.values());
  const forgotten = mine.filter((number) => {
    const birth = ours.birthOf(number);
    return theirs.side.forgetful && !known.has(number) && isReal(birth) && !ours.side.isNew(birth);
  });
  if (forgotten.length > 0) {
    const recent = new Set(mine);
    // A row that is older than the file's history has one number on both sides.
    const find = theirs.lookalikesOf(ours, (number) => recent.has(number) || !ours.read(number));
    for (const number of forgotten) {
      const match = find(number);
      if (match === undefined || taken.has(match)) continue;
      known.set(number, match);
      taken.add(match);
    }
  }
  const isStranger = (number: bigint) => {
    if (known.has(number) || !ours.read(number) || !theirs.read(number)) return false;
    if (taken.has(number)) return true;
    const [birth, occupant] = [ours.birthOf(number), theirs.birthOf(number)];
    if (isBackfill(occupant[1])) return isReal(birth) && !!birth[4];
    const isUnseen = theirs.side.isNew(occupant);
    // An occupant from before the fork is this very row, or one that the file deleted to make room.
    if (birth[4]) return isUnseen || occupant[3] > 1;
    // A key that the application has supplied since stays what it is.
    return isUnseen && !!occupant[4] && !ours.side.isNew(birth);
  };
  const moves = new Map(known.entries().filter(([from, to]) => from !== to));
  let top = highestOf(ours.top, [theirs.top]);
  for (const number of [...new Set([...mine, ...streams])].filter(isStranger).sort((a, b) => Number(a - b)))
    moves.set(number, ++top);
  return moves;
}

/** Rewrites the rows that hold a moved number, and takes their history along. */
function move({ db, writer }: Session, table: Table, moves: Moves): void {
  const [leaving, arriving]: Effect[][] = [[], []];
  for (const row of new ViewReader(db, table, viewOf('main', table)).rows()) {
    const moved = moves.cells(table, row) as Row;
    if (moved.every((value, i) => Object.is(value, row[i]))) continue;
    leaving.push(effectOf(table, row, null));
    arriving.push(effectOf(table, null, moved));
  }
  const refusal = writer.write([...leaving, ...arriving]);
  if (refusal) throw new TidemarkError('database', `Rows of ${table.name} could not be renumbered. ${refusal.reason}`);
  for (const [name, prefix] of [
    ['history', ''],
    ['history', COUNTED],
    ['born', ''],
  ]) {
    const rename = `UPDATE OR REPLACE _tidemark_${name} SET mark = ? WHERE mark = ?`;
    for (const { name } of leaving) db.run(rename, [`~${name}`, prefix + name]);
    // What was known of the row that had the number before does not pass to the one that arrives.
    for (const { name: mark } of name === 'born' ? arriving : [])
      db.run('DELETE FROM _tidemark_born WHERE mark = ?', [mark]);
    for (const [i, { name }] of leaving.entries()) db.run(rename, [prefix + arriving[i].name, `~${name}`]);
  }
}
