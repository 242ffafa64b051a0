import { and, eq, gt } from 'drizzle-orm';
import type { Account, Quotas } from '../../protocol/accounts-api.ts';
import { TidemarkError } from '../../protocol/errors.ts';
import { ADMIN, type Directory, type Paging, randomHex } from './directory.ts';
import { accounts } from './schema.ts';

const GIB = 2 ** 30;
const DEFAULT_QUOTAS: Quotas = { maxStores: 10_000, maxStoreBytes: 8 * GIB, maxAccountBytes: 1024 * GIB };

export const noSuchAccount = (id: string) => new TidemarkError('not-found', `There is no account ${id}.`);

export async function createAccount(db: Directory, fields: { name: string } & Partial<Quotas>): Promise<Account> {
  const row = { ...DEFAULT_QUOTAS, ...fields, id: randomHex(8), createdAtMs: Date.now() };
  return db.insert(accounts).values(row).returning().get();
}

/** The admin's own account is made when it is first needed. */
export async function getAccount(db: Directory, id: string): Promise<Account> {
  const account = await db.select().from(accounts).where(eq(accounts.id, id)).get();
  if (account) return account;
  if (id !== ADMIN) throw noSuchAccount(id);
  await db
    .insert(accounts)
    .values({ ...DEFAULT_QUOTAS, id, name: id, createdAtMs: Date.now() })
    .onConflictDoNothing();
  return getAccount(db, id);
}

export function listAccounts(db: Directory, { after, limit }: Paging): Promise<Account[]> {
  return db.select().from(accounts).where(gt(accounts.id, after)).orderBy(accounts.id).limit(limit);
}

export async function setQuotas(db: Directory, id: string, quotas: Partial<Quotas>): Promise<Account> {
  const account = await getAccount(db, id);
  if (Object.keys(quotas).length > 0) await db.update(accounts).set(quotas).where(eq(accounts.id, id));
  return { ...account, ...quotas };
}

export async function deleteAccount(db: Directory, id: string): Promise<void> {
  if (id === ADMIN) throw new TidemarkError('forbidden', "The admin's account can't be deleted.");
  const deleted = await db
    .delete(accounts)
    .where(and(eq(accounts.id, id), eq(accounts.stores, 0)))
    .returning();
  if (deleted.length > 0) return;
  const { stores } = await getAccount(db, id);
  throw new TidemarkError('forbidden', `Account ${id} still has stores (${stores}); delete them first.`);
}
