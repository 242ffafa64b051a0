// The random schemas, with a bank always, and the migrations that an application takes them through.
import { schemas } from '../schema.ts';
import { afterMove, TABLE_MIGRATIONS } from './tables.ts';

const MAX_FIRST_DEVICES = 3;
const MAX_MIGRATIONS = 5;

/** Each gives its SQL. `outside` says that the design lets a tool run it without `migrate`. */
const MIGRATIONS = {
  additive: {
    outside: true,
    sql: ({ changed }) => `ALTER TABLE ${changed} ADD extra TEXT; CREATE TABLE added(k TEXT PRIMARY KEY, extra TEXT)`,
  },
  rename: {
    sql: ({ all, renamed }) =>
      all
        .filter(({ columns }) => columns.includes(renamed))
        .map(({ name }) => `ALTER TABLE ${name} RENAME ${renamed} TO renamed`)
        .join('; '),
  },
  drop: { sql: ({ changed }) => `ALTER TABLE ${changed} DROP spare` },
  unique: {
    outside: true,
    sql: ({ changed }) =>
      `UPDATE ${changed} SET code = NULL WHERE code IN (SELECT code FROM ${changed} GROUP BY code HAVING count(*) > 1);
      CREATE UNIQUE INDEX by_code ON ${changed}(code)`,
  },
  backfill: {
    sql: ({ changed }) => `ALTER TABLE ${changed} ADD size INT; UPDATE ${changed} SET size = a + 1;
      UPDATE bonus SET n = n + 1`,
  },
  ...TABLE_MIGRATIONS,
};

export const lastingSchemas = schemas
  .filter(({ bank }) => bank)
  .map((schema) => ({ ...schema, drivers: schema.drivers.slice(0, MAX_FIRST_DEVICES) }));

/** Adds what the migrations and the large transactions work on, and puts the migrations in an order. */
export function withMigrations({ keepsJournal, ...first }, dice) {
  const schema = structuredClone(first);
  const table = dice.pick(schema.tables);
  table.sql[0] = table.sql[0].replace('u TEXT', 'u TEXT, spare TEXT, code TEXT');
  table.sql.push('CREATE TABLE bulk(k TEXT PRIMARY KEY, v BLOB)', 'CREATE TABLE bonus(k TEXT PRIMARY KEY, n INT)');
  table.sql.push("INSERT INTO bonus VALUES ('all', 0)");
  schema.settings.counters.push('bonus.n');
  schema.changed = table.name;
  // A full-text index does not follow the rename of its column.
  schema.renamed = schema.tables.some(({ search }) => search) ? 'tag' : 'note';
  schema.moved = dice.pick(schema.tables).name;
  const left = Object.entries(MIGRATIONS);
  schema.migrations = [];
  while (schema.migrations.length < MAX_MIGRATIONS) {
    const [[kind, { sql, outside }]] = left.splice(dice.below(left.length), 1);
    const isOutside = outside && dice.oneIn(2);
    const journal = keepsJournal && !isOutside ? `; PRAGMA user_version = ${schema.migrations.length + 1}` : '';
    const external = (schema.migrations.length + schema.drivers.length) % 2 === 0;
    const text = sql({ ...schema, keepsJournal }) + journal;
    const hasMoved = schema.migrations.some((earlier) => earlier.kind === 'renameTable');
    schema.migrations.push({ kind, sql: hasMoved ? afterMove(schema, text) : text, outside: isOutside, external });
  }
  const needed = new Set(schema.migrations.flatMap(({ kind }) => MIGRATIONS[kind].table ?? []));
  return { ...schema, all: [...schema.all, ...needed] };
}
