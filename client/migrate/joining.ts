import { withLive } from '../reconcile/diff.ts';
import type { Mirror } from '../reconcile/mirror.ts';
import type { Session } from '../replica/session.ts';
import type { Definition } from '../schema/definition.ts';
import { generationOf } from '../schema/journal.ts';
import { foldCase } from '../sqlite/value.ts';
import { findPatch } from './patch.ts';

/** For a file that joins with tables or columns that the store lacks. Its other rows are the mirror's by now. */
export function sealMigration(session: Session, mirror: Mirror, from: Definition): Session {
  const { db, state, definition, schema } = session;
  const before = mirror.replica.schema;
  const found = withLive(mirror.db, db.path, () =>
    findPatch(mirror.db, before, schema, { renames: [], ordinary: true, atMs: session.nowMs }).tables.flatMap(
      ({ captures }) => [...captures()],
    ),
  );
  const captures = found.flatMap((capture) => {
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
  const migration = {
    from,
    to: { ...definition, journal },
    renames: [],
    ordinary: true,
    replaced: [],
    seen: {},
    doubted: {},
  };
  session.seal([{ tag: 0, captures, migration }]);
  state.schema = 'migrated';
  return session;
}
