// API keys and tickets. Both are 256 random bits, so a plain SHA-256 is all that needs keeping of them.
import { and, eq, getTableColumns, gt, isNull, lt, type SQL } from 'drizzle-orm';
import type { ApiKey } from '../../protocol/accounts-api.ts';
import { TidemarkError } from '../../protocol/errors.ts';
import { storeOfTicket } from '../../protocol/ids.ts';
import { sha256 } from '../../protocol/signing.ts';
import { ADMIN, type Directory, type Paging, randomHex } from './directory.ts';
import { apiKeys, tickets } from './schema.ts';

const MAX_KEYS = 100;
const { hash: _, ...shown } = getTableColumns(apiKeys);

export interface Caller {
  readonly account: string;
  /** The key's id, or ADMIN for the relay's admin key. A key that the admin made for its own account is not that. */
  readonly key: string;
}

const ADMIN_CALLER: Caller = { account: ADMIN, key: ADMIN };
export const isAdmin = (caller: Caller) => caller.key === ADMIN;

const live = (condition: SQL) => and(condition, isNull(apiKeys.revokedAtMs));

function findCaller(db: Directory, condition: SQL): Promise<Caller | undefined> {
  return db.select({ account: apiKeys.account, key: apiKeys.id }).from(apiKeys).where(live(condition)).get();
}

/** Hashes are compared, so the time taken says nothing about the key. */
export async function callerOfKey(db: Directory, apiKey: string, adminKey: string): Promise<Caller | undefined> {
  const hash = sha256(apiKey);
  return hash === sha256(adminKey) ? ADMIN_CALLER : findCaller(db, eq(apiKeys.hash, hash));
}

export async function callerOfKeyId(db: Directory, id: string): Promise<Caller | undefined> {
  return id === ADMIN ? ADMIN_CALLER : findCaller(db, eq(apiKeys.id, id));
}

export async function createKey(db: Directory, account: string, name: string): Promise<ApiKey & { apiKey: string }> {
  if ((await db.$count(apiKeys, live(eq(apiKeys.account, account)))) >= MAX_KEYS) {
    throw new TidemarkError('limit', `The account has reached its limit of ${MAX_KEYS} API keys.`);
  }
  const apiKey = `tmk_${randomHex(32)}`;
  const row = { id: randomHex(8), hash: sha256(apiKey), account, name, createdAtMs: Date.now() };
  return { ...(await db.insert(apiKeys).values(row).returning(shown).get()), apiKey };
}

export function listKeys(db: Directory, account: string, { after, limit }: Paging): Promise<ApiKey[]> {
  const where = and(eq(apiKeys.account, account), gt(apiKeys.id, after));
  return db.select(shown).from(apiKeys).where(where).orderBy(apiKeys.id).limit(limit);
}

export async function revokeKey(db: Directory, account: string, id: string): Promise<void> {
  const key = await db.select(shown).from(apiKeys).where(eq(apiKeys.id, id)).get();
  if (key?.account !== account) throw new TidemarkError('not-found', `The account has no API key ${id}.`);
  await db
    .update(apiKeys)
    .set({ revokedAtMs: Date.now() })
    .where(live(eq(apiKeys.id, id)));
}

/** It takes the place of the account's earlier ticket for the same store. */
export async function createTicket(db: Directory, fields: Omit<typeof tickets.$inferSelect, 'hash'>): Promise<string> {
  const ticket = `tmt_${fields.store}_${randomHex(32)}`;
  const row = { ...fields, hash: sha256(ticket) };
  const replacing = { target: tickets.store, set: row, setWhere: eq(tickets.account, fields.account) };
  const [, made] = await db.batch([
    db.delete(tickets).where(lt(tickets.expiresAtMs, Date.now())),
    db.insert(tickets).values(row).onConflictDoUpdate(replacing).returning({ store: tickets.store }),
  ]);
  if (made.length === 0) throw new TidemarkError('store-exists', `Store ${fields.store} belongs to another account.`);
  return ticket;
}

/** A ticket is good once because it names one store id, which only one genesis entry can take. */
export async function redeemTicket(
  db: Directory,
  ticket: string,
  store: string,
): Promise<{ account: string; name: string }> {
  const hint = 'Ask for a new ticket.';
  const row =
    storeOfTicket(ticket) === store && (await db.select().from(tickets).where(eq(tickets.store, store)).get());
  if (!row || row.hash !== sha256(ticket) || row.expiresAtMs < Date.now()) {
    throw new TidemarkError('unauthorized', 'The ticket is not known, has expired, or is for another store.', { hint });
  }
  // Deleting tickets at the revocation would miss one whose request was already under way.
  if (row.key !== null && !(await callerOfKeyId(db, row.key))) {
    throw new TidemarkError('unauthorized', 'The API key that made the ticket has been revoked.', { hint });
  }
  return row;
}
