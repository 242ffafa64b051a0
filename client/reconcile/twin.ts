/** What a copy of this file has sent under the same replica id, as far as this file holds it too. */
import { covers, trailStart } from '../capture/trail.ts';
import type { Names } from '../schema/names.ts';
import { numberName, rowName, type Table } from '../schema/table.ts';
import { decodeBody } from '../seal/codec.ts';
import { Birth, type Cells, type Change, type Transaction, withoutBirths } from '../seal/transaction.ts';
import { same } from '../sqlite/value.ts';
import type { VerifiedEntry } from '../stream/index.ts';

export class Twin {
  readonly #replica: string;
  readonly #names: Names;
  /** By the start of each trail in this file's outbox: the trail, and the twin's transactions that start alike. */
  readonly #matches = new Map<string, { trail: Uint8Array; sent: Transaction[] }>();
  /** A run counts once its last part is there. */
  #run: Transaction[] = [];

  constructor(replica: string, names: Names, trails: Iterable<Uint8Array>) {
    this.#replica = replica;
    this.#names = names;
    // A trail is a view of its segment's plaintext, which only a copy lets go of.
    for (const trail of trails) this.#matches.set(trailStart(trail), { trail: Uint8Array.from(trail), sent: [] });
  }

  readonly observe = (entry: VerifiedEntry): void => {
    if (entry.type !== 'segment' || entry.header.replica !== this.#replica || !entry.plaintext) return;
    for (const transaction of decodeBody(entry.plaintext, this.#names).transactions) {
      const match = this.#matches.get(trailStart(transaction.trail));
      if (!transaction.part) this.#run = [];
      // Its values matter only if this file's transaction goes further, or if it gave its rows other numbers.
      const idle = match && covers(transaction.trail, match.trail) && transaction.revives.length === 0;
      if (match)
        this.#run.push(
          idle
            ? { ...transaction, trail: Uint8Array.from(transaction.trail), changes: [], migration: undefined }
            : transaction,
        );
      if (!transaction.more)
        for (const sent of this.#run.splice(0)) this.#matches.get(trailStart(sent.trail))?.sent.push(sent);
    }
  };

  sentOf({ trail }: Transaction): Transaction[] {
    return this.#matches.get(trailStart(trail))?.sent ?? [];
  }
}

/** The number under which the twin sent a row of `ours`. Either file may have reissued it under another than its first. */
export function writtenAs(ours: Transaction, sent: Transaction, table: Table, number: bigint): bigint {
  const revivedIn = ({ revives, changes }: Transaction) =>
    revives
      .filter(([index]) => changes[index].table.name === table.name)
      .map(([index, , first]) => ({ first: BigInt(first), now: changes[index].after?.[table.key[0]] as bigint }));
  const first = revivedIn(ours).find(({ now }) => now === number)?.first ?? number;
  return revivedIn(sent).find((row) => row.first === first)?.now ?? first;
}

/**
 * What is left of an unframed run once the twin has sent its beginning; undefined if that cannot be worked out. The
 * rows that the beginning inserted are named as the births of `sentAs`.
 */
export function remainder(ours: Transaction, sent: Transaction, sentAs: number): Change[] | undefined {
  const nameOf = ({ table, before, after }: Change) => rowName(table, withoutBirths((before ?? after) as Cells));
  const done = Map.groupBy(sent.changes, nameOf);
  const born = new Set(sent.changes.filter(({ assigned }) => assigned).map(nameOf));
  const rename = ({ table }: Change, cells: Cells | null) =>
    cells?.map((cell, i) => {
      const inherited =
        cell instanceof Birth &&
        cell.localSeq === ours.localSeq &&
        born.has(numberName(table.columns[i].numbers as Table, cell.number));
      return inherited ? new Birth(sentAs, cell.number, cell.form) : cell;
    }) ?? null;
  const left: Change[] = [];
  for (const change of ours.changes) {
    const { table, before, after } = change;
    const first = done.get(nameOf(change))?.shift();
    if (!first || (first.before && !first.after && !after)) {
      if (!first) left.push({ ...change, after: rename(change, after) });
      continue;
    }
    if (!first.after || (before === null) !== (first.before === null)) return undefined;
    const [was, now] = [withoutBirths(first.after), after && withoutBirths(after)];
    if (now?.some((value, i) => value === undefined && was[i] !== undefined)) return undefined;
    const old = (change.old ?? was).map((cell, i) => (was[i] === undefined ? cell : first.after?.[i]));
    const values = rename(change, after)?.map((cell, i) => (same(now?.[i], was[i]) ? undefined : cell)) ?? null;
    if (values?.every((cell) => cell === undefined)) continue;
    const key = (rename(change, before ?? after) as Cells).map((cell, i) => {
      if (table.key.includes(i)) return first.assigned ? new Birth(sentAs, cell as bigint, 'bigint') : cell;
      return table.columns[i].counter && values?.[i] !== undefined ? old[i] : undefined;
    });
    left.push({ ...change, before: key, after: values, old, assigned: false, own: true });
  }
  // The rest of the run has undone something that the beginning did.
  return done.values().some((changes) => changes.length > 0) ? undefined : left;
}
