import type { Arrival } from '../apply/rebase.ts';
import type { Session } from '../replica/session.ts';
import type { Definition } from '../schema/definition.ts';
import { generationOf } from '../schema/journal.ts';
import { rowName, type Table } from '../schema/table.ts';
import { backfillClock, isBackfill } from '../seal/clock.ts';
import { hasPlace } from '../seal/place.ts';
import type { Change, Transaction } from '../seal/transaction.ts';
import { ColumnSet } from './column-set.ts';
import { Counts } from './counts.ts';
import type { Span } from './descent.ts';
import { within } from './doubts.ts';
import type { IsOld } from './find-pairs.ts';
import type { Migration } from './migration.ts';
import { RunNumbering } from './run-numbering.ts';

type Count = [row: string, column: string, was: unknown, now: unknown];

/** A run of a migration tool, as the stream meets it. */
export class RunView {
  readonly migration: Migration;
  readonly arrival: Arrival;
  /** If it is void: how far the run that took effect had seen. */
  readonly seenUpto: number | undefined;
  /** True for a backfill in the third format. */
  readonly traces: boolean;
  /** That of its backfill. */
  readonly clock: number;
  /** The earlier runs of its own migrations. */
  readonly covers: Span;
  readonly numbering: RunNumbering;
  readonly resolve: RunNumbering['resolve'];
  readonly counts: Counts;
  /** The columns that there were before the migration. */
  readonly old: ColumnSet;
  readonly doubted: ColumnSet;
  /** The doubted and the unwatched columns. */
  readonly unsure: ColumnSet;

  /** `last` is its last part, and `before` the store's definition as it found it. */
  constructor(session: Session, last: Transaction, arrival: Arrival, before: Definition, isVoid: boolean) {
    const { names } = session;
    this.migration = last.migration as Migration;
    const { from, to, format, ordinary, doubted, unwatched = {} } = this.migration;
    const [start, clock] = [from, to].map(({ journal }) => backfillClock(generationOf(journal)));
    this.arrival = arrival;
    // The store keeps the basis of its latest migration alone. An earlier one came after this author had stopped pulling.
    const spansSeveral = last.moves && generationOf(before.journal) > generationOf(from.journal) + 1;
    this.seenUpto = isVoid ? Math.min(before.basis ?? 0, spansSeveral ? arrival.basis : Infinity) : undefined;
    this.traces = format === 3 && !ordinary;
    this.clock = clock;
    // Without a journal, only a backfill that its author had not seen can be the same migration's.
    this.covers = (at, seq) => isBackfill(at) && (start === clock ? seq > arrival.basis : at > start);
    this.numbering = new RunNumbering(session, arrival, last);
    this.resolve = this.numbering.resolve;
    this.counts = new Counts(session, this.migration, arrival.basis);
    this.old = ColumnSet.of(names, from);
    this.doubted = new ColumnSet(names, format ? to.layout : names.layout, Object.entries(doubted));
    this.unsure = new ColumnSet(names, to.layout, format ? [doubted, unwatched].flatMap(Object.entries) : []);
  }

  readonly isOld: IsOld = (table: Table, i: number) => this.old.has(table.name, table.columns[i].name);

  /** False for a change of a void run that may be another program's. That is no tool's row in another form. */
  isTools(change: Change): boolean {
    return this.seenUpto === undefined || within(this.unsure, change).length === 0;
  }

  /** What a change adds to counters. */
  countsOf(change: Change): Count[] {
    const { table, before, after } = change;
    if (!after || !hasPlace(change)) return [];
    return table.columns.flatMap(({ counter, name }, i): Count[] =>
      counter && after[i] !== undefined && !this.counts.isPlain(change, i)
        ? [[rowName(table, this.numbering.rowOf(change)), name, before?.[i] ?? 0n, after[i]]]
        : [],
    );
  }
}
