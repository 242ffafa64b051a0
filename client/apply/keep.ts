/**
 * One clash would rewind and replay a whole transaction, twice over. But an edit that nothing else can depend on, and that
 * nothing can refuse, comes out the same whatever happens to the rest. Such an edit is kept in place, until its own row
 * is touched or its transaction is set aside.
 */
import { changes } from '../capture/net.ts';
import { outline } from '../schema/names.ts';
import type { Schema } from '../schema/schema.ts';
import type { Table } from '../schema/table.ts';
import { Birth, type Transaction } from '../seal/transaction.ts';
import type { Step } from './plan.ts';

/** Planning passes over a change to this table, and a delete there is no conflict. */
export const NOWHERE = outline('', [], []);

/** The tables whose rows no CHECK or guard looks at. */
export function uncheckedTables({ tables, triggers }: Schema): Set<Table> {
  const guarded = new Set(triggers.filter(({ judges }) => judges).map(({ on }) => on));
  return new Set(tables.filter((table) => !guarded.has(table) && !table.readByGuard && !/\bCHECK\b/i.test(table.sql)));
}

/** The indexes of the steps, as written, that can be kept. */
export function keepable(transaction: Transaction, steps: Step[], unchecked: Set<Table>): number[] {
  if (transaction.settles !== null || transaction.inherits || transaction.migration) return [];
  const isKeepable = (step: Step) => {
    const { table, before, after, index } = step;
    return (
      before &&
      after &&
      unchecked.has(table) &&
      !table.columns.some(({ watched }, column) => watched && changes(step, column)) &&
      !transaction.changes[index].before?.some((cell) => cell instanceof Birth)
    );
  };
  return steps.filter(isKeepable).map(({ index }) => index);
}

/** The transaction, with the kept changes in a form that planning passes over. */
export function without(transaction: Transaction, kept: Set<number>): Transaction {
  return {
    ...transaction,
    changes: transaction.changes.map((change, i) => (kept.has(i) ? { ...change, table: NOWHERE } : change)),
  };
}
