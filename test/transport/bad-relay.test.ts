// Servers on loopback that stand where a relay should be, and misbehave.
import { once } from 'node:events';
import { createServer, type RequestListener } from 'node:http';
import type { AddressInfo } from 'node:net';
import { describe, expect, onTestFinished, test } from 'vitest';
import { type WebSocket, WebSocketServer } from 'ws';
import { backoffMs, isTransient } from '../../client/transport/backoff.ts';
import { connect } from '../../client/transport/connect.ts';
import { Endpoint, type EndpointOptions } from '../../client/transport/endpoint.ts';
import { HttpTransport } from '../../client/transport/http-transport.ts';
import { relayUrl } from '../../client/transport/relay-url.ts';
import { StoreClient } from '../../client/transport/store-client.ts';
import { START } from '../../protocol/cursor.ts';
import { TidemarkError } from '../../protocol/errors.ts';
import { encodeDown } from '../../protocol/frames.ts';
import { MAX_FRAME_BYTES } from '../../protocol/limits.ts';
import { BINARY } from '../../protocol/routes.ts';
import { signerFromSeed } from '../../protocol/signing.ts';
import { kind } from '../stream/peer.ts';

const refusalOf = (kind: string) => JSON.stringify({ error: { kind, message: 'No.' } });

async function listen(listener: RequestListener, options: EndpointOptions = {}) {
  const server = createServer(listener).listen(0, '127.0.0.1');
  await once(server, 'listening');
  onTestFinished(() => server.close().closeAllConnections());
  const endpoint = new Endpoint(`http://127.0.0.1:${(server.address() as AddressInfo).port}`, options);
  const client = new StoreClient(endpoint, '0'.repeat(32), signerFromSeed(new Uint8Array(32)));
  return { server, client, http: new HttpTransport(client) };
}

async function serveSocket(onConnection: (socket: WebSocket) => void, options: EndpointOptions = {}) {
  const { server, client } = await listen(() => {}, options);
  new WebSocketServer({ server }).on('connection', onConnection);
  const socket = await connect(client, undefined, {});
  onTestFinished(() => socket.close());
  return socket;
}

describe.each([
  ["Node's client", undefined],
  ['a given fetch', fetch],
])('through %s', (_, fetch) => {
  const serve = (listener: RequestListener, options: EndpointOptions = {}) => listen(listener, { fetch, ...options });

  test.each<[string, string, RequestListener]>([
    ['an HTML page', 'not-a-relay', (_, response) => response.setHeader('content-type', 'text/html').end('<html>')],
    ["a proxy's error", 'not-a-relay', (_, response) => response.writeHead(502).end('Bad gateway')],
    ['a dropped connection', 'relay-down', (request) => request.socket.destroy()],
    ['silence', 'relay-slow', () => {}],
    ['a refusal', 'suspended', (_, response) => response.writeHead(403).end(refusalOf('suspended'))],
    [
      'a refusal of an unknown kind',
      'relay-error',
      (_, response) => response.writeHead(403).end(refusalOf('toString')),
    ],
  ])('%s fails as %s, on both transports', async (_, expected, listener) => {
    const { http, client } = await serve(listener, expected === 'relay-slow' ? { timeoutMs: 50 } : {});
    await expect(http.time()).rejects.toMatchObject(kind(expected));
    await expect(connect(client, undefined, {})).rejects.toMatchObject(kind(expected));
  });

  test('a relay that is not listening fails as relay-down, which is worth another try', async () => {
    const { server, http } = await serve(() => {});
    await once(server.close(), 'close');
    const error = await http.time().catch((error) => error);
    expect(error).toMatchObject({ kind: 'relay-down', message: expect.stringContaining('ECONNREFUSED') });
    expect(isTransient(error)).toBe(true);
  });

  test.each<[string, string, Uint8Array, boolean]>([
    ['stalls', 'relay-slow', new Uint8Array([0]), false],
    ['is empty', 'malformed', new Uint8Array(), true],
    ['ends within a frame', 'malformed', new Uint8Array([0, 0, 0, 9, 1]), true],
  ])('an answer that %s fails as %s', async (_, expected, bytes, ends) => {
    const listener: RequestListener = (_, response) => {
      response.setHeader('content-type', BINARY).write(bytes);
      if (ends) response.end();
    };
    const { http } = await serve(listener, ends ? {} : { timeoutMs: 50 });
    await expect(Array.fromAsync(http.read(START))).rejects.toMatchObject(kind(expected));
  });

  test('an answer past the limit is not read to its end', async () => {
    const body = new Uint8Array(MAX_FRAME_BYTES + 1);
    const { http } = await serve((_, response) => response.setHeader('content-type', BINARY).write(body));
    await expect(http.time()).rejects.toMatchObject(kind('too-large'));
  });

  test('a firewall that wants a User-Agent lets both transports through', async () => {
    const { http, client } = await serve(({ headers }, response) =>
      response.writeHead(403).end(headers['user-agent'] ? refusalOf('suspended') : '<html>'),
    );
    await expect(http.time()).rejects.toMatchObject(kind('suspended'));
    await expect(connect(client, undefined, {})).rejects.toMatchObject(kind('suspended'));
  });

  test('a redirect is not followed', async () => {
    const paths: (string | undefined)[] = [];
    const { http, client } = await serve((request, response) => {
      paths.push(request.url);
      response.writeHead(307, { location: '/elsewhere' }).end();
    });
    await expect(http.time()).rejects.toMatchObject(kind('not-a-relay'));
    await expect(connect(client, undefined, {})).rejects.toMatchObject(kind('not-a-relay'));
    expect(paths).not.toContain('/elsewhere');
  });

  test("a refusal reports the relay's time, and a proxy's page does not", async () => {
    const times: number[] = [];
    const bodies = [refusalOf('quota'), '<html>'];
    const headers = { date: new Date(5000).toUTCString() };
    const { http } = await serve((_, response) => response.writeHead(403, headers).end(bodies.shift()), {
      onTime: (relayMs) => times.push(relayMs),
    });
    await expect(http.time()).rejects.toMatchObject(kind('quota'));
    await expect(http.time()).rejects.toMatchObject(kind('not-a-relay'));
    expect(times).toEqual([5000]);
  });

  test('a short Retry-After is waited out, and a long one is handed to the caller', async () => {
    const waits = ['0', '120'];
    const { http } = await serve((_, response) => response.writeHead(429, { 'retry-after': waits.shift() }).end());
    await expect(http.time()).rejects.toMatchObject({ kind: 'rate-limited', retryAfterMs: 120_000 });
  });
});

test('the backoff doubles up to a bound, is jittered, and adds to what the relay asked for', () => {
  const [lowest, highest] = [() => new Uint8Array(2), () => new Uint8Array([255, 255])];
  expect([1, 2, 3, 5000].map((failures) => backoffMs(failures, undefined, highest))).toEqual([250, 500, 1000, 30_000]);
  expect(backoffMs(3, new TidemarkError('rate-limited', '', { retryAfterMs: 9000 }), lowest)).toBe(9250);
});

test('a socket that stops answering pings closes as relay-slow', async () => {
  const socket = await serveSocket(() => {}, { timeoutMs: 300 });
  expect(await socket.closed).toMatchObject(kind('relay-slow'));
});

test.each<[string, string, Uint8Array]>([
  ['garbage', 'malformed', Buffer.from('<html>')],
  ['an oversized frame', 'too-large', new Uint8Array(MAX_FRAME_BYTES + 1)],
])('a socket that gets %s closes as %s', async (_, expected, bytes) => {
  const socket = await serveSocket((peer) => peer.send(bytes));
  expect(await socket.closed).toMatchObject(kind(expected));
});

test('a relay that ignores the window is cut off', async () => {
  const entries = [new Uint8Array(1024 * 1024)];
  const socket = await serveSocket((peer) =>
    peer.once('message', () => {
      for (let after = 0; after < 20; after++) {
        const end = { ...START, seq: after + 1 };
        peer.send(encodeDown({ type: 'page', nowMs: 0, after, end, head: 99, checkpointSeq: 0, ripeSeq: 0, entries }));
      }
    }),
  );
  await socket.subscribe(START)[Symbol.asyncIterator]().next();
  expect(await socket.closed).toMatchObject(kind('too-large'));
});

test.each([
  ['https://relay.example.com/', 'https://relay.example.com'],
  ['https://relay.example.com/sync//', 'https://relay.example.com/sync'],
  ['http://localhost:8787/', 'http://localhost:8787'],
  ['http://[::1]:8787', 'http://[::1]:8787'],
])('the address %s is taken as %s', (address, expected) => {
  expect(relayUrl(address)).toBe(expected);
});

test.each([
  ['http://relay.example.com', 'insecure-relay'],
  ['http://127.0.0.1.example.com', 'insecure-relay'],
  ['relay.example.com', 'settings'],
  ['https://user:secret@relay.example.com', 'settings'],
])('the address %s is refused as %s', (address, expected) => {
  expect(() => relayUrl(address)).toThrow(expect.objectContaining(kind(expected)));
});
