/**
 * A longer run has only the last values of a row that its first migration inserts and a later one changes. So where no
 * values match, a row that it inserts takes the place of one that an earlier run of the same migrations has inserted.
 */
import { cellsOf, type RowHistory } from '../apply/history.ts';
import { DOUBTED } from '../conflicts/table.ts';
import type { Session } from '../replica/session.ts';
import { isLoose, rowName, type Table } from '../schema/table.ts';
import { isBackfill } from '../seal/clock.ts';
import { exactText, type Row, same } from '../sqlite/value.ts';
import { Descent } from './descent.ts';
import { drawnKey } from './drawn-keys.ts';
import { CANDIDATES, mostAlike, pairUp, resemblance } from './resemblance.ts';
import type { RunView } from './run-view.ts';
import { inStoreOrder } from './twins.ts';
import { unseenWrites } from './unseen-writes.ts';

/** The history's mark for a table where the rows that a replica's migration inserted may be another program's. */
export function seedDoubtMark(origin: number, { id }: Table): string {
  return `${DOUBTED}${origin}:${id}`;
}

/** The insert of a row that a migration has made under an assigned number or a random key, or with no key. */
export function seedOf({ rebase: { history } }: Session, table: Table, row: Row): RowHistory | undefined {
  const name = rowName(table, row);
  if (isLoose(table, row)) return new Descent(history).seed(name);
  const born = history.get(name);
  if (!born?.bornSeq || !(born.birth || drawnKey(table, row)) || !isBackfill(born.bornClock)) return undefined;
  const dated = new Descent(history).seed(name);
  return dated?.bornSeq === born.bornSeq ? { ...born, bornClock: dated.bornClock } : born;
}

/** A shorter run that has the seed too shows which migrations made it. A run that starts after those does not repeat it. */
export function dateSeed(session: Session, table: Table, row: Row, clock: number): void {
  const seed = seedOf(session, table, row);
  if (!seed || seed.bornClock <= clock) return;
  const stamp = { seq: seed.bornSeq, origin: seed.bornOrigin, contested: false };
  new Descent(session.rebase.history).noteSeed(rowName(table, row), clock, stamp);
}

/** The columns of a row that applications have written since its insert. */
export function editedColumns(history: RowHistory | undefined): string[] {
  return cellsOf(history).flatMap(([column, clock]) => (isBackfill(clock) ? [] : column));
}

/** An earlier run's row and this run's. They are `alike` if most of their values resemble each other. */
export interface Likeness {
  seed: Row;
  row: Row;
  likeness: 'equal' | 'alike' | 'unlike';
}

/** The rows of one table that earlier runs have inserted, and that this run has no equal of. */
export class Seeds {
  readonly #session: Session;
  readonly #table: Table;
  readonly #run: RunView;
  /** Rows with other parents are other rows. */
  readonly #byParents = new Map<string, Row[]>();
  #firstUnseen: number | undefined;

  constructor(session: Session, table: Table, run: RunView, unmatched: Iterable<Row>) {
    this.#session = session;
    this.#table = table;
    this.#run = run;
    const clocks = new Map<Row, number>();
    for (const row of unmatched) {
      const seed = seedOf(session, table, row);
      if (seed && run.covers(seed.bornClock, seed.bornSeq)) clocks.set(row, seed.bornClock);
    }
    const seeds = inStoreOrder(table, [...clocks.keys()])
      .map((row) => ({ row, clock: clocks.get(row) as number }))
      .sort((a, b) => a.clock - b.clock);
    for (const [parents, some] of Map.groupBy(seeds, ({ row }) => this.#parentsOf(row)))
      this.#byParents.set(
        parents,
        some.map(({ row }) => row),
      );
  }

  /** Each is found once. */
  take(row: Row): Row | undefined {
    const rows = this.#byParents.get(this.#parentsOf(row)) ?? [];
    const values = row.map((value, i) => (this.#table.key.includes(i) ? undefined : value));
    return rows.splice(mostAlike(values, rows.slice(0, CANDIDATES)), 1)[0];
  }

  /** As {@link take}, for rows under random keys. Those come in no order, so all are held against all by the `compared` columns. */
  pair(rows: Row[], compared: number[]): Likeness[] {
    const table = this.#table;
    const parents = table.references.flatMap(({ childColumns }) => childColumns);
    const columns = compared.filter((i) => !parents.includes(i));
    const kind = (row: Row) => {
      const key = row[table.key[0]] as string | Uint8Array;
      return `${typeof key} ${key.length} ${this.#parentsOf(row)}`;
    };
    const seeds = Map.groupBy([...this.#byParents.values()].flat(), kind);
    return [...Map.groupBy(rows, kind)].flatMap(([group, some]) => {
      const held = seeds.get(group) ?? [];
      const olds = held.map((seed) => {
        const edited = editedColumns(seedOf(this.#session, table, seed));
        return columns.map((i) => (edited.includes(table.columns[i].name) ? undefined : seed[i]));
      });
      const news = some.map((row) => columns.map((i) => row[i]));
      return Array.from(pairUp(olds, news), ([i, old]) => ({
        seed: held[old],
        row: some[i],
        likeness: likenessOf(olds[old], news[i]),
      }));
    });
  }

  /** True if only a tool can have made the row, and of nothing that this run lacked. */
  isCertain(row: Row): boolean {
    const { bornSeq, bornOrigin } = seedOf(this.#session, this.#table, row) as RowHistory;
    this.#firstUnseen ??= this.#findFirstUnseen();
    return this.#firstUnseen > bornSeq && !this.#session.rebase.history.get(seedDoubtMark(bornOrigin, this.#table));
  }

  #parentsOf(row: Row): string {
    return exactText(this.#table.references.flatMap(({ childColumns }) => childColumns.map((i) => row[i] ?? null)));
  }

  /** The `seq` of the first write that this run had not seen. A deleted row may have had one. */
  #findFirstUnseen(): number {
    const { origin, basis } = this.#run.arrival;
    const sql = "SELECT * FROM _tidemark_history WHERE seq > ? AND mark GLOB '[0-9]*'";
    let first = Infinity;
    for (const history of this.#session.db.all<RowHistory>(sql, [basis])) {
      const { bornSeq, bornOrigin, diedSeq } = history;
      for (const [, , , seq] of unseenWrites(history, { origin, basis })) first = Math.min(first, seq);
      if (!bornSeq && bornOrigin !== origin && diedSeq > basis) first = Math.min(first, diedSeq);
    }
    return first;
  }
}

function likenessOf(old: Row, row: Row): Likeness['likeness'] {
  if (old.every((value, i) => value !== undefined && same(value, row[i]))) return 'equal';
  const told = [...old.keys()].filter((i) => old[i] !== undefined && (old[i] ?? row[i]) !== null);
  return told.filter((i) => resemblance([old[i]], [row[i]]) > 0).length * 2 > told.length ? 'alike' : 'unlike';
}
