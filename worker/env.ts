import type { StoreObject } from '../durable-objects/store-object.ts';

/** The bindings and variables of wrangler.toml. */
export interface Env {
  STORES: DurableObjectNamespace<StoreObject>;
  DIRECTORY: D1Database;
  CHUNKS: R2Bucket;
  /** Buckets in a jurisdiction. Without one, no store can be pinned there. */
  CHUNKS_EU?: R2Bucket;
  CHUNKS_FEDRAMP?: R2Bucket;
  ACCOUNT_REQUESTS: RateLimit;
  RETENTION_DAYS: number | string;
  DEVICE_REQUESTS_PER_SECOND: number | string;
  /** A secret. */
  TIDEMARK_ADMIN_KEY?: string;
  /** Set on local workerd, which has no jurisdictions. */
  LOCAL?: string;
}

export interface App {
  Bindings: Env;
  Variables: { requestId: string; adminKey: string };
}
