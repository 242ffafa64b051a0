import type { Table } from '../schema/table.ts';
import type { Row } from '../sqlite/value.ts';
import type { Step } from './plan.ts';

/**
 * What is made for each row of a large transaction is an instance, not a literal. If a collection happens to find all
 * objects of one literal alive, V8 takes the later ones for long-lived too, and the heap doubles.
 */
export class PlainStep implements Step {
  readonly table: Table;
  readonly name: string;
  readonly before: Row | null;
  readonly after: Row | null;
  readonly index: number;

  constructor(table: Table, name: string, before: Row | null, after: Row | null, index: number) {
    this.table = table;
    this.name = name;
    this.before = before;
    this.after = after;
    this.index = index;
  }
}
