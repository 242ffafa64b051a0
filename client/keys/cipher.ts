// AES-256-GCM and HKDF-SHA256, from Node's crypto.
import { createCipheriv, createDecipheriv, hkdfSync } from 'node:crypto';
import { fuse } from '../memory.ts';

/** Gives that many unpredictable bytes. */
export type Random = (length: number) => Uint8Array;

export const KEY_BYTES = 32;
const NONCE_BYTES = 12;
const TAG_BYTES = 16;

/** One secret gives an independent key for each purpose. */
export function deriveKey(secret: Uint8Array, purpose: string): Uint8Array {
  return new Uint8Array(hkdfSync('sha256', secret, '', `tidemark ${purpose}`, KEY_BYTES));
}

/**
 * The nonce, the ciphertext and the tag. `context` is authenticated, and says where the bytes belong. The nonce is random
 * because a counter would repeat in a database that was restored from a backup.
 */
export function encrypt(key: Uint8Array, context: string, plaintext: Uint8Array, random: Random): Uint8Array {
  const nonce = random(NONCE_BYTES);
  const cipher = createCipheriv('aes-256-gcm', key, nonce).setAAD(Buffer.from(context));
  return fuse([nonce, cipher.update(plaintext), cipher.final(), cipher.getAuthTag()]);
}

/** `undefined` if the bytes were not encrypted under this key and context. */
export function decrypt(key: Uint8Array, context: string, bytes: Uint8Array): Uint8Array | undefined {
  if (bytes.length < NONCE_BYTES + TAG_BYTES) return undefined;
  const decipher = createDecipheriv('aes-256-gcm', key, bytes.subarray(0, NONCE_BYTES), { authTagLength: TAG_BYTES });
  decipher.setAAD(Buffer.from(context)).setAuthTag(bytes.subarray(-TAG_BYTES));
  const plaintext = decipher.update(bytes.subarray(NONCE_BYTES, -TAG_BYTES));
  try {
    decipher.final();
    return plaintext;
  } catch {
    return undefined;
  }
}
