import { type Command, Option } from 'commander';
import { TidemarkError } from '../../../protocol/errors.ts';
import { JURISDICTIONS } from '../../../protocol/ids.ts';
import type { Account, Admin, StoreDetail, StoreSummary } from '../../admin.ts';
import { parseCount, parseDuration, parseSize } from '../arguments.ts';
import { type Context, define, relayOption } from '../context.ts';
import type { Block } from '../output.ts';
import { moment, size } from '../text.ts';

type Connect = () => Promise<Admin>;

/** The relay's address is left out of the examples, as if TIDEMARK_RELAY were set. */
function subcommand(parent: Command, usage: string, description: string, exampleArguments = ''): Command {
  const path = parent.name() === 'admin' ? 'admin' : `admin ${parent.name()}`;
  return define(parent, usage, description, `tidemark ${path} ${usage.split(' ')[0]} ${exampleArguments}`.trim());
}

const withQuotas = (command: Command): Command =>
  command
    .option('--max-stores <count>', 'how many stores it may have', parseCount)
    .option('--max-store-bytes <size>', 'how much each store may hold', parseSize)
    .option('--max-account-bytes <size>', 'how much all its stores may hold', parseSize);

const accountTable = (accounts: Account[]): Block => ({
  head: ['ID', 'NAME', 'STORES', 'SIZE', 'PER STORE'],
  rows: accounts.map(({ id, name, stores, maxStores, bytes, maxAccountBytes, maxStoreBytes }) => [
    id,
    name,
    `${stores} of ${maxStores}`,
    `${size(bytes)} of ${size(maxAccountBytes)}`,
    size(maxStoreBytes),
  ]),
});

const storeTable = (stores: StoreSummary[]): Block => ({
  head: ['ID', 'NAME', 'ACCOUNT', 'HEAD', 'SIZE', 'STATE'],
  rows: stores.map(({ id, name, account, head, bytes, maxBytes, suspended }) => [
    id,
    name ?? '',
    account,
    head,
    `${size(bytes)} of ${size(maxBytes)}`,
    suspended ? 'suspended' : 'active',
  ]),
});

function describeStore(store: StoreDetail): Block[] {
  const { checkpoint, devices, replicas } = store;
  return [
    storeTable([store]),
    '',
    checkpoint
      ? `Checkpoint at ${checkpoint.seq}, ${size(checkpoint.bytes)}, ${moment(checkpoint.atMs)}`
      : 'No checkpoint',
    '',
    {
      head: ['DEVICE', 'ROLE', 'STATE'],
      rows: devices.map(({ id, role, status, blocked }) => [id, role, blocked ? 'blocked' : status]),
    },
    '',
    {
      head: ['REPLICA', 'DEVICE', 'LAG', 'LAST CONTACT'],
      rows: replicas.map((it) => [it.id, it.device, it.lag, it.live ? 'connected' : moment(it.lastContactMs)]),
    },
  ];
}

function addAccounts(admin: Command, { out }: Context, connect: Connect): void {
  const accounts = define(admin, 'accounts', 'manage accounts, with the admin key', 'tidemark admin accounts list');
  subcommand(accounts, 'list', 'list the accounts').action(async () => {
    const list = await (await connect()).listAccounts();
    out.result(list, () => [accountTable(list)]);
  });
  withQuotas(subcommand(accounts, 'create <name>', 'make an account, and print its first API key', 'acme')).action(
    async (name, quotas) => {
      const account = await (await connect()).createAccount(name, quotas);
      out.note(`Made account ${account.id}. Its API key is shown only this once:`);
      out.result(account, () => [account.apiKey]);
    },
  );
  withQuotas(
    subcommand(accounts, 'quota <account>', 'change quotas', '3f9c0a51d2b87e46 --max-store-bytes 2GiB'),
  ).action(async (id, quotas) => {
    const account = await (await connect()).setQuotas(id, quotas);
    out.result(account, () => [accountTable([account])]);
  });
  subcommand(accounts, 'delete <account>', 'delete an account that has no stores', '3f9c0a51d2b87e46').action(
    async (account) => {
      await (await connect()).deleteAccount(account);
      out.result({ deleted: account }, () => [`Deleted account ${account}.`]);
    },
  );
}

function addKeys(admin: Command, { out }: Context, connect: Connect): void {
  const keys = define(admin, 'keys', "manage an account's API keys", 'tidemark admin keys list');
  keys.option('--account <id>', "another account than the key's own, with the admin key");
  const connectToAccount = async (): Promise<[Admin, string]> => {
    const client = await connect();
    return [client, keys.opts().account ?? (await client.whoami()).id];
  };
  subcommand(keys, 'list', 'list the API keys').action(async () => {
    const [client, account] = await connectToAccount();
    const list = await client.listKeys(account);
    const rows = list.map((key) => [key.id, key.name, moment(key.createdAtMs), key.revokedAtMs ? 'revoked' : 'active']);
    out.result(list, () => [{ head: ['ID', 'NAME', 'MADE', 'STATE'], rows }]);
  });
  subcommand(keys, 'create [name]', 'make an API key, and print it', 'backend').action(async (name) => {
    const [client, account] = await connectToAccount();
    const key = await client.createKey(account, name);
    out.note(`Made API key ${key.id}. It is shown only this once:`);
    out.result(key, () => [key.apiKey]);
  });
  subcommand(keys, 'revoke <key>', 'revoke an API key, by its id, and cancel its tickets', '8d41c7e09ab2f365').action(
    async (key) => {
      const [client, account] = await connectToAccount();
      await client.revokeKey(account, key);
      out.result({ revoked: key }, () => [`Revoked API key ${key}.`]);
    },
  );
}

function addStores(admin: Command, { out }: Context, connect: Connect): void {
  const stores = define(admin, 'stores', "manage an account's stores", 'tidemark admin stores list');
  subcommand(stores, 'list', 'list the stores')
    .option('--account <id>', 'only those of this account')
    .action(async ({ account }) => {
      const list = await (await connect()).listStores(account);
      out.result(list, () => [storeTable(list)]);
    });
  subcommand(stores, 'show <store>', 'show a store with its devices and replicas', '$STORE').action(async (id) => {
    const store = await (await connect()).getStore(id);
    out.result(store, () => describeStore(store));
  });
  for (const [name, suspended, description] of [
    ['suspend', true, "turn all of a store's devices away"],
    ['resume', false, 'end a suspension'],
  ] as const) {
    subcommand(stores, `${name} <store>`, description, '$STORE').action(async (store) => {
      await (await connect()).suspendStore(store, suspended);
      out.result({ store, suspended }, () => [`Store ${store} is ${suspended ? 'suspended' : 'active'}.`]);
    });
  }
  for (const [name, blocked, description] of [
    ['block', true, 'turn one device away'],
    ['unblock', false, 'let a blocked device in again'],
  ] as const) {
    subcommand(stores, `${name} <store> <device>`, description, '$STORE 5be1a09c44d7f238').action(
      async (store, device) => {
        await (await connect()).blockDevice(store, device, blocked);
        out.result({ store, device, blocked }, () => [`Device ${device} is ${name}ed.`]);
      },
    );
  }
  subcommand(stores, 'delete <store>', "delete a store's data from the relay, for good", '$STORE').action(
    async (store) => {
      await (await connect()).deleteStore(store);
      out.result({ deleted: store }, () => [`Deleted store ${store}.`]);
    },
  );
}

export function addAdmin(program: Command, context: Context): void {
  const admin = define(
    program,
    'admin',
    "manage a relay's accounts, API keys, quotas and stores",
    'TIDEMARK_API_KEY=… tidemark admin --relay https://relay.example.com stores list',
  ).addOption(relayOption());
  const connect: Connect = async () => {
    const { relay } = admin.opts();
    if (!relay)
      throw new TidemarkError('usage', 'No relay is named.', { hint: 'Add --relay URL, or set TIDEMARK_RELAY.' });
    const { Admin } = await import('../../admin.ts');
    return new Admin({ relay, signal: context.signal });
  };
  subcommand(admin, 'whoami', "show the API key's account").action(async () => {
    const account = await (await connect()).whoami();
    context.out.result(account, () => [accountTable([account])]);
  });
  addAccounts(admin, context, connect);
  addKeys(admin, context, connect);
  addStores(admin, context, connect);
  subcommand(
    admin,
    'ticket <name>',
    'print a single-use ticket that creates or reseeds one store',
    'user-42 --expires 15m',
  )
    .option('--store <id>', 'reseed this store, and create none')
    .option('--expires <duration>', 'how long it is good (default: 1h)', parseDuration)
    .addOption(new Option('--jurisdiction <name>', 'where the store is kept').choices(JURISDICTIONS))
    .action(async (name, { store, expires, jurisdiction }) => {
      const ticket = await (await connect()).createTicket({ name, store, ttlMs: expires, jurisdiction });
      context.out.note(
        `It ${store ? 'reseeds' : 'creates'} store ${ticket.store}, until ${moment(ticket.expiresAtMs)}:`,
      );
      context.out.result(ticket, () => [ticket.ticket]);
    });
}
