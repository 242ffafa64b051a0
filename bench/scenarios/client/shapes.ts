// The kinds of data and of writes. A shape is named across processes, and made where it is written.
import { randomBytes } from 'node:crypto';
import { batchWriter, type Database } from '../../harness/sqlite.ts';
import { INSERT_TASK, randomFrom, SET_VERSION, task, taskId, taskTable, words } from '../../harness/tasks.ts';

export interface Shape {
  /** Makes the tables. */
  schema: string;
  /** The shape whose rows must be there first. */
  over?: string;
  /** Returns what commits one transaction of the given values. */
  writer(db: Database): (batch: unknown[][]) => void;
  /** The values for one row. `mark` tells one replica's writes from another's. */
  values(index: number, mark: number): unknown[];
}

const statement = (sql: string) => (db: Database) => batchWriter(db, sql);

const WIDE_COLUMNS = Array.from({ length: 200 }, (_, i) => `c${i}`);
const BLOB_BYTES = 256 * 1024;

/** A rental and its payment: foreign keys, a unique index, keys that SQLite assigns, and triggers that write. */
function rentalWriter(db: Database): (batch: unknown[][]) => void {
  const rent = db.prepare("INSERT INTO rental VALUES (NULL, datetime(?, 'unixepoch'), ?, ?, NULL, 1, '')");
  const pay = db.prepare("INSERT INTO payment VALUES (NULL, ?, 1, last_insert_rowid(), 2.99, datetime(), '')");
  return (batch) => {
    db.exec('BEGIN IMMEDIATE');
    for (const [time, inventory, customer] of batch as number[][]) {
      rent.run(time, inventory, customer);
      pay.run(customer);
    }
    db.exec('COMMIT');
  };
}

export const SHAPES = {
  inserts: { schema: taskTable(), writer: statement(INSERT_TASK), values: task },
  updates: {
    schema: taskTable(),
    over: 'inserts',
    writer: statement(SET_VERSION),
    values: (index, mark) => [mark, taskId(index)],
  },
  deletes: {
    schema: taskTable(),
    over: 'inserts',
    writer: statement('DELETE FROM task WHERE id = ?'),
    values: (index) => [taskId(index)],
  },
  numbered: {
    schema: taskTable('INTEGER'),
    writer: statement(INSERT_TASK),
    values: (index) => [null, ...task(index).slice(1)],
  },
  wide: {
    schema: `CREATE TABLE wide(id TEXT PRIMARY KEY, ${WIDE_COLUMNS})`,
    writer: statement(`INSERT INTO wide VALUES (?, ${WIDE_COLUMNS.map(() => '?')})`),
    values(index) {
      const random = randomFrom(`wide ${index}`);
      const kinds = [() => words(random, 12), () => BigInt(random(1e6)), () => random(1e6) / 100, () => null];
      return [taskId(index), ...WIDE_COLUMNS.map((_, i) => kinds[i % kinds.length]())];
    },
  },
  blobs: {
    schema: 'CREATE TABLE file(id TEXT PRIMARY KEY, data BLOB)',
    writer: statement('INSERT INTO file VALUES (?, ?)'),
    values: (index) => [taskId(index), randomBytes(BLOB_BYTES)],
  },
  rentals: {
    schema: '',
    writer: rentalWriter,
    values: (index) => [1_700_000_000 + index, 1 + ((index * 31) % 4000), 1 + ((index * 7) % 500)],
  },
} satisfies Record<string, Shape>;

export type ShapeName = keyof typeof SHAPES;
