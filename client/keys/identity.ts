// The keys of a device or an invite, and the grants that carry a store's key to them by HPKE (RFC 9180).
import { randomBytes } from 'node:crypto';
import { Aes256Gcm, CipherSuite, DhkemX25519HkdfSha256, HkdfSha256, HpkeError } from '@hpke/core';
import { fromHex, toHex } from '../../protocol/codec.ts';
import { TidemarkError } from '../../protocol/errors.ts';
import { type Signer, signerFromSeed } from '../../protocol/signing.ts';
import { deriveKey, KEY_BYTES, type Random } from './cipher.ts';

const suite = new CipherSuite({ kem: new DhkemX25519HkdfSha256(), kdf: new HkdfSha256(), aead: new Aes256Gcm() });

export interface Identity {
  readonly signer: Signer;
  readonly agreementKey: string;
  openGrant(grant: Uint8Array, storeId: string, epoch: number): Promise<Uint8Array>;
}

/** The library takes whole ArrayBuffers, and a view's may be shared with other data. */
const own = (bytes: Uint8Array): ArrayBuffer => new Uint8Array(bytes).buffer;
const infoOf = (storeId: string, epoch: number) => own(Buffer.from(`tidemark grant ${storeId} ${epoch}`));

export async function identityFromSecret(secret: Uint8Array): Promise<Identity> {
  const recipientKey = await suite.kem.deriveKeyPair(own(deriveKey(secret, 'agreement')));
  return {
    signer: signerFromSeed(deriveKey(secret, 'signing')),
    agreementKey: toHex(new Uint8Array(await suite.kem.serializePublicKey(recipientKey.publicKey))),
    async openGrant(grant, storeId, epoch) {
      const { encSize } = suite.kem;
      try {
        const params = { recipientKey, enc: own(grant.subarray(0, encSize)), info: infoOf(storeId, epoch) };
        const key = new Uint8Array(await suite.open(params, own(grant.subarray(encSize))));
        if (key.length !== KEY_BYTES) throw new RangeError(`The key has ${key.length} bytes.`);
        return key;
      } catch (cause) {
        throw new TidemarkError('membership', `The store's key of epoch ${epoch} does not open here.`, { cause });
      }
    },
  };
}

/** An unusable agreement key gets an empty grant: otherwise a device could join with one to block every revocation. */
export async function sealGrant(
  key: Uint8Array,
  to: string,
  storeId: string,
  epoch: number,
  random: Random = randomBytes,
): Promise<Uint8Array> {
  // The library makes its own ephemeral key, unless a simulation hands in the randomness so that its runs repeat.
  const ekm = random === randomBytes ? undefined : own(random(KEY_BYTES));
  try {
    const recipientPublicKey = await suite.kem.deserializePublicKey(own(fromHex(to)));
    const { enc, ct } = await suite.seal({ recipientPublicKey, ekm, info: infoOf(storeId, epoch) }, own(key));
    return Buffer.concat([new Uint8Array(enc), new Uint8Array(ct)]);
  } catch (error) {
    if (error instanceof HpkeError) return new Uint8Array();
    throw error;
  }
}
