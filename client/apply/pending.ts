import { discard } from '../memory.ts';
import type { Names } from '../schema/names.ts';
import { isLoose, numberNamed, type Table } from '../schema/table.ts';
import { decodeSteps, encodeSteps, listOutbox, type Outbox } from '../seal/outbox.ts';
import { isPart, type Transaction } from '../seal/transaction.ts';
import type { Connection } from '../sqlite/connection.ts';
import type { Row } from '../sqlite/value.ts';
import { ContestedMarks } from './contested.ts';
import { Footprint, opposite } from './footprint.ts';
import { type Hold, Holders, hashOf } from './holders.ts';
import { keepable, uncheckedTables } from './keep.ts';
import { type Numbered, numberedIn } from './merge.ts';
import type { Step } from './plan.ts';

export const PENDING_TABLES = {
  // The unsequenced transactions that no longer stand as written. `steps` is NULL for one that is set aside for now.
  _tidemark_rebased: '(localSeq INTEGER PRIMARY KEY, steps BLOB, contested TEXT, kept TEXT)',
};

/** One of this replica's transactions that is sealed and not yet sequenced. */
export interface Pending {
  readonly localSeq: number;
  readonly replicaSeq: number;
  readonly position: number;
  /** For a part of a large transaction, which is costly to decode again: its trail, and whether SQLite numbered a row in it. */
  readonly part?: { trail: Uint8Array; numbers: boolean };
  /** Only the echo of a `written` one is free. A `rewound` one is replayed before the engine commits. */
  state: 'written' | 'rebased' | 'aside' | 'rewound';
  claim?: Claim;
  /** Unless it is `written`: the indexes of the changes that still stand as written. See keep.ts. */
  kept?: Set<number>;
  /** How often one of those has had to go since its last replay. */
  hits?: number;
  /** A replay has found it contested. Its row in the table has every mark that it has had since. */
  contested?: boolean;
  /** The numbers that its rows last had, by the names that they were inserted under. */
  numbers?: Map<string, bigint>;
  /** While it is rewound: the local values of the rows that it inserted, by index. */
  locals?: Map<number, Row>;
}

interface Claim extends Hold {
  pending: Pending;
  /** The numbers that its rows were inserted under, by their names now, where they have moved. */
  births?: Map<string, bigint>;
}

/** Steps that have to come off the tables. */
export interface Rewind {
  pending: Pending;
  /** Those of a part are read anew each time, so that a whole run is never in memory. */
  steps(): Step[];
}

/** Each hit costs a pass over the transaction, so after this many nothing of it is kept. */
const MAX_HITS = 16;

/** The mark that all parts of a large transaction hold. */
export function runMark({ localSeq, part = 0 }: Transaction): string {
  return `g${localSeq - part}`;
}

/** The mark of all that follow the transaction. They need not clash with it: an edit may only name a row that it numbered. */
export function followerMark(localSeq: number): string {
  return `f${localSeq}`;
}

/** All but the names of its rows. */
function otherMarks(transaction: Transaction, steps: Step[]): string[] {
  const marks = [...new Footprint(steps, transaction.settles).others.keys()];
  return isPart(transaction) ? [...marks, runMark(transaction)] : marks;
}

function later(a: Claim | undefined, b: Claim | undefined): Claim | undefined {
  return a && b && b.localSeq > a.localSeq ? b : (a ?? b);
}

/** The unsequenced transactions, indexed by their footprints. It mirrors the outbox and is rebuilt from it. */
export class Pendings {
  readonly #db: Connection;
  readonly #names: Names;
  readonly #outbox: Outbox;
  readonly #all = new Map<number, Pending>();
  /** The rows inserted under a key that the application supplied, under one that SQLite assigned, and all other marks. */
  #supplied = new Holders<Claim>();
  #assigned = new Holders<Claim>();
  #marks = new Holders<Claim>();
  readonly contested = new ContestedMarks();
  readonly #borrowed = new Map<number, DisposableStack>();
  readonly #unchecked: Set<Table>;
  readonly #highest = new Map<Table, bigint>();

  constructor(db: Connection, names: Names, outbox: Outbox) {
    this.#db = db;
    this.#names = names;
    this.#outbox = outbox;
    this.#unchecked = uncheckedTables(names.schema);
    const rebased = new Map(
      db
        .all<{ localSeq: number; aside: number; contested: number; kept: string | null }>(
          'SELECT localSeq, steps IS NULL AS aside, contested NOT NULL AS contested, kept FROM _tidemark_rebased',
        )
        .map((row) => [row.localSeq, row]),
    );
    for (const { replicaSeq } of listOutbox(db)) {
      using segment = outbox.borrow(replicaSeq);
      segment.transactions.forEach((transaction, position) => {
        const pending = this.add(transaction, replicaSeq, position);
        const stored = rebased.get(pending.localSeq);
        if (stored) pending.state = stored.aside ? 'aside' : 'rebased';
        if (stored?.contested) this.#contest(pending, this.#contestedMarks(pending));
        if (stored?.kept) pending.kept = new Set(JSON.parse(stored.kept));
        this.claim(pending, transaction, this.stepsOf(pending));
      });
    }
  }

  get size(): number {
    return this.#all.size;
  }

  /** Oldest first. */
  values(): IteratorObject<Pending> {
    return this.#all.values();
  }

  get(localSeq: number): Pending | undefined {
    return this.#all.get(localSeq);
  }

  add(transaction: Transaction, replicaSeq: number, position: number): Pending {
    const { localSeq, trail, changes } = transaction;
    const part = isPart(transaction) && {
      part: { trail: Uint8Array.from(trail), numbers: changes.some(({ assigned }) => assigned) },
    };
    const pending: Pending = { localSeq, replicaSeq, position, state: 'written', ...part };
    this.#all.set(localSeq, pending);
    return pending;
  }

  remove(pending: Pending): void {
    this.release(pending);
    this.#all.delete(pending.localSeq);
    if (this.#all.size === 0) {
      this.#highest.clear();
      [this.#marks, this.#supplied, this.#assigned] = [new Holders(), new Holders(), new Holders()];
    }
    if (pending.contested) this.contested.remove(pending.localSeq, () => this.#contestedMarks(pending));
    if (pending.state !== 'written')
      this.#db.run('DELETE FROM _tidemark_rebased WHERE localSeq = ?', [pending.localSeq]);
  }

  /** Keeps a part decoded for the caller's scope, and frees its memory then. No blob of it may be kept beyond that. */
  borrow({ part, replicaSeq, localSeq }: Pending): Disposable | undefined {
    if (!part || this.#borrowed.has(localSeq)) return undefined;
    const scope = new DisposableStack();
    scope.use(this.#outbox.borrow(replicaSeq));
    scope.defer(() => this.#borrowed.delete(localSeq));
    this.#borrowed.set(localSeq, scope);
    return scope;
  }

  transactionOf({ replicaSeq, position }: Pending): { transaction: Transaction; basis: number } {
    const { transactions, basis } = this.#outbox.open(replicaSeq);
    return { transaction: transactions[position], basis };
  }

  /** Its effects on the tables now. */
  stepsOf({ state, replicaSeq, position, localSeq, kept }: Pending): Step[] {
    if (state === 'written') return this.#outbox.open(replicaSeq).steps[position];
    const standing = kept ? this.#outbox.open(replicaSeq).steps[position].filter(({ index }) => kept.has(index)) : [];
    if (state !== 'rebased') return standing;
    const { steps } = this.#db.get('SELECT steps FROM _tidemark_rebased WHERE localSeq = ?', [localSeq]) as {
      steps: Uint8Array;
    };
    this.#borrowed.get(localSeq)?.adopt(steps, discard);
    return [...decodeSteps(steps, this.#names), ...standing];
  }

  /** Stores the effects of one that no longer stands as written; null if it is set aside for now. `marks` are given if it is contested. */
  rebase(pending: Pending, steps: Step[] | null, marks?: string[]): void {
    const { localSeq, kept } = pending;
    const had = pending.contested ? this.#contestedMarks(pending) : [];
    const all = [...new Set([...had, ...(marks ?? [])])];
    if (marks) this.#contest(pending, all.slice(had.length));
    Object.assign(pending, { state: steps ? 'rebased' : 'aside', hits: 0 });
    const moved = steps?.filter(({ index }) => !kept?.has(index));
    const bytes = moved ? encodeSteps(moved, this.#names.layout) : null;
    this.#db.run('INSERT OR REPLACE INTO _tidemark_rebased VALUES (?, ?, ?, ?)', [
      localSeq,
      bytes,
      pending.contested ? JSON.stringify(all) : null,
      kept ? JSON.stringify([...kept]) : null,
    ]);
    if (bytes) discard(bytes);
  }

  #contest(pending: Pending, marks: string[]): void {
    pending.contested = true;
    this.contested.add(pending.localSeq, marks, pending.part !== undefined);
  }

  #contestedMarks({ localSeq }: Pending): string[] {
    const [json] = this.#db.list('SELECT contested FROM _tidemark_rebased WHERE localSeq = ?', [localSeq]) as [string];
    return JSON.parse(json);
  }

  /** Indexes the effects that it has on the tables. */
  claim(pending: Pending, transaction: Transaction, steps: Step[]): void {
    const claim: Claim = { localSeq: pending.localSeq, released: false, pending };
    pending.claim = claim;
    for (const mark of [...otherMarks(transaction, steps), ...transaction.follows.map(followerMark)])
      this.#marks.add(hashOf(mark), claim);
    for (const { table, name, before, after, index } of steps) {
      const inserted = transaction.changes[index].assigned ? this.#assigned : this.#supplied;
      (before || isLoose(table, after as Row) ? this.#marks : inserted).add(hashOf(name), claim);
    }
    for (const numbered of numberedIn(transaction, steps)) this.#claimNumber(claim, numbered);
  }

  release({ claim }: Pending): void {
    if (claim) claim.released = true;
  }

  /** The latest whose effects hold the mark. */
  holderOf(mark: string): Pending | undefined {
    return this.#lastClaim(mark)?.pending;
  }

  /** The latest to insert a row of this name, and the number that SQLite gave the row, if it did. */
  inserterOf(name: string): { localSeq: number; written?: bigint } | undefined {
    if (this.size === 0) return undefined;
    const hash = hashOf(name);
    const supplied = this.#supplied.last(hash);
    const assigned = this.#assigned.last(hash);
    if (!assigned || assigned.localSeq < (supplied?.localSeq ?? 0)) return supplied && { localSeq: supplied.localSeq };
    return { localSeq: assigned.localSeq, written: assigned.births?.get(name) ?? numberNamed(name) };
  }

  /** No unsequenced row of the table has had a higher number. */
  highest(table: Table): bigint {
    return this.#highest.get(table) ?? 0n;
  }

  /** Marks it as rewound, and says what that takes. With `keeps`, all that can stay does, but for the row named `mark`. */
  loosen(pending: Pending, keeps: boolean, mark?: string): Rewind {
    this.release(pending);
    if (pending.part) {
      const standing = { ...pending };
      pending.state = 'rewound';
      return { pending, steps: () => this.stepsOf(standing) };
    }
    const standing = this.stepsOf(pending);
    pending.hits = (pending.hits ?? 0) + 1;
    const fresh = () => keepable(this.transactionOf(pending).transaction, standing, this.#unchecked);
    const kept = new Set(
      keeps && pending.hits <= MAX_HITS ? (pending.state === 'written' ? fresh() : pending.kept) : [],
    );
    for (const { name, index } of standing) if (name === mark) kept.delete(index);
    Object.assign(pending, { state: 'rewound', kept: kept.size > 0 ? kept : undefined });
    if (kept.size === 0) return { pending, steps: () => standing };
    const claim = { localSeq: pending.localSeq, released: false, pending };
    pending.claim = claim;
    for (const { name, index } of standing) if (kept.has(index)) this.#marks.add(hashOf(name), claim);
    return { pending, steps: () => standing.filter(({ index }) => !kept.has(index)) };
  }

  /** Loosens all above `localSeq` that clash with the marks, and all later ones that clash with those. Newest first. */
  loosenClashing(marks: string[], localSeq: number): Rewind[] {
    const found: Rewind[] = [];
    const collect = (some: string[], aboveSeq: number) => {
      for (const mark of some) {
        const other = opposite(mark);
        for (let claim = this.#lastClaim(other); claim && claim.localSeq > aboveSeq; claim = this.#lastClaim(other)) {
          found.push(this.loosen(claim.pending, true, other));
        }
      }
    };
    collect(marks, localSeq);
    for (const { pending, steps } of found) {
      using _ = this.borrow(pending);
      collect(this.marksOf(pending, steps()), pending.localSeq);
    }
    return found.length > 1 ? found.sort((a, b) => b.pending.localSeq - a.pending.localSeq) : found;
  }

  marksOf(pending: Pending, steps: Step[]): string[] {
    return [...steps.map(({ name }) => name), ...otherMarks(this.transactionOf(pending).transaction, steps)];
  }

  #lastClaim(mark: string): Claim | undefined {
    if (this.size === 0) return undefined;
    const hash = hashOf(mark);
    return later(this.#marks.last(hash), later(this.#supplied.last(hash), this.#assigned.last(hash)));
  }

  #claimNumber(claim: Claim, { table, birthName, written, name, number }: Numbered): void {
    if (number !== written) claim.births = (claim.births ?? new Map()).set(name, written);
    if (number !== written || claim.pending.numbers) {
      claim.pending.numbers ??= new Map();
      claim.pending.numbers.set(birthName, number);
    }
    if (number > this.highest(table)) this.#highest.set(table, number);
  }
}
