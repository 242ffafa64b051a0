/**
 * Settings are the store's, but each replica names them anew when it migrates, and one may leave some out. So a store keeps
 * the settings that a migration has brought, and every later migration and every file takes them on.
 */
import { startCapture } from '../replica/install.ts';
import type { Session } from '../replica/session.ts';
import { updateEnrolled } from '../replica/state.ts';
import { type Definition, define, inUse, underSettings } from '../schema/definition.ts';
import { generationOf } from '../schema/journal.ts';
import { beyond, type Settings, withSettings } from '../schema/settings.ts';
import { isAdditive, shapeOf } from '../schema/shape.ts';
import { endsOf, NO_ROWS } from './migration.ts';
import { neverRenamed } from './renames.ts';

/** The settings that a file has heard of from the store, for tables and columns that it has yet to add. */
export function heardOf(own: Definition, store: Definition): Partial<Settings> {
  const isBehind = generationOf(own.journal) <= generationOf(store.journal) && isAdditive(shapeOf(store), shapeOf(own));
  return isBehind ? beyond(store.settings, own.settings) : {};
}

/** True if all that keeps a file from following the store is that one lacks some of the other's settings. */
export function differsInSettings(own: Definition, store: Definition): boolean {
  const fits = (ours: Definition, theirs: Definition) => isAdditive(shapeOf(theirs), shapeOf(ours));
  return !fits(own, store) && fits(underSettings(own, store.settings), underSettings(store, lostBy(store, own)));
}

/**
 * Gives the file the store's settings, or else sends the store the file's, which a store from before `keepsSettings` can
 * have lost. Either way the file has yet to take the stream's state. The log must be empty.
 */
export function shareSettings(session: Session, store: Definition): void {
  const { definition, state } = session;
  if (underSettings(definition, store.settings).layout !== definition.layout) takeSettings(session, store);
  else announce(session, definition, definition, lostBy(store, definition));
  state.schema = 'migrated';
}

/** Seals a migration that does nothing but bring settings. */
export function announce(session: Session, from: Definition, to: Definition, brings: Settings): void {
  const ends = endsOf(from, to);
  session.seal([
    { tag: 0, captures: [], migration: { ...ends, ...NO_ROWS, renames: [], ordinary: false, format: 3, brings } },
  ]);
}

function lostBy(store: Definition, own: Definition): Settings {
  return neverRenamed(inUse(beyond(own.settings, store.settings), own), store);
}

/** The file keeps its values in what becomes local. */
function takeSettings(session: Session, store: Definition): void {
  const { db, definition } = session;
  const settled = underSettings(definition, store.settings);
  const lineage = [...definition.lineage, { layout: definition.layout, renames: [] }];
  const { schema } = define(db, settled.settings, settled.members);
  session.reopen(() => {
    // Its unsent writes are read before it has the store's definition, and their local values must stay behind.
    const heard = {
      settings: withSettings(session.store.settings, store.settings),
      keepsSettings: store.keepsSettings,
    };
    updateEnrolled(db, { definition: { ...settled, lineage }, store: { ...session.store, ...heard } });
    startCapture(db, schema);
  });
}
