// The JSON API of accounts, which `tidemark admin`, vendors' backends and the console call with
// `Authorization: Bearer <API key>`. The relay's admin key is the key of the account `admin`, and may also act on every
// other account and store. This is the only file here that loads zod; `import type` from it costs nothing.
import * as z from 'zod';
import { HASH_PATTERN, ID_PATTERN, JURISDICTIONS, STORE_ID_PATTERN } from './ids.ts';

export const storeId = z.string().regex(STORE_ID_PATTERN);
export const shortId = z.string().regex(ID_PATTERN);
export const hash = z.string().regex(HASH_PATTERN);
export const name = z.string().min(1).max(200);
const accountId = z.string().regex(/^(admin|[0-9a-f]{16})$/);
const count = z.int().nonnegative();

const quotas = z.object({ maxStores: count, maxStoreBytes: count, maxAccountBytes: count });
const account = z.object({ id: accountId, name, createdAtMs: count, ...quotas.shape, stores: count, bytes: count });
const apiKey = z.object({ id: shortId, account: accountId, name, createdAtMs: count, revokedAtMs: count.nullable() });

/** `head` and `bytes` are from the store's last usage report. */
const store = z.object({
  id: storeId,
  account: accountId,
  name: name.nullable(),
  jurisdiction: z.enum(JURISDICTIONS).nullable(),
  createdAtMs: count,
  suspended: z.boolean(),
  head: count,
  bytes: count,
  maxBytes: count,
});

const storeDetail = store.extend({
  checkpoint: z.object({ seq: count, atMs: count, bytes: count }).nullable(),
  devices: z.array(
    z.object({
      id: shortId,
      role: z.enum(['owner', 'writer']),
      status: z.enum(['active', 'retired', 'revoked']),
      ephemeral: z.boolean(),
      blocked: z.boolean(),
    }),
  ),
  replicas: z.array(z.object({ id: shortId, device: shortId, lag: count, lastContactMs: count, live: z.boolean() })),
  traffic: z.array(z.object({ hourMs: count, requests: count, segments: count, bytesIn: count, bytesOut: count })),
});

export const errorBody = z.object({
  error: z.object({ kind: z.string(), message: z.string(), hint: z.string(), retryAfterMs: count.optional() }),
});

const done = z.object({ ok: z.literal(true) });
const ofAccount = z.object({ account: accountId });
const ofStore = z.object({ store: storeId });

/** `{name}` in a path is one of `params`. Lists come in pages of `limit`, ordered by id and starting after `after`. */
const paged = z.object({
  after: z.string().max(32).default(''),
  limit: z.coerce.number().int().min(1).max(1000).default(1000),
});

export const accountsApi = {
  whoami: { method: 'get', path: '/v1/account', summary: "The key's own account", response: account },
  listAccounts: {
    method: 'get',
    path: '/v1/accounts',
    summary: 'List accounts (admin key)',
    query: paged,
    response: z.array(account),
  },
  createAccount: {
    method: 'post',
    path: '/v1/accounts',
    summary: 'Make an account and its first API key, which is shown only here (admin key)',
    body: z.strictObject({ name, ...quotas.partial().shape }),
    response: account.extend({ apiKey: z.string() }),
  },
  setQuotas: {
    method: 'patch',
    path: '/v1/accounts/{account}',
    summary: "Change an account's quotas (admin key)",
    params: ofAccount,
    body: z.strictObject(quotas.partial().shape),
    response: account,
  },
  deleteAccount: {
    method: 'delete',
    path: '/v1/accounts/{account}',
    summary: 'Delete an account that has no stores (admin key)',
    params: ofAccount,
    response: done,
  },
  listKeys: {
    method: 'get',
    path: '/v1/accounts/{account}/keys',
    summary: "List an account's API keys",
    params: ofAccount,
    query: paged,
    response: z.array(apiKey),
  },
  createKey: {
    method: 'post',
    path: '/v1/accounts/{account}/keys',
    summary: 'Make an API key, which is shown only here',
    params: ofAccount,
    body: z.strictObject({ name: name.default('key') }),
    response: apiKey.extend({ apiKey: z.string() }),
  },
  revokeKey: {
    method: 'delete',
    path: '/v1/accounts/{account}/keys/{key}',
    summary: 'Revoke an API key, and cancel the tickets that it made',
    params: ofAccount.extend({ key: shortId }),
    response: done,
  },
  createTicket: {
    method: 'post',
    path: '/v1/tickets',
    summary: 'Mint a single-use ticket that creates one named store, or reseeds the one with the id `store`',
    body: z.strictObject({
      name,
      store: storeId.optional(),
      jurisdiction: z.enum(JURISDICTIONS).optional(),
      ttlMs: z
        .int()
        .min(1)
        .max(30 * 86_400_000)
        .default(3_600_000),
    }),
    response: z.object({ ticket: z.string(), store: storeId, expiresAtMs: count }),
  },
  listStores: {
    method: 'get',
    path: '/v1/stores',
    summary: "List the account's stores; the admin key lists all",
    query: paged.extend({ account: accountId.optional() }),
    response: z.array(store),
  },
  getStore: {
    method: 'get',
    path: '/v1/stores/{store}',
    summary: 'A store with its devices, replicas and traffic',
    params: ofStore,
    response: storeDetail,
  },
  suspendStore: {
    method: 'patch',
    path: '/v1/stores/{store}',
    summary: 'Suspend a store, or resume it',
    params: ofStore,
    body: z.strictObject({ suspended: z.boolean() }),
    response: done,
  },
  blockDevice: {
    method: 'patch',
    path: '/v1/stores/{store}/devices/{device}',
    summary: 'Block a device at the relay, or let it in again',
    params: ofStore.extend({ device: shortId }),
    body: z.strictObject({ blocked: z.boolean() }),
    response: done,
  },
  deleteStore: {
    method: 'delete',
    path: '/v1/stores/{store}',
    summary: 'Delete a store with its stream and chunks',
    params: ofStore,
    response: done,
  },
} as const;

export type AccountsApi = typeof accountsApi;
export type Quotas = z.infer<typeof quotas>;
export type Account = z.infer<typeof account>;
export type ApiKey = z.infer<typeof apiKey>;
export type StoreSummary = z.infer<typeof store>;
export type StoreDetail = z.infer<typeof storeDetail>;
