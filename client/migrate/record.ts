/** Turns a change of the file's schema into a migration in its outbox. */
import { TidemarkError } from '../../protocol/errors.ts';
import type { Captured } from '../capture/net.ts';
import { withLive } from '../reconcile/diff.ts';
import type { Mirror } from '../reconcile/mirror.ts';
import { startCapture } from '../replica/install.ts';
import type { Session } from '../replica/session.ts';
import { type Enrolled, readEnrolled, type State, updateEnrolled } from '../replica/state.ts';
import { type Definition, define, renamed } from '../schema/definition.ts';
import { generationOf } from '../schema/journal.ts';
import { requireWritable } from '../schema/probe.ts';
import type { Schema } from '../schema/schema.ts';
import type { Settings } from '../schema/settings.ts';
import { isAdditive, shapeOf } from '../schema/shape.ts';
import type { Table } from '../schema/table.ts';
import type { Connection } from '../sqlite/connection.ts';
import { foldCase } from '../sqlite/value.ts';
import { withSettings } from './migration.ts';
import { findPatch } from './patch.ts';
import { findRenames, renameSettings } from './renames.ts';

export interface Recording {
  /** The engine's connection, which holds the write lock. */
  db: Connection;
  state: State;
  open(change?: () => void): Session;
  /** A connection whose `main` holds the rows as they would be without the change, in the tables of `schema`. */
  earlier: Connection;
  schema: Schema;
  /** True if the changed rows are ordinary writes. */
  ordinary: boolean;
  settings?: Partial<Settings>;
  /** True for a table whose rows are known not to have changed. */
  skips?(table: Table): boolean;
  /** True for a row whose change has been sealed already. */
  excludes?(capture: Captured): boolean;
}

/** Seals what has changed, and puts capture back. The log must be empty. Returns whether the schema or journal changed. */
export function recordChange(recording: Recording): boolean {
  const { db, state, earlier, ordinary } = recording;
  const { definition: from } = readEnrolled(db) as Enrolled;
  const { to, schema, renames, patch } = withLive(earlier, db.path, () => {
    const known = new Set(from.objects.map(({ name }) => foldCase(name)));
    const renames = findRenames(earlier, from.settings).filter(({ table }) => known.has(foldCase(table)));
    const settings = withSettings(renameSettings(from.settings, renames), recording.settings ?? {});
    const { definition, schema } = define(
      db,
      settings,
      from.members.map((name) => name && renamed(renames, name)),
    );
    const to = { ...definition, lineage: [...from.lineage, { layout: from.layout, renames }] };
    if (ordinary && state.schema !== 'confirmed') refuseLosses(from, to);
    const patch = findPatch(earlier, recording.schema, schema, {
      renames,
      ordinary,
      atMs: 0,
      skips: recording.skips ?? (() => false),
    });
    return { to, schema, renames, patch };
  });
  requireWritable(db, schema);
  const changed = to.layout !== from.layout || generationOf(to.journal) !== generationOf(from.journal);
  const session = recording.open(() => {
    updateEnrolled(db, { definition: changed ? to : { ...to, lineage: from.lineage } });
    startCapture(db, schema);
  });
  const captures = patch.captures
    .filter((capture) => !recording.excludes?.(capture))
    .map((capture) => ({ ...capture, table: session.schema.byId.get(capture.table.id) as Table, atMs: session.nowMs }));
  const { replaced, seen } = patch;
  const { store } = readEnrolled(db) as Enrolled;
  const waits = hasMigration(session) || (state.schema !== 'current' && !isAdditive(shapeOf(store), shapeOf(to)));
  state.schema = changed || waits ? 'migrated' : 'current';
  const bare = (definition: Definition) => ({ ...definition, lineage: [] });
  if (changed)
    session.seal([
      { tag: 0, captures, migration: { from: bare(from), to: bare(to), renames, ordinary, replaced, seen } },
    ]);
  else if (captures.length > 0) session.seal([{ tag: 0, captures }]);
  return changed;
}

function hasMigration({ pendings }: Session): boolean {
  return pendings.values().some((pending) => pendings.transactionOf(pending).transaction.migration);
}

/** A tool that works outside `migrate` may be half way, with a table dropped that it is about to make again. */
function refuseLosses(from: Definition, to: Definition): void {
  const now = shapeOf(to);
  const gone = [...shapeOf(from)].flatMap(([table, { columns }]) => {
    const kept = now.get(table);
    return kept
      ? [...columns.keys()].filter((column) => !kept.columns.has(column)).map((column) => `${table}.${column}`)
      : table;
  });
  if (gone.length > 0)
    throw new TidemarkError('schema-changed', `Dropped or renamed outside migrate: ${gone.join(', ')}.`);
}

/** For a file that joins with tables or columns that the store lacks. Its other rows are the mirror's by now. */
export function sealMigration(session: Session, mirror: Mirror, from: Definition): Session {
  const { db, state, definition, schema } = session;
  const before = mirror.replica.schema;
  const patch = withLive(mirror.db, db.path, () =>
    findPatch(mirror.db, before, schema, { renames: [], ordinary: true, atMs: session.nowMs, skips: () => false }),
  );
  const captures = patch.captures.flatMap((capture) => {
    const known = before.byName.get(foldCase(capture.table.name));
    if (!known) return capture;
    // The mirror sees the file as it was committed, so only what it holds in the new columns of shared rows counts.
    const current = capture.before && capture.after && session.writer.rows(capture.table).read(capture.after);
    if (!current || !capture.before) return [];
    const isNew = (i: number) =>
      !known.columns.some(({ name }) => foldCase(name) === foldCase(capture.table.columns[i].name));
    const after = capture.before.map((value, i) => (isNew(i) && value !== undefined ? current[i] : value));
    return after.some((value, i) => value !== capture.before?.[i]) ? { ...capture, after } : [];
  });
  const journal = generationOf(definition.journal) < generationOf(from.journal) ? from.journal : definition.journal;
  const migration = { from, to: { ...definition, journal }, renames: [], ordinary: true, replaced: [], seen: {} };
  session.seal([{ tag: 0, captures, migration }]);
  state.schema = 'migrated';
  return session;
}
