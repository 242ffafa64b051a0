// Makes a store, for an API key or a ticket.
import * as z from 'zod';
import { checkGenesis } from '../../durable-objects/store.ts';
import { name, storeId } from '../../protocol/accounts-api.ts';
import { bearerToken, limitAddress, requireCaller } from '../account-auth.ts';
import { readBody } from '../body.ts';
import { bucketOf } from '../chunks.ts';
import { openDirectory } from '../directory/directory.ts';
import { redeemTicket } from '../directory/keys.ts';
import { registerStore } from '../directory/stores.ts';
import { storeStub, unwrap } from '../store-stub.ts';
import { type Guard, type Router, route } from './route.ts';

const MAX_GENESIS_BYTES = 4096;

const keyOrTicket: Guard<{ account: string; name?: string }> = {
  scheme: 'apiKey',
  async identify(c) {
    const token = bearerToken(c);
    if (!token.startsWith('tmt_')) return requireCaller(c, token);
    await limitAddress(c);
    return redeemTicket(openDirectory(c.env), token, c.req.param('store') ?? '');
  },
};

const spec = {
  method: 'put',
  path: '/v1/stores/{store}',
  summary: 'Create a store, with an API key or a ticket',
  params: z.object({ store: storeId }),
  query: z.object({ name: name.optional() }),
  body: 'The genesis entry',
} as const;

export function createStoreRoute(router: Router): void {
  route(router, keyOrTicket, spec, async (c, { store: id, name }, owner) => {
    bucketOf(c.env, id);
    const genesis = checkGenesis(id, await readBody(c.req.raw, MAX_GENESIS_BYTES));
    // The directory comes first, so that no object holds data that no account can see or delete.
    const { suspended, maxBytes } = await registerStore(openDirectory(c.env), {
      id,
      account: owner.account,
      name: owner.name ?? name ?? null,
      genesisHash: genesis.hash,
    });
    await unwrap(storeStub(c.env, id).create(id, genesis.bytes, { suspended, maxBytes }));
    return c.body(null, 204);
  });
}
