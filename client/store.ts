import { EventEmitter } from 'node:events';
import { TidemarkError } from '../protocol/errors.ts';
import { currentNumber, listRenumberings, type Renumbering } from './apply/renumberings.ts';
import { hasLoggedInsert } from './capture/log.ts';
import { writeCheckpoint } from './checkpoint/upkeep.ts';
import { type Conflict, present } from './conflicts/list.ts';
import { dismiss, type Retried, type RetryOptions, retry } from './conflicts/settle.ts';
import { setAsideWithTag } from './conflicts/table.ts';
import { handOver } from './keys/handover.ts';
import { type Migrated, type MigrateOptions, migrate } from './migrate/migrate.ts';
import { type ReseedOptions, reseed } from './reconcile/reseed.ts';
import { type VerifyOptions, type VerifyReport, verify } from './reconcile/verify.ts';
import { type Announcements, Announcer } from './replica/announcer.ts';
import { type DetachOptions, detachFile } from './replica/detach.ts';
import type { Engine } from './replica/engine.ts';
import { type FileStatus, readStatus, unsettledConflicts, unsyncedParts } from './replica/status.ts';
import { reportOn, type SchemaReport } from './schema/report.ts';
import { numberName, type Table } from './schema/table.ts';
import { explain } from './sqlite/failure.ts';
import { inTransaction } from './sqlite/handle.ts';
import { foldCase } from './sqlite/value.ts';
import type { Abortable, DeviceInfo, InviteOptions, Member, Revocation } from './stream/index.ts';
import type { CallOptions } from './sync/link.ts';
import { type Connection, Live } from './sync/live.ts';
import { errorOf, type SyncReport } from './sync/round.ts';
import { synchronize } from './sync/synchronize.ts';

export interface Status extends FileStatus {
  relay: string;
  store: string;
  device: string;
  connection: Connection;
}

export interface Events extends Announcements {
  status: [Connection];
}

export interface RevokeOptions extends Abortable {
  /** Shows or saves a new recovery code. Until it has resolved once, each `revoke` gives the code again. */
  onRecoveryCode?: (code: string, revocation: Revocation) => unknown;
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
  /** Only on the store that `create` returns. Show or save it at once: it is kept nowhere else. */
  readonly recoveryCode: string | undefined;
  readonly #engine: Engine;
  readonly #announcer: Announcer;
  /** True if this store joined as an ephemeral device. Another process that opens the file does not end the device. */
  readonly #retires: boolean;
  #turn: Promise<unknown> = Promise.resolve();
  #live: Live | undefined;
  #connection: Connection = { state: 'off' };
  #closed: Promise<void> | undefined;

  /** @internal */
  constructor(engine: Engine, { recoveryCode, retires = false }: { recoveryCode?: string; retires?: boolean } = {}) {
    super();
    this.recoveryCode = recoveryCode;
    this.#retires = retires;
    this.#engine = engine;
    this.#announcer = new Announcer(engine.replica, this);
    engine.onCommit = () => this.#announcer.announce();
    engine.onCapture = () => this.#live?.wakeSoon();
    engine.framer.takeTag(false);
  }

  /** One round: push, then pull. Refusals are in the report, not thrown. Concurrent calls wait their turn. */
  sync(options: CallOptions = {}): Promise<SyncReport> {
    return this.#inTurn(async () => {
      const report = await synchronize(this.#engine, options);
      this.#announcer.announce();
      return report;
    });
  }

  /** Stays connected until `close()`, or until the signal aborts. The `status` event tells how it goes. */
  live({ signal }: Abortable = {}): void {
    this.#engine.requireOpen();
    if (this.#live?.isStopping) this.#live.done.then(() => this.#closed ?? this.live({ signal })).catch(() => {});
    if (this.#live || signal?.aborted) return;
    const live = new Live(this.#engine, {
      inTurn: (work) => this.#inTurn(work),
      announce: () => this.#announcer.announce(),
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
    const { db, framer, environment } = this.#engine;
    const tag = framer.takeTag(!inTransaction(environment.handle));
    await this.#syncFully(options);
    const conflict = setAsideWithTag(db, this.#engine.member.deviceId, tag);
    if (conflict) throw new ConflictError(present(db, conflict));
  }

  /**
   * Runs the application's migration tool, one process at a time, and works offline. If the schema or the tool's journal
   * changes, the next sync publishes that.
   */
  async migrate<T>(run: () => T, options: MigrateOptions = {}): Promise<Migrated<Awaited<T>>> {
    let failure: unknown;
    const tool = () =>
      Promise.try(run).catch((error) => {
        failure = error;
        throw error;
      });
    try {
      return await this.#inTurn(() => migrate(this.#engine, tool, options));
    } catch (error) {
      // The tool's own error is the application's to handle, with its driver's codes.
      throw error instanceof TidemarkError && failure && error.cause === failure ? failure : error;
    } finally {
      this.#live?.wake();
    }
  }

  /** Works offline. */
  status(): Status {
    const { db, member, replica } = this.#engine;
    const { relay, storeId: store, deviceId: device } = member;
    return this.#read(() => ({
      relay,
      store,
      device,
      ...readStatus(db),
      unsynced: unsyncedParts(replica),
      connection: this.#connection,
    }));
  }

  /** What syncs, and how. */
  check(): SchemaReport {
    return this.#read(() => reportOn(this.#engine.replica.schema));
  }

  /** The open conflicts, oldest first. */
  conflicts(): Conflict[] {
    const { db } = this.#engine;
    return this.#read(() => unsettledConflicts(db).map((row) => present(db, row)));
  }

  /** Applies a conflict's lost changes now, and settles it for all replicas with the next sync. */
  retry(id: string, options: RetryOptions = {}): Promise<Retried> {
    return this.#engine.afterSealing((session) => retry(session, id, options)).finally(() => this.#live?.wake());
  }

  /** Settles a conflict for all replicas, and changes no row. */
  dismiss(id: string): Promise<void> {
    return this.#engine.afterSealing((session) => dismiss(session, id)).finally(() => this.#live?.wake());
  }

  /** The moves of rows that this replica inserted, oldest first. They are kept for at least 30 days. */
  renumberings(): Renumbering[] {
    return this.#read(() => listRenumberings(this.#engine.db));
  }

  /** The number now of the row that this replica inserted as `from`; undefined if no such row has moved. */
  renumbered(table: string, from: number | bigint): number | bigint | undefined {
    return this.#read(() => currentNumber(this.#engine.db, this.#table(table).name, BigInt(from)));
  }

  /** False while the row with this number is an insert of this replica's that may still be renumbered. */
  isFinal(name: string, number: number | bigint): Promise<boolean> {
    return this.#engine.transact((_, open) => {
      const { db, pendings } = open();
      const [table, key] = [this.#table(name), BigInt(number)];
      return pendings.inserterOf(numberName(table, key))?.written === undefined && !hasLoggedInsert(db, table, key);
    });
  }

  /** Syncs, then compares the file with the stream's state. */
  async verify(options: VerifyOptions = {}): Promise<VerifyReport> {
    // A change that was never captured can be what keeps the file from syncing.
    const { pull } = await this.sync(options);
    if (pull.status === 'refused' && pull.kind !== 'database') throw errorOf(pull);
    const report = await this.#inTurn(() => verify(this.#engine, this.#bounded(options)));
    if (report.repaired) await this.#syncFully(options);
    return report;
  }

  /** Syncs, then writes a checkpoint now. Replicas also do this by themselves. */
  async checkpoint(options: CallOptions = {}): Promise<{ seq: number }> {
    const { pull } = await this.sync(options);
    if (pull.status === 'refused') throw errorOf(pull);
    return { seq: (await this.#inTurn(() => writeCheckpoint(this.#engine, true, this.#bounded(options)))) as number };
  }

  /** Puts the store back on a relay that has lost it, from this file. For an owner. The other replicas follow by themselves. */
  async reseed(options: ReseedOptions): Promise<void> {
    // On a relay that still works, this takes all that can be read first.
    await this.sync(options);
    await this.#inTurn(() => reseed(this.#engine, this.#bounded(options)));
    await this.#syncFully(options);
  }

  /** A code that lets another device join. */
  async invite(options: InviteOptions = {}): Promise<string> {
    return (await this.#member()).invite(options);
  }

  async devices(options: Abortable = {}): Promise<DeviceInfo[]> {
    return (await this.#member()).devices(options);
  }

  /** Removes a device and rotates the store's key. */
  async revoke(device: string, { onRecoveryCode, signal }: RevokeOptions = {}): Promise<Revocation> {
    const member = await this.#member();
    const revocation = await member.revoke(device, { signal });
    await this.#engine.transact(() => {});
    const { recoveryCode } = revocation;
    if (recoveryCode) {
      await handOver(
        { recoveryCode, settle: () => member.settleRecoveryCode() },
        { onRecoveryCode: onRecoveryCode && ((code) => onRecoveryCode(code, revocation)) },
      );
    }
    return revocation;
  }

  /** Removes all of Tidemark from the file, leaves the data, and closes the store. */
  async detach(options: DetachOptions = {}): Promise<void> {
    await this.#inTurn(() => detachFile(this.#engine.environment, options));
    this.#closed ??= this.#close(false);
    await this.#closed;
  }

  /** Leaves the application's handle open, and capture on. An ephemeral device always sends first, then retires. */
  close({ flush = false }: { flush?: boolean } = {}): Promise<void> {
    this.#closed ??= this.#close(flush || this.#retires);
    return this.#closed;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  async #close(flush: boolean): Promise<void> {
    try {
      await this.#live?.stop();
      const push = flush ? (await this.sync()).push : undefined;
      if (push?.status === 'refused') throw errorOf(push);
      if (this.#retires) await this.#engine.member.retire();
    } finally {
      await this.#engine.close(this.#turn);
    }
  }

  /** Another process may have reseeded the store, or followed a reseed. */
  async #member(): Promise<Member> {
    this.#engine.requireOpen();
    await this.#engine.learnMembers();
    return this.#engine.member;
  }

  async #syncFully(options: CallOptions): Promise<void> {
    const { push, pull } = await this.sync(options);
    for (const step of [push, pull]) if (step.status === 'refused') throw errorOf(step);
  }

  #bounded<Options extends Abortable>(options: Options): Options {
    return { ...options, signal: this.#engine.signalOf(options) };
  }

  #inTurn<T>(work: () => Promise<T>): Promise<T> {
    const result = this.#turn.then(() => {
      this.#engine.requireOpen();
      return work().catch((error) => Promise.reject(explain(error, this.#engine.db.path)));
    });
    this.#turn = result.catch(() => {});
    return result;
  }

  #read<T>(work: () => T): T {
    this.#engine.requireOpen();
    try {
      return work();
    } catch (error) {
      throw explain(error, this.#engine.db.path);
    }
  }

  #table(name: string): Table {
    const table = this.#engine.replica.schema.byName.get(foldCase(name));
    if (!table) throw new TidemarkError('usage', `The store has no table ${name}.`, { hint: 'Check the name.' });
    return table;
  }
}
