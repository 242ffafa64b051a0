import type { WebSocket } from 'ws';
import { totalBytes } from '../../protocol/codec.ts';
import type { Cursor } from '../../protocol/cursor.ts';
import { TidemarkError } from '../../protocol/errors.ts';
import { type Down, decodeDown, encodeUp, type Page, PING, type UpFrame } from '../../protocol/frames.ts';
import { PAGE_BYTES, SOCKET_WINDOW_BYTES } from '../../protocol/limits.ts';
import { fromRefusal } from '../../protocol/refusal.ts';
import { appendPacked } from './append.ts';
import { within } from './deadline.ts';
import { PageQueue } from './page-queue.ts';
import type { StoreClient } from './store-client.ts';
import type { Abortable, Appended, AppendOptions, LiveTransport } from './transport.ts';

/** How long a closing handshake may keep the process alive. */
const CLOSE_GRACE_MS = 500;

export class SocketTransport implements LiveTransport {
  readonly #socket: WebSocket;
  readonly #client: StoreClient;
  readonly #replica: string | null;
  readonly #closed = Promise.withResolvers<TidemarkError>();
  readonly #appends = new Map<number, PromiseWithResolvers<Down<'appended'>>>();
  /** The relay answers `time` frames in order. */
  readonly #times: PromiseWithResolvers<number>[] = [];
  readonly #pinger: NodeJS.Timeout;
  #pages: PageQueue | undefined;
  #reason: TidemarkError | undefined;
  #lastId = 0;
  #bytesRead = 0;
  #isPinged = false;

  /** `bytesRead` counts what has arrived, so that a long frame on a slow link is not taken for silence. */
  constructor(socket: WebSocket, bytesRead: () => number, client: StoreClient, replica?: string) {
    this.#socket = socket;
    this.#client = client;
    this.#replica = replica ?? null;
    const { endpoint } = client;
    socket.on('message', (data: Buffer, isBinary) => isBinary && this.#receive(data));
    socket.on('error', (error: NodeJS.ErrnoException) => {
      const isTooLong = error.code === 'WS_ERR_UNSUPPORTED_MESSAGE_LENGTH';
      this.#fail(isTooLong ? new TidemarkError('too-large', 'A frame is too long.') : endpoint.unreachable(error));
    });
    socket.on('close', (code) => this.#fail(endpoint.unreachable(`the socket closed with code ${code}`)));
    this.#pinger = setInterval(() => setImmediate(() => this.#ping(bytesRead())), endpoint.timeoutMs);
  }

  get closed(): Promise<TidemarkError> {
    return this.#closed.promise;
  }

  async time({ signal }: Abortable = {}): Promise<number> {
    const answer = Promise.withResolvers<number>();
    this.#send({ type: 'time' });
    this.#times.push(answer);
    return this.#await(answer.promise, signal);
  }

  append(packed: readonly Uint8Array[], options: AppendOptions = {}): Promise<Appended> {
    return appendPacked(this.#client, (entries, each) => this.#appendBatch(entries, each), packed, options);
  }

  async *read(cursor: Cursor, options: Abortable = {}): AsyncGenerator<Page> {
    let goal: number | undefined;
    for await (const page of this.subscribe(cursor, options)) {
      goal ??= page.head;
      yield page;
      if (page.end.seq >= goal) return;
    }
  }

  async *subscribe(cursor: Cursor, { signal }: Abortable = {}): AsyncGenerator<Page> {
    this.#send({ type: 'subscribe', cursor, replica: this.#replica });
    const pages = new PageQueue(cursor.seq, this.#pages !== undefined);
    this.#pages?.end();
    this.#pages = pages;
    try {
      let owedBytes = 0;
      let next = await this.#await(pages.take(signal), signal, PAGE_BYTES);
      for (; next; next = await pages.take(signal)) {
        yield next.page;
        owedBytes += next.bytes;
        if (owedBytes < SOCKET_WINDOW_BYTES / 2 || this.#reason) continue;
        this.#send({ type: 'credit', bytes: owedBytes });
        owedBytes = 0;
      }
    } finally {
      pages.end();
    }
  }

  close(): void {
    this.#fail(new TidemarkError('closed', 'The connection to the relay was closed.'));
  }

  async #appendBatch(entries: Uint8Array[], { ifHead, signal }: AppendOptions): Promise<Down<'appended'>> {
    const id = ++this.#lastId;
    const answer = Promise.withResolvers<Down<'appended'>>();
    this.#send({ type: 'append', id, ifHead: ifHead ?? null, entries });
    this.#appends.set(id, answer);
    return this.#await(answer.promise, signal, totalBytes(entries)).finally(() => this.#appends.delete(id));
  }

  /** A socket that misses one answer is not trusted with the next request. */
  #await<T>(answer: Promise<T>, signal: AbortSignal | undefined, sentBytes = 0): Promise<T> {
    return within(answer, { timeoutMs: this.#client.endpoint.timeoutMs, signal, sentBytes }).catch((error) => {
      if (error.kind === 'relay-slow') this.#fail(error);
      throw error;
    });
  }

  #send(frame: UpFrame): void {
    if (this.#reason) throw this.#reason;
    this.#socket.send(encodeUp(frame));
  }

  #receive(bytes: Uint8Array): void {
    if (this.#reason) return;
    try {
      const frame = decodeDown(bytes);
      this.#client.endpoint.takeTime(frame.nowMs);
      if (frame.type === 'page') this.#pages?.push(frame);
      else if (frame.type === 'appended') this.#appends.get(frame.id)?.resolve(frame);
      else if (frame.type === 'time') this.#times.shift()?.resolve(frame.nowMs);
      else if (frame.type === 'refused') this.#fail(this.#client.explain(fromRefusal(frame.refusal)));
    } catch (error) {
      this.#fail(this.#client.endpoint.unreachable(error));
    }
  }

  /** A link that dies without a word looks the same as an idle one, until it is asked. */
  #ping(bytesRead: number): void {
    if (this.#reason) return;
    // A ping waits behind an upload, which has a deadline of its own.
    const isSilent = bytesRead === this.#bytesRead && this.#appends.size === 0;
    this.#bytesRead = bytesRead;
    if (isSilent && this.#isPinged) this.#fail(new TidemarkError('relay-slow', 'The relay does not answer pings.'));
    else if (isSilent) this.#socket.send(PING);
    this.#isPinged = isSilent;
  }

  #fail(reason: TidemarkError): void {
    if (this.#reason) return;
    this.#reason = reason;
    clearInterval(this.#pinger);
    for (const waiting of [...this.#appends.values(), ...this.#times]) waiting.reject(reason);
    this.#pages?.end(reason);
    this.#socket.close(1000);
    setTimeout(() => this.#socket.terminate(), CLOSE_GRACE_MS).unref();
    this.#closed.resolve(reason);
  }
}
