/**
 * A tool that runs outside `migrate` and changes only rows, views or plain indexes shows in its journal alone. The store
 * must hear of that, or a joiner would get the tool's rows with a journal that tells it to run the tool again.
 */
import type { Engine } from '../replica/engine.ts';
import { enrolledOf, readState } from '../replica/state.ts';
import { generationOf } from '../schema/journal.ts';
import type { Abortable } from '../stream/index.ts';
import { generationIn, recordChange } from './record.ts';

/** Its changes of rows are in the log already, and go out before it as ordinary writes. */
export async function recordOutsideRuns(engine: Engine, options: Abortable): Promise<void> {
  const { db, replica, environment } = engine;
  const isDue = ({ schema, migrating } = readState(db)) =>
    (schema === 'current' || schema === 'behind') &&
    !migrating &&
    generationIn(db) > generationOf(enrolledOf(db).definition.journal) &&
    replica.schemaChanges.length === 0;
  if (!isDue()) return;
  await engine.afterSealing(({ state, schema, reopen }) => {
    if (!isDue(state)) return;
    const earlier = environment.connect(db.path);
    try {
      recordChange({ db, state, open: reopen, earlier, schema, ordinary: true, skips: () => true });
    } finally {
      earlier.close();
    }
  }, options);
}
