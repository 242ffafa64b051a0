import type { Migration } from '../migrate/migration.ts';
import type { Session } from '../replica/session.ts';
import { type Definition, renamed } from '../schema/definition.ts';
import { shapeOf } from '../schema/shape.ts';
import { foldCase } from '../sqlite/value.ts';
import { type Gap, Places } from './gaps.ts';

/** Where a file's history does not account for its values. */
export interface Blanks {
  /** What the store had and the file had not. */
  gaps: Gap[];
  lacked: Places;
  /** What its unsent migrations have added. */
  added: Places;
  /** Where their tools have changed rows. */
  backfilled: Places;
  /** What has been written without capture, and what may have been. */
  uncaptured: Places;
  unwatched: Places;
  /** `uncaptured`, as a reseed notes it. */
  unrecorded: Gap[];
}

export function blanksOf(session: Session, migrations: Migration[]): Blanks {
  const { definition, store } = session;
  /** Under the names that the migrations from `start` on have given it. */
  const follow = ([, table, column]: Gap, start: number): Gap =>
    migrations
      .slice(start)
      .reduce<Gap>(
        ([layout, name, part], { renames }) => [layout, renamed(renames, name), part && renamed(renames, name, part)],
        [definition.layout, table, column],
      );
  const gapsOf = (of: (migration: Migration) => Gap[]) =>
    migrations.flatMap((migration, i) => of(migration).map((gap) => follow(gap, i + 1)));
  const placesOf = (of: (migration: Migration) => Gap[]) => new Places(session, gapsOf(of));
  const unrecorded = gapsOf(({ to, doubted }) => listed(to, doubted));
  const gaps = lacking(migrations[0]?.from ?? definition, store).map((gap) => follow(gap, 0));
  return {
    gaps,
    lacked: new Places(session, gaps),
    added: placesOf(({ from, to }) => lacking(from, to)),
    backfilled: new Places(session, backfilledBy(session)),
    uncaptured: new Places(session, unrecorded),
    unrecorded,
    unwatched: placesOf(({ to, unwatched = {} }) => listed(to, unwatched)),
  };
}

function backfilledBy({ pendings, definition: { layout } }: Session): Gap[] {
  const found = new Map<string, Gap>();
  for (const pending of pendings.values()) {
    const { migration, changes } = pendings.transactionOf(pending).transaction;
    for (const { table, before, after } of migration && !migration.ordinary ? changes : []) {
      const columns = before && after ? table.columns.filter((_, i) => after[i] !== undefined) : [{ name: '' }];
      for (const { name } of columns) found.set(`${table.id} ${name}`, [layout, table.name, name]);
    }
  }
  return [...found.values()];
}

/** The tables and columns of `whole` that `part` lacks. */
function lacking(part: Definition, whole: Definition): Gap[] {
  const held = shapeOf(part);
  return [...shapeOf(whole)].flatMap(([table, { columns }]): Gap[] => {
    const known = held.get(table)?.columns;
    const names = known ? [...columns.keys()].filter((name) => !known.has(name)) : [''];
    return names.map((name) => [whole.layout, table, name]);
  });
}

function listed(definition: Definition, byTable: Record<string, string[]>): Gap[] {
  const shape = shapeOf(definition);
  return Object.entries(byTable).flatMap(([table, columns]) => {
    const isWhole = columns.length === shape.get(foldCase(table))?.columns.size;
    return (isWhole ? [''] : columns).map((column): Gap => [definition.layout, table, column]);
  });
}
