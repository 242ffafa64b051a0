import { totalBytes } from '../../protocol/codec.ts';
import { TidemarkError } from '../../protocol/errors.ts';
import type { Page } from '../../protocol/frames.ts';
import { findOrigin } from '../apply/ledger.ts';
import { type Reshaper, receive } from '../apply/receive.ts';
import { TooHasty } from '../apply/writer.ts';
import { lastLogId } from '../capture/log.ts';
import { discard } from '../memory.ts';
import { readMembers, readState } from '../replica/state.ts';
import { outboxHash } from '../seal/outbox.ts';
import { drainWal } from '../sqlite/wal.ts';
import { giveTurn, type Verified, type VerifiedEntry } from '../stream/index.ts';
import { type Link, requireTime } from './link.ts';
import { OwnPages, type Placed, startOfLongRun } from './own-pages.ts';

/** From this size on, a page's slices leave copying the WAL to a turn of its own. */
const LARGE_PAGE_BYTES = 8 * 1024;

/** For a mirror. */
export interface Following {
  uptoSeq: number;
  reshaper: Reshaper;
  observe?: (entry: VerifiedEntry) => void;
}

/** Verifies and applies pages for one round or connection. */
export class Puller {
  readonly #link: Link;
  #fromSeq: number | undefined;
  /** Transactions of other replicas applied so far. */
  received = 0;

  /** The newest checkpoint that is older than the retention period, as the relay last said. */
  ripeSeq = 0;
  /** True if the stream's last segment so far is this replica's. */
  wroteLast = false;
  readonly #following: Following | undefined;

  constructor(link: Link, following?: Following) {
    this.#link = link;
    this.#following = following;
  }

  /** Reads up to the relay's head. `placed` are segments in the outbox that are not worth downloading. */
  async pull(placed: readonly Placed[] = []): Promise<void> {
    const firstSeq = startOfLongRun(placed);
    if (firstSeq > readState(this.#link.replica.db).seq + 1) await this.#pullUpto(firstSeq - 1);
    if (placed.length > 0 && (await this.#pullPast(placed))) return;
    await this.#pullUpto(this.#following?.uptoSeq ?? Infinity);
  }

  /** It stops with the page that reaches `uptoSeq`. */
  async #pullUpto(uptoSeq: number): Promise<void> {
    const { replica, transport, signal } = this.#link;
    const { seq, hash } = readState(replica.db);
    for await (const page of transport.read({ seq, hash }, { signal })) {
      await this.take(page);
      if (page.end.seq >= uptoSeq) break;
    }
  }

  /** False if the stream or the file is no longer as the push left it. The plain read then finds out what has happened. */
  async #pullPast(placed: readonly Placed[]): Promise<boolean> {
    const { replica, transport, signal } = this.#link;
    const own = new OwnPages(replica.db, placed);
    try {
      for await (const page of transport.read(own.end, { signal })) {
        for (let echoes = own.next(page); echoes; echoes = own.next(page)) {
          await this.take(echoes);
          discard(...echoes.entries);
        }
        if (readState(replica.db).seq < page.after) return false;
        await this.take(page);
      }
      return true;
    } catch (error) {
      if (error instanceof TidemarkError && error.kind === 'relay-rolled-back') return false;
      throw error;
    }
  }

  /** Applies what is new in the page. If it throws, all before the refused entry is applied. */
  async take(page: Page): Promise<void> {
    const link = this.#link;
    const { db } = link.replica;
    const { uptoSeq = Infinity, reshaper, observe } = this.#following ?? {};
    this.ripeSeq = page.ripeSeq;
    const isLarge = totalBytes(page.entries) > LARGE_PAGE_BYTES;
    for (let more = true; more; ) {
      const verified = await this.#verify(page);
      const entries = verified.entries.filter(({ seq }) => seq <= uptoSeq);
      if (observe) entries.forEach(observe);
      const last = entries.findLast((entry) => entry.type === 'segment');
      if (last) this.wroteLast = last.plaintext === undefined;
      while (entries.length > 0) {
        const seals = lastLogId(db) > 0n;
        if (seals) await requireTime(link);
        const slice = (hasty: boolean) =>
          link.write(
            (session) => {
              const { state, writer } = session;
              state.head = Math.max(state.head, page.head);
              if (page.checkpointSeq > state.checkpointSeq)
                Object.assign(state, { checkpointSeq: page.checkpointSeq, backlog: 0 });
              writer.hasty = hasty;
              // A local write is sealed on the state that it was made on, so the log is emptied before anything arrives.
              const drained = seals ? session.sealSome() : lastLogId(db) === 0n;
              return { received: drained ? receive(session, entries, reshaper) : undefined, seq: state.seq };
            },
            { flush: seals, drain: !isLarge },
          );
        const { received, seq } = await slice(true).catch((error) =>
          error instanceof TooHasty ? slice(false) : Promise.reject(error),
        );
        this.received += received?.transactions ?? 0;
        this.#fromSeq ??= page.after;
        link.onProgress?.({
          phase: 'pull',
          done: seq - this.#fromSeq,
          total: Math.max(seq, page.head) - this.#fromSeq,
        });
        if (received?.refusal) throw received.refusal;
        const applied = entries.splice(0, received?.entries ?? 0);
        if (!observe) discard(...applied.flatMap((entry) => (entry.type === 'segment' && entry.plaintext) || []));
        if (isLarge) await giveTurn().then(() => drainWal(db));
        if (entries.length > 0 || page.head > seq) await giveTurn();
      }
      if (uptoSeq < Infinity && readState(db).seq >= uptoSeq) return;
      if (verified.refusal) throw verified.refusal;
      more = verified.more;
    }
  }

  async #verify(page: Page): Promise<Verified> {
    const { replica, member, signal } = this.#link;
    const { db } = replica;
    for (;;) {
      // The cursor, the chains and the members are read as of one moment, though another process may be pulling too.
      const step = db.transaction('BEGIN', () => {
        const unknown = readMembers(db, member.membershipSeq);
        if (unknown.length > 0) return { unknown };
        const { seq, hash } = readState(db);
        const position = {
          cursor: { seq, hash },
          head: (id: string) => findOrigin(db, id),
          isEcho: (id: string, replicaSeq: number) => outboxHash(db, replicaSeq) === id,
        };
        return { verified: member.verify(page, position, { signal }) };
      });
      if (step.verified) return step.verified;
      await member.learn(step.unknown);
    }
  }
}
