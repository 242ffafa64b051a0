/**
 * Finds where the next part of a large transaction ends. Parts are netted one by one, so a write must not be parted from
 * what is logged ahead of it: a supplied key, a displaced row, or a trigger's nested update.
 */
import type { Table } from '../schema/table.ts';
import { Logged, type LogRow } from './log.ts';
import { endsAWrite, kindOf, nameOf } from './log-row.ts';

/** V8 sizes its heap by how much is in use at each collection, so a part is far smaller than a whole transaction may be. */
const PART_CAPTURES = 500;
const PART_BYTES = 256 << 10;
/** How many log rows on each side of a part's end are searched for captures of one row. */
const SEAM_ROWS = 32;

export class PartFinder {
  readonly #tableOf: (row: LogRow) => Table;
  #bytes = 0;
  /** Each part with a delete of a row without a key costs a pass over its table, so such a part is never full. */
  #costsAPass = false;
  /** The tables with a write that has logged its key or what it displaces, and not yet itself. */
  readonly #writing = new Set<Table>();
  /** For each row up to the one that fills the part, whether it leaves no such write open. */
  readonly #settled: boolean[] = [];
  isFull = false;

  constructor(tableOf: (row: LogRow) => Table) {
    this.#tableOf = tableOf;
  }

  /** Takes the transaction's rows in order. */
  add(row: LogRow, weight: number): void {
    if (this.isFull) return;
    const kind = kindOf(row);
    const table = kind === Logged.cut ? undefined : this.#tableOf(row);
    if (table && (kind === Logged.supplied || kind === Logged.threatened)) this.#writing.add(table);
    else if (table && (kind === Logged.insert || kind === Logged.new)) this.#writing.delete(table);
    this.#costsAPass ||= table?.key.length === 0 && kind === Logged.delete;
    this.#bytes += weight;
    const settled = this.#writing.size === 0 && endsAWrite(row);
    this.#settled.push(settled);
    this.isFull = settled && !this.#costsAPass && (this.#settled.length >= PART_CAPTURES || this.#bytes >= PART_BYTES);
  }

  /** The part ends a little early, at the last place that has the fewest rows logged on both sides. */
  length(run: LogRow[]): number {
    const settled = this.#settled;
    const latest = settled.length - Math.min(SEAM_ROWS, settled.length >> 2);
    const spans = new Map<string, [first: number, last: number]>();
    const ends: number[] = [];
    for (let i = Math.max(0, latest - 2 * SEAM_ROWS); i < settled.length; i++) {
      const kind = kindOf(run[i]);
      if (kind === Logged.cut || kind === Logged.old) continue;
      const name = nameOf(this.#tableOf(run[i]), run[i]);
      spans.set(name, [spans.get(name)?.[0] ?? i, i]);
      if (settled[i] && i < latest && i >= latest - SEAM_ROWS) ends.push(i);
    }
    const wide = [...spans.values()].filter(([first, last]) => first < last);
    const parted = (end: number) => wide.filter(([first, last]) => first <= end && end < last).length;
    const [best = settled.length - 1] = ends.sort((a, b) => parted(a) - parted(b) || b - a);
    return best + 1;
  }
}
