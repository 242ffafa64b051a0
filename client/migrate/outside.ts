import { TidemarkError } from '../../protocol/errors.ts';
import { dropLogged, lastLogId } from '../capture/log.ts';
import { captureTriggers } from '../capture/triggers.ts';
import { absorb } from '../reconcile/absorb.ts';
import { addUnsent, withExpected } from '../reconcile/expected.ts';
import type { Mirror } from '../reconcile/mirror.ts';
import type { Engine } from '../replica/engine.ts';
import { stopCapture } from '../replica/install.ts';
import { type Enrolled, isUnrecorded, readEnrolled, readState } from '../replica/state.ts';
import type { Definition } from '../schema/definition.ts';
import { listObjects } from '../schema/objects.ts';
import { readSchema, type Schema } from '../schema/schema.ts';
import { isAdditive, shapeOf } from '../schema/shape.ts';
import type { Connection } from '../sqlite/connection.ts';
import { quote } from '../sqlite/sql.ts';
import { foldCase } from '../sqlite/value.ts';
import type { CallOptions } from '../sync/link.ts';
import { sealBystanders } from './bystanders.ts';
import { hasUnrecordedRuns, recordChange } from './record.ts';

/**
 * The schema was changed without `migrate`, or by one that did not end, so capture may have missed writes. All that differs from what the file should
 * hold goes out as one transaction, which covers what the log had too.
 */
export async function pickUpChanges(engine: Engine, options: CallOptions): Promise<void> {
  const { db } = engine;
  try {
    await withExpected(engine, { ...options, from: readState(db).seq }, (mirror, state, open) => {
      if (engine.replica.schemaChanges.length === 0 && !isUnrecorded(state)) return;
      addUnsent(engine, mirror);
      const schema = narrowed(mirror, (readEnrolled(db) as Enrolled).definition);
      const recording = { db, state, open, earlier: mirror.db, schema };
      if (state.schema === 'interrupted' && hasUnrecordedRuns(db)) {
        // What the tool did must not count twice, and only the log can tell it from the writes that came after it.
        const bystanders = sealBystanders(engine, schema, state).effects;
        recordChange({ ...recording, ordinary: false, bystanders, doubts: () => true });
        return;
      }
      if (isLogWhole(db, schema)) {
        // Only as they were logged can these writes be told from the same ones in a copy of the file.
        recordChange({ ...recording, ordinary: true, bystanders: sealBystanders(engine, schema, state).effects });
        return;
      }
      dropLogged(db, lastLogId(db));
      // The parts of a large transaction that are sealed get their last.
      const part = state.part;
      state.part = 0;
      const ending = (change?: () => void) => {
        const session = open(change);
        if (part > 0) session.seal([{ tag: 0, captures: [], part, more: false }]);
        return session;
      };
      recordChange({ ...recording, open: ending, ordinary: true });
    });
  } catch (error) {
    if (!(error instanceof TidemarkError && error.kind === 'below-horizon')) throw error;
    await absorb(engine, { ...options, doubtful: true });
  }
}

/** True if the log has every write to the old columns, made under the old constraints, and the store has those columns. */
function isLogWhole(db: Connection, { tables }: Schema): boolean {
  const objects = listObjects(db);
  const [names, statements] = [new Set(objects.map(({ name }) => name)), new Set(objects.map(({ sql }) => sql))];
  const { definition, store } = readEnrolled(db) as Enrolled;
  return (
    isAdditive(shapeOf(store), shapeOf(definition)) &&
    tables.every((table) => [...captureTriggers(table).keys()].every((name) => names.has(name))) &&
    definition.objects.every(({ type, name, sql }) => (type === 'table' ? names.has(name) : statements.has(sql)))
  );
}

/** Takes out of the mirror what the file had not migrated to, and so never held. */
function narrowed({ db, replica }: Mirror, definition: Definition): Schema {
  const shape = shapeOf(definition);
  const { tables } = replica.schema;
  stopCapture(db);
  for (const { name, columns } of tables) {
    const known = shape.get(foldCase(name))?.columns;
    if (!known) db.exec(`DROP TABLE main.${quote(name)}`);
    for (const column of known ? columns.filter((one) => !known.has(foldCase(one.name))) : []) {
      db.exec(`ALTER TABLE main.${quote(name)} DROP COLUMN ${quote(column.name)}`);
    }
  }
  return readSchema(db, definition.settings, definition.members);
}
