// One writer, no races: whatever its statements do, a receiver ends with the same rows.
import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { dump, useCluster } from '../support/cluster.ts';

const cluster = useCluster();
/** TIDEMARK_TEST_SEEDS=20 tries more. */
const SEEDS = Array.from({ length: Number(process.env.TIDEMARK_TEST_SEEDS ?? 1) }, (_, i) => i + 1);

const TABLES = {
  numbered: '(k INTEGER PRIMARY KEY, u UNIQUE, v)',
  named: '(k TEXT COLLATE NOCASE PRIMARY KEY, u UNIQUE, v)',
  clustered: '(k, u, v, PRIMARY KEY (k, u)) WITHOUT ROWID',
  loose: '(k, u UNIQUE, v)',
  child: '(k INTEGER PRIMARY KEY, u UNIQUE, v REFERENCES numbered ON DELETE CASCADE ON UPDATE SET NULL)',
  tree: '(k INTEGER PRIMARY KEY, u UNIQUE, v REFERENCES tree ON DELETE SET NULL ON UPDATE CASCADE)',
  touched: '(k INTEGER PRIMARY KEY, u UNIQUE, v)',
};
const SCHEMA = `${Object.entries(TABLES)
  .map(([name, rest]) => `CREATE TABLE ${name}${rest};`)
  .join('')}
  CREATE UNIQUE INDEX named_v ON named(lower(v)) WHERE u > 1;
  CREATE TRIGGER make_room BEFORE INSERT ON touched BEGIN UPDATE touched SET v = NEW.v WHERE u = NEW.u; END;
  CREATE TRIGGER last_wish BEFORE DELETE ON touched BEGIN UPDATE touched SET v = 2 WHERE k = OLD.k; END;
  CREATE TRIGGER copy AFTER DELETE ON touched BEGIN INSERT INTO loose(k) VALUES (OLD.k); END`;
const EARLY =
  'CREATE TEMP TRIGGER IF NOT EXISTS early AFTER INSERT ON numbered BEGIN UPDATE numbered SET v = 9 WHERE k = NEW.k; END';

const table = fc.constantFrom(...Object.keys(TABLES));
const column = fc.constantFrom('k', 'u', 'v');
const value = fc.constantFrom('NULL', 'NULL', '1', '2', '3', '1.0', "'a'", "'A'");
const clause = fc.constantFrom('', 'OR REPLACE', 'OR REPLACE', 'OR IGNORE', 'OR FAIL');
const row = fc.tuple(value, value, value).map((values) => `(${values})`);
const rows = fc.array(row, { minLength: 1, maxLength: 3 });
const sql = (parts, ...holes) => fc.tuple(...holes).map((values) => String.raw(parts, ...values));
const statement = fc.oneof(
  { weight: 8, arbitrary: sql`INSERT ${clause} INTO ${table} VALUES ${rows}` },
  {
    weight: 2,
    arbitrary: sql`INSERT INTO ${table} VALUES ${rows} ON CONFLICT DO UPDATE SET ${column} = excluded.${column}`,
  },
  { weight: 4, arbitrary: sql`UPDATE ${clause} ${table} SET ${column} = ${value} WHERE ${column} IS ${value}` },
  { weight: 2, arbitrary: sql`UPDATE ${clause} ${table} SET ${column} = ${column} + 1` },
  { weight: 3, arbitrary: sql`DELETE FROM ${table} WHERE ${column} IS NOT ${value}` },
  {
    weight: 3,
    arbitrary: fc.constantFrom(
      ...['SAVEPOINT s', 'SAVEPOINT s', 'RELEASE s', 'ROLLBACK TO s', EARLY, 'DROP TRIGGER temp.early'],
      ...['ON', 'OFF'].flatMap((on) => [`PRAGMA recursive_triggers = ${on}`, `PRAGMA foreign_keys = ${on}`]),
    ),
  },
);

test.each(SEEDS)('random statements with every conflict clause are captured, seed %i', async (seed) => {
  const [a, b] = await cluster.start(SCHEMA);
  a.exec('PRAGMA synchronous = OFF');
  // SQLite itself breaks the foreign key when an update displaces the parent of its own row.
  const sound = statement.filter((text) => !text.startsWith('UPDATE OR REPLACE tree'));
  for (const batch of await fc.sample(fc.array(sound, { minLength: 40, maxLength: 80 }), { seed, numRuns: 40 })) {
    const story = [JSON.stringify(dump(a.db)), ...batch].join(';\n');
    for (const text of batch) {
      try {
        a.exec(text);
      } catch (error) {
        expect(error.message).toMatch(/constraint failed|mismatch|no such (savepoint|trigger)/);
      }
    }
    if (a.db.isTransaction) a.exec('COMMIT');
    const written = dump(a.db);
    await a.sync();
    await b.sync();
    expect(dump(b.db), story).toEqual(written);
  }
});
