/**
 * A migration is a transaction in the stream. It carries the schema before and after, and as its changes the rows that
 * the migration tool changed. Every replica runs the tool for itself and sends one of these, so the first to arrive
 * takes effect and the others are void. A large one travels in parts, which all carry it, and arrives with the last.
 */
import { TidemarkError } from '../../protocol/errors.ts';
import { keptOrders } from '../schema/column-order.ts';
import {
  assignIds,
  type Definition,
  inUse,
  memberNames,
  type Rename,
  renamed,
  reversed,
  underSettings,
  withLayout,
} from '../schema/definition.ts';
import { generationOf } from '../schema/journal.ts';
import { beyond, isEmpty, type Settings, withSettings } from '../schema/settings.ts';
import { extendsTable, isAdditive, reordersKeyless, type Shape, shapeOf, type TableShape } from '../schema/shape.ts';
import { foldCase } from '../sqlite/value.ts';
import { neverRenamed, renameSettings } from './renames.ts';

export interface Migration {
  from: Definition;
  to: Definition;
  renames: Rename[];
  /** True if its changes are ordinary writes, which count even if it is void: it was made outside `migrate`. */
  ordinary: boolean;
  /** The tables, by their new names, whose rows cannot be matched with the old ones. Its changes insert all of theirs. */
  replaced: string[];
  /** For each such table or dropped one without a key, by its old name, the names of the rows that its author had. Only the last part has them. */
  seen: Record<string, string[]>;
  /** By table, the columns in which its changes may include other processes' writes that capture missed. */
  doubted: Record<string, string[]>;
  /**
   * As `doubted`, where nothing shows that anyone but the tool wrote, and nothing rules it out. A table without a key is
   * also listed, with no column, if its pairs may be wrong.
   */
  unwatched?: Record<string, string[]>;
  /** The settings that its author did not know the store to have. They count even if it is void. It takes format 3. */
  brings?: Settings;
  /**
   * The version of its segments, each of which is applied as it always was, so that the stream's state stays. From 2 on
   * it can travel in parts, keep its unwatched changes as conflicts, and backfill its author's edits when void. From 3 on
   * it follows rows without a key, knows its own inserts again by their origin, and doubts new columns too.
   */
  format?: 2 | 3;
}

/** For a migration that changes no table. */
export const NO_ROWS = { replaced: [], seen: {}, doubted: {} };

/** A migration carries its two schemas without their lineages. */
export function endsOf(from: Definition, to: Definition): Pick<Migration, 'from' | 'to'> {
  return { from: { ...from, lineage: [] }, to: { ...to, lineage: [] } };
}

export interface Verdict {
  definition: Definition;
  /** An additive migration lets replicas on the old schema go on. */
  additive: boolean;
  /** The renames that applied. */
  renames: Rename[];
  /** True if only its settings take effect, and the rest of it is void. */
  settingsOnly?: boolean;
}

/** What a migration at `seq` makes of the store's definition; null if it is void. */
export function judgeMigration(current: Definition, migration: Migration, seq: number): Verdict | null {
  try {
    requireWhole(migration);
    const verdict = (migration.brings || current.keepsSettings ? judgeInheriting : judge)(current, migration, seq);
    if (verdict) verdict.definition.orders = verdict.additive ? keptOrders(current, verdict.definition) : undefined;
    return verdict;
  } catch (error) {
    throw new TidemarkError('segment', `The migration at ${seq} is malformed.`, { cause: error });
  }
}

/** Applying must not fail half way, so what it reads is looked at first. */
function requireWhole({ renames, replaced, seen, doubted, unwatched = {}, brings }: Migration): void {
  const names = renames.map(({ table, column = '', to }) => [table, column, to]);
  const lists: unknown[][] = [replaced, ...names, ...[seen, doubted, unwatched].flatMap(Object.values)];
  if (brings) lists.push(brings.counters, brings.local, brings.journals, Object.values(brings.references));
  if (!lists.every((list) => list.every((name) => typeof name === 'string'))) throw new TypeError('A name is no text.');
}

/** Judges as if the store and the migration's author had had each other's settings all along. */
function judgeInheriting(current: Definition, migration: Migration, seq: number): Verdict | null {
  const { from, to, renames } = migration;
  const [inherited, brought] = [beyond(current.settings, from.settings), broughtTo(current, migration)];
  const start = underSettings(from, inherited);
  const end = underSettings(to, renameSettings(inherited, renames));
  const settled = underSettings(current, brought);
  // Where it starts from the store's schema, its settings are part of the change.
  const [held, before] = start.layout === current.layout ? [current, start] : [settled, underSettings(start, brought)];
  const verdict = judge(held, { ...migration, from: before, to: end }, seq);
  if (!verdict && isEmpty(brought)) return null;

  const { definition, renames: applied } = verdict ?? { definition: settled, renames: [] };
  const additive = verdict ? verdict.additive && held.layout === current.layout : settled.layout === current.layout;
  const lineage = [...current.lineage, { layout: current.layout, renames: applied }];
  // Its author goes on writing in its own layout until it hears of the store's.
  if (verdict && to.layout !== end.layout) lineage.push({ layout: to.layout, renames: [] });
  const rebuiltSeq = additive ? current.rebuiltSeq : seq;
  const earlier = [...(current.miscounted ?? []), ...(held === current ? [] : inUse(brought, current).counters)];
  const miscounted = [
    ...renameSettings({ ...brought, counters: earlier }, applied).counters,
    ...(verdict ? inUse(beyond(end.settings, to.settings), to).counters : []),
  ];
  return {
    definition: { ...definition, lineage, rebuiltSeq, keepsSettings: true, miscounted: [...new Set(miscounted)] },
    additive,
    renames: applied,
    settingsOnly: !verdict,
  };
}

/** The settings that are news to the store. From a migration that it is past, a name that it has changed means nothing. */
function broughtTo(current: Definition, { to, brings }: Migration): Settings {
  const news = beyond(brings ?? current.settings, current.settings);
  return generationOf(to.journal) < generationOf(current.journal) ? neverRenamed(news, current) : news;
}

function judge(current: Definition, migration: Migration, seq: number): Verdict | null {
  const { from, to, renames, replaced, format, ordinary } = migration;
  const [held, before, after] = [current, from, to].map(shapeOf).map((shape) => (format ? asKeyed(shape) : shape));
  const [generation, fromGeneration, toGeneration] = [current, from, to].map(({ journal }) => generationOf(journal));
  const follows = from.layout === current.layout && fromGeneration === generation;
  if (!follows && toGeneration <= generation) {
    const isPast = toGeneration < generation || current.lineage.some(({ layout }) => layout === to.layout);
    // Without a journal to tell which is newer, only one that builds on what the store has can stand.
    if (isPast || to.layout === current.layout || !(isAdditive(held, before) || isAdditive(after, held))) return null;
  }

  const applied = renames.filter(({ table, column, to: name }) => {
    const shape = held.get(foldCase(table));
    return column === undefined
      ? shape && !held.has(foldCase(name))
      : shape?.columns.has(foldCase(column)) && !shape.columns.has(foldCase(name));
  });
  // What its author never knew of stays, unless the author's journal covers the migration that made it.
  const kept = new Set<string>();
  for (const [name, table] of fromGeneration >= generation ? held : []) {
    const [known, next] = [before.get(name), after.get(foldCase(renamed(applied, name)))];
    if (next && extendsTable(next, table)) continue;
    if (known ? next && extendsTable(known, next) && extendsTable(next, known) && after.has(name) : !next)
      kept.add(name);
    else if (!known || !(extendsTable(known, table) || (next && hasAdditions(next, known, table)))) return null;
  }
  const isKept = ({ table }: { table: string }) => kept.has(foldCase(table));
  const order = ['table', 'index', 'view', 'trigger'];
  const objects = [...to.objects.filter((object) => !isKept(object)), ...current.objects.filter(isKept)];
  const names = new Set([
    ...memberNames(to).filter((table) => !isKept({ table })),
    ...memberNames(current).filter((table) => isKept({ table })),
  ]);
  const definition = withLayout({
    settings: withSettings(to.settings, kept.size > 0 ? current.settings : {}),
    members: assignIds(
      [...names],
      current.members.map((name) => name && renamed(applied, name)),
    ),
    objects: kept.size > 0 ? objects.toSorted((a, b) => order.indexOf(a.type) - order.indexOf(b.type)) : objects,
    journal: to.journal,
    lineage: [...current.lineage, { layout: current.layout, renames: applied }],
    detours: current.detours,
    rebuiltSeq: current.rebuiltSeq,
  });
  if (definition.layout === current.layout && toGeneration === generation) return null;
  const reorders = format === 3 && !ordinary && reordersKeyless(from, to) && reordersKeyless(current, definition);
  const additive =
    applied.length === 0 && replaced.length === 0 && !reorders && isAdditive(shapeOf(definition), shapeOf(current));
  return { definition: additive ? definition : { ...definition, rebuiltSeq: seq }, additive, renames: applied };
}

/** A new column is not additive for a table without a key, but it tells which schema builds on which all the same. */
function asKeyed(shape: Shape): Shape {
  return new Map([...shape].map(([name, table]) => [name, { ...table, rules: [...table.rules, 'primary key'] }]));
}

/** True if the store has only added columns to the table that a migration started from, and the migration adds them too. */
function hasAdditions(next: TableShape, known: TableShape, held: TableShape): boolean {
  return (
    extendsTable(held, known) && held.columns.keys().every((name) => known.columns.has(name) || next.columns.has(name))
  );
}

/** A void migration's author may go on to write in a layout that the store never had. Null if the store knows it. */
export function withDetour(current: Definition, { from, to, renames }: Migration): Definition | null {
  const { lineage, detours = [] } = current;
  if ([current, ...lineage, ...detours].some(({ layout }) => layout === to.layout)) return null;
  return { ...current, detours: [...detours, { layout: to.layout, from: from.layout, renames: reversed(renames) }] };
}
