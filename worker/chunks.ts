// A store's chunks in R2, under the prefix `<store>/`.
import { TidemarkError } from '../protocol/errors.ts';
import { jurisdictionOf } from '../protocol/ids.ts';
import type { Env } from './env.ts';

export function bucketOf(env: Env, store: string): R2Bucket {
  const jurisdiction = env.LOCAL ? undefined : jurisdictionOf(store);
  const bucket = jurisdiction ? { eu: env.CHUNKS_EU, fedramp: env.CHUNKS_FEDRAMP }[jurisdiction] : env.CHUNKS;
  if (!bucket) throw new TidemarkError('forbidden', `This relay keeps no stores in the jurisdiction ${jurisdiction}.`);
  return bucket;
}

export function chunkStore(env: Env, store: string) {
  const bucket = bucketOf(env, store);
  const prefix = `${store}/`;
  return {
    put: (hash: string, bytes: Uint8Array) => bucket.put(prefix + hash, bytes, { sha256: hash }),
    get: (hash: string) => bucket.get(prefix + hash),
    remove: (hashes: string[]) => bucket.delete(hashes.map((hash) => prefix + hash)),
    async removeAll(): Promise<void> {
      for (let more = true; more; ) {
        const { objects, truncated } = await bucket.list({ prefix });
        if (objects.length > 0) await bucket.delete(objects.map(({ key }) => key));
        more = truncated;
      }
    },
  };
}
