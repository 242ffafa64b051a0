// The tables of one store's object.
import { sql } from 'drizzle-orm';
import { blob, integer, sqliteTable, text, uniqueIndex } from 'drizzle-orm/sqlite-core';

const bytes = (name: string) => blob(name, { mode: 'buffer' }).notNull();
const flag = (name: string) => integer(name, { mode: 'boolean' }).notNull().default(false);

/** One row. */
export const settings = sqliteTable('settings', {
  store: text().primaryKey(),
  suspended: flag('suspended'),
  maxBytes: integer('max_bytes').notNull(),
  droppedBytes: integer('dropped_bytes').notNull().default(0),
  /** The horizon that compaction has finished with. */
  compactedSeq: integer('compacted_seq').notNull().default(0),
});

/**
 * The stream. A segment costs this row and its index entry and nothing else: the head, the store's size and each
 * replica's last segment are read from here instead of being kept up elsewhere.
 */
export const entries = sqliteTable(
  'entries',
  {
    seq: integer().primaryKey(),
    runningHash: bytes('running_hash'),
    /** Of all entries up to this one, dropped ones included. */
    totalBytes: integer('total_bytes').notNull(),
    replica: text(),
    replicaSeq: integer('replica_seq'),
    bytes: bytes('bytes'),
  },
  (table) => [uniqueIndex('entries_by_replica').on(table.replica, table.replicaSeq).where(sql`replica IS NOT NULL`)],
);

/** Which entries are membership entries. `gone_seq` is set where a later joiner can do without the entry. */
export const members = sqliteTable('members', { seq: integer().primaryKey(), goneSeq: integer('gone_seq') });

/** The ephemeral devices whose membership entries are marked as gone. */
export const goneDevices = sqliteTable('gone_devices', { id: text().primaryKey() });

export const replicas = sqliteTable('replicas', {
  id: text().primaryKey(),
  device: text().notNull(),
  cursorSeq: integer('cursor_seq').notNull(),
  lastContactMs: integer('last_contact_ms').notNull(),
});

/** Kept for ephemeral devices only, to tell when they are idle. */
export const contacts = sqliteTable('contacts', { device: text().primaryKey(), atMs: integer('at_ms').notNull() });

export const blocked = sqliteTable('blocked', { device: text().primaryKey() });

export const chunks = sqliteTable('chunks', {
  hash: text().primaryKey(),
  length: integer().notNull(),
  atMs: integer('at_ms').notNull(),
  /** The highest `seq` of a segment or checkpoint that names it. */
  namedSeq: integer('named_seq'),
});

export const checkpoints = sqliteTable('checkpoints', {
  seq: integer().primaryKey(),
  atMs: integer('at_ms').notNull(),
  manifest: bytes('manifest'),
});
