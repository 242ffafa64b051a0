/** Fits the schema of a file that joins with data to the store's. */
import { TidemarkError } from '../../protocol/errors.ts';
import { createMissing } from '../checkpoint/restore.ts';
import { findUnrun, refuseUnrun } from '../migrate/rewrites.ts';
import type { Engine } from '../replica/engine.ts';
import { enrolledOf, readEnrolled } from '../replica/state.ts';
import { type Definition, define, withLayout } from '../schema/definition.ts';
import { generationOf, writeJournal } from '../schema/journal.ts';
import { requireWritable } from '../schema/probe.ts';
import { differences, extendsTable, isAdditive, shapeOf, tableParts } from '../schema/shape.ts';
import type { Connection } from '../sqlite/connection.ts';
import { quote } from '../sqlite/sql.ts';
import { foldCase } from '../sqlite/value.ts';
import type { CallOptions } from '../sync/link.ts';
import { withMirror } from './mirror.ts';

export interface Aligned {
  /** What both the file and the store extend. */
  common: Definition;
  /** The columns that the file has just got, as `table.column` in folded case. Their values were never its own. */
  added: Set<string>;
}

/** Throws what {@link alignSchema} would about the file's schema, and changes nothing. */
export function vetSchema(engine: Engine, options: CallOptions): Promise<void> {
  const { db, member, environment } = engine;
  return withMirror(engine, { ...options, member, from: 'newest' }, async (mirror) => {
    await mirror.follow();
    await environment.whenFree(() => {
      db.run('BEGIN IMMEDIATE');
      try {
        alignSchema(db, enrolledOf(mirror.db).store);
      } finally {
        if (db.inTransaction) db.run('ROLLBACK');
      }
    }, options.signal);
  });
}

/**
 * Adds the store's tables that the file lacks. It throws unless both then extend what they have in common, and
 * the store's rows are fit for the file's tool.
 */
export function alignSchema(db: Connection, store: Definition): Aligned {
  const generation = generationOf(define(db, store.settings).definition.journal);
  // A file that is behind by its own journal gets the rest from its own migrations.
  if (generation === 0 || generation >= generationOf(store.journal)) createMissing(db, store.objects);
  const added = addRivalColumns(db, store);
  const { definition, schema } = define(db, store.settings, store.members);
  requireWritable(db, schema);
  const [ours, theirs] = [shapeOf(definition), shapeOf(store)];
  const isOursSmaller = (table: string) => {
    const [mine, other] = [ours, theirs].map((shape) => shape.get(foldCase(table)));
    return mine && other && extendsTable(other, mine);
  };
  const objects = [
    ...definition.objects.filter(({ table }) => isOursSmaller(table) === true),
    ...store.objects.filter(({ table }) => isOursSmaller(table) === false),
  ];
  const common = withLayout({ ...store, objects, lineage: [] });
  if (!isAdditive(ours, shapeOf(common)) || !isAdditive(theirs, shapeOf(common))) {
    throw new TidemarkError(
      'schema-changed',
      `The schema of ${db.path} is not the store's: ${differences(ours, theirs).join('; ')}.`,
      {
        hint: readEnrolled(db)?.finished
          ? 'Make the same change on a replica that is in step, sync that one, and try again here. Or undo the change.'
          : 'Bring the file to the same schema, or join into a new file. The invite is still good.',
      },
    );
  }
  if (generation === 0 && isAdditive(ours, theirs)) writeJournal(db, store.journal);
  const refusal = refuseUnrun(findUnrun(db, definition, store));
  if (refusal) throw refusal;
  return { common, added };
}

/** Where each side has columns that the other lacks, neither extends the other until the file has the store's. */
function addRivalColumns(db: Connection, store: Definition): Set<string> {
  const added = new Set<string>();
  const [ours, theirs] = [shapeOf(define(db, store.settings, store.members).definition), shapeOf(store)];
  for (const { type, name, sql } of store.objects) {
    const [mine, other] = [ours, theirs].map((shape) => shape.get(foldCase(name)));
    if (type !== 'table' || !mine || !other) continue;
    const shared = { ...mine, columns: new Map([...mine.columns].filter(([column]) => other.columns.has(column))) };
    if (shared.columns.size === mine.columns.size || !extendsTable(other, shared)) continue;
    for (const tokens of tableParts(sql).columns) {
      const [first, last] = [tokens[0], tokens[tokens.length - 1]];
      if (mine.columns.has(first.name) || !other.columns.has(first.name)) continue;
      db.run(`ALTER TABLE main.${quote(name)} ADD COLUMN ${sql.slice(first.start, last.end)}`);
      added.add(`${foldCase(name)}.${first.name}`);
    }
  }
  return added;
}
