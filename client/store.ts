import { EventEmitter } from 'node:events';
import { TidemarkError } from '../protocol/errors.ts';
import { findOrigin } from './apply/ledger.ts';
import { currentNumber, listRenumberings, type Renumbering } from './apply/renumberings.ts';
import { Framer, MAX_TAG } from './capture/frame.ts';
import { cutLog, endsUnframed, hasLoggedInsert, logWidth } from './capture/log.ts';
import { type Conflict, present } from './conflicts/list.ts';
import { dismiss, type Retried, type RetryOptions, retry } from './conflicts/settle.ts';
import { setAsideWithTag } from './conflicts/table.ts';
import { type Announcements, Announcer } from './replica/announcer.ts';
import type { Environment } from './replica/environment.ts';
import { Replica, type Session } from './replica/replica.ts';
import { addMembers, lastMemberSeq, readState } from './replica/state.ts';
import { type FileStatus, readStatus, unsettledConflicts } from './replica/status.ts';
import { reportOn, type SchemaReport } from './schema/report.ts';
import { numberName, type Table } from './schema/table.ts';
import { explain } from './sqlite/failure.ts';
import { inTransaction } from './sqlite/handle.ts';
import { foldCase } from './sqlite/value.ts';
import type { Abortable, DeviceInfo, InviteOptions, Member, Revocation, Transport } from './stream/index.ts';
import type { CallOptions, Link } from './sync/link.ts';
import { type Connection, Live } from './sync/live.ts';
import { errorOf, runRound, type SyncReport } from './sync/round.ts';

export interface Status extends FileStatus {
  relay: string;
  store: string;
  device: string;
  connection: Connection;
}

export interface Events extends Announcements {
  status: [Connection];
}

/** What `confirm()` rejects with. */
export class ConflictError extends TidemarkError {
  readonly conflict: Conflict;

  constructor(conflict: Conflict) {
    super('conflict', `The transaction was set aside. ${conflict.reason}`);
    this.conflict = conflict;
  }
}

/** A replica of a store, open in this process. Get one from `create`, `join` or `open`. */
export class Store extends EventEmitter<Events> {
  /** Only on the store that `create` returns. It is kept nowhere else. */
  readonly recoveryCode: string | undefined;
  readonly #environment: Environment;
  readonly #member: Member;
  readonly #replica: Replica;
  readonly #framer: Framer;
  readonly #announcer: Announcer;
  readonly #closing = new AbortController();
  #turn: Promise<unknown> = Promise.resolve();
  #live: Live | undefined;
  #connection: Connection = { state: 'off' };
  #waking = false;
  #closed: Promise<void> | undefined;

  /** @internal */
  constructor(environment: Environment, member: Member, recoveryCode?: string) {
    super();
    const { db, handle, time, now, random } = environment;
    this.recoveryCode = recoveryCode;
    this.#environment = environment;
    this.#member = member;
    this.#replica = new Replica(db, { packer: member, now, offset: () => time.record });
    this.#announcer = new Announcer(this.#replica, this);
    const tag = (Buffer.from(random(4)).readUInt32BE() % MAX_TAG) + 1;
    this.#framer = new Framer(handle, db, logWidth(db), tag, () => this.#wakeSoon());
  }

  /** One round: push, then pull. Refusals are in the report, not thrown. Concurrent calls wait their turn. */
  sync(options: CallOptions = {}): Promise<SyncReport> {
    return this.#inTurn(async () => {
      await this.#cutLog();
      const { replica, offsetMs } = readState(this.#replica.db);
      const report = await runRound(this.#link(this.#member.http(replica), options));
      // An idle round writes only if it has news of the relay's clock.
      const heard = this.#environment.time.record;
      if (heard && !(Math.abs(heard.offsetMs - (offsetMs ?? Infinity)) < 2000))
        await this.#write(() => {}).catch(() => {});
      this.#announcer.announce();
      return report;
    });
  }

  /** Stays connected until `close()`, or until the signal aborts. The `status` event tells how it goes. */
  live({ signal }: Abortable = {}): void {
    this.#requireOpen();
    if (this.#live?.isStopping) this.#live.done.then(() => this.#closed ?? this.live({ signal })).catch(() => {});
    if (this.#live || signal?.aborted) return;
    const live = new Live({
      path: this.#replica.db.path,
      connect: (signal) => this.#member.connect(readState(this.#replica.db).replica, { signal }),
      link: (transport, signal) => this.#link(transport, { signal }),
      look: (connected) => {
        this.#announcer.announce();
        if (!connected) this.#cutLog().catch(() => {});
      },
      report: (connection) => {
        this.#connection = connection;
        queueMicrotask(() => this.emit('status', connection));
      },
    });
    this.#live = live;
    signal?.addEventListener('abort', () => void live.stop(), { once: true });
    void live.done.then(() => {
      this.#live = undefined;
    });
  }

  /**
   * Resolves once this handle's earlier commits are in the stream and in effect. Rejects with a {@link ConflictError} if
   * one since the previous call was set aside, so call it straight after the commit that matters.
   */
  async confirm(options: CallOptions = {}): Promise<void> {
    const { db } = this.#replica;
    const tag = this.#framer.takeTag(!inTransaction(this.#environment.handle));
    // An open transaction on the handle delays the round's first write, so the round covers all that came before.
    const { push, pull } = await this.sync(options);
    for (const step of [push, pull]) if (step.status === 'refused') throw errorOf(step);
    const origin = findOrigin(db, readState(db).replica);
    const conflict = origin && setAsideWithTag(db, origin.id, tag);
    if (conflict) throw new ConflictError(present(db, this.#replica.schema, conflict));
  }

  /** Works offline. */
  status(): Status {
    const { relay, storeId: store, deviceId: device } = this.#member;
    return this.#read(() => {
      const { unsynced } = reportOn(this.#replica.schema);
      return { relay, store, device, ...readStatus(this.#replica.db), unsynced, connection: this.#connection };
    });
  }

  /** What syncs, and how. */
  check(): SchemaReport {
    return this.#read(() => reportOn(this.#replica.schema));
  }

  /** The open conflicts, oldest first. */
  conflicts(): Conflict[] {
    const { db } = this.#replica;
    return this.#read(() => unsettledConflicts(db).map((row) => present(db, this.#replica.schema, row)));
  }

  /** Applies a conflict's lost changes now, and settles it for all replicas with the next sync. */
  retry(id: string, options: RetryOptions = {}): Promise<Retried> {
    return this.#afterSealing((session) => retry(session, id, options));
  }

  /** Settles a conflict for all replicas, and changes no row. */
  dismiss(id: string): Promise<void> {
    return this.#afterSealing((session) => dismiss(session, id));
  }

  /** Every move of a row that this replica inserted, oldest first. */
  renumberings(): Renumbering[] {
    return this.#read(() => listRenumberings(this.#replica.db));
  }

  /** The number now of the row that this replica inserted as `from`; undefined if no such row has moved. */
  renumbered(table: string, from: number | bigint): number | bigint | undefined {
    return this.#read(() => currentNumber(this.#replica.db, this.#table(table).name, BigInt(from)));
  }

  /** False while the row with this number is an insert of this replica's that may still be renumbered. */
  isFinal(table: string, number: number | bigint): Promise<boolean> {
    return this.#write(({ db, pendings }) => {
      const name = numberName(this.#table(table), BigInt(number));
      return (
        pendings.inserterOf(name)?.written === undefined && !hasLoggedInsert(db, this.#table(table), BigInt(number))
      );
    });
  }

  /** A code that lets another device join. */
  invite(options: InviteOptions = {}): Promise<string> {
    this.#requireOpen();
    return this.#member.invite(options);
  }

  devices(options: Abortable = {}): Promise<DeviceInfo[]> {
    this.#requireOpen();
    return this.#member.devices(options);
  }

  /** Removes a device and rotates the store's key. */
  async revoke(device: string, options: Abortable = {}): Promise<Revocation> {
    this.#requireOpen();
    const revocation = await this.#member.revoke(device, options);
    await this.#write(() => {});
    return revocation;
  }

  /** Leaves the application's handle open, and capture on. An ephemeral device always sends first, then retires. */
  close({ flush = false }: { flush?: boolean } = {}): Promise<void> {
    this.#closed ??= this.#close(flush || this.#member.ephemeral);
    return this.#closed;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  async #close(flush: boolean): Promise<void> {
    const { db, whenFree } = this.#environment;
    try {
      await this.#live?.stop();
      const push = flush ? (await this.sync()).push : undefined;
      if (push?.status === 'refused') throw errorOf(push);
      if (this.#member.ephemeral) await this.#member.retire();
    } finally {
      this.#closing.abort();
      await this.#turn;
      await whenFree(() => this.#framer.close()).finally(() => db.close());
    }
  }

  #link(transport: Transport, { signal, onProgress }: CallOptions): Link {
    const either = signal ? AbortSignal.any([signal, this.#closing.signal]) : this.#closing.signal;
    const write = <T>(work: (session: Session) => T) => this.#write(work, either);
    return {
      replica: this.#replica,
      member: this.#member,
      time: this.#environment.time,
      transport,
      write,
      signal: either,
      onProgress,
    };
  }

  async #write<T>(work: (session: Session) => T, signal = this.#closing.signal): Promise<T> {
    this.#requireOpen();
    const { db } = this.#replica;
    const result = await this.#environment.whenFree(
      () =>
        this.#replica.write((session) => {
          // Whatever is sealed under a new key must be readable after a restart.
          addMembers(db, this.#member.membership(lastMemberSeq(db)));
          return work(session);
        }),
      signal,
    );
    this.#announcer.announce();
    return result;
  }

  async #afterSealing<T>(work: (session: Session) => T): Promise<T> {
    for (;;) {
      const done = await this.#write((session) => (session.sealSome() ? { result: work(session) } : undefined));
      if (!done) continue;
      this.#live?.wake();
      return done.result;
    }
  }

  /** Ends another program's unframed run, so that its later writes are a transaction of their own. */
  async #cutLog(): Promise<void> {
    const { db, whenFree } = this.#environment;
    if (endsUnframed(db))
      await whenFree(() => db.transaction('BEGIN IMMEDIATE', () => cutLog(db)), this.#closing.signal);
  }

  /** The handle is in the middle of a write. Its commit has usually happened by the next turn of the event loop. */
  #wakeSoon(): void {
    if (this.#waking || !this.#live) return;
    this.#waking = true;
    setImmediate(() => {
      this.#waking = false;
      this.#live?.wake();
    });
  }

  #inTurn<T>(work: () => Promise<T>): Promise<T> {
    const result = this.#turn.then(() => {
      this.#requireOpen();
      return work();
    });
    this.#turn = result.catch(() => {});
    return result;
  }

  #read<T>(work: () => T): T {
    this.#requireOpen();
    try {
      return work();
    } catch (error) {
      throw explain(error, this.#replica.db.path);
    }
  }

  #table(name: string): Table {
    const table = this.#replica.schema.byName.get(foldCase(name));
    if (!table) throw new TidemarkError('usage', `The store has no table ${name}.`, { hint: 'Check the name.' });
    return table;
  }

  #requireOpen(): void {
    if (this.#closing.signal.aborted) throw new TidemarkError('closed', 'The store is closed.');
  }
}
