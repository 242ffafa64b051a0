/**
 * A longer run has only the last values of a row that its first migration inserts and a later one changes. So where no
 * values match, a row that it inserts takes the place of one that an earlier run of the same migrations has inserted.
 */
import { cellsOf, type RowHistory } from '../apply/history.ts';
import { birthWrite } from '../apply/races.ts';
import { DOUBTED } from '../conflicts/table.ts';
import type { Session } from '../replica/session.ts';
import { isLoose, rowName, type Table } from '../schema/table.ts';
import { isBackfill } from '../seal/clock.ts';
import { exactText, type Row } from '../sqlite/value.ts';
import { Descent } from './descent.ts';
import type { RunView } from './pairs.ts';
import { CANDIDATES, mostAlike } from './resemblance.ts';

/** The history's mark for a table where the rows that a replica's migration inserted may be another program's. */
export function seedDoubtMark(origin: number, { id }: Table): string {
  return `${DOUBTED}${origin}:${id}`;
}

/** The insert of a row that a migration has made under an assigned number, or with no key. */
export function seedOf({ rebase: { history } }: Session, table: Table, row: Row): RowHistory | undefined {
  const name = rowName(table, row);
  if (isLoose(table, row)) return new Descent(history).seed(name);
  const born = history.get(name);
  return born?.birth && isBackfill(born.bornClock) ? born : undefined;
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
    const seeds: { row: Row; clock: number; order: bigint | string }[] = [];
    for (const row of unmatched) {
      const seed = seedOf(session, table, row);
      if (!seed || !run.covers(seed.bornClock, seed.bornSeq)) continue;
      seeds.push({
        row,
        clock: seed.bornClock,
        order: isLoose(table, row) ? exactText(row) : (row[table.key[0]] as bigint),
      });
    }
    seeds.sort((a, b) => a.clock - b.clock || (a.order < b.order ? -1 : 1));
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
      const writes = [birthWrite(history), ...cellsOf(history)].filter(([, clock]) => !isBackfill(clock));
      if (!history.bornSeq) writes.push(['', 0, history.bornOrigin, history.diedSeq]);
      for (const [, , by, seq] of writes) if (by !== origin && seq > basis) first = Math.min(first, seq);
    }
    return first;
  }
}
