import { Buffer } from 'node:buffer';
import { TidemarkError } from '../protocol/errors.ts';

/** Reads a request's body, and gives up as soon as it is known to be too long. */
export async function readBody(request: Request, maxBytes: number): Promise<Uint8Array> {
  const tooLarge = () => new TidemarkError('too-large', `The body of this request has at most ${maxBytes} bytes.`);
  const declared = request.headers.get('Content-Length');
  if (declared !== null) {
    if (Number(declared) > maxBytes) throw tooLarge();
    return request.bytes();
  }
  const parts: Uint8Array[] = [];
  let length = 0;
  for await (const part of request.body ?? []) {
    length += part.length;
    if (length > maxBytes) throw tooLarge();
    parts.push(part);
  }
  return new Uint8Array(Buffer.concat(parts));
}
