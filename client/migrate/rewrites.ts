/**
 * A tool expects the rows that it would find in a plain file. On rows that hold another replica's run of the same migration,
 * it breaks a key or a CHECK, or converts a value twice. Taking those effects out again is no cure: the application has built
 * on them meanwhile, and newer replicas have written more values in the new form. So a file takes no migration's changes to
 * tables and columns that it has, until its own tool has run that migration.
 */
import type { TidemarkError } from '../../protocol/errors.ts';
import { enrolledOf, notMigrated } from '../replica/state.ts';
import type { Definition, Rewrite } from '../schema/definition.ts';
import { generationOf, type Journal, readJournal } from '../schema/journal.ts';
import { listObjects } from '../schema/objects.ts';
import { shapeOf } from '../schema/shape.ts';
import type { Change } from '../seal/transaction.ts';
import type { Connection } from '../sqlite/connection.ts';
import { foldCase } from '../sqlite/value.ts';
import type { Migration } from './migration.ts';

export const pathOf = (table: string, column?: string) => foldCase(column === undefined ? table : `${table}.${column}`);

/** The synced tables, and their columns. */
function pathsIn(definition: Definition): Set<string> {
  return new Set(
    [...shapeOf(definition)].flatMap(([table, { columns }]) => [
      table,
      ...columns.keys().map((column) => pathOf(table, column)),
    ]),
  );
}

/** Where a run has written, if anywhere. `store` is the store's definition after it. */
export function rewriteOf(
  migration: Migration,
  changes: Iterable<Change>,
  store: Definition,
  seq: number,
): Rewrite | undefined {
  if (migration.ordinary) return undefined;
  const [inserts, updates, deletes] = [new Set<string>(), new Set<string>(), new Set<string>()];
  for (const { table, before, after } of changes) {
    if (!before || !after) (after ? inserts : deletes).add(pathOf(table.name));
    else
      for (const [i, { name }] of table.columns.entries())
        if (after[i] !== undefined) updates.add(pathOf(table.name, name));
  }
  if (inserts.size + updates.size + deletes.size === 0) return undefined;
  // A void run that has gone another way must not stop the files that are in step with the store.
  const to = Math.min(generationOf(migration.to.journal), generationOf(store.journal));
  const from = Math.min(generationOf(migration.from.journal), to);
  const adds = [...pathsIn(migration.to).difference(pathsIn(migration.from))];
  return { seq, from, to, adds, inserts: [...inserts], updates: [...updates], deletes: [...deletes] };
}

function isSameRange(a: Rewrite, b: Rewrite): boolean {
  return a.from === b.from && a.to === b.to && `${a.adds}` === `${b.adds}`;
}

/** True if the store has had a run of the same migrations. */
export function isRepeat({ rewrites = [] }: Definition, rewrite: Rewrite): boolean {
  return rewrites.some((other) => isSameRange(other, rewrite));
}

/** `store` with the rewrites of `earlier`, and one more. All runs of the same migrations share an entry. */
export function withRewrite(
  store: Definition,
  { rewrites = [] }: Definition,
  rewrite: Rewrite | undefined,
): Definition {
  if (!rewrite) return rewrites.length > 0 ? { ...store, rewrites } : store;
  const same = rewrites.find((other) => isSameRange(other, rewrite));
  const all = (kind: 'inserts' | 'updates' | 'deletes') => [...new Set([...(same?.[kind] ?? []), ...rewrite[kind]])];
  const merged = { ...rewrite, inserts: all('inserts'), updates: all('updates'), deletes: all('deletes') };
  return { ...store, rewrites: [...rewrites.filter((other) => other !== same), merged] };
}

/** The columns in which the known tools say which migration a row of their journal stands for. */
const NAMES_A_MIGRATION = /^(app|hash|migration|(file|migration_)?name|script|version(_id|_num)?)$/i;

/**
 * True if the file's tool has got as far as the store's journal. Counts alone would keep some files waiting for ever: they
 * fall with a squash or a step back, a new installation lacks the squashed rows, and a failed attempt can leave a row.
 */
function isAbreast(db: Connection, own: Journal, store: Journal): boolean {
  return (
    own.userVersion >= store.userVersion &&
    Object.entries(store.rows).every(([table, theirs]) => {
      const ours = own.rows[table] ?? [];
      if (ours.length >= theirs.length) return true;
      const naming = db
        .all<{ name: string }>("SELECT name FROM pragma_table_info(?, 'main')", [table])
        .flatMap(({ name }, i) => (NAMES_A_MIGRATION.test(name) ? i : []));
      const newest = theirs[theirs.length - 1];
      return naming.length > 0 && ours.some((row) => naming.every((i) => row[i] === newest[i]));
    })
  );
}

/** A rewrite that a file's tool has yet to make, in the tables and columns that the file has. */
export interface Unrun extends Rewrite {
  /** True if the tool has run the first of its migrations, which may be all that wrote there. */
  begun: boolean;
}

/** `own` is the definition of the file `db`. */
export function findUnrun(
  db: Connection,
  own: Definition,
  store: Definition,
  rewrites = store.rewrites ?? [],
): Unrun[] {
  if (rewrites.length === 0) return [];
  // A tool that ran outside `migrate` and changed only data shows in the file's journal alone.
  const journal = readJournal(db, listObjects(db), own.settings);
  const generation = Math.max(generationOf(own.journal), generationOf(journal));
  const abreast = isAbreast(db, journal, store.journal);
  const [ours, theirs] = [own, store].map(pathsIn);
  const isHeld = (path: string) => ours.has(path);
  return rewrites.flatMap((rewrite) => {
    const { from, to, adds } = rewrite;
    // Where no count rises, a tool goes by what the schema lacks.
    const isCounted = from < to;
    const hasAdds = adds.every((path) => isHeld(path) || !theirs.has(path));
    const hasRun = isCounted ? generation >= to || (abreast && hasAdds) : hasAdds;
    const [inserts, updates, deletes] = [rewrite.inserts, rewrite.updates, rewrite.deletes].map((paths) =>
      paths.filter(isHeld),
    );
    if (hasRun || inserts.length + updates.length + deletes.length === 0) return [];
    return { ...rewrite, inserts, updates, deletes, begun: isCounted ? generation > from : adds.some(isHeld) };
  });
}

/** For a file that meets a reseeded stream, which defines `store`. What it had gone past in the old one does not count. */
export function refuseReseeded(db: Connection, store: Definition): TidemarkError | undefined {
  const { definition, store: old } = enrolledOf(db);
  const news = store.rewrites?.filter((rewrite) => !isRepeat(old, rewrite));
  return refuseUnrun(findUnrun(db, definition, store, news));
}

/** For a file whose rows cannot be held against the store's history. Only the filling of a column that it has added passes. */
export function refuseUnrun(unrun: Unrun[]): TidemarkError | undefined {
  const paths = unrun.flatMap(({ inserts, updates, deletes, adds, begun }) => [
    ...inserts,
    ...deletes,
    ...updates.filter((path) => !(begun && adds.includes(path))),
  ]);
  return paths.length > 0 ? notRewritten(paths) : undefined;
}

export function notRewritten(paths: string[]): TidemarkError {
  return notMigrated(`a migration has changed rows in ${[...new Set(paths)].join(', ')}`);
}
