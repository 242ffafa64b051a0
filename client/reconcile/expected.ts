import { TidemarkError } from '../../protocol/errors.ts';
import { type Pending, Pendings } from '../apply/pending.ts';
import { type Reshaper, receive } from '../apply/receive.ts';
import type { Engine } from '../replica/engine.ts';
import type { Work } from '../replica/replica.ts';
import type { Session } from '../replica/session.ts';
import { readState } from '../replica/state.ts';
import { listOutbox, Outbox } from '../seal/outbox.ts';
import type { CallOptions } from '../sync/link.ts';
import { type Mirror, type MirrorOptions, withMirror } from './mirror.ts';

/**
 * Runs `work` under the write lock, with a mirror at the file's own cursor. `work` calls {@link addUnsent} once the outbox
 * holds all that it wants to count, and the mirror is then what the file should hold.
 */
export function withExpected<T>(
  engine: Engine,
  options: CallOptions & Pick<MirrorOptions, 'from'>,
  work: (mirror: Mirror, ...rest: Parameters<Work<T>>) => T,
): Promise<T> {
  return withMirror(engine, options, async (mirror) => {
    for (;;) {
      const { seq } = readState(engine.db);
      if (mirror.cursor.seq > seq)
        throw new TidemarkError('below-horizon', `The relay no longer holds the stream as of ${seq}.`);
      await mirror.follow(seq);
      const done = await engine.transact((state, open) => {
        if (state.seq > seq) return undefined;
        if (state.hash !== mirror.cursor.hash)
          throw new TidemarkError('relay-rolled-back', `The relay's stream up to ${seq} is not this file's.`);
        return { result: work(mirror, state, open) };
      }, options);
      if (done) return done.result;
    }
  });
}

/** Applies a segment of `outbox` to a scratch file as if it were the stream's next entry. */
export function receiveUnsent(session: Session, outbox: Outbox, replicaSeq: number, reshaper?: Reshaper): void {
  const seq = session.state.seq + 1;
  const entry = { type: 'segment' as const, seq, cursor: { seq, hash: '' }, ...outbox.unpack(replicaSeq) };
  const { refusal } = receive(session, [entry], reshaper);
  if (refusal) throw refusal;
}

/** Gives the mirror the effects that the file's unsent transactions have in the file. */
export function addUnsent({ db, member }: Engine, mirror: Mirror): void {
  const segments = listOutbox(db).values();
  const migrated: number[] = [];
  // A migration changes the names that the segments after it are read by, so it ends the session.
  const addUptoMigration = (session: Session): boolean => {
    const outbox = new Outbox(db, session.names, () => member);
    const pendings = new Pendings(db, session.names, outbox);
    // The stream leaves out what an earlier run of a migration has counted, but the file has the tool's own values.
    for (const replicaSeq of migrated.splice(0))
      for (const step of outbox.open(replicaSeq).steps[0]) if (step.before && step.after) session.writer.write([step]);
    for (let next = segments.next(); !next.done; next = segments.next()) {
      const { transactions } = outbox.open(next.value.replicaSeq);
      if (transactions[0].migration) {
        receiveUnsent(session, outbox, next.value.replicaSeq, mirror.reshaper);
        migrated.push(next.value.replicaSeq);
        if (transactions[0].more) continue;
        return true;
      }
      for (const { localSeq } of transactions)
        session.writer.write(pendings.stepsOf(pendings.get(localSeq) as Pending));
    }
    return false;
  };
  while (mirror.replica.write(addUptoMigration));
}
