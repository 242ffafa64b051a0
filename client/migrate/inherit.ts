/**
 * Settings are the store's, but each replica names them anew when it migrates, and one may leave some out. So a store keeps
 * the settings that a migration has brought, and every later migration and every file takes them on.
 */
import { startCapture } from '../replica/install.ts';
import type { Session } from '../replica/session.ts';
import { updateEnrolled } from '../replica/state.ts';
import { type Definition, define, underSettings } from '../schema/definition.ts';
import { generationOf } from '../schema/journal.ts';
import { beyond, type Settings, withSettings } from '../schema/settings.ts';
import { isAdditive, shapeOf } from '../schema/shape.ts';

/** The settings that a file has heard of from the store, for tables and columns that it has yet to add. */
export function heardOf(own: Definition, store: Definition): Partial<Settings> {
  const isBehind = generationOf(own.journal) <= generationOf(store.journal) && isAdditive(shapeOf(store), shapeOf(own));
  return isBehind ? beyond(store.settings, own.settings) : {};
}

/** True if all that keeps a file from following the store is that it lacks some of the store's settings. */
export function lacksSettings(own: Definition, store: Definition): boolean {
  const settled = underSettings(own, store.settings);
  return settled.layout !== own.layout && isAdditive(shapeOf(store), shapeOf(settled));
}

/** The file keeps its values in what becomes local. It has yet to take the stream's state. The log must be empty. */
export function takeSettings(session: Session, store: Definition): void {
  const { db, state, definition } = session;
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
  state.schema = 'migrated';
}
