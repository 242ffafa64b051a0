// Opens a store's WebSocket. It uses `ws` because Node's own WebSocket hides the relay's answer to a refused upgrade.
import type { Socket } from 'node:net';
import { TidemarkError } from '../../protocol/errors.ts';
import { MAX_FRAME_BYTES } from '../../protocol/limits.ts';
import { routes } from '../../protocol/routes.ts';
import { within } from './deadline.ts';
import { answerOf, USER_AGENT } from './exchange.ts';
import { SocketTransport } from './socket-transport.ts';
import type { StoreClient } from './store-client.ts';
import type { Abortable, LiveTransport } from './transport.ts';

/** `ws` is CommonJS, and a bundle in ESM format has no `require` for it unless its author adds one. */
function explainLoading(cause: unknown): never {
  const banner = "import { createRequire } from 'node:module'; const require = createRequire(import.meta.url);";
  const hint = `In an ESM bundle, add this banner: ${banner}`;
  throw new TidemarkError('settings', `The package "ws" does not load: ${cause}.`, { hint, cause });
}

async function upgrade(
  client: StoreClient,
  replica: string | undefined,
  { signal }: Abortable,
): Promise<LiveTransport> {
  const { WebSocket } = await import('ws').catch(explainLoading);
  const { endpoint } = client;
  const target = routes.socket(client.storeId);
  const socket = new WebSocket(endpoint.url.replace(/^http/, 'ws') + target.path, {
    headers: { ...USER_AGENT, authorization: client.authorization(target) },
    maxPayload: MAX_FRAME_BYTES,
    // Ciphertext does not compress.
    perMessageDeflate: false,
    followRedirects: false,
  });
  const { promise, resolve, reject } = Promise.withResolvers<LiveTransport>();
  let link: Socket;
  socket.on('error', reject);
  socket.once('upgrade', (response) => {
    link = response.socket;
  });
  socket.once('open', () => resolve(new SocketTransport(socket, () => link.bytesRead, client, replica)));
  socket.once('unexpected-response', (_request, response) => {
    endpoint.failure(answerOf(response), signal).then(reject, reject);
  });
  try {
    return await within(promise, { timeoutMs: endpoint.timeoutMs, signal });
  } catch (error) {
    socket.terminate();
    throw client.explain(endpoint.unreachable(error));
  }
}

export function connect(client: StoreClient, replica: string | undefined, options: Abortable): Promise<LiveTransport> {
  return upgrade(client, replica, options).catch((error) => {
    // The refusal carried the relay's time, so the next signature has it right.
    if (error instanceof TidemarkError && error.kind === 'stale-auth') return upgrade(client, replica, options);
    throw error;
  });
}
