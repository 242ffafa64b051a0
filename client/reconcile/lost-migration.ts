/**
 * A file can be on a later schema than the stream that an owner has reseeded. The migrations between the two may be lost
 * with the old stream, so they are worked out anew as one, from how the two differ.
 */
import { TidemarkError } from '../../protocol/errors.ts';
import { addChange, amountOf } from '../apply/counter.ts';
import { childMark } from '../apply/footprint.ts';
import { markOfChildren } from '../apply/foreign-keys.ts';
import type { CellWrite } from '../apply/history.ts';
import type { Captured } from '../capture/net.ts';
import { KeyTrail } from '../migrate/drawn-keys.ts';
import { endsOf, judgeMigration, type Migration } from '../migrate/migration.ts';
import { findPatch, type Succession, successionOf } from '../migrate/patch.ts';
import type { Session } from '../replica/session.ts';
import { type Definition, type Rename, renamed } from '../schema/definition.ts';
import { generationOf } from '../schema/journal.ts';
import type { Schema } from '../schema/schema.ts';
import { isAdditive, shapeOf } from '../schema/shape.ts';
import { isLoose, numberName, rowName, type Table } from '../schema/table.ts';
import { isBackfill } from '../seal/clock.ts';
import { type Change, numberIn } from '../seal/transaction.ts';
import { type Row, same, type Value } from '../sqlite/value.ts';
import type { Blanks } from './blanks.ts';
import { ViewReader, viewOf, withLive } from './diff.ts';
import type { Mirror } from './mirror.ts';
import type { Moves } from './moves.ts';
import { changeOf } from './reissuer.ts';
import { isReal, Side } from './side.ts';

/** How a file's schema, after its `unsent` migrations, stands to the store's. It `fits` if the store has all of it. */
export function relate(
  ours: Definition,
  store: Definition,
  unsent: Migration[],
): 'fits' | 'ahead' | 'behind' | 'apart' {
  const lead = generationOf(ours.journal) - generationOf(store.journal);
  const descends = (a: Definition, b: Definition) => a.lineage.some(({ layout }) => layout === b.layout);
  const isLater = descends(ours, store) && !descends(store, ours);
  if (lead > 0 || (lead === 0 && isLater && ours.layout !== store.layout)) return 'ahead';
  if (isAdditive(shapeOf(store), shapeOf(ours))) return 'fits';
  if (lead < 0 || descends(store, ours)) return 'behind';
  const migrated = unsent.reduce((held, migration) => judgeMigration(held, migration, 0)?.definition ?? held, store);
  if (migrated.layout === ours.layout || isAdditive(shapeOf(ours), shapeOf(store))) return 'ahead';
  // A store that took several migrations in one step has no record of the layouts between.
  return migrated === store ? 'behind' : 'apart';
}

/** What the file calls the stream's tables and columns, by its own renames since the last layout that both had. */
export function renamesTo({ lineage }: Definition, { store, schema }: Session): Rename[] {
  const had = new Set([store, ...store.lineage].map(({ layout }) => layout));
  const steps = lineage.slice(
    Math.max(
      0,
      lineage.findLastIndex(({ layout }) => had.has(layout)),
    ),
  );
  return schema.tables.flatMap(({ name: table, columns }) =>
    [undefined, ...columns.map(({ name }) => name)].flatMap((column) => {
      let [name, part] = [table, column];
      for (const { renames } of steps) [name, part] = [renamed(renames, name), part && renamed(renames, name, part)];
      return (part ?? name) === (column ?? table) ? [] : { table, column, to: part ?? name };
    }),
  );
}

export class LostMigration {
  readonly migration: Migration;
  /** What the tool did. The application's own lost writes follow as a recovery. */
  readonly changes: Change[];
  /** The stream's writes that the file never saw, and that it has no place for. */
  readonly displaced: Change[] = [];
  readonly #ours: Side;
  readonly #theirs: Side;
  readonly #additive: boolean;
  readonly #blanks: Blanks;
  /** The marks of references to the file's rows that the stream has deleted, or that are left out for that reason. */
  readonly #gone = new Set<string | null>();
  readonly #trail: KeyTrail;
  /** By name, how many rows the file has in the place of the stream's, because a random key in them has given way. */
  readonly #rekeyed = new Map<string, number>();

  /** `copy` holds the file's rows under the stream's numbers. */
  constructor(mirror: Mirror, copy: Mirror, blanks: Blanks, renames: Rename[], moves: Moves) {
    const [from, to] = [mirror.store, copy.store];
    this.#blanks = blanks;
    [this.#ours, this.#theirs] = Side.pair(copy.db, mirror.db);
    this.#trail = new KeyTrail({ origin: 0, basis: 0 }, this.#ours.history);
    this.#additive = renames.length === 0 && isAdditive(shapeOf(to), shapeOf(from));
    const [before, after]: Schema[] = [mirror.replica.schema, copy.replica.schema];

    const successions = before.tables.map((old) => successionOf(old, after, renames));
    const byTable = new Map(successions.map((succession) => [succession.table, succession]));
    const seen = Object.fromEntries(successions.flatMap((succession) => this.#displace(mirror, succession)));
    const changes: Change[] = [];
    const { replaced } = withLive(mirror.db, copy.db.path, () => {
      const patch = findPatch(mirror.db, before, after, { renames, ordinary: false, atMs: 0 });
      // An old row that had to make way for a stranger is one that the stream has deleted, and no work of the tool's.
      const deleted = new Set(
        after.tables
          .flatMap((table) => [...moves.of(table).values()].map((to) => numberName(table, to as bigint)))
          .filter((name) => this.#ours.writesOf(name)[0][1] === 0),
      );
      const namesDeleted = ({ table, before, after }: Captured) =>
        !before &&
        after?.some((value, i) => {
          const [root, number] = [table.columns[i].numbers, numberIn(value)];
          return root && number !== undefined && deleted.has(numberName(root, number));
        });
      for (const capture of patch.tables.values().flatMap(({ captures }) => captures())) {
        const change = !namesDeleted(capture) && this.#toolsPart(capture, byTable.get(capture.table));
        if (change) changes.push(change);
      }
      return patch;
    });
    this.changes = this.#withoutOrphans(changes);
    this.migration = { ...endsOf(from, to), renames, ordinary: false, replaced, seen, doubted: {} };
  }

  /** For a keyless table that is replaced, returns the names of the rows that the file's take the place of. */
  #displace({ db }: Mirror, { old, table, sources, matches }: Succession): [string, string[]][] {
    const dropped = old.columns.map((_, i) => !sources.includes(i));
    if (matches && !dropped.includes(true)) return [];
    const seen: string[] = [];
    for (const row of new ViewReader(db, old, viewOf('main', old)).rows()) {
      const raced = this.#ours.neverHad(this.#theirs, this.#theirs.writesOfRow(old, row));
      const isUnseen = (i: number) => raced.some(([column]) => column === '' || column === old.columns[i].name);
      if (raced.length === 0) seen.push(rowName(old, row));
      else if (old.key.length > 0 && (!table || !matches)) this.displaced.push(changeOf(old, null, row));
      else if (old.key.length > 0) {
        const lost = row.map((value, i) => (dropped[i] && value !== null && isUnseen(i) ? value : undefined));
        if (lost.some((value) => value !== undefined)) this.displaced.push({ ...changeOf(old, row, row), after: lost });
      }
    }
    return old.key.length === 0 ? [[old.name, seen]] : [];
  }

  #toolsPart(
    { table, name, before, after, assigned }: Captured,
    succession: Succession | undefined,
  ): Change | undefined {
    const [ours, theirs] = [this.#ours, this.#theirs];
    const row = (before ?? after) as Row;
    const writes = ours.writesOfRow(table, row);
    const oldName = succession && name.replace(/^\d+/, `${succession.old.id}`);
    const oldRow = succession?.old.columns.map((_, i) => row[succession.sources.indexOf(i)]);
    const theirWrites = !succession
      ? []
      : isLoose(table, row)
        ? theirs.writesOfRow(succession.old, oldRow as Row)
        : theirs.writesOf(oldName as string);
    const raced = ours.neverHad(theirs, theirWrites);
    if (succession && !succession.matches)
      return raced.length > 0 && table.key.length === 0 ? undefined : changeOf(table, null, after);
    if (before && after)
      return this.#toolsCells(table, [name, oldName as string], before, after, succession as Succession);
    if (raced.length > 0) {
      if (after && !ours.isNew(writes[0])) this.#noteGone(table, after);
      return undefined;
    }
    // A new constraint may hold only once a lost delete has been made, but nothing judges foreign keys here.
    if (ours.isNew(writes[0]))
      return before && !this.#additive && table.referencedBy.length === 0 ? changeOf(table, before, null) : undefined;
    // A file that has seen a recovered row go has its tombstone under another key.
    if (after ? isReal(writes[0]) && !this.#takeRekeyed(name) : isReal(theirWrites[0]) && theirWrites[0][3] > 1)
      return undefined;
    if (succession && !this.#isTools(table, '', writes)) return undefined;
    if (before) this.#noteRekeyed(table, before);
    const start = after?.map((value, i) =>
      table.columns[i].counter ? this.#beforeLost(name, table, i, value as Value) : value,
    );
    return { ...changeOf(table, before, start ?? null), assigned };
  }

  #noteRekeyed(table: Table, row: Row): void {
    const heir = this.#trail.cells(row);
    if (heir === row) return;
    const name = rowName(table, heir);
    this.#rekeyed.set(name, (this.#rekeyed.get(name) ?? 0) + 1);
  }

  /** Such a row has kept the history of the application's insert, but its name is the tool's work. */
  #takeRekeyed(name: string): boolean {
    const left = this.#rekeyed.get(name) ?? 0;
    if (left > 0) this.#rekeyed.set(name, left - 1);
    return left > 0;
  }

  #noteGone(table: Table, row: Row): void {
    for (const reference of table.referencedBy) this.#gone.add(markOfChildren(reference, row));
  }

  /** Nothing judges this migration's foreign keys, so an insert whose parent is gone is left to the recovery. */
  #withoutOrphans(changes: Change[]): Change[] {
    const left = changes.filter(({ table, before, after }) => {
      const marks = table.references.map((one) => (one.enforced && !before ? childMark(one, after as Row) : null));
      const isOrphan = marks.some((mark) => mark !== null && this.#gone.has(mark));
      if (isOrphan) this.#noteGone(table, after as Row);
      return !isOrphan;
    });
    return left.length < changes.length ? this.#withoutOrphans(left) : left;
  }

  #toolsCells(
    table: Table,
    [name, oldName]: string[],
    before: Row,
    after: Row,
    { old, sources }: Succession,
  ): Change | undefined {
    const [ours, theirs] = [this.#ours, this.#theirs];
    const [writes, raced] = [ours.writesOf(name), ours.neverHad(theirs, theirs.writesOf(oldName))];
    const [isReborn, isReplaced] = [ours.isNew(writes[0]), raced.some(([column]) => column === '')];
    const made = after.map((value, i) => {
      const column = table.columns[i];
      const source = old.columns[sources[i]]?.name;
      if (value === undefined || same(value, before[i]) || isReplaced) return before[i];
      if (source === undefined) return column.counter ? this.#beforeLost(name, table, i, value) : value;
      if (column.counter)
        return shifted(
          before[i] as Value,
          amountOf(theirs.counted(oldName, source)),
          amountOf(ours.counted(name, column.name)),
        );
      if (raced.some(([other]) => other === source)) return before[i];
      if (!isReborn && !writes.some((write) => write[0] === column.name && ours.isNew(write)))
        return this.#isTools(table, column.name, writes) ? value : before[i];
      const isTied = [
        ...table.references.flatMap(({ childColumns }) => childColumns),
        ...table.referencedBy.flatMap(({ parentColumns }) => parentColumns),
      ].includes(i);
      return this.#additive || isTied || isReborn || theirs.forgetful ? before[i] : value;
    });
    return made.some((value, i) => !same(value, before[i])) ? changeOf(table, before, made) : undefined;
  }

  /** A counter's value without the changes that the recovery will add to it. */
  #beforeLost(name: string, table: Table, column: number, value: Value): Value {
    return this.#ours
      .writesOf(name)
      .filter((write) => write[0] === table.columns[column].name && this.#ours.isNew(write))
      .reduce((sum, write) => shifted(sum, amountOf(write[4]), 0n), value);
  }

  /** A difference that no known write explains is the tool's, unless the stream has forgotten writes. */
  #isTools(table: Table, column: string, writes: CellWrite[]): boolean {
    if (!this.#theirs.forgetful) return true;
    const isBackfilled = writes.some(([name, clock]) => name === column && isBackfill(clock));
    if (!isBackfilled && !this.#ours.forgetful && !this.#blanks.backfilled.has(table.name, column)) return false;
    throw new TidemarkError(
      'schema-changed',
      'This file has migrated, and was away for too long to migrate the reseeded store.',
      {
        hint: 'Migrate and sync another replica first. Local writes are kept.',
      },
    );
  }
}

function shifted(value: Value, from: bigint | number, to: bigint | number): Value {
  const sum = same(from, to) ? undefined : addChange(value, from, to);
  return sum === undefined || sum === 'overflow' ? value : sum;
}
