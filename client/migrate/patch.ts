import { type Captured, changes, type Effect, effectOf } from '../capture/net.ts';
import { diff, type View, ViewReader, viewOf } from '../reconcile/diff.ts';
import { readState } from '../replica/state.ts';
import { affinityOf, withAffinity } from '../schema/affinity.ts';
import { type Rename, renamed } from '../schema/definition.ts';
import type { Schema } from '../schema/schema.ts';
import { isNumbered, rowName, type Table } from '../schema/table.ts';
import type { Connection } from '../sqlite/connection.ts';
import { quote } from '../sqlite/sql.ts';
import { foldCase } from '../sqlite/value.ts';
import { withEffects } from './bystanders.ts';
import { type Comparison, hasNewValues, type Paired, pairedByValues, pairRows } from './find-pairs.ts';
import type { Migration } from './migration.ts';

/** What has become of a table. */
export interface Succession {
  old: Table;
  table: Table | undefined;
  /** For each column of `table`, its position in `old`, or -1. */
  sources: number[];
  /** True if the rows of the two can be matched, by their key or for lack of one by all their values. */
  matches: boolean;
  /** True if neither has a key, and they share columns but not all with their types and places. Its rows get other names. */
  reshaped: boolean;
}

/** Rows without a key are matched only if their table keeps its columns. */
export function successionOf(old: Table, schema: Schema, renames: Rename[]): Succession {
  const table = schema.byName.get(foldCase(renamed(renames, old.name)));
  const names = old.columns.map(({ name }) => foldCase(renamed(renames, old.name, name)));
  const sources = table?.columns.map(({ name }) => names.indexOf(foldCase(name))) ?? [];
  // A key of another type or collation can give a row another name, or two rows the same.
  const keyOf = ({ key, columns, keyCollations, integerKey }: Table) =>
    `${integerKey} ${key.map((column, i) => `${affinityOf(columns[column].type)} ${foldCase(keyCollations[i])}`)}`;
  const sameKey =
    `${table?.key.map((column) => sources[column])}` === `${old.key}` && !!table && keyOf(table) === keyOf(old);
  const sameColumns = sources.length === old.columns.length && !sources.includes(-1);
  const reshaped =
    sameKey &&
    old.key.length === 0 &&
    sources.some((source) => source >= 0) &&
    (!sameColumns || sources.some((source, i) => source !== i) || retypes(old, table, sources).includes(true));
  return { old, table, sources, reshaped, matches: sameKey && (old.key.length > 0 || sameColumns) };
}

/** For each column of `table`, whether it has another affinity than in `old`. */
function retypes(old: Table, table: Table, sources: number[]): boolean[] {
  return sources.map(
    (source, i) => source >= 0 && affinityOf(old.columns[source].type) !== affinityOf(table.columns[i].type),
  );
}

/** A column's type and default, without its constraints. A default that would differ between replicas is left out. */
export function plainColumn({ name, type, defaultSql, volatile }: Table['columns'][number], declared = type): string {
  return `${quote(name)} ${/^any$/i.test(declared) ? '' : declared}${defaultSql === null || volatile ? '' : ` DEFAULT (${defaultSql})`}`;
}

/** One table's part in a patch. Its rows are compared as they are asked for, so `live` must still be attached. */
export interface TablePatch {
  table: Table;
  captures(): IteratorObject<Captured>;
  /** True if a row of this number would be one that the patch inserts, and whose number can change. */
  isNew(number: bigint): boolean;
  /** True if the change can be one half of a move, or backfill its author's own write, for which a void run needs version 4. */
  mayMove(capture: Captured): boolean;
  /** True if the table is new, and another run may give the numbers of its rows to others. */
  mayShift: boolean;
}

export interface Patch extends Required<Pick<Migration, 'replaced' | 'seen' | 'doubted' | 'unwatched'>> {
  tables: TablePatch[];
  /** True if a table without a key has other columns or types than before. */
  reshapesKeyless: boolean;
  /** True if new tables or columns are unwatched. */
  missesNew: boolean;
}

export interface PatchOptions {
  renames: Rename[];
  ordinary: boolean;
  atMs: number;
  /** Matches rows without a key across other columns and types, and pairs them. It takes the newest format. */
  widely?: boolean;
  /** Leaves out a table that is known to have the same rows as before. */
  skips?(old: Table): boolean;
  /** What other connections have written since `main`, and is no part of the patch. */
  bystanders?: Effect[];
  /** True if writes to a table may have escaped capture. Without one: writes to the new tables and columns. */
  doubts?(old?: Table): boolean;
  /** As `doubts`, where there need not have been any. */
  misses?(old?: Table): boolean;
}

/** How the rows differ between `main`, in the old schema, and `live`, in the new one. */
export function findPatch(
  db: Connection,
  before: Schema,
  after: Schema,
  { renames, ordinary, atMs, skips, bystanders = [], doubts, misses, widely }: PatchOptions,
): Patch {
  const patch: Omit<Patch, 'missesNew'> = {
    tables: [],
    reshapesKeyless: false,
    replaced: [],
    seen: {},
    doubted: {},
    unwatched: {},
  };
  const successions = before.tables.map((one) => successionOf(one, after, renames));
  const add = (table: Table, effects: () => IteratorObject<Paired>, assigns: boolean, isNew = (_: bigint) => true) => {
    const assigned = assigns && isNumbered(table);
    const capture = (effect: Paired): Captured => {
      const slim = (row: Effect['before']) =>
        row?.map((value, i) => (table.columns[i].watched || changes(effect, i) ? value : undefined)) ?? null;
      const [before, after] = [slim(effect.before), slim(effect.after)];
      return { table, name: effect.name, before, after, assigned: assigned && !before, atMs, paired: effect.paired };
    };
    const mayMove = ({ before }: Captured) => !ordinary && (before !== null || table.references.length > 0);
    patch.tables.push({
      table,
      captures: () => effects().map(capture),
      isNew: (number) => assigned && isNew(number),
      mayMove,
      mayShift: !ordinary && isNumbered(table) && !successions.some((one) => one.table === table),
    });
  };
  const doubt = (table: Table, isOld: (column: number) => boolean, old?: Table) => {
    for (const [list, test] of [
      [patch.doubted, doubts],
      [patch.unwatched, misses],
    ] as const) {
      const columns = table.columns.filter((_, i) => test?.(isOld(i) ? old : undefined));
      if (columns.length > 0) list[table.name] = columns.map(({ name }) => name);
      else delete list[table.name];
    }
  };
  const written = Map.groupBy(bystanders, ({ table }) => table.id);
  const [fresh, grown] = [new Set(after.tables), new Set(after.tables)];
  for (const table of fresh) doubt(table, () => false);
  for (const succession of successions) {
    const { old, table, sources } = succession;
    const reshaped = !!widely && !!table && succession.reshaped;
    patch.reshapesKeyless ||= reshaped;
    // Ordinary writes are not paired, so those of two replicas that each give a column another type would both count.
    const matches = reshaped ? !(ordinary && retypes(old, table, sources).includes(true)) : succession.matches;
    const source = () => withEffects(db, old, written.get(old.id) ?? []);
    if (table) doubt(table, (i) => sources[i] >= 0, old);
    if (table && !sources.includes(-1)) grown.delete(table);
    if (table && matches) {
      fresh.delete(table);
      if (skips?.(old)) continue;
      const earlier = { from: source(), columns: carried(db, old, table, sources, reshaped) };
      const reader = new ViewReader(db, table, earlier, table.key);
      const isNew = (number: bigint) => !reader.read(table.columns.map(() => number));
      const { effects, isSure } = comparison(db, { ...succession, table }, earlier, !!widely && !ordinary);
      if (!isSure) patch.unwatched[table.name] ??= [];
      add(table, effects, true, isNew);
      continue;
    }
    if (table) patch.replaced.push(table.name);
    if (old.key.length > 0) continue;
    const rows = new ViewReader(db, old, { ...viewOf('main', old), from: source() }).rows();
    // An unsent migration before this one may give the store this file's order of columns.
    const named = old.storeOrder && readState(db).schema === 'migrated' ? { ...old, storeOrder: undefined } : old;
    patch.seen[old.name] = Array.from(rows, (row) => rowName(named, row));
  }
  // Every replica's tool makes the same rows in a new table, so their numbers count as supplied.
  for (const table of fresh) {
    const reader = new ViewReader(db, table, viewOf('live', table));
    add(table, () => reader.rows().map((row) => effectOf(table, null, row)), ordinary);
  }
  return { ...patch, missesNew: grown.size > 0 && !!misses?.() };
}

/** With `pairs`, the rows without a key are paired also where their old values have changed. */
function comparison(
  db: Connection,
  { old, table, sources }: Succession & { table: Table },
  earlier: View,
  pairs: boolean,
): Comparison {
  const shared = [...sources.keys()].filter((i) => sources[i] >= 0);
  if (
    pairs &&
    table.key.length === 0 &&
    table.rowid &&
    table.rowid === old.rowid &&
    hasNewValues(db, table, earlier, shared)
  )
    return pairRows(db, old, table, earlier, shared);
  const effects = () => diff(db, table, earlier, viewOf('live', table));
  const filled = () => pairedByValues(effects(), (_, i) => sources[i] >= 0);
  return { effects: sources.includes(-1) ? filled : effects, isSure: true };
}

/** The old rows as the new table would hold them if the migration changed no value. */
function carried(db: Connection, old: Table, table: Table, sources: number[], converts: boolean): View['columns'] {
  const defaults = `temp._tidemark_defaults_${table.id}`;
  if (sources.includes(-1)) {
    db.exec(
      `CREATE TABLE ${defaults}(${table.columns.map((column) => plainColumn(column))}); INSERT INTO ${defaults} DEFAULT VALUES`,
    );
  }
  const retyped = retypes(old, table, sources);
  return sources.map((source, i) => (alias) => {
    const { name, type } = table.columns[i];
    if (source < 0) return `(SELECT ${quote(name)} FROM ${defaults})`;
    const value = `${alias}.${quote(old.columns[source].name)}`;
    return converts && retyped[i] ? withAffinity(value, type) : value;
  });
}
