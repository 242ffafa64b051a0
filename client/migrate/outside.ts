import { TidemarkError } from '../../protocol/errors.ts';
import { dropLogged, lastLogId } from '../capture/log.ts';
import { absorb } from '../reconcile/absorb.ts';
import { addUnsent, withExpected } from '../reconcile/expected.ts';
import type { Mirror } from '../reconcile/mirror.ts';
import type { Engine } from '../replica/engine.ts';
import { stopCapture, uncaptured } from '../replica/install.ts';
import { enrolledOf, isUnrecorded, readState, type State } from '../replica/state.ts';
import { inOrderOf } from '../schema/column-order.ts';
import type { Definition } from '../schema/definition.ts';
import { listObjects } from '../schema/objects.ts';
import { columnIndex } from '../schema/read-table.ts';
import { readSchema, type Schema } from '../schema/schema.ts';
import { shapeOf, tableParts } from '../schema/shape.ts';
import type { Connection } from '../sqlite/connection.ts';
import { quote } from '../sqlite/sql.ts';
import { foldCase } from '../sqlite/value.ts';
import type { CallOptions } from '../sync/link.ts';
import { sealBystanders } from './bystanders.ts';
import { modelOf } from './model.ts';
import { isInterruptedRun, type Recording, recordChange } from './record.ts';

/** True if the schema was changed without `migrate`, or by one that did not end, and that is not in the outbox yet. */
export function hasUnrecordedChange({ replica }: Engine, state: State): boolean {
  return replica.schemaChanges.length > 0 || isUnrecorded(state);
}

/** Records such a change, or failing that makes a new replica of the file. */
export async function pickUpChanges(engine: Engine, options: CallOptions): Promise<void> {
  if (!(await recordOutside(engine, options))) await absorb(engine, { ...options, doubtful: true });
}

/** For a file that joins again, which can neither confirm a drop first nor wait for a reseed. False if a change stays unrecorded. */
export async function recordOnRejoin(engine: Engine, options: CallOptions): Promise<boolean> {
  if (!hasUnrecordedChange(engine, readState(engine.db))) return true;
  return recordOutside(engine, options).catch((error) => {
    if (error?.kind !== 'schema-changed' && error?.kind !== 'relay-rolled-back') throw error;
    return false;
  });
}

/**
 * Capture may have missed writes. All that differs from what the file should hold goes out as one transaction, which
 * covers what the log had too. False if that takes a part of the stream that the relay no longer has.
 */
async function recordOutside(engine: Engine, options: CallOptions): Promise<boolean> {
  const { db } = engine;
  try {
    await withExpected(engine, { ...options, from: readState(db).seq }, (mirror, state, open) => {
      if (!hasUnrecordedChange(engine, state)) return;
      addUnsent(engine, mirror);
      const { definition } = enrolledOf(db);
      const schema = inOrderOf(narrowed(mirror, definition), mirror.store);
      const recording = { db, state, open, earlier: mirror.db, schema };
      if (isInterruptedRun(db, state)) {
        // What the tool did must not count twice, and only the log can tell it from the writes that came after it.
        const bystanders = sealBystanders(engine, schema, state).effects;
        recordChange({ ...recording, ordinary: false, bystanders, doubts: () => true });
        return;
      }
      const logged = modelOf(engine.environment.connect, definition);
      // A file that is behind has columns that the store lacks, so its writes have a place only inside the migration.
      if (state.schema !== 'behind' && holdsAll(schema, logged) && isLogWhole(db, logged)) {
        // Only as they were logged can these writes be told from the same ones in a copy of the file.
        const bystanders = sealBystanders(engine, logged, state).effects;
        recordChange({ ...recording, schema: logged, ordinary: true, bystanders });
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
    return true;
  } catch (error) {
    if (!(error instanceof TidemarkError && error.kind === 'below-horizon')) throw error;
    return engine.transact((state, open) => recordFromLog(engine, state, open), options);
  }
}

/**
 * Records a change that only added to the schema, with no relay: the log has the writes to what was there, and the
 * file has the rest. False for any other change.
 */
export function recordFromLog(
  engine: Engine,
  state: State,
  open: Recording['open'],
  settings?: Recording['settings'],
): boolean {
  if (!hasUnrecordedChange(engine, state)) return true;
  const { db, environment } = engine;
  const { definition } = enrolledOf(db);
  const schema = modelOf(environment.connect, definition);
  const isCutShort = state.migrating || state.schema === 'interrupted';
  // A rebuild can copy the capture triggers too, and change values on the way. It shows in the table's statement.
  const now = new Map(listObjects(db).map(({ name, sql }) => [name, sql]));
  const onlyGrew = schema.tables.every(({ name, sql }) => hasOnlyGrown(now.get(name), sql));
  if (isCutShort || !onlyGrew || !isLogWhole(db, schema)) return false;
  const earlier = environment.connect(db.path);
  try {
    sealBystanders(engine, schema, state);
    recordChange({ db, state, open, earlier, schema, settings, ordinary: true });
    return true;
  } finally {
    earlier.close();
  }
}

/** True if a table's statement is the `old` one as ADD COLUMN leaves it: the same text, with more columns after its own. */
function hasOnlyGrown(sql: string | undefined, old: string): boolean {
  const end = tableParts(old).columns.at(-1)?.at(-1)?.end;
  const rest = old.slice(end).trimStart();
  return !!sql?.startsWith(old.slice(0, end)) && sql.endsWith(rest) && (sql === old || /^\s*,/.test(sql.slice(end)));
}

function holdsAll({ byName }: Schema, { tables }: Schema): boolean {
  return tables.every(({ name, columns }) => {
    const held = byName.get(foldCase(name));
    return held && columns.every((column) => columnIndex(held, column.name) >= 0);
  });
}

/** True if the log has every write to the old columns, made under the old constraints. */
function isLogWhole(db: Connection, schema: Schema): boolean {
  const objects = listObjects(db);
  const [names, statements] = [new Set(objects.map(({ name }) => name)), new Set(objects.map(({ sql }) => sql))];
  const { definition } = enrolledOf(db);
  return (
    uncaptured(db, schema).length === 0 &&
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
