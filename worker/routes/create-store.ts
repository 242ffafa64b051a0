// Starts a store's stream, for an API key or a ticket: from a genesis entry, or anew by a reseed.
import * as z from 'zod';
import { checkGenesis } from '../../durable-objects/store.ts';
import { name, storeId } from '../../protocol/accounts-api.ts';
import { MAX_RESEED_BYTES } from '../../protocol/limits.ts';
import { bearerToken, limitAddress, requireCaller } from '../account-auth.ts';
import { readBody } from '../body.ts';
import { bucketOf } from '../chunks.ts';
import { openDirectory } from '../directory/directory.ts';
import { redeemTicket } from '../directory/keys.ts';
import { registerStore, requireNotForeign, requireOwn } from '../directory/stores.ts';
import type { Env } from '../env.ts';
import { storeStub, unwrap } from '../store-stub.ts';
import { type Guard, type Input, type Router, route } from './route.ts';

const MAX_GENESIS_BYTES = 4096;

type Owner = { account: string; name?: string };

const keyOrTicket: Guard<Owner> = {
  scheme: 'apiKey',
  async identify(c) {
    const token = bearerToken(c);
    if (!token.startsWith('tmt_')) return requireCaller(c, token);
    await limitAddress(c);
    return redeemTicket(openDirectory(c.env), token, c.req.param('store') ?? '');
  },
};

const named = { params: z.object({ store: storeId }), query: z.object({ name: name.optional() }) };

const create = {
  method: 'put',
  path: '/v1/stores/{store}',
  summary: 'Create a store, with an API key or a ticket',
  ...named,
  body: 'The genesis entry',
} as const;

const reseed = {
  method: 'post',
  path: '/v1/stores/{store}/reseed',
  summary: "Replace a store's stream, with an API key or a ticket and an owner's signature",
  ...named,
  body: 'The membership entries, and a reseed entry',
} as const;

/** The directory comes first, so that no object holds data that no account can see or delete. */
async function register(env: Env, { store: id, name }: Input<typeof create>, owner: Owner, genesisHash: string) {
  const fields = { id, account: owner.account, name: owner.name ?? name ?? null, genesisHash };
  const { suspended, maxBytes } = await registerStore(openDirectory(env), fields);
  return { suspended, maxBytes };
}

export function createStoreRoute(router: Router): void {
  route(router, keyOrTicket, create, async (c, input, owner) => {
    const { store: id } = input;
    bucketOf(c.env, id);
    const genesis = checkGenesis(id, await readBody(c.req.raw, MAX_GENESIS_BYTES));
    // If only the directory was lost, knowing a store's id must not be enough to enter it under another account.
    if (await unwrap(storeStub(c.env, id).exists())) await requireOwn(openDirectory(c.env), id, owner.account);
    const terms = await register(c.env, input, owner, genesis.hash);
    await unwrap(storeStub(c.env, id).create(id, genesis.bytes, terms));
    return c.body(null, 204);
  });

  route(router, keyOrTicket, reseed, async (c, input, owner) => {
    const { store: id } = input;
    bucketOf(c.env, id);
    await requireNotForeign(openDirectory(c.env), id, owner.account);
    const body = await readBody(c.req.raw, MAX_RESEED_BYTES);
    // If only the directory was lost, a reseed that the object refuses must not give the store to the caller's account.
    const genesisHash = await unwrap(storeStub(c.env, id).admitReseed(id, body));
    const terms = await register(c.env, input, owner, genesisHash);
    await unwrap(storeStub(c.env, id).reseed(id, body, terms));
    return c.body(null, 204);
  });
}
