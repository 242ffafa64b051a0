// The Worker under test, and the ways in which tests reach past its front.
import { type D1Migration, runDurableObjectAlarm, runInDurableObject } from 'cloudflare:test';
import { env as bindings } from 'cloudflare:workers';
import type { Account, Quotas, StoreDetail } from '../../protocol/accounts-api.ts';
import { type Down, type DownFrame, decodeDown, encodeUp, type UpFrame } from '../../protocol/frames.ts';
import { parseRefusal } from '../../protocol/refusal.ts';
import { routes } from '../../protocol/routes.ts';
import { app } from '../../worker/app.ts';
import type { Env } from '../../worker/env.ts';
import { storeStub } from '../../worker/store-stub.ts';
import { api, type Relay, type WireDevice } from '../support/wire-device.ts';

export const env = bindings as unknown as Required<Env> & { MIGRATIONS: D1Migration[] };

export function relayWith(changes: Partial<Env>): Relay {
  return {
    url: 'https://relay.test',
    apiKey: env.TIDEMARK_ADMIN_KEY,
    fetch: async (url, init) => app.fetch(new Request(url, init), { ...env, ...changes }),
  };
}

export const relay = relayWith({});

export const admin = <T>(request: string, body?: object) => api<T>(relay, relay.apiKey, request, body);
export const detailOf = ({ store }: WireDevice) => admin<StoreDetail>(`GET /v1/stores/${store}`);
export const stubOf = ({ store }: { store: string }) => storeStub(env, store);
export const runAlarm = (device: WireDevice) => runDurableObjectAlarm(stubOf(device));

export function newAccount(quotas: Partial<Quotas> = {}) {
  return admin<Account & { apiKey: string }>('POST /v1/accounts', { name: 'a customer', ...quotas });
}

export function query(device: { store: string }, sql: string, ...values: unknown[]) {
  return runInDurableObject(stubOf(device), (_, { storage }) => storage.sql.exec(sql, ...values).toArray());
}

export class TestSocket {
  readonly ws: WebSocket;
  readonly closed: Promise<number>;
  readonly #arrived: (DownFrame | string)[] = [];
  #wake = () => {};

  constructor(ws: WebSocket) {
    this.ws = ws;
    this.closed = new Promise((resolve) => ws.addEventListener('close', ({ code }) => resolve(code)));
    ws.binaryType = 'arraybuffer';
    ws.addEventListener('message', ({ data }) => {
      this.#arrived.push(typeof data === 'string' ? data : decodeDown(new Uint8Array(data)));
      this.#wake();
    });
    ws.accept();
  }

  static async open(device: WireDevice): Promise<TestSocket> {
    const target = routes.socket(device.store);
    const headers = { Upgrade: 'websocket', Authorization: device.authorization(target) };
    const response = await relay.fetch(relay.url + target.path, { headers });
    if (!response.webSocket) throw parseRefusal(await response.text());
    return new TestSocket(response.webSocket);
  }

  /** Opens a socket at the head of the stream, and takes its first, empty page. */
  static async live(device: WireDevice): Promise<TestSocket> {
    await device.pull();
    const socket = await TestSocket.open(device);
    socket.send({ type: 'subscribe', cursor: device.cursor, replica: device.replica });
    await socket.next('page');
    return socket;
  }

  send(frame: UpFrame): void {
    this.ws.send(encodeUp(frame));
  }

  append(...entries: { bytes: Uint8Array }[]): void {
    this.send({ type: 'append', id: 7, ifHead: null, entries: entries.map(({ bytes }) => bytes) });
  }

  async message(): Promise<DownFrame | string> {
    while (this.#arrived.length === 0) {
      await new Promise<void>((resolve) => {
        this.#wake = resolve;
      });
    }
    return this.#arrived.shift() as DownFrame | string;
  }

  async next<T extends DownFrame['type']>(type: T): Promise<Down<T>> {
    const frame = await this.message();
    if (typeof frame === 'string' || frame.type !== type)
      throw new Error(`Got ${JSON.stringify(frame).slice(0, 300)}, not ${type}.`);
    return frame as Down<T>;
  }

  /** All that the relay has to say for now: frames keep their order, so the answer to `time` marks the end. */
  async drain(): Promise<DownFrame[]> {
    this.send({ type: 'time' });
    const frames: DownFrame[] = [];
    for (
      let frame = (await this.message()) as DownFrame;
      frame.type !== 'time';
      frame = (await this.message()) as DownFrame
    ) {
      frames.push(frame);
    }
    return frames;
  }
}
