import { toHex } from '../../protocol/codec.ts';
import { TidemarkError } from '../../protocol/errors.ts';
import { ID_BYTES } from '../../protocol/ids.ts';
import { Framer, MAX_TAG } from '../capture/frame.ts';
import { cutLog, endsUnframed, logWidth } from '../capture/log.ts';
import type { Connection } from '../sqlite/connection.ts';
import { withoutDraining } from '../sqlite/wal.ts';
import { type Abortable, type Member, openStore, type Transport } from '../stream/index.ts';
import type { CallOptions, Link, WriteOptions } from '../sync/link.ts';
import type { Environment } from './environment.ts';
import { Replica, type ReplicaOptions, type TransactOptions, type Work } from './replica.ts';
import type { Session } from './session.ts';
import { addMembers, enrolledOf, lastMemberSeq, membershipOf, readMembers, readState, shrinkMembers } from './state.ts';

/** A replica's file together with its device's membership. It waits for the file, where {@link Replica} would fail. */
export class Engine {
  readonly environment: Environment;
  readonly db: Connection;
  readonly replica: Replica;
  readonly replicaOptions: ReplicaOptions;
  /** A repair can replace it. */
  member: Member;
  /** True while the file is still another device's than `member`. */
  rejoining = false;
  /** Called after each engine transaction, and during each write on the application's handle. */
  onCommit = () => {};
  onCapture = () => {};
  readonly #closing = new AbortController();
  #framer: Framer | undefined;
  #shrunkHorizon = 0;

  constructor(environment: Environment, member: Member) {
    const { db, now, random, time } = environment;
    this.environment = environment;
    this.db = db;
    this.member = member;
    this.replicaOptions = {
      packer: () => this.member,
      now,
      newId: () => toHex(random(ID_BYTES)),
      offset: () => time.record,
    };
    this.replica = new Replica(db, this.replicaOptions);
  }

  /** The first use must come between the handle's transactions. */
  get framer(): Framer {
    const { handle, random } = this.environment;
    this.#framer ??= new Framer(
      handle,
      this.db,
      logWidth(this.db),
      (Buffer.from(random(4)).readUInt32BE() % MAX_TAG) + 1,
      () => this.onCapture(),
    );
    return this.#framer;
  }

  /** For a step whose failure the next sync will meet again. */
  readonly ignoreRefusal = (error: unknown): void => {
    if (!(error instanceof TidemarkError)) throw error;
  };

  /** A signal that also aborts when the store closes. */
  signalOf({ signal }: Abortable): AbortSignal {
    return signal && signal !== this.#closing.signal
      ? AbortSignal.any([signal, this.#closing.signal])
      : this.#closing.signal;
  }

  /** Another process may have met a new key, followed a reseed, or joined again. */
  async learnMembers(): Promise<void> {
    const { db, environment } = this;
    if (readState(db).membership === membershipOf(this.member)) {
      const unknown = readMembers(db, this.member.membershipSeq);
      if (unknown.length > 0) await this.member.learn(unknown);
    } else if (!this.rejoining) {
      this.member = await openStore({
        ...environment.member,
        ...enrolledOf(db),
        membership: readMembers(db),
      });
    }
  }

  /** Runs one engine transaction as soon as the file is free. */
  async transact<T>(work: Work<T>, options: TransactOptions & WriteOptions & Abortable = {}): Promise<T> {
    const { replica } = this;
    this.requireOpen();
    if (!options.prepare) await this.learnMembers();
    const job = () => {
      this.requireOpen();
      return replica.transact((state, open) => {
        if (state.membership === membershipOf(this.member)) this.#storeMembers();
        return work(state, open);
      }, options);
    };
    const undrained = () => withoutDraining(this.db, job);
    const result = await this.environment.whenFree(
      options.drain === false ? undrained : job,
      options.signal ?? this.#closing.signal,
    );
    this.onCommit();
    return result;
  }

  /** Whatever is sealed under a new key must be readable after a restart. */
  #storeMembers(): void {
    const { db, member } = this;
    addMembers(db, member.membership(lastMemberSeq(db)));
    if (member.prunedHorizon === this.#shrunkHorizon) return;
    shrinkMembers(db, member);
    this.#shrunkHorizon = member.prunedHorizon;
  }

  /** Runs `work` in a session in which the log is empty. */
  async afterSealing<T>(work: (session: Session) => T, options: Abortable = {}): Promise<T> {
    for (;;) {
      const done = await this.transact((_, open) => {
        const session = open();
        return session.sealSome() ? { result: work(session) } : undefined;
      }, options);
      if (done) return done.result;
    }
  }

  /** Ends another program's unframed run, so that its later writes are a transaction of their own. */
  async cutLog(): Promise<void> {
    const { db } = this;
    if (endsUnframed(db))
      await this.environment.whenFree(() => db.transaction('BEGIN IMMEDIATE', () => cutLog(db)), this.#closing.signal);
  }

  link(transport: Transport, { onProgress, ...options }: CallOptions): Link {
    const signal = this.signalOf(options);
    const write = <T>(work: (session: Session) => T, options?: WriteOptions) =>
      this.transact((_, open) => work(open()), { ...options, signal });
    return {
      replica: this.replica,
      member: this.member,
      time: this.environment.time,
      transport,
      write,
      signal,
      onProgress,
    };
  }

  requireOpen(): void {
    if (this.#closing.signal.aborted) throw new TidemarkError('closed', 'The store is closed.');
  }

  /** Stops what is under way. `settled` resolves when that has ended. */
  async close(settled: Promise<unknown>): Promise<void> {
    this.#closing.abort();
    await settled;
    await this.environment.whenFree(() => this.#framer?.close()).finally(() => this.db.close());
  }
}
