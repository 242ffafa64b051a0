// A store's key of one epoch. It is never written down: each process opens it from its device's grant.
import { createHmac, type Hmac } from 'node:crypto';
import { decrypt, deriveKey, encrypt, type Random } from './cipher.ts';
import { sealGrant } from './identity.ts';

export class StoreKey {
  readonly epoch: number;
  readonly #storeId: string;
  readonly #secret: Uint8Array;
  readonly #cipherKey: Uint8Array;

  constructor(storeId: string, epoch: number, secret: Uint8Array) {
    this.epoch = epoch;
    this.#storeId = storeId;
    this.#secret = secret;
    this.#cipherKey = deriveKey(secret, `cipher ${storeId}`);
  }

  encrypt(context: string, plaintext: Uint8Array, random: Random): Uint8Array {
    return encrypt(this.#cipherKey, context, plaintext, random);
  }

  /**
   * Gives the same bytes for the same context and plaintext. The nonce is an HMAC of both under a key of its own, as in
   * SIV, so it comes again for other plaintext no more often than a random one would.
   */
  encryptRepeatably(context: string, plaintext: Uint8Array): Uint8Array {
    const mac = createHmac('sha256', deriveKey(this.#secret, `nonce ${this.#storeId}`));
    const nonce = mac.update(`${context}\0`).update(plaintext).digest();
    return this.encrypt(context, plaintext, (length) => nonce.subarray(0, length));
  }

  decrypt(context: string, bytes: Uint8Array): Uint8Array | undefined {
    return decrypt(this.#cipherKey, context, bytes);
  }

  /** Keyed, so that the relay can't test a guess at the contents. */
  digest(): Hmac {
    return createHmac('sha256', deriveKey(this.#secret, `digest ${this.#storeId}`));
  }

  grantTo(agreementKey: string, random: Random): Promise<Uint8Array> {
    return sealGrant(this.#secret, agreementKey, this.#storeId, this.epoch, random);
  }

  /** The key that follows this one, and the link that leads from it back here. */
  rotate(secret: Uint8Array, random: Random): { next: StoreKey; link: Uint8Array } {
    const next = new StoreKey(this.#storeId, this.epoch + 1, secret);
    return { next, link: next.encrypt('link', this.#secret, random) };
  }

  previous(link: Uint8Array): StoreKey | undefined {
    const secret = this.decrypt('link', link);
    return secret && new StoreKey(this.#storeId, this.epoch - 1, secret);
  }
}
