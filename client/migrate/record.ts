/** Turns a change of the file's schema into a migration in its outbox. */
import { TidemarkError } from '../../protocol/errors.ts';
import { removeStandIns } from '../apply/trigger-control.ts';
import { withLive } from '../reconcile/diff.ts';
import { startCapture } from '../replica/install.ts';
import type { Session } from '../replica/session.ts';
import { enrolledOf, isUnrecorded, type State, updateEnrolled } from '../replica/state.ts';
import { type Definition, define, inUse, renamed } from '../schema/definition.ts';
import { generationOf, readJournal } from '../schema/journal.ts';
import { listObjects } from '../schema/objects.ts';
import { requireWritable } from '../schema/probe.ts';
import type { Schema } from '../schema/schema.ts';
import { beyond, isEmpty, type Settings, withSettings } from '../schema/settings.ts';
import { isAdditive, shapeOf } from '../schema/shape.ts';
import { isPart } from '../seal/transaction.ts';
import type { Connection } from '../sqlite/connection.ts';
import { announce, heardOf } from './inherit.ts';
import { endsOf } from './migration.ts';
import { partsOf } from './parts.ts';
import { findPatch, type PatchOptions } from './patch.ts';
import { findRenames, renameSettings } from './renames.ts';
import type { Alteration } from './statements.ts';

export interface Recording extends Pick<PatchOptions, 'ordinary' | 'skips' | 'bystanders' | 'doubts' | 'misses'> {
  /** The engine's connection, which holds the write lock. */
  db: Connection;
  state: State;
  open(change?: () => void): Session;
  /** A connection whose `main` holds the rows as they would be without the change, in the tables of `schema`. */
  earlier: Connection;
  schema: Schema;
  settings?: Partial<Settings>;
  /** What the tool was seen to do. */
  alterations?: Alteration[];
}

/** Seals what has changed, and puts capture back. The log must be empty. Returns whether the schema or journal changed. */
export function recordChange(recording: Recording): boolean {
  return withLive(recording.earlier, recording.db.path, () => record(recording));
}

function record(recording: Recording): boolean {
  const { db, state, earlier, ordinary } = recording;
  const { definition: from, store } = enrolledOf(db);
  const { renames, local } = findRenames(earlier, from, recording.alterations ?? []);
  const known = renameSettings(withSettings(from.settings, heardOf(from, store)), renames);
  const settings = withSettings(withSettings(known, { local }), recording.settings ?? {});
  const { definition, schema } = define(
    db,
    settings,
    from.members.map((name) => name && renamed(renames, name)),
  );
  const to = { ...definition, lineage: [...from.lineage, { layout: from.layout, renames }] };
  if (ordinary && !isUnrecorded(state)) refuseLosses(from, to);
  // The stand-ins for guards still name the columns as they were.
  removeStandIns(db);
  requireWritable(db, schema);
  const changed = to.layout !== from.layout || generationOf(to.journal) !== generationOf(from.journal);
  const brings = inUse(beyond(settings, renameSettings(store.settings, renames)), to);
  // A new local table or column is no change of layout, but the other replicas must hear of it.
  const announces = !changed && !isEmpty(beyond(brings, known));
  const session = recording.open(() => {
    updateEnrolled(db, { definition: changed ? to : { ...to, lineage: from.lineage } });
    startCapture(db, schema);
  });
  const waits = hasMigration(session) || (state.schema !== 'current' && !isAdditive(shapeOf(store), shapeOf(to)));
  state.schema = changed || announces || waits ? 'migrated' : 'current';

  const options = { ...recording, renames, atMs: session.nowMs, widely: true };
  const { tables, reshapesKeyless, missesNew, seen, unwatched, ...mapping } = findPatch(
    earlier,
    recording.schema,
    session.schema,
    options,
  );
  const common = { ...endsOf(from, to), renames, ordinary, ...mapping };
  const bringing = isEmpty(brings) ? {} : { brings };
  for (const part of partsOf(tables, session.pendings, state.localSeq)) {
    const isBlank = part.captures.length === 0 && !isPart(part);
    // A release that reads only the first format can follow a migration that has no backfill.
    const isPlain =
      !isPart(part) && !reshapesKeyless && mapping.replaced.length === 0 && (ordinary || (isBlank && !missesNew));
    const newer = isPlain && !bringing.brings ? {} : { unwatched, format: 3 as const, ...bringing };
    if (changed) session.seal([{ tag: 0, ...part, migration: { ...common, seen: part.more ? {} : seen, ...newer } }]);
    else if (!isBlank) session.seal([{ tag: 0, ...part }]);
  }
  if (announces) announce(session, from, to, brings);
  return changed;
}

/** How far the file's journal has got. */
export function generationIn(db: Connection): number {
  return generationOf(readJournal(db, listObjects(db), enrolledOf(db).definition.settings));
}

/** True if the tool's journal has moved since a change was last recorded. */
export function hasUnrecordedRuns(db: Connection): boolean {
  return generationIn(db) !== generationOf(enrolledOf(db).definition.journal);
}

/** True if an unrecorded change is the work of a tool that `migrate` ran. Without a journal, nothing rules that out. */
export function isInterruptedRun(db: Connection, state: State): boolean {
  return state.schema === 'interrupted' && (hasUnrecordedRuns(db) || generationIn(db) === 0);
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
