import { Buffer } from 'node:buffer';
import { TidemarkError } from '../protocol/errors.ts';
import { MAX_FRAME_BYTES } from '../protocol/limits.ts';

const MAX_DISCARDED_BYTES = 2 * MAX_FRAME_BYTES;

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

/**
 * Reads and drops a body that was refused unread. Otherwise the connection is cut under the sender, who then sees a
 * broken pipe and not the refusal.
 */
export async function discardBody(request: Request): Promise<void> {
  if (!request.body || request.bodyUsed) return;
  if (Number(request.headers.get('Content-Length') ?? Number.POSITIVE_INFINITY) > MAX_DISCARDED_BYTES) return;
  await request.body.pipeTo(new WritableStream()).catch(() => {});
}
