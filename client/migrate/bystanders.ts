/** What other connections wrote while a migration ran. These are ordinary writes in the old layout, and go out ahead of it. */
import { Pendings } from '../apply/pending.ts';
import { Rows } from '../apply/rows.ts';
import { stampsOf, TOOL_TAG } from '../capture/frame.ts';
import { dropStamped } from '../capture/log.ts';
import type { Effect } from '../capture/net.ts';
import { LogReader } from '../capture/reader.ts';
import type { Engine } from '../replica/engine.ts';
import { enrolledOf, type State } from '../replica/state.ts';
import { Names } from '../schema/names.ts';
import { columnIndex } from '../schema/read-table.ts';
import type { Schema } from '../schema/schema.ts';
import { isLoose, type Table } from '../schema/table.ts';
import { Outbox } from '../seal/outbox.ts';
import { seal } from '../seal/sealer.ts';
import type { Connection } from '../sqlite/connection.ts';
import { joined, quote } from '../sqlite/sql.ts';
import type { Row } from '../sqlite/value.ts';
import { hearWitnesses } from './witness.ts';

export interface Bystanders {
  effects: Effect[];
  /** True if some wrote while only witnesses were there. */
  witnessed: boolean;
}

/** Empties the log: the tool's captures are dropped, and the others sealed. `schema` is the one before the migration. */
export function sealBystanders(engine: Engine, schema: Schema, state: State): Bystanders {
  const { db, replicaOptions } = engine;
  dropStamped(db, ...stampsOf(TOOL_TAG));
  const witnessed = hearWitnesses(db);
  const exists = (table: Table, row: Row) => {
    const now = engine.replica.schema.byId.get(table.id);
    if (!now || `${now.key}` !== `${table.key}` || table.key.length === 0) return true;
    if (!isLoose(table, row)) return new Rows(db, now).read(row) !== undefined;
    // With NULL in its key, a row is found by the values of the columns that it was logged with.
    const isKept = table.columns.every(({ name }) => columnIndex(now, name) >= 0);
    return !isKept || new Rows(db, { ...now, columns: table.columns }).read(row) !== undefined;
  };
  const reader = new LogReader(db, schema.byId, exists);
  const { definition, store } = enrolledOf(db);
  const names = new Names(schema, definition, store);
  const outbox = new Outbox(db, names, replicaOptions.packer);
  const pendings = new Pendings(db, names, outbox);
  const context = { state, names, outbox, pendings, nowMs: replicaOptions.now(), newId: replicaOptions.newId };
  const effects: Effect[] = [];
  for (let drained = false; !drained; ) {
    const batch = reader.take(state.part);
    for (const { captures } of batch.commits) for (const capture of captures) effects.push(capture);
    seal(
      batch.commits.map((commit) => ({ ...commit, bystander: true })),
      context,
    );
    state.part = batch.commits[0]?.more ? state.part + 1 : 0;
    drained = batch.drained;
  }
  return { effects, witnessed };
}

/** Names a table that holds the rows of `table` in `main` with these effects on top. `main` is only read. */
export function withEffects(db: Connection, table: Table, effects: Effect[]): string {
  const source = `main.${quote(table.name)}`;
  if (effects.length === 0) return source;
  const name = `_tidemark_earlier_${table.id}`;
  const columns = table.columns.map((column) => quote(column.name));
  const key = table.key.map((column, i) => `${columns[column]} COLLATE ${quote(table.keyCollations[i])}`);
  const copied = table.rowid ? [table.rowid, ...columns] : columns;
  db.exec(`CREATE TABLE temp.${name} AS SELECT ${columns} FROM ${source} WHERE 0;
    INSERT INTO temp.${name}(${copied}) SELECT ${copied} FROM ${source};
    CREATE INDEX temp.${name}_key ON ${name}(${key.length > 0 ? key : columns[0]})`);
  for (const { before, after } of effects) {
    const named = (before ?? after) as Row;
    const loose = isLoose(table, named);
    const terms = (loose ? columns : key).map((term) => `${term} IS ?`);
    const where = `WHERE _rowid_ = (SELECT _rowid_ FROM temp.${name} WHERE ${joined(terms, 'AND')})`;
    const naming = loose ? named : table.key.map((column) => named[column]);
    if (!after || (!before && !loose)) db.run(`DELETE FROM temp.${name} ${where}`, naming);
    if (after && !before) db.run(`INSERT INTO temp.${name} VALUES (${columns.map(() => '?')})`, after);
    if (!after || !before) continue;
    after.forEach((value, i) => {
      if (value === undefined) return;
      // The tool may have changed the counter first, and that part stays the tool's.
      const adds = table.columns[i].counter && value !== null && before[i] !== null;
      const [sql, values] = adds ? [`${columns[i]} + ? - ?`, [value, before[i]]] : ['?', [value]];
      db.run(`UPDATE temp.${name} SET ${columns[i]} = ${sql} ${where}`, [...values, ...naming]);
    });
  }
  return `temp.${name}`;
}
