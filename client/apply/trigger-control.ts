/**
 * What triggers may do on the engine's connection. Capture triggers must not log. A trigger that writes synced tables
 * must not write again, since its effects arrive as captures. One that keeps an unsynced table must run. A guard may
 * refuse only a contested transaction.
 *
 * TEMP triggers, which only this connection has, mute the first two kinds. A guard cannot be muted, so it is lifted:
 * dropped inside the engine's transaction and put back before the commit, while a TEMP copy stands in for it.
 */
import { isOurs, listObjects, type SchemaObject } from '../schema/objects.ts';
import type { Schema } from '../schema/schema.ts';
import type { Table } from '../schema/table.ts';
import type { Trigger } from '../schema/triggers.ts';
import type { Connection } from '../sqlite/connection.ts';
import { literal, quote } from '../sqlite/sql.ts';
import { foldCase } from '../sqlite/value.ts';

/** Starts the message of a guard's refusal. */
export const GUARD_MESSAGE = '_tidemark_guard ';

/** After this many writes to a table, dropping its capture triggers costs less than running them muted. */
const BULK_WRITES = 1000;
/** Where that many changes are known to come, a table's are dropped after this many. */
const FORESEEN_WRITES = 50;

export class TriggerControl {
  readonly #db: Connection;
  readonly #guards: Map<Table | undefined, Trigger[]>;
  readonly #writes = new Map<Table, number>();
  /** Per lifted table, its triggers as they were, oldest first. */
  readonly #lifted = new Map<Table, SchemaObject[]>();
  readonly #bulky = new Set<Table>();
  #bulkFrom = BULK_WRITES;
  #table = -1;
  #expected = false;
  #judging = false;

  constructor(db: Connection, schema: Schema) {
    this.#db = db;
    this.#guards = Map.groupBy(
      schema.triggers.filter((trigger) => trigger.raises.length > 0),
      (trigger) => trigger.on,
    );
    db.driver.function('_tidemark_nested', (table: number | bigint) => {
      if (!this.#expected || Number(table) !== this.#table) return 1;
      this.#expected = false;
      return 0;
    });
    db.driver.function('_tidemark_judging', (table: number | bigint) =>
      Number(this.#judging && Number(table) === this.#table),
    );

    removeStandIns(db);
    // A TEMP trigger cannot be dropped once another connection has renamed or dropped its table, so names are not reused.
    const batch = db.row('SELECT max(rowid) FROM sqlite_temp_master')?.[0] ?? 0;
    const statements = [
      'CREATE TEMP TRIGGER _tidemark_mute BEFORE INSERT ON main._tidemark_log WHEN NEW.kind BEGIN SELECT RAISE(IGNORE); END',
    ];
    for (const { id, name } of new Set(schema.triggers.flatMap((trigger) => trigger.writes))) {
      for (const event of ['INSERT', 'UPDATE', 'DELETE']) {
        statements.push(`CREATE TEMP TRIGGER _tidemark_mute_${batch}_${id}_${event} BEFORE ${event} ON main.${quote(name)}
          WHEN _tidemark_nested(${id}) BEGIN SELECT RAISE(IGNORE); END`);
      }
    }
    schema.triggers.forEach((trigger, i) => {
      if (trigger.on && trigger.raises.length > 0) statements.push(standIn(trigger, trigger.on, `${batch}_${i}`));
    });
    db.exec(statements.join(';\n'));
  }

  /** Call before each write to a table, and outside any savepoint, since a rollback would put the triggers back. */
  prepare(table: Table): void {
    const writes = (this.#writes.get(table) ?? 0) + 1;
    this.#writes.set(table, writes);
    const guards = writes === 1 ? this.#guards.get(table) : undefined;
    if (guards) this.#lift(table, ({ name }) => guards.some((guard) => guard.name === name));
    if (writes < this.#bulkFrom || this.#bulky.has(table)) return;
    this.#bulky.add(table);
    this.#lift(table, isOurs);
  }

  /** Says how many changes are about to be written. */
  foresee(changes: number): void {
    if (changes >= BULK_WRITES) this.#bulkFrom = FORESEEN_WRITES;
  }

  /** Lets the next statement write one row of the table. Whatever its triggers write to synced tables is ignored. */
  expect(table: Table, judging: boolean): void {
    this.#table = table.id;
    this.#expected = true;
    this.#judging = judging;
  }

  /** Puts back what was lifted. Triggers fire newest first, so all of a table's are made again, in their old order. */
  restore(): void {
    for (const triggers of this.#lifted.values()) {
      for (const { name } of triggers) this.#db.exec(`DROP TRIGGER IF EXISTS main.${quote(name)}`);
      for (const { sql } of triggers) this.#db.exec(sql);
    }
    this.forget();
  }

  /** For after a rollback, which has put everything back. */
  forget(): void {
    this.#lifted.clear();
    this.#writes.clear();
    this.#bulky.clear();
    this.#bulkFrom = BULK_WRITES;
  }

  #lift(table: Table, chosen: (trigger: SchemaObject) => boolean): void {
    const triggers =
      this.#lifted.get(table) ??
      listObjects(this.#db).filter(
        (object) => object.type === 'trigger' && foldCase(object.table) === foldCase(table.name),
      );
    this.#lifted.set(table, triggers);
    for (const { name } of triggers.filter(chosen)) this.#db.exec(`DROP TRIGGER main.${quote(name)}`);
  }
}

/** Drops the TEMP triggers of this connection. */
export function removeStandIns(db: Connection): void {
  for (const { name } of db.all<{ name: string }>("SELECT name FROM sqlite_temp_master WHERE type = 'trigger'")) {
    if (isOurs({ name })) db.exec(`DROP TRIGGER IF EXISTS temp.${quote(name)}`);
  }
}

/** The guard, raising only while it judges, and then only with ABORT: ROLLBACK would end the engine's transaction. */
function standIn({ sql, name, afterName, raises, judges }: Trigger, table: Table, suffix: string): string {
  const body = raises.reduceRight((text, { start, end, message }) => {
    const refusal = literal(`${GUARD_MESSAGE}${name} refused it${message === null ? '' : `: ${message}`}`);
    const raise = judges ? `CASE WHEN _tidemark_judging(${table.id}) THEN RAISE(ABORT, ${refusal}) END` : 'NULL';
    return text.slice(0, start) + raise + text.slice(end);
  }, sql);
  return `CREATE TEMP TRIGGER _tidemark_guard_${suffix} ${body.slice(afterName)}`;
}
