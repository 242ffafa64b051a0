// The tables of D1: who owns which store, and how much it is used. The data path reads none of them.
import { index, integer, primaryKey, sqliteTable, text, uniqueIndex } from 'drizzle-orm/sqlite-core';

const count = (name: string) => integer(name).notNull();
const owner = () =>
  text()
    .notNull()
    .references(() => accounts.id, { onDelete: 'cascade' });

export const accounts = sqliteTable('accounts', {
  id: text().primaryKey(),
  name: text().notNull(),
  createdAtMs: count('created_at_ms'),
  maxStores: count('max_stores'),
  maxStoreBytes: count('max_store_bytes'),
  maxAccountBytes: count('max_account_bytes'),
  /** Sums over its stores, kept here so that a usage report reads one row however many stores there are. */
  stores: count('stores').default(0),
  bytes: count('bytes').default(0),
});

export const apiKeys = sqliteTable(
  'api_keys',
  {
    id: text().primaryKey(),
    hash: text().notNull().unique(),
    account: owner(),
    name: text().notNull(),
    createdAtMs: count('created_at_ms'),
    revokedAtMs: integer('revoked_at_ms'),
  },
  (table) => [index('api_keys_by_account').on(table.account, table.id)],
);

export const tickets = sqliteTable(
  'tickets',
  {
    store: text().primaryKey(),
    hash: text().notNull(),
    account: owner(),
    name: text().notNull(),
    expiresAtMs: count('expires_at_ms'),
    /** The `Caller.key` that made it. Releases up to 0.2.0 did not record it. */
    key: text(),
  },
  (table) => [index('tickets_by_expiry').on(table.expiresAtMs)],
);

export const stores = sqliteTable(
  'stores',
  {
    id: text().primaryKey(),
    account: text()
      .notNull()
      .references(() => accounts.id),
    name: text(),
    genesisHash: text('genesis_hash').notNull(),
    createdAtMs: count('created_at_ms'),
    suspended: integer({ mode: 'boolean' }).notNull().default(false),
    head: count('head').default(1),
    bytes: count('bytes').default(0),
  },
  (table) => [
    uniqueIndex('stores_by_name').on(table.account, table.name),
    index('stores_by_account').on(table.account, table.id),
  ],
);

export const traffic = sqliteTable(
  'traffic',
  {
    store: text()
      .notNull()
      .references(() => stores.id, { onDelete: 'cascade' }),
    hourMs: count('hour_ms'),
    requests: count('requests'),
    segments: count('segments'),
    bytesIn: count('bytes_in'),
    bytesOut: count('bytes_out'),
  },
  (table) => [primaryKey({ columns: [table.store, table.hourMs] })],
);
