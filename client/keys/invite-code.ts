// The text that one person hands to another. Besides the secret it pins all that a joiner can't take on the relay's word.
import { bool, format, fromHex, hex, struct, text, uint, type Value } from '../../protocol/codec.ts';
import { TidemarkError } from '../../protocol/errors.ts';
import { STORE_ID_BYTES, sha } from '../../protocol/ids.ts';
import { sha256 } from '../../protocol/signing.ts';
import { KEY_BYTES } from './cipher.ts';

const PREFIX = 'tmi_';
const CHECKSUM_BYTES = 4;

const fields = struct({
  secret: hex(KEY_BYTES),
  storeId: hex(STORE_ID_BYTES),
  genesisHash: sha,
  /** The joiner takes no checkpoint older than this. */
  checkpointSeq: uint,
  reusable: bool,
  relay: text(2048),
});
export type InviteCode = Value<typeof fields>;
const body = format('invite code', fields);

function spell(bytes: Uint8Array): string {
  const checksum = fromHex(sha256('tidemark code ', bytes)).subarray(0, CHECKSUM_BYTES);
  return PREFIX + Buffer.concat([bytes, checksum]).toString('base64url');
}

export const encodeCode = (code: InviteCode): string => spell(body.encode(code));

/** No error repeats the code, since most of a mistyped one is still a secret. */
export function decodeCode(pasted: string): InviteCode {
  const code = typeof pasted === 'string' ? pasted.replace(/\s/g, '') : '';
  if (!code.startsWith(PREFIX)) throw new TidemarkError('bad-code', `An invite code starts with "${PREFIX}".`);
  const bytes = Buffer.from(code.slice(PREFIX.length), 'base64url').subarray(0, -CHECKSUM_BYTES);
  if (spell(bytes) !== code) throw new TidemarkError('bad-code', 'The invite code is mistyped or cut short.');
  return body.decode(bytes);
}
