/**
 * Two forks can give one number to different rows, and one row different numbers. Comparing them by key would then land
 * an edit on a stranger. A row that SQLite numbered is known by its insert's author and clock, so a scratch copy of the
 * file first moves its rows to where the stream has them.
 */
import { TidemarkError } from '../../protocol/errors.ts';
import type { CellWrite } from '../apply/history.ts';
import { type Effect, effectOf } from '../capture/net.ts';
import type { Session } from '../replica/session.ts';
import { isNumbered, numberName, type Table } from '../schema/table.ts';
import { Birth, type Form, numberIn } from '../seal/transaction.ts';
import { foldCase, highestOf } from '../sqlite/value.ts';
import { ViewReader, viewOf } from './diff.ts';
import { Side } from './side.ts';

/** For each table, by a row's number in the file, its number in the stream. */
type Moves = Map<Table, Map<bigint, bigint>>;

export function alignNumbers(copy: Session, stream: Session): void {
  const moves: Moves = new Map();
  for (const held of copy.schema.tables.filter(isNumbered)) {
    const table = stream.schema.byName.get(foldCase(held.name));
    const moved = table && movesOf(copy, held, stream, table);
    if (moved?.size) moves.set(held, moved);
  }
  for (const table of copy.schema.tables) {
    if (table.columns.some(({ numbers }) => numbers && moves.has(numbers))) move(copy, table, moves);
  }
}

/** By number, the inserts of the table's rows that SQLite numbered. */
function birthsOf({ db }: Side, { id }: Table): Map<bigint, CellWrite> {
  const rows = db.all<{ mark: string; bornClock: number; bornOrigin: number }>(
    'SELECT mark, bornClock, bornOrigin FROM _tidemark_history WHERE mark > ? AND mark < ? AND birth',
    [`${id}:`, `${id};`],
  );
  return new Map(rows.map((row) => [BigInt(row.mark.split(':')[1]), ['', row.bornClock, row.bornOrigin, 0]]));
}

function movesOf(copy: Session, held: Table, stream: Session, table: Table): Map<bigint, bigint> {
  const [ours, theirs] = [new Side(copy.db), new Side(stream.db)];
  const idOf = (side: Side, birth: CellWrite) => `${side.replicaOf(birth)} ${birth[1]}`;
  const holds = ({ writer }: Session, of: Table, number: bigint) =>
    writer.rows(of).has(of.key, of.keyCollations, [number]);
  const numbers = new Map([...birthsOf(theirs, table)].map(([number, birth]) => [idOf(theirs, birth), number]));
  const moves = new Map<bigint, bigint>();
  const strangers: bigint[] = [];
  for (const [number, birth] of birthsOf(ours, held)) {
    const known = numbers.get(idOf(ours, birth));
    if (known !== undefined) {
      if (known !== number) moves.set(number, known);
    } else if (holds(stream, table, number)) {
      const [occupant] = theirs.writesOf(numberName(table, number));
      // An occupant from before the fork is this very row, or one that the file deleted to make room.
      if (occupant[3] > 1 || theirs.isNewTo(ours, occupant)) strangers.push(number);
    }
  }
  const inTheWay = [...moves.values()].filter((number) => !moves.has(number) && holds(copy, held, number));
  let top = highestOf(ours.history.top(held), [
    theirs.history.top(table),
    copy.writer.rows(held).highest(),
    stream.writer.rows(table).highest(),
  ]);
  for (const number of [...new Set([...strangers, ...inTheWay])].sort((a, b) => Number(a - b)))
    moves.set(number, ++top);
  return moves;
}

/** Rewrites the rows that hold a moved number, and takes their history along. */
function move({ db, writer }: Session, table: Table, moves: Moves): void {
  const [leaving, arriving]: Effect[][] = [[], []];
  for (const row of new ViewReader(db, table, viewOf('main', table)).rows()) {
    const moved = row.map((value, i) => {
      const [root, number] = [table.columns[i].numbers, numberIn(value)];
      const to = root && number !== undefined ? moves.get(root)?.get(number) : undefined;
      return to === undefined ? value : new Birth(0, to, typeof value as Form).valueFor(to);
    });
    if (moved.every((value, i) => Object.is(value, row[i]))) continue;
    leaving.push(effectOf(table, row, null));
    arriving.push(effectOf(table, null, moved));
  }
  const refusal = writer.write([...leaving, ...arriving]);
  if (refusal) throw new TidemarkError('database', `Rows of ${table.name} could not be renumbered. ${refusal.reason}`);
  const rename = 'UPDATE OR REPLACE _tidemark_history SET mark = ? WHERE mark = ?';
  for (const { name } of leaving) db.run(rename, [`~${name}`, name]);
  for (const [i, { name }] of leaving.entries()) db.run(rename, [arriving[i].name, `~${name}`]);
}
