/** A migration that replaces a table's rows inserts all that its author had, also those that others have deleted since. */
import type { History, RowHistory } from '../apply/history.ts';
import type { Loss } from '../apply/plan.ts';
import { Rows } from '../apply/rows.ts';
import { ViewReader, viewOf } from '../reconcile/diff.ts';
import { asStored } from '../schema/affinity.ts';
import { outline } from '../schema/names.ts';
import { keyNamed, rowName, type Table } from '../schema/table.ts';
import { isBackfill } from '../seal/clock.ts';
import type { Connection } from '../sqlite/connection.ts';
import type { Row } from '../sqlite/value.ts';
import type { Succession } from './patch.ts';
import { remove } from './tighten.ts';

/** Stands for the key in a conflict, where the history has only a digest of the row. */
const DIGEST = '_tidemark_digest';

export class UnseenDeletes {
  readonly table: Table;
  readonly #succession: Succession;
  /** The second format knows a row again only by a short key of the same type, and says nothing if it does not. */
  readonly #thorough: boolean;
  /** By the rows' old names. */
  readonly #deleted = new Map<string, { copies: number; tombstone: RowHistory }>();

  /** For a table without a key, `lacked` has the copies of each row that the author had and the store has not. */
  constructor(
    history: History,
    succession: Succession,
    format: number,
    basis: number,
    unseen: Set<string>,
    lacked: Map<string, unknown[]> | undefined,
  ) {
    this.table = succession.table as Table;
    this.#succession = succession;
    this.#thorough = format > 2;
    const prefixes = (this.#thorough ? [':', '#'] : [':']).map((sign) => succession.old.id + sign);
    for (const name of [...unseen].filter((mark) => prefixes.some((prefix) => mark.startsWith(prefix))).sort()) {
      const tombstone = history.get(name);
      if (!tombstone || tombstone.diedSeq <= basis || tombstone.bornSeq !== 0) continue;
      const copies = lacked ? (isBackfill(tombstone.bornClock) ? 0 : (lacked.get(name)?.length ?? 0)) : Infinity;
      if (copies > 0) this.#deleted.set(name, { copies, tombstone });
    }
  }

  /** Deletes the rows again from `source`. One that is not found is returned, since the tool may have given it other values. */
  redo(db: Connection, source: Table): Omit<Loss, 'index'>[] {
    if (this.#deleted.size === 0) return [];
    const { old, sources } = this.#succession;
    const nameOf = (row: Row) => {
      const values = old.columns.map((_, i) => row[sources.indexOf(i)] ?? null);
      return rowName(old, this.#thorough ? asStored(db, old, values) : values);
    };
    const rows = new ViewReader(db, source, viewOf('main', source)).rows();
    const found = Map.groupBy(
      rows.filter((row) => this.#deleted.has(nameOf(row))),
      nameOf,
    );
    return [...this.#deleted].flatMap(([name, { copies, tombstone }]) => {
      for (const row of found.get(name)?.slice(0, copies) ?? []) remove(new Rows(db, source), source, row);
      if (found.has(name) || !this.#thorough || isBackfill(tombstone.bornClock)) return [];
      const loser = { origin: tombstone.bornOrigin, clock: tombstone.bornClock };
      const key = keyNamed(old, name);
      const named = key
        ? { table: old, before: key }
        : { table: outline(old.name, [DIGEST], [DIGEST]), before: [name] };
      return { kind: 'no-place', loser, winnerOrigin: 0, ...named, after: null, kept: null };
    });
  }
}
