import { changes, type Effect } from '../capture/net.ts';
import type { Schema } from '../schema/schema.ts';
import { isLoose, type Table } from '../schema/table.ts';
import type { Connection } from '../sqlite/connection.ts';
import type { Row, Value } from '../sqlite/value.ts';
import { uncheckedTables } from './keep.ts';
import { type Refusal, refusalFrom } from './refusal.ts';
import { Rows } from './rows.ts';
import { TriggerControl } from './trigger-control.ts';

/** From this many deletes of keyless rows on, one pass over the table is cheaper than a search for each. */
const SCAN_FROM_DELETES = 16;

/** A write that went without a savepoint was refused after all. The engine's transaction must start again, with care. */
export class TooHasty extends Error {}

/** Puts effects into the application's tables. It serves apply, rewind and replay alike. */
export class Writer {
  readonly triggers: TriggerControl;
  /** The tables written since it was last cleared. */
  readonly written = new Set<Table>();
  /** A savepoint copies every page that is written under it. While this is set, a write that should not fail goes without. */
  hasty = false;
  readonly #db: Connection;
  readonly #schema: Schema;
  readonly #rows: Rows[] = [];
  readonly #unconstrained: Set<Table>;

  constructor(db: Connection, schema: Schema) {
    this.#db = db;
    this.#schema = schema;
    const isFree = ({ uniques, references, referencedBy, generatedColumns }: Table) =>
      uniques.every(({ primary }) => primary) &&
      references.length + referencedBy.length + generatedColumns.length === 0;
    this.#unconstrained = new Set(uncheckedTables(schema).values().filter(isFree));
    this.triggers = new TriggerControl(db, schema);
  }

  rows(table: Table): Rows {
    this.#rows[table.id] ??= new Rows(this.#db, table);
    return this.#rows[table.id];
  }

  /**
   * Writes all of the effects or none. With `judge`, guards have their say, and `judge` has the last word on the result.
   * Without, even a row that its author stored against a CHECK goes in as written. `calm` says that the author saw these very rows.
   */
  write(effects: Effect[], judge?: () => Refusal | null, calm = false): Refusal | null {
    if (effects.length === 0) return null;
    let safe = true;
    for (const { table } of effects) {
      this.triggers.prepare(table);
      safe &&= this.#unconstrained.has(table);
    }
    const bare = this.hasty && (calm || safe);
    let refusal = bare
      ? (this.#putAll(effects, judge !== undefined) ?? judge?.() ?? null)
      : this.#attempt(effects, judge);
    if (bare && refusal) throw new TooHasty();
    if (!judge && refusal?.constraint === 'check') {
      this.#db.exec('PRAGMA ignore_check_constraints = ON');
      try {
        refusal = this.#attempt(effects);
      } finally {
        this.#db.exec('PRAGMA ignore_check_constraints = OFF');
      }
    }
    if (!refusal) for (const { table } of effects) this.written.add(table);
    return refusal;
  }

  /** Gives a row the values of its local columns back. */
  writeLocals(table: Table, named: Row, locals: Row | undefined): void {
    if (!locals) return;
    this.triggers.expect(table, false);
    this.rows(table).writeLocals(named, locals);
  }

  #attempt(effects: Effect[], judge?: () => Refusal | null): Refusal | null {
    if (effects.length === 1 && !judge) return this.#put(effects[0], false);
    this.#db.run('SAVEPOINT _tidemark');
    const refusal = this.#putAll(effects, judge !== undefined) ?? judge?.() ?? null;
    if (refusal) this.#db.run('ROLLBACK TO _tidemark');
    this.#db.run('RELEASE _tidemark');
    return refusal;
  }

  /**
   * The effects are netted, so a unique value can be wanted before it is free, and two rows can swap theirs. What is
   * blocked is tried again; rows that still block each other are all taken out, then put back as they should be.
   */
  #putAll(effects: Effect[], judging: boolean): Refusal | null {
    const rowids = effects.length < SCAN_FROM_DELETES ? undefined : this.#findLoose(effects);
    let blocked = effects;
    for (let round = 0; round < 2 && blocked.length > 0; round++) {
      const waiting: Effect[] = [];
      for (const effect of blocked) {
        const refusal = this.#put(effect, judging, rowids?.size ? rowids.get(effect.name) : undefined);
        if (refusal?.constraint === 'unique') waiting.push(effect);
        else if (refusal) return refusal;
      }
      blocked = waiting.reverse();
    }
    const moved = blocked.map((effect) => {
      const { table, before, after } = effect;
      const old = before && this.rows(table).read(before);
      if (!old) return { effect };
      const locals = this.rows(table).readLocals(old);
      this.#put({ ...effect, after: null }, false);
      const whole = old.map((value, column) => (after?.[column] === undefined ? value : after[column]));
      return { effect: { ...effect, before: null, after: whole }, locals, wasUpdate: true };
    });
    for (const { effect, locals, wasUpdate } of moved) {
      const refusal = this.#put(effect, judging && !wasUpdate);
      if (refusal) return refusal;
      this.writeLocals(effect.table, effect.after as Row, locals);
    }
    return null;
  }

  #findLoose(effects: Effect[]): Map<string, Value[]> {
    const deletes = effects.filter(({ table, before }) => before && isLoose(table, before));
    if (deletes.length < SCAN_FROM_DELETES) return new Map();
    return new Map(
      [...Map.groupBy(deletes, (effect) => effect.table)].flatMap(([table, some]) => [
        ...this.rows(table).findNewestLoose(some.map((effect) => effect.name)),
      ]),
    );
  }

  #put(effect: Effect, judging: boolean, rowids?: Value[]): Refusal | null {
    const { table, before, after } = effect;
    const rows = this.rows(table);
    this.triggers.expect(table, judging);
    try {
      if (!before) {
        rows.insert(after as Row);
      } else if (after) {
        const columns: number[] = [];
        for (let i = 0; i < after.length; i++) if (after[i] !== undefined && changes(effect, i)) columns.push(i);
        if (columns.length > 0) rows.update(before, columns, after);
      } else if (isLoose(table, before)) {
        const rowid = rowids ? rowids.pop() : rows.findLoose(before);
        if (rowid !== undefined) rows.deleteLoose(rowid);
      } else {
        rows.delete(before);
      }
      return null;
    } catch (error) {
      return refusalFrom(error, table, this.#schema, judging);
    }
  }
}
