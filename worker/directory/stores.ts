import { and, desc, eq, gt, ne, sql } from 'drizzle-orm';
import type { StoreSummary } from '../../protocol/accounts-api.ts';
import { TidemarkError } from '../../protocol/errors.ts';
import { jurisdictionOf } from '../../protocol/ids.ts';
import { getAccount } from './accounts.ts';
import type { Directory, Paging } from './directory.ts';
import { type Caller, isAdmin } from './keys.ts';
import { accounts, stores, tickets } from './schema.ts';

/** A store may grow to its own quota, or by what the account has left. */
export const allowance = sql<number>`
  max(0, min(${accounts.maxStoreBytes}, ${stores.bytes} + ${accounts.maxAccountBytes} - ${accounts.bytes}))`;

const alreadyExists = (id: string) => new TidemarkError('store-exists', `Store ${id} already exists.`);

function selectStores(db: Directory) {
  const fields = { row: stores, maxBytes: allowance.as('max_bytes') };
  return db.select(fields).from(stores).innerJoin(accounts, eq(stores.account, accounts.id));
}

function summarize({ row, maxBytes }: { row: typeof stores.$inferSelect; maxBytes: number }): StoreSummary {
  const { genesisHash: _, ...shown } = row;
  return { ...shown, jurisdiction: jurisdictionOf(row.id) ?? null, maxBytes };
}

/** Enters a store in the directory. Entering the same one again succeeds, so that a `create` can be retried. */
export async function registerStore(
  db: Directory,
  { id, account, name, genesisHash }: Pick<typeof stores.$inferSelect, 'id' | 'account' | 'name' | 'genesisHash'>,
): Promise<StoreSummary> {
  const { maxStores } = await getAccount(db, account);
  const [, , [found]] = await db.batch([
    db
      .insert(stores)
      .select(sql`SELECT ${id}, id, ${name}, ${genesisHash}, ${Date.now()}, 0, 1, 0
                  FROM accounts WHERE id = ${account} AND stores < max_stores`)
      .onConflictDoNothing(),
    db
      .update(accounts)
      .set({ stores: sql`${accounts.stores} + changes()` })
      .where(eq(accounts.id, account)),
    db.select().from(stores).where(eq(stores.id, id)),
  ]);
  if (found?.account === account && found.genesisHash === genesisHash) return getStore(db, { account, key: '' }, id);
  if (found) throw alreadyExists(id);
  if (name !== null && (await db.$count(stores, and(eq(stores.account, account), eq(stores.name, name)))) > 0) {
    throw new TidemarkError('store-exists', `The account already has a store named ${JSON.stringify(name)}.`);
  }
  throw new TidemarkError('limit', `The account has reached its limit of ${maxStores} stores.`);
}

export async function requireNotForeign(db: Directory, id: string, account: string): Promise<void> {
  if ((await db.$count(stores, and(eq(stores.id, id), ne(stores.account, account)))) > 0) {
    throw new TidemarkError('store-exists', `Store ${id} belongs to another account.`);
  }
}

export async function requireOwn(db: Directory, id: string, account: string): Promise<void> {
  if ((await db.$count(stores, and(eq(stores.id, id), eq(stores.account, account)))) === 0) throw alreadyExists(id);
}

/** Another account's store gets the same answer as one that does not exist. */
export async function getStore(db: Directory, caller: Caller, id: string): Promise<StoreSummary> {
  const found = await selectStores(db).where(eq(stores.id, id)).get();
  if (found && (isAdmin(caller) || found.row.account === caller.account)) return summarize(found);
  throw new TidemarkError('no-such-store', `The account has no store ${id}.`);
}

export async function listStores(db: Directory, account: string | undefined, { after, limit }: Paging) {
  const where = and(gt(stores.id, after), account === undefined ? undefined : eq(stores.account, account));
  return (await selectStores(db).where(where).orderBy(stores.id).limit(limit)).map(summarize);
}

export async function largestStores(db: Directory, account: string, limit: number): Promise<StoreSummary[]> {
  return (await selectStores(db).where(eq(stores.account, account)).orderBy(desc(stores.bytes)).limit(limit)).map(
    summarize,
  );
}

export async function setSuspended(db: Directory, id: string, suspended: boolean): Promise<void> {
  await db.update(stores).set({ suspended }).where(eq(stores.id, id));
}

/** Moves the sums of a store's account as if the store had `bytes`. It goes in a batch, before the store's own change. */
export function adjustAccount(db: Directory, store: string, bytes: number, storesAdded = 0) {
  const of = (column: string) => sql`(SELECT ${sql.identifier(column)} FROM stores WHERE stores.id = ${store})`;
  return db
    .update(accounts)
    .set({
      bytes: sql`${accounts.bytes} + ${bytes} - ${of('bytes')}`,
      stores: sql`${accounts.stores} + ${storesAdded}`,
    })
    .where(eq(accounts.id, of('account')));
}

export async function unregisterStore(db: Directory, id: string): Promise<void> {
  await db.batch([
    adjustAccount(db, id, 0, -1),
    db.delete(stores).where(eq(stores.id, id)),
    db.delete(tickets).where(eq(tickets.store, id)),
  ]);
}
