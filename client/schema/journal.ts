/**
 * A migration tool's journal says which migrations this file has run. Merging it would make a replica skip a migration
 * that it lacks, so it never syncs. A joiner gets the journal that goes with the schema that it gets.
 */
import type { Connection } from '../sqlite/connection.ts';
import { quote } from '../sqlite/sql.ts';
import { foldCase } from '../sqlite/value.ts';
import type { SchemaObject } from './objects.ts';
import type { Settings } from './settings.ts';

export const KNOWN_JOURNALS = [
  '__drizzle_migrations',
  '_migrations',
  '_prisma_migrations',
  '_sqlx_migrations',
  'alembic_version',
  'ar_internal_metadata',
  'd1_migrations',
  'django_migrations',
  'flyway_schema_history',
  'goose_db_version',
  'knex_migrations',
  'knex_migrations_lock',
  'kysely_migration',
  'kysely_migration_lock',
  'migrations',
  'mikro_orm_migrations',
  'schema_migrations',
  'SequelizeMeta',
];

export interface Journal {
  /** By table, its rows. Each value is a storage class, a colon, and the value as text; a blob's is hex. */
  rows: Record<string, string[][]>;
  userVersion: number;
  applicationId: number;
}

export function isJournal(settings: Settings, table: string): boolean {
  return settings.journals.some((name) => foldCase(name) === foldCase(table));
}

/** Rises with each migration that a tool records, which tells the newer of two schemas. */
export function generationOf({ rows, userVersion }: Journal): number {
  return Object.entries(rows).reduce(
    (sum, [name, { length }]) => sum + (name.endsWith('_lock') ? 0 : length),
    userVersion,
  );
}

function storedColumns(db: Connection, table: string): string[] {
  return db
    .all<{ name: string }>("SELECT name FROM pragma_table_info(?, 'main')", [table])
    .map(({ name }) => quote(name));
}

export function readJournal(db: Connection, objects: SchemaObject[], settings: Settings): Journal {
  const tables = objects.filter(({ type, name }) => type === 'table' && isJournal(settings, name));
  const rows = tables.map(({ name }) => {
    const cells = storedColumns(db, name).map(
      (column, i) =>
        `typeof(${column}) || ':' || iif(typeof(${column}) = 'blob', hex(${column}), coalesce(${column}, '')) AS c${i}`,
    );
    return [name, db.all<object>(`SELECT ${cells} FROM main.${quote(name)}`).map(Object.values)];
  });
  return {
    rows: Object.fromEntries(rows),
    userVersion: db.pragma('user_version'),
    applicationId: db.pragma('application_id'),
  };
}

const PARSERS: Record<string, (text: string) => unknown> = {
  integer: BigInt,
  real: Number,
  text: String,
  blob: (hex) => Buffer.from(hex, 'hex'),
};

/** Fills the journal tables that are empty. */
export function writeJournal(db: Connection, { rows, userVersion, applicationId }: Journal): void {
  for (const [name, all] of Object.entries(rows)) {
    if (db.get(`SELECT 1 FROM main.${quote(name)} LIMIT 1`)) continue;
    for (const row of all) {
      const values = row.map(
        (cell) => PARSERS[cell.slice(0, cell.indexOf(':'))]?.(cell.slice(cell.indexOf(':') + 1)) ?? null,
      );
      db.run(`INSERT INTO main.${quote(name)} VALUES (${row.map(() => '?')})`, values);
    }
  }
  if (userVersion) db.exec(`PRAGMA main.user_version = ${Number(userVersion)}`);
  if (applicationId) db.exec(`PRAGMA main.application_id = ${Number(applicationId)}`);
}
