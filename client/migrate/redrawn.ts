/**
 * Finds the seeds that an earlier run inserted under other random keys, and gives the two one key, by which they are twins.
 * Nothing tells a random key from a fixed one that a later migration gives, so the key of a run that takes effect stands.
 */
import { cellsOf } from '../apply/history.ts';
import { birthWrite } from '../apply/races.ts';
import { ViewReader, viewOf } from '../reconcile/diff.ts';
import type { Session } from '../replica/session.ts';
import { rowName, type Table } from '../schema/table.ts';
import { hasPlace } from '../seal/place.ts';
import type { Cells, Change } from '../seal/transaction.ts';
import type { Row } from '../sqlite/value.ts';
import { Descent } from './descent.ts';
import { drawnKey, type Key, keyName, looksDrawn } from './drawn-keys.ts';
import { holdersOf, rekey } from './rekey.ts';
import type { RunView } from './run-view.ts';
import { dateSeed, type Likeness, Seeds, seedOf } from './seeds.ts';
import type { Twins } from './twins.ts';
import { isUnseen } from './unseen-writes.ts';

export class Redrawn {
  /** The names of the earlier runs' rows that have got this run's keys. */
  readonly moved = new Set<string>();
  readonly #session: Session;
  readonly #run: RunView;
  readonly #twins: Twins;
  readonly #all: () => Iterable<Change>;
  readonly #displaced: Change[];
  /** By their keys' names, the run's inserts that the store lacks and that have yet to be sought. */
  #strangers: Map<string, Change> | undefined;

  /** `displaced` gets the earlier rows that may have been other rows. */
  constructor(session: Session, run: RunView, twins: Twins, all: () => Iterable<Change>, displaced: Change[]) {
    this.#session = session;
    this.#run = run;
    this.#twins = twins;
    this.#all = all;
    this.#displaced = displaced;
  }

  /** Settles the keys of the tables whose new rows these values name. It waits for that, so that parents have their numbers. */
  settle(cells: Cells): void {
    for (const key of cells.filter(looksDrawn)) {
      this.#strangers ??= this.#findStrangers();
      const table = this.#strangers.get(keyName(key))?.table;
      if (table) this.#settleTable(table, this.#strangers);
    }
  }

  #findStrangers(): Map<string, Change> {
    const { db, schema, writer } = this.#session;
    const filled = schema.tables.filter((table) =>
      new ViewReader(db, table, viewOf('main', table)).rows().some(() => true),
    );
    const strangers = new Map<string, Change>();
    for (const change of this.#all()) {
      const { table, before, after } = change;
      const key = !before && filled.includes(table) && drawnKey(table, after as Cells);
      if (key && !writer.rows(table).read(after as Row)) strangers.set(keyName(key), change);
    }
    return strangers;
  }

  #settleTable(table: Table, strangers: Map<string, Change>): void {
    const inserts = new Map([...strangers].filter(([, change]) => change.table === table));
    for (const name of inserts.keys()) strangers.delete(name);
    for (const { after } of inserts.values()) this.settle(after as Cells);
    const { arrival, resolve, seenUpto, clock } = this.#run;
    const stamp = { ...arrival, contested: false };
    const descent = new Descent(this.#session.rebase.history);
    const isVoid = seenUpto !== undefined;
    const taken = this.#namedByRun();
    // A row is sought among those with its parents, so a tree takes a round for each level.
    do {
      const seeds = this.#seedsOf(table, taken);
      const rows = Array.from(inserts.values(), ({ after }) => resolve(table, after as Cells));
      const pairs = seeds.pair(rows, this.#twins.compared(table, rows[0]));
      const keys = pairs.map(({ seed, row }) => [seed, row].map((one) => one[table.key[0]] as Key));
      const sure = pairs.map((pair) => this.#isSure(table, seeds, pair, inserts));
      const moves = new Map(keys.map(([was, now]) => [keyName(was), now]));
      if (pairs.length === 0 || (!isVoid && !rekey(this.#session, moves, clock, stamp))) return;
      pairs.forEach(({ seed, row }, i) => {
        const [was, now] = keys[i];
        if (isVoid) {
          descent.noteKey(keyName(now), sure[i] ? was : null, stamp, true);
          dateSeed(this.#session, table, seed, clock);
        } else {
          descent.noteKey(keyName(was), now, stamp, false);
          this.moved.add(rowName(table, row));
          if (!sure[i]) this.#displaced.push({ ...(inserts.get(keyName(now)) as Change), after: seed });
        }
        inserts.delete(keyName(now));
        taken.add(keyName(was)).add(keyName(now));
      });
    } while (inserts.size > 0 && table.references.some(({ parent }) => parent === table));
  }

  /** The keys of the rows that the run inserts or deletes itself. */
  #namedByRun(): Set<string> {
    const names = new Set<string>();
    for (const change of this.#all()) {
      const { table, before, after } = change;
      const key = hasPlace(change) && !(before && after) && drawnKey(table, (before ?? after) as Cells);
      if (key) names.add(keyName(key));
    }
    return names;
  }

  #seedsOf(table: Table, taken: Set<string>): Seeds {
    const session = this.#session;
    const rows = new Map<string, Row>();
    for (const row of new ViewReader(session.db, table, viewOf('main', table)).rows()) {
      const key = drawnKey(table, row);
      if (key && !taken.has(keyName(key)) && seedOf(session, table, row)) rows.set(keyName(key), row);
    }
    // A key that the tool has copied from a write which this run lacked is no random one.
    const { arrival, isOld } = this.#run;
    for (const [holder, row] of rows.size > 0 ? holdersOf(session, rows) : []) {
      const history = session.rebase.history.get(rowName(holder, row));
      row.forEach((value, i) => {
        const seed = looksDrawn(value) && isOld(holder, i) && rows.get(keyName(value));
        if (!seed) return;
        const write = cellsOf(history).find(([column]) => column === holder.columns[i].name) ?? birthWrite(history);
        if (isUnseen(write, arrival) && write[3] < (seedOf(session, table, seed)?.bornSeq ?? 0))
          rows.delete(keyName(value));
      });
    }
    return new Seeds(session, table, this.#run, rows.values());
  }

  #isSure(table: Table, seeds: Seeds, { seed, row, likeness }: Likeness, inserts: Map<string, Change>): boolean {
    const key = row[table.key[0]] as Key;
    // A key with more than hexadecimal digits can be put together from other values.
    if (likeness === 'equal') return typeof key !== 'string' || /^[\da-f-]+$/i.test(key) || seeds.isCertain(seed);
    return likeness === 'alike' && seeds.isCertain(seed) && this.#run.isTools(inserts.get(keyName(key)) as Change);
  }
}
