/**
 * Takes a mirror's tables through a migration, with no tool to run. An additive one only adds. Any other copies the rows by
 * name into tables without constraints, where the migration's own changes merge as usual, and from there into the new
 * tables. Rows that others wrote meanwhile and that have no place, or break a new constraint, become conflicts.
 */
import { cellsOf, type Stamp, touchedSince } from '../apply/history.ts';
import type { Loss } from '../apply/plan.ts';
import type { Arrival } from '../apply/rebase.ts';
import { Rows } from '../apply/rows.ts';
import { removeStandIns } from '../apply/trigger-control.ts';
import { Writer } from '../apply/writer.ts';
import { effectOf } from '../capture/net.ts';
import { createMissing } from '../checkpoint/restore.ts';
import { addLosses } from '../conflicts/table.ts';
import { ViewReader, viewOf } from '../reconcile/diff.ts';
import { startCapture, stopCapture } from '../replica/install.ts';
import type { Session } from '../replica/session.ts';
import { updateEnrolled } from '../replica/state.ts';
import { asStored } from '../schema/affinity.ts';
import { asInStore, inOrderOf } from '../schema/column-order.ts';
import { type Definition, keepsLocal, renamed } from '../schema/definition.ts';
import { isOurs, listObjects } from '../schema/objects.ts';
import { readSchema, type Schema } from '../schema/schema.ts';
import { tableParts } from '../schema/shape.ts';
import { isLoose, rowName, type Table } from '../schema/table.ts';
import type { Connection } from '../sqlite/connection.ts';
import { quote, source } from '../sqlite/sql.ts';
import { foldCase, type Row } from '../sqlite/value.ts';
import { COUNTED } from './counts.ts';
import { carryHistory, Descent } from './descent.ts';
import type { Migration, Verdict } from './migration.ts';
import { modelOf } from './model.ts';
import { plainColumn, type Succession, successionOf } from './patch.ts';
import { fill } from './tighten.ts';
import { UnseenDeletes } from './unseen-deletes.ts';

const BATCH_ROWS = 1000;

export class Reshaper {
  /** True once it has seen a migration take effect. */
  used = false;
  readonly #connect: (path: string) => Connection;
  /** The names of the rows that the migration's author had not seen as they are. */
  #unseen = new Set<string>();
  #deleted: UnseenDeletes[] = [];
  #losses: Omit<Loss, 'index'>[] = [];

  constructor(connect: (path: string) => Connection) {
    this.#connect = connect;
  }

  before(session: Session, verdict: Verdict, migration: Migration, arrival: Arrival): Session {
    const { db } = session;
    const { definition } = verdict;
    this.used = true;
    return session.reopen(() => {
      removeStandIns(db);
      stopCapture(db);
      if (verdict.additive) widen(db, definition);
      else this.#relax(session, verdict, migration, arrival);
      const objects = verdict.additive ? definition.objects : listObjects(db).filter((object) => !isOurs(object));
      adopt(db, { ...definition, objects });
    });
  }

  /** Adds the tables and columns that a scratch file lacks of `definition`. */
  widen(session: Session, definition: Definition): Session {
    return session.reopen(() => {
      removeStandIns(session.db);
      stopCapture(session.db);
      widen(session.db, definition);
      adopt(session.db, definition);
    });
  }

  after(session: Session, { definition, additive }: Verdict, { seq, origin, basis }: Arrival): Session {
    if (additive) return session;
    const { db, schema } = session;
    return session.reopen(() => {
      removeStandIns(db);
      setAsideAll(db, schema);
      const sourceOf = ({ id }: Table) => ({ ...(schema.byId.get(id) as Table), name: oldName({ id }) });
      for (const deletes of this.#deleted.splice(0))
        for (const loss of deletes.redo(db, sourceOf(deletes.table))) this.#losses.push(loss);
      createMissing(
        db,
        definition.objects.filter(({ type }) => type !== 'trigger'),
      );
      const strict = readSchema(db, definition.settings, definition.members);
      for (const [table, row] of fill(db, strict, sourceOf, this.#unseen)) this.#lose(session, table, null, row);
      for (const table of schema.tables) db.exec(`DROP TABLE main.${oldName(table)}`);
      createTriggers(db, definition, modelOf(this.#connect, definition));
      adopt(db, definition);
      const place = { id: `migration-${seq}`, seq, origin, basis, layout: definition.layout };
      addLosses(
        db,
        place,
        this.#losses.splice(0).map((loss, index) => ({ ...loss, index })),
      );
    });
  }

  #relax(
    session: Session,
    { definition, renames }: Verdict,
    { seen, replaced, format }: Migration,
    { seq, origin, basis }: Arrival,
  ): void {
    const { db, schema } = session;
    const model = modelOf(this.#connect, definition);
    const touched = db.all<{ mark: string; seq: number; origin: number; otherSeq: number }>(
      'SELECT mark, seq, origin, otherSeq FROM _tidemark_history WHERE seq > ?',
      [basis],
    );
    this.#unseen = new Set(touched.filter((touch) => touchedSince(touch, origin, basis)).map(({ mark }) => mark));
    setAsideAll(db, schema);
    for (const table of model.tables) db.exec(relaxed(table));
    // The store has its new definition already, and the history is still named by the one before.
    const olds = inOrderOf(schema, session.definition).tables.map(asInStore);
    const successions = olds.map((old) => {
      const succession = successionOf(old, model, renames);
      if (!format || old.key.length > 0 || succession.table?.key.length !== 0) return succession;
      // The changes to a table without a key are as its author could match the rows.
      return {
        ...succession,
        matches: !replaced.includes(succession.table.name) && succession.sources.some((i) => i >= 0),
      };
    });
    for (const succession of successions) {
      const { old, table, sources, matches } = succession;
      const carried = table?.columns.filter((_, i) => sources[i] >= 0) ?? [];
      if (table && matches) {
        const from = sources.filter((i) => i >= 0).map((i) => quote(old.columns[i].name));
        db.exec(
          `INSERT INTO main.${quote(table.name)}(${carried.map(({ name }) => quote(name))}) SELECT ${from} FROM main.${oldName(old)}`,
        );
      }
      const known = seen[old.name] && Map.groupBy(seen[old.name], (name) => name);
      // Each file keeps its own values of what becomes local.
      const name = renamed(renames, old.name);
      const isLocal = (column: string) => keepsLocal(definition, name, renamed(renames, old.name, column));
      if (!keepsLocal(definition, name) && (!matches || carried.length < old.columns.length))
        this.#salvage(session, succession, known, { origin, basis }, isLocal);
      if (format && table && !matches)
        this.#deleted.push(new UnseenDeletes(session.rebase.history, succession, format, basis, this.#unseen, known));
      if (format === 3 && succession.reshaped) rename(session, succession, { seq, origin, contested: false });
      for (const { name } of old.columns) {
        const [was, now] = [name, renamed(renames, old.name, name)].map((text) => `[${JSON.stringify(text)},`);
        if (was !== now)
          db.run(
            'UPDATE _tidemark_history SET cells = replace(cells, ?, ?) WHERE ltrim(mark, ?) GLOB ? AND cells NOT NULL',
            [was, now, COUNTED, `${old.id}[:#]*`],
          );
      }
      db.exec(`DROP TABLE main.${oldName(old)}`);
    }
  }

  /** The migration drops these rows, or some of their values. What its author had not seen does not go in silence. It takes the rows that it meets out of `known`. */
  #salvage(
    session: Session,
    { old, table, sources, matches }: Succession,
    known: Map<string, string[]> | undefined,
    { origin, basis }: Pick<Arrival, 'origin' | 'basis'>,
    isLocal: (column: string) => boolean,
  ): void {
    const { db, rebase } = session;
    const reader = new ViewReader(db, old, { ...viewOf('main', old), from: `main.${oldName(old)}` });
    const rows = reader
      .rows()
      .filter((row) =>
        known ? known.get(rowName(old, row))?.pop() === undefined : this.#unseen.has(rowName(old, row)),
      );
    for (const row of rows.toArray().sort((a, b) => (rowName(old, a) < rowName(old, b) ? -1 : 1))) {
      const history = rebase.history.get(rowName(old, row));
      const isNew = ({ name }: { name: string }) =>
        (!!history?.bornSeq && history.bornSeq > basis && history.bornOrigin !== origin) ||
        cellsOf(history).some(([column, , by, seq]) => column === name && by !== origin && seq > basis);
      const dropped = row.map((value, i) =>
        !sources.includes(i) && value !== null && !isLocal(old.columns[i].name) && (!matches || isNew(old.columns[i]))
          ? value
          : undefined,
      );
      const key = isLoose(old, row) ? null : row.map((value, i) => (old.key.includes(i) ? value : undefined));
      const carries = table && (matches || table.key.length === 0);
      if (carries && !matches) new Rows(db, table).insert(sources.map((i) => row[i]));
      if (!carries) this.#lose(session, old, null, row);
      else if (dropped.some((value) => value !== undefined)) this.#lose(session, old, key, key ? dropped : row);
    }
  }

  #lose({ rebase }: Session, table: Table, before: Row | null, after: Row): void {
    const history = rebase.history.get(rowName(table, before ?? after));
    const clock = Math.max(history?.bornClock ?? 0, ...cellsOf(history).map((cell) => cell[1]));
    this.#losses.push({
      kind: 'no-place',
      loser: { origin: history?.origin ?? 0, clock },
      winnerOrigin: 0,
      table,
      before,
      after,
      kept: null,
    });
  }
}

/** Rows without a key get other names with other columns. */
function rename({ db, rebase: { history } }: Session, { old, table, sources }: Succession, stamp: Stamp): void {
  const names = new Map<string, string>();
  for (const row of new ViewReader(db, old, { ...viewOf('main', old), from: `main.${oldName(old)}` }).rows()) {
    const name = rowName(old, row);
    if (history.get(name))
      names.set(
        name,
        rowName(
          old,
          asStored(
            db,
            table as Table,
            sources.map((i) => row[i]),
          ),
        ),
      );
  }
  carryHistory(db, names);
  new Descent(history).noteRenamed(old, stamp);
}

function oldName({ id }: Pick<Table, 'id'>): string {
  return `_tidemark_old_${id}`;
}

function adopt(db: Connection, definition: Definition): void {
  updateEnrolled(db, { definition });
  startCapture(db, readSchema(db, definition.settings, definition.members));
}

function widen(db: Connection, { objects }: Definition): void {
  const held = new Map(listObjects(db).map((object) => [`${object.type} ${foldCase(object.name)}`, object]));
  for (const { name, sql } of objects.filter(({ type, sql }) => type === 'table' && !/^CREATE VIRTUAL/i.test(sql))) {
    const old = held.get(`table ${foldCase(name)}`);
    const has = new Set(old ? tableParts(old.sql).columns.map(([first]) => first.name) : []);
    const added = old ? tableParts(sql).columns.filter(([first]) => !has.has(first.name)) : [];
    for (const column of added)
      db.driver.prepare(`ALTER TABLE main.${quote(name)} ADD COLUMN ${source(sql, column)}`).run();
  }
  createMissing(db, objects);
}

/** What a trigger keeps, such as a full-text index, is empty, and fails on a row it never saw. So the rows go in again. */
function createTriggers(db: Connection, { objects, settings, members }: Definition, model: Schema): void {
  const kept = new Set(model.triggers.flatMap(({ keeps, on }) => (keeps && on ? on : [])));
  for (const table of kept) {
    const name = `main.${quote(table.name)}`;
    db.exec(`CREATE TABLE main.${oldName(table)} AS SELECT * FROM ${name}; DELETE FROM ${name}`);
  }
  createMissing(db, objects);
  if (kept.size === 0) return;
  const schema = readSchema(db, settings, members);
  const writer = new Writer(db, schema);
  const tables = [...kept].map(({ id }) => schema.byId.get(id) as Table);
  for (const table of tables) {
    // A driver may refuse to write while a read is open.
    for (let done = 0, more = true; more; done += BATCH_ROWS) {
      const from = `(SELECT * FROM main.${oldName(table)} WHERE _rowid_ > ${done} LIMIT ${BATCH_ROWS})`;
      const rows = new ViewReader(db, table, { ...viewOf('main', table), from }).rows().toArray();
      writer.write(rows.map((row) => effectOf(table, null, row)));
      more = rows.length === BATCH_ROWS;
    }
  }
  writer.triggers.restore();
  for (const table of tables) db.exec(`DROP TABLE main.${oldName(table)}`);
}

/** Leaves nothing of the application's schema but the synced tables, under other names. */
function setAsideAll(db: Connection, schema: Schema): void {
  stopCapture(db);
  const objects = listObjects(db).filter((object) => !isOurs(object) && !isOurs({ name: object.table }));
  for (const { type, name } of objects) if (type !== 'table') db.exec(`DROP ${type} IF EXISTS main.${quote(name)}`);
  for (const { name } of schema.unsynced) db.exec(`DROP TABLE IF EXISTS main.${quote(name)}`);
  db.exec('PRAGMA legacy_alter_table = ON');
  for (const table of schema.tables) db.exec(`ALTER TABLE main.${quote(table.name)} RENAME TO ${oldName(table)}`);
  db.exec('PRAGMA legacy_alter_table = OFF');
}

/** Keys stay, since they name the rows, and foreign keys, since renumbering follows them. */
function relaxed(table: Table): string {
  const names = (owner: Table, columns: number[]) => columns.map((column) => quote(owner.columns[column].name));
  const columns = table.columns.map((column) =>
    plainColumn(column, /^integer$/i.test(column.type) && !table.integerKey ? 'INT' : column.type),
  );
  const key = names(table, table.key).map((name, i) =>
    table.integerKey ? name : `${name} COLLATE ${quote(table.keyCollations[i])}`,
  );
  const references = table.references
    .filter(({ enforced }) => enforced)
    .map(
      ({ childColumns, parent, parentColumns }) =>
        `FOREIGN KEY (${names(table, childColumns)}) REFERENCES ${quote(parent.name)}(${names(parent, parentColumns)})`,
    );
  return `CREATE TABLE main.${quote(table.name)}(${[...columns, ...(key.length > 0 ? [`PRIMARY KEY (${key})`] : []), ...references].join(', ')})`;
}
