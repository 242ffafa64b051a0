// SHA-256 and Ed25519. Node and workerd both have node:crypto, and unlike WebCrypto it is synchronous, which lets the
// relay check and insert with no await in between.
import { Buffer } from 'node:buffer';
import { createHash, createPrivateKey, createPublicKey, type KeyObject, sign, verify } from 'node:crypto';
import { type Format, fromHex, toHex } from './codec.ts';
import { TidemarkError } from './errors.ts';
import { ID_BYTES } from './ids.ts';

export const SIGNATURE_BYTES = 64;
const PKCS8_PREFIX = '302e020100300506032b657004220420';
const SPKI_PREFIX = '302a300506032b6570032100';
const MAX_CACHED_KEYS = 4096;

/** The signing half of a device or an invite. */
export interface Signer {
  readonly id: string;
  readonly publicKey: string;
  sign(hash: string): Uint8Array;
}

/** Strings are hashed as UTF-8. */
export function sha256(...parts: (Uint8Array | string)[]): string {
  const hash = createHash('sha256');
  for (const part of parts) hash.update(part);
  return hash.digest('hex');
}

/** The id of the device or invite that has this signing key. */
export function keyId(signingKey: string): string {
  return sha256('tidemark id ', signingKey).slice(0, ID_BYTES * 2);
}

/** `seed` is 32 secret bytes. */
export function signerFromSeed(seed: Uint8Array): Signer {
  const key = createPrivateKey({ key: Buffer.from(PKCS8_PREFIX + toHex(seed), 'hex'), format: 'der', type: 'pkcs8' });
  const publicKey = toHex(createPublicKey(key).export({ format: 'der', type: 'spki' })).slice(SPKI_PREFIX.length);
  return { id: keyId(publicKey), publicKey, sign: (hash) => sign(null, fromHex(hash), key) };
}

const importedKeys = new Map<string, KeyObject>();

export function verifySignature(signingKey: string, signed: { hash: string; signature: Uint8Array }): boolean {
  try {
    let key = importedKeys.get(signingKey);
    if (!key) {
      key = createPublicKey({ key: Buffer.from(SPKI_PREFIX + signingKey, 'hex'), format: 'der', type: 'spki' });
      if (importedKeys.size >= MAX_CACHED_KEYS) importedKeys.clear();
      importedKeys.set(signingKey, key);
    }
    return verify(null, fromHex(signed.hash), key, signed.signature);
  } catch {
    // The key comes from the wire, and one that can't be imported has signed nothing.
    return false;
  }
}

/** A value with its wire form. `bytes` is the encoded value followed by `signature`, which signs `hash`. */
export type Signed<T> = T & { readonly bytes: Uint8Array; readonly hash: string; readonly signature: Uint8Array };

/** The hash covers `what` and the store's id, so a signature can't be moved to another format or store. */
export function signedFormat<T extends object>(what: string, body: Format<T>) {
  const hashOf = (store: string, bytes: Uint8Array) => sha256(`tidemark ${what} ${store} `, bytes);
  return {
    sign<V extends T>(store: string, value: V, signer: Pick<Signer, 'sign'>): Signed<V> {
      const encoded = body.encode(value);
      const hash = hashOf(store, encoded);
      const signature = signer.sign(hash);
      const bytes = new Uint8Array(encoded.buffer.transferToFixedLength(encoded.length + SIGNATURE_BYTES));
      bytes.set(signature, bytes.length - SIGNATURE_BYTES);
      return { ...value, bytes, hash, signature };
    },
    /** Parses and hashes. The caller checks the signature, since only the roster knows the key. */
    decode(store: string, bytes: Uint8Array): Signed<T> {
      if (bytes.length <= SIGNATURE_BYTES) throw new TidemarkError('malformed', `The ${what} is cut short.`);
      const encoded = bytes.subarray(0, -SIGNATURE_BYTES);
      const signature = bytes.subarray(-SIGNATURE_BYTES);
      return Object.assign(body.decode(encoded), { bytes, hash: hashOf(store, encoded), signature });
    },
  };
}
