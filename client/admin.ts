// `tidemark/admin`: a relay's accounts, API keys, tickets and stores. It holds no store's key, and reads no data.
import type * as z from 'zod';
import {
  type Account,
  type AccountsApi,
  type ApiKey,
  accountsApi,
  type Quotas,
  type StoreDetail,
  type StoreSummary,
} from '../protocol/accounts-api.ts';
import { TidemarkError } from '../protocol/errors.ts';
import { bearer } from './transport/bearer.ts';
import { Endpoint } from './transport/endpoint.ts';
import type { Fetch } from './transport/exchange.ts';

export type { Account, ApiKey, Quotas, StoreDetail, StoreSummary };
export { TidemarkError };

const MAX_ANSWER_BYTES = 16 * 1024 * 1024;
const PAGE_LENGTH = 1000;

type Answer<N extends keyof AccountsApi> = z.output<AccountsApi[N]['response']>;
type Listing = 'listAccounts' | 'listKeys' | 'listStores';

export type TicketOptions = z.input<AccountsApi['createTicket']['body']>;
export type Ticket = Answer<'createTicket'>;

export interface AdminOptions {
  readonly relay: string;
  /** An account's key, or the relay's admin key. By default TIDEMARK_API_KEY, or else TIDEMARK_ADMIN_KEY. */
  readonly apiKey?: string | undefined;
  readonly fetch?: Fetch | undefined;
  /** Stops every call of this client. */
  readonly signal?: AbortSignal | undefined;
  readonly timeoutMs?: number | undefined;
}

interface Input {
  readonly params?: Record<string, string>;
  readonly query?: Record<string, string>;
  readonly body?: object;
}

/** Throws unless the input fits. Checking here names the field, and keeps an id from reaching another path. */
function check(schema: z.ZodType, input: unknown): void {
  const issue = schema.safeParse(input).error?.issues[0];
  if (issue)
    throw new TidemarkError('settings', `${issue.path.join('.') || 'The input'} is not valid. ${issue.message}.`);
}

export class Admin {
  readonly #endpoint: Endpoint;
  readonly #authorization: () => string;
  readonly #signal: AbortSignal | undefined;

  constructor(options: AdminOptions) {
    this.#endpoint = new Endpoint(options.relay, options);
    this.#authorization = bearer(options.apiKey ?? (process.env.TIDEMARK_API_KEY || process.env.TIDEMARK_ADMIN_KEY));
    this.#signal = options.signal;
  }

  /** The account that the key belongs to. */
  whoami(): Promise<Account> {
    return this.#call('whoami', {});
  }

  listAccounts(): Promise<Account[]> {
    return this.#list('listAccounts', {});
  }

  /** The account's first API key is shown only here. */
  createAccount(name: string, quotas: Partial<Quotas> = {}): Promise<Account & { apiKey: string }> {
    return this.#call('createAccount', { body: { name, ...quotas } });
  }

  setQuotas(account: string, quotas: Partial<Quotas>): Promise<Account> {
    return this.#call('setQuotas', { params: { account }, body: quotas });
  }

  /** Refused while the account has stores. */
  async deleteAccount(account: string): Promise<void> {
    await this.#call('deleteAccount', { params: { account } });
  }

  listKeys(account: string): Promise<ApiKey[]> {
    return this.#list('listKeys', { params: { account } });
  }

  /** The key is shown only here. */
  createKey(account: string, name?: string): Promise<ApiKey & { apiKey: string }> {
    return this.#call('createKey', { params: { account }, body: { name } });
  }

  async revokeKey(account: string, key: string): Promise<void> {
    await this.#call('revokeKey', { params: { account, key } });
  }

  /** A ticket lets an application create one named store without holding an API key. */
  createTicket(options: TicketOptions): Promise<Ticket> {
    return this.#call('createTicket', { body: options });
  }

  /** The admin key lists the stores of all accounts, unless it names one. */
  listStores(account?: string): Promise<StoreSummary[]> {
    return this.#list('listStores', { query: account === undefined ? {} : { account } });
  }

  getStore(store: string): Promise<StoreDetail> {
    return this.#call('getStore', { params: { store } });
  }

  async suspendStore(store: string, suspended = true): Promise<void> {
    await this.#call('suspendStore', { params: { store }, body: { suspended } });
  }

  /** The relay turns the device away. Unlike a revocation, this does not rotate the store's key. */
  async blockDevice(store: string, device: string, blocked = true): Promise<void> {
    await this.#call('blockDevice', { params: { store, device }, body: { blocked } });
  }

  async deleteStore(store: string): Promise<void> {
    await this.#call('deleteStore', { params: { store } });
  }

  async #list<N extends Listing>(name: N, { params, query }: Input): Promise<Answer<N>> {
    const all: { id: string }[] = [];
    for (;;) {
      const after = all.at(-1)?.id ?? '';
      const page = await this.#call<Listing>(name, { params, query: { ...query, after, limit: String(PAGE_LENGTH) } });
      all.push(...page);
      if (page.length < PAGE_LENGTH || page[0].id <= after) return all as Answer<N>;
    }
  }

  async #call<N extends keyof AccountsApi>(name: N, { params = {}, query, body }: Input): Promise<Answer<N>> {
    const route: AccountsApi[keyof AccountsApi] = accountsApi[name];
    if ('params' in route) check(route.params, params);
    if ('query' in route) check(route.query, query);
    if ('body' in route) check(route.body, body);
    const call = {
      method: route.method.toUpperCase(),
      path: route.path.replace(/{(\w+)}/g, (_, key) => params[key]) + (query ? `?${new URLSearchParams(query)}` : ''),
      authorization: this.#authorization,
      type: 'application/json',
      body: body && Buffer.from(JSON.stringify(body)),
      signal: this.#signal,
    };
    const bytes = await this.#endpoint.call(call, MAX_ANSWER_BYTES);
    try {
      return route.response.parse(JSON.parse(new TextDecoder().decode(bytes))) as Answer<N>;
    } catch (cause) {
      throw new TidemarkError('not-a-relay', `The answer from ${this.#endpoint.url} is not a relay's.`, { cause });
    }
  }
}
