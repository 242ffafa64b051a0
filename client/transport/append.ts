// Sends packed segments as batches, for both transports. Chunks always travel over HTTP, ahead of their segment.
import { decodeEntry } from '../../protocol/entry.ts';
import { TidemarkError } from '../../protocol/errors.ts';
import type { Down } from '../../protocol/frames.ts';
import { MAX_BATCH_BYTES, MAX_BATCH_ENTRIES } from '../../protocol/limits.ts';
import { fromRefusal } from '../../protocol/refusal.ts';
import { inParallel } from './in-parallel.ts';
import { splitPacked, splitTail } from './packed.ts';
import type { StoreClient } from './store-client.ts';
import type { Appended, AppendOptions } from './transport.ts';

type SendBatch = (entries: Uint8Array[], options: AppendOptions) => Promise<Down<'appended'>>;
type Parts = ReturnType<typeof splitPacked>;

/** A segment with chunks starts a batch, so that a failed upload holds back nothing before it. */
function* batchesOf(packed: readonly Uint8Array[]): Generator<Parts[]> {
  let batch: Parts[] = [];
  let bytes = 0;
  for (const parts of packed.map(splitPacked)) {
    const isFull = batch.length === MAX_BATCH_ENTRIES || bytes + parts.entry.length > MAX_BATCH_BYTES;
    if (batch.length > 0 && (isFull || parts.tail.length > 0)) {
      yield batch;
      batch = [];
      bytes = 0;
    }
    batch.push(parts);
    bytes += parts.entry.length;
  }
  if (batch.length > 0) yield batch;
}

async function uploadChunks(client: StoreClient, { entry, tail }: Parts, options: AppendOptions): Promise<void> {
  if (tail.length === 0) return;
  const segment = decodeEntry(client.storeId, entry);
  if (segment.type !== 'segment' || segment.body.type !== 'chunks') return;
  const chunks = splitTail(tail, segment.body.chunks);
  await Array.fromAsync(
    inParallel(segment.body.chunks.entries(), async ([index, ref]) => {
      if (!(await client.hasChunk(ref, options))) await client.putChunk(ref, chunks[index], options);
      return ref;
    }),
  );
}

/** Throws unless the answer accounts for all `count` entries. */
export function requireAccepted({ results, refusal }: Down<'appended'>, count: number): void {
  if (refusal) throw fromRefusal(refusal);
  if (results.length !== count) {
    throw new TidemarkError('malformed', `The relay answered for ${results.length} of ${count} entries.`);
  }
}

export async function appendPacked(
  client: StoreClient,
  send: SendBatch,
  packed: readonly Uint8Array[],
  { ifHead, signal }: AppendOptions,
): Promise<Appended> {
  const seqs: number[] = [];
  let head = ifHead;
  try {
    const batches = [...batchesOf(packed)];
    const upload = (batch: Parts[]) => uploadChunks(client, batch[0], { signal }).then(() => batch);
    // The next segments' chunks travel while one is appended.
    for await (const batch of batches.some(([{ tail }]) => tail.length > 0) ? inParallel(batches, upload) : batches) {
      const entries = batch.map(({ entry }) => entry);
      const answer = await send(entries, { ifHead: head, signal });
      for (const { seq, duplicate } of answer.results.slice(0, batch.length)) {
        seqs.push(seq);
        // The condition is about other writers, so it moves along with this call's own segments.
        if (head !== undefined && !duplicate) head = seq;
      }
      // A replica sends its lowest segment first, so a gap is one that the relay had accepted.
      if (answer.refusal?.kind === 'replica-gap') {
        throw new TidemarkError('relay-rolled-back', `A segment that was sent is lost. ${answer.refusal.message}`);
      }
      requireAccepted(answer, batch.length);
    }
    return { accepted: seqs.length, seqs };
  } catch (error) {
    if (!(error instanceof TidemarkError)) throw error;
    return { accepted: seqs.length, seqs, refusal: error };
  }
}
