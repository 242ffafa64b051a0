// The routes of protocol/accounts-api.ts.
import type * as z from 'zod';
import { type AccountsApi, accountsApi } from '../../protocol/accounts-api.ts';
import { TidemarkError } from '../../protocol/errors.ts';
import { newStoreId, STORE_ID_BYTES } from '../../protocol/ids.ts';
import { requireCaller } from '../account-auth.ts';
import { bucketOf, chunkStore } from '../chunks.ts';
import {
  createAccount,
  deleteAccount,
  getAccount,
  listAccounts,
  noSuchAccount,
  setQuotas,
} from '../directory/accounts.ts';
import { type Directory, openDirectory, randomBytes } from '../directory/directory.ts';
import { type Caller, createKey, createTicket, isAdmin, listKeys, revokeKey } from '../directory/keys.ts';
import {
  getStore,
  largestStores,
  listStores,
  requireNotForeign,
  setSuspended,
  unregisterStore,
} from '../directory/stores.ts';
import type { Env } from '../env.ts';
import { storeDetail } from '../store-detail.ts';
import { storeStub, unwrap } from '../store-stub.ts';
import { type Guard, type Input, type Router, route } from './route.ts';

/** Bounds the calls of one request. The other stores learn of a new quota with their next usage report. */
const STORES_TOLD_OF_QUOTAS = 200;
const OK = { ok: true } as const;

export const anyKey: Guard<Caller> = { scheme: 'apiKey', identify: (c) => requireCaller(c) };

const adminKey: Guard<Caller> = {
  scheme: 'apiKey',
  async identify(c) {
    const caller = await requireCaller(c);
    if (!isAdmin(caller)) throw new TidemarkError('forbidden', "This takes the relay's admin key.");
    return caller;
  },
};

interface Call {
  env: Env;
  db: Directory;
  caller: Caller;
}

async function ownAccount({ db, caller }: Call, id: string): Promise<string> {
  if (!isAdmin(caller) && caller.account !== id) throw noSuchAccount(id);
  return (await getAccount(db, id)).id;
}

async function ownStore({ env, db, caller }: Call, id: string) {
  await getStore(db, caller, id);
  return storeStub(env, id);
}

export function accountRoutes(router: Router): void {
  const on = <K extends keyof AccountsApi>(
    name: K,
    guard: Guard<Caller>,
    handle: (call: Call, input: Input<AccountsApi[K]>) => Promise<z.output<AccountsApi[K]['response']>>,
  ) =>
    route(router, guard, accountsApi[name], async ({ env }, input, caller) =>
      Response.json(await handle({ env, db: openDirectory(env), caller }, input)),
    );

  on('whoami', anyKey, ({ db, caller }) => getAccount(db, caller.account));
  on('listAccounts', adminKey, ({ db }, paging) => listAccounts(db, paging));

  on('createAccount', adminKey, async ({ db }, fields) => {
    const account = await createAccount(db, fields);
    const { apiKey } = await createKey(db, account.id, 'first key');
    return { ...account, apiKey };
  });

  on('setQuotas', adminKey, async ({ env, db }, { account: id, ...quotas }) => {
    const account = await setQuotas(db, id, quotas);
    const stores = await largestStores(db, id, STORES_TOLD_OF_QUOTAS);
    await Promise.allSettled(stores.map(({ id, maxBytes }) => storeStub(env, id).setTerms({ maxBytes })));
    return account;
  });

  on('deleteAccount', adminKey, ({ db }, { account }) => deleteAccount(db, account).then(() => OK));

  on('listKeys', anyKey, async (call, input) => listKeys(call.db, await ownAccount(call, input.account), input));
  on('createKey', anyKey, async (call, { account, name }) => createKey(call.db, await ownAccount(call, account), name));

  on('revokeKey', anyKey, async (call, { account, key }) => {
    await revokeKey(call.db, await ownAccount(call, account), key);
    return OK;
  });

  on('createTicket', anyKey, async (call, { name, store: existing, jurisdiction, ttlMs }) => {
    const account = await ownAccount(call, call.caller.account);
    const store = existing ?? newStoreId(randomBytes(STORE_ID_BYTES), jurisdiction);
    if (existing) await requireNotForeign(call.db, existing, account);
    bucketOf(call.env, store);
    const expiresAtMs = Date.now() + ttlMs;
    const ticket = await createTicket(call.db, { store, account, name, expiresAtMs, key: call.caller.key });
    return { ticket, store, expiresAtMs };
  });

  on('listStores', anyKey, async (call, { account, ...paging }) => {
    const id = account ?? (isAdmin(call.caller) ? undefined : call.caller.account);
    return listStores(call.db, id && (await ownAccount(call, id)), paging);
  });

  on('getStore', anyKey, ({ env, caller }, { store }) => storeDetail(env, caller, store));

  on('suspendStore', anyKey, async (call, { store, suspended }) => {
    const stub = await ownStore(call, store);
    await unwrap(stub.setTerms({ suspended }));
    await setSuspended(call.db, store, suspended);
    return OK;
  });

  on('blockDevice', anyKey, async (call, { store, device, blocked }) => {
    const stub = await ownStore(call, store);
    await unwrap(stub.setBlocked(device, blocked));
    return OK;
  });

  // The directory's row goes last, so that a deletion that fails half-way can be run again.
  on('deleteStore', anyKey, async (call, { store }) => {
    const stub = await ownStore(call, store);
    await unwrap(stub.destroy());
    await chunkStore(call.env, store).removeAll();
    await unregisterStore(call.db, store);
    return OK;
  });
}
