// Ids, hashes and public keys. Each is lower-case hex in the API and raw bytes on the wire.
import { hex, toHex } from './codec.ts';

/** Of a device, a replica or an invite. A replica's is random; the others come from `keyId`. */
export const ID_BYTES = 8;
export const STORE_ID_BYTES = 16;

export const id = hex(ID_BYTES);
export const sha = hex(32);
export const publicKey = hex(32);

export const ZERO_HASH = '0'.repeat(64);
export const STORE_ID_PATTERN = /^0[0-2][0-9a-f]{30}$/;
export const ID_PATTERN = /^[0-9a-f]{16}$/;
export const HASH_PATTERN = /^[0-9a-f]{64}$/;

export const JURISDICTIONS = ['eu', 'fedramp'] as const;
export type Jurisdiction = (typeof JURISDICTIONS)[number];

/**
 * The creating device chooses the store's id from STORE_ID_BYTES random bytes. Its first byte names the jurisdiction,
 * so the relay finds the store's object without a look-up.
 */
export function newStoreId(random: Uint8Array, jurisdiction?: Jurisdiction): string {
  return `0${jurisdiction ? JURISDICTIONS.indexOf(jurisdiction) + 1 : 0}${toHex(random.subarray(1, STORE_ID_BYTES))}`;
}

export function jurisdictionOf(store: string): Jurisdiction | undefined {
  return JURISDICTIONS[Number(store[1]) - 1];
}

/** A ticket is `tmt_<store id>_<secret>`: whoever holds it creates the store under that id. */
export function storeOfTicket(ticket: string): string | undefined {
  return /^tmt_([0-9a-f]{32})_[0-9a-f]+$/.exec(ticket)?.[1];
}
