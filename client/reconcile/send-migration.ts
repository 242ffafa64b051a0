import { ZERO_HASH } from '../../protocol/ids.ts';
import type { Session } from '../replica/session.ts';
import { clockMs } from '../seal/clock.ts';
import { decodeBody, encodeBody } from '../seal/codec.ts';
import { Outbox } from '../seal/outbox.ts';
import { hasPlace } from '../seal/place.ts';
import { Birth, type Change, withoutBirths } from '../seal/transaction.ts';
import { same } from '../sqlite/value.ts';
import type { Mirror } from './mirror.ts';

/**
 * The outbox holds a migration that the store lacks, but the replica's chain cannot carry it any more. It goes out by
 * itself under a new id, with those of its changes whose rows are still as the tool found them.
 */
export function sendMigration(
  session: Session,
  mirror: Mirror,
  replicaSeq: number,
  then: () => Promise<void>,
): () => Promise<void> {
  const { member, link, cursor } = mirror;
  const body = decodeBody(session.outbox.unpack(replicaSeq).plaintext, null);
  const [transaction] = body.transactions;
  const fits = mirror.replica.write(({ names, writer }) => {
    const [{ changes }] = new Outbox(session.db, names, () => member).open(replicaSeq).transactions;
    return changes.map((change: Change) => {
      const { table, before, old, after } = change;
      if ([...(before ?? []), ...(after ?? [])].some((cell) => cell instanceof Birth)) return false;
      if (!hasPlace(change) || !before) return true;
      const [found, was] = [writer.rows(table).read(withoutBirths(before)), withoutBirths(old ?? before)];
      return found !== undefined && was.every((value, i) => value === undefined || same(value, found[i]));
    });
  });
  // Ordinary changes are reissued afterwards, which must not find an insert or a counter's change already made.
  const repeats = ({ before, table }: Change) =>
    !before || before.filter((cell) => cell !== undefined).length > table.key.length;
  const changes = transaction.changes.filter(
    (change, i) => fits[i] && !(transaction.migration?.ordinary && repeats(change)),
  );
  const replica = session.newId();
  const { localSeq } = transaction;
  const fields = {
    replica,
    replicaSeq: 1,
    prevHash: ZERO_HASH,
    firstLocalSeq: localSeq,
    lastLocalSeq: localSeq,
    cursor,
  };
  const plaintext = encodeBody({ ...body, replica, transactions: [{ ...transaction, follows: [], changes }] });
  const { bytes } = member.pack(
    { ...fields, basis: cursor.seq, maxClockMs: clockMs(changes.at(-1)?.clock ?? 0) },
    plaintext,
  );
  return async () => {
    const { refusal } = await link.transport.append([bytes], { signal: link.signal });
    if (refusal) throw refusal;
    await then();
  };
}
