import { ZERO_HASH } from '../../protocol/ids.ts';
import type { Pendings } from '../apply/pending.ts';
import { Rebase } from '../apply/rebase.ts';
import type { Writer } from '../apply/writer.ts';
import type { LogReader } from '../capture/reader.ts';
import type { Definition } from '../schema/definition.ts';
import type { Names } from '../schema/names.ts';
import type { Schema } from '../schema/schema.ts';
import { hasUnsequenced, type Outbox } from '../seal/outbox.ts';
import { type Sealable, seal } from '../seal/sealer.ts';
import type { Connection } from '../sqlite/connection.ts';
import type { State } from './state.ts';

/** Parts are small, and each commit waits for the disk. */
const PARTS_PER_COMMIT = 4;

/** What a replica keeps in memory between transactions. */
export interface Parts {
  definition: Definition;
  store: Definition;
  names: Names;
  writer: Writer;
  outbox: Outbox;
  pendings: Pendings;
  reader: LogReader;
}

export interface Host {
  db: Connection;
  state: State;
  nowMs: number;
  newId(): string;
  /** Ends this session and begins another in the same transaction, after `change` has changed the schema or the outbox. */
  reopen(change: () => void): Session;
}

/** One engine transaction. Rows, cursor, floors and clock commit together. */
export class Session {
  readonly db: Connection;
  readonly state: State;
  readonly nowMs: number;
  readonly definition: Definition;
  readonly store: Definition;
  readonly names: Names;
  readonly schema: Schema;
  readonly writer: Writer;
  readonly outbox: Outbox;
  readonly pendings: Pendings;
  readonly rebase: Rebase;
  readonly reopen: Host['reopen'];
  readonly newId: () => string;
  readonly #reader: LogReader;

  constructor(host: Host, parts: Parts) {
    this.db = host.db;
    this.state = host.state;
    this.nowMs = host.nowMs;
    this.reopen = host.reopen;
    this.newId = host.newId;
    this.definition = parts.definition;
    this.store = parts.store;
    this.names = parts.names;
    this.schema = parts.names.schema;
    this.writer = parts.writer;
    this.outbox = parts.outbox;
    this.pendings = parts.pendings;
    this.#reader = parts.reader;
    this.rebase = new Rebase(this);
  }

  /** Seals one segment's worth of the log, or a few parts of a large transaction. True if that was all of it. */
  sealSome(): boolean {
    for (;;) {
      const { commits, drained } = this.#reader.take(this.state.part);
      this.seal(commits);
      this.state.part = commits[0]?.more ? this.state.part + 1 : 0;
      if (this.state.part % PARTS_PER_COMMIT === 0) return drained;
    }
  }

  sealAll(): void {
    while (!this.sealSome());
  }

  seal(commits: Sealable[]): void {
    seal(commits, this);
  }

  /**
   * Becomes a new replica, if nothing is unsent. Until then the file stays on the old one's chain: only one file can
   * extend that, so writes that a twin holds too cannot go out twice.
   */
  renew(): boolean {
    if (hasUnsequenced(this.db)) return false;
    const retiring = this.state.replicaSeq > 0 ? this.state.replica : this.state.retiring;
    Object.assign(this.state, { replica: this.newId(), replicaSeq: 0, lastHash: ZERO_HASH, renew: 0, retiring });
    return true;
  }
}
