import type { StoreDetail } from '../protocol/accounts-api.ts';
import { openDirectory } from './directory/directory.ts';
import type { Caller } from './directory/keys.ts';
import { getStore } from './directory/stores.ts';
import { trafficOf } from './directory/usage.ts';
import type { Env } from './env.ts';
import { storeStub, unwrap } from './store-stub.ts';

/** What the directory and the store's object know together. */
export async function storeDetail(env: Env, caller: Caller, id: string): Promise<StoreDetail> {
  const db = openDirectory(env);
  const summary = await getStore(db, caller, id);
  const { unreported, ...state } = await unwrap(storeStub(env, id).describe());
  return { ...summary, ...state, traffic: await trafficOf(db, id, unreported) };
}
