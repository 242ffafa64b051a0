import { type DrizzleD1Database, drizzle } from 'drizzle-orm/d1';
import { toHex } from '../../protocol/codec.ts';
import type { Env } from '../env.ts';

export type Directory = DrizzleD1Database;

export interface Paging {
  after: string;
  limit: number;
}

/** The account of the relay's admin key. */
export const ADMIN = 'admin';

export const openDirectory = (env: Env): Directory => drizzle(env.DIRECTORY);
export const randomBytes = (length: number) => crypto.getRandomValues(new Uint8Array(length));
export const randomHex = (length: number) => toHex(randomBytes(length));
