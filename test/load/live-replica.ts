import { EventEmitter, once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { WebSocket } from 'ws';
import { RECONNECT_FAILURES } from '../../client/sync/live.ts';
import { backoffMs } from '../../client/transport/backoff.ts';
import { totalBytes } from '../../protocol/codec.ts';
import type { Segment } from '../../protocol/entry.ts';
import { type DownFrame, decodeDown, encodeUp, type UpFrame } from '../../protocol/frames.ts';
import { SOCKET_WINDOW_BYTES } from '../../protocol/limits.ts';
import { fromRefusal } from '../../protocol/refusal.ts';
import { routes } from '../../protocol/routes.ts';
import type { WireDevice } from '../support/wire-device.ts';

/** A replica with no database: it stays connected with the client's own backoff, and resends what was not acknowledged. */
export class LiveReplica {
  readonly device: WireDevice;
  /** From each acknowledged `seq` to the hash of its segment. */
  readonly acknowledged = new Map<number, string>();
  /** When each reconnection was due. A busy event loop bunches the timers, which says nothing of the backoff. */
  readonly retriesMs: number[] = [];
  readonly #outbox = new Map<number, Segment[]>();
  readonly #events = new EventEmitter();
  #socket: WebSocket | undefined;
  #isLive = false;
  #isClosed = false;
  #lastId = 0;
  #owedBytes = 0;

  constructor(device: WireDevice) {
    this.device = device;
    void this.#stayConnected();
  }

  write(segments = [this.device.segment()]): void {
    this.#outbox.set(++this.#lastId, segments);
    if (this.#isLive) this.#append(this.#lastId, segments);
  }

  /** Resolves once it is connected, has nothing unsent, and has the stream up to `seq`. */
  async settled(seq = 0): Promise<void> {
    while (!this.#isLive || this.#outbox.size > 0 || this.device.cursor.seq < seq) await once(this.#events, 'frame');
  }

  close(): void {
    this.#isClosed = true;
    this.#socket?.close();
  }

  async #stayConnected(): Promise<void> {
    const { device } = this;
    const target = routes.socket(device.store);
    for (let failures = 0; !this.#isClosed; ) {
      const socket = new WebSocket(device.relay.url + target.path, {
        headers: { Authorization: device.authorization(target) },
        perMessageDeflate: false,
      });
      this.#socket = socket;
      socket.on('message', (data: Buffer) => this.#receive(decodeDown(data)));
      socket.on('open', () => {
        [failures, this.#owedBytes, this.#isLive] = [0, 0, true];
        this.#send({ type: 'subscribe', cursor: device.cursor, replica: device.replica });
        for (const [id, segments] of this.#outbox) this.#append(id, segments);
      });
      await new Promise((resolve) => socket.on('error', () => {}).on('close', resolve));
      this.#isLive = false;
      const waitMs = backoffMs(Math.max(++failures, RECONNECT_FAILURES));
      this.retriesMs.push(performance.now() + waitMs);
      await sleep(waitMs);
    }
  }

  #send(frame: UpFrame): void {
    this.#socket?.send(encodeUp(frame));
  }

  #append(id: number, segments: Segment[]): void {
    this.#send({ type: 'append', id, ifHead: null, entries: segments.map(({ bytes }) => bytes) });
  }

  #receive(frame: DownFrame): void {
    if ('refusal' in frame && frame.refusal) throw fromRefusal(frame.refusal);
    if (frame.type === 'appended') {
      this.#outbox
        .get(frame.id)
        ?.forEach(({ hash }, index) => void this.acknowledged.set(frame.results[index].seq, hash));
      this.#outbox.delete(frame.id);
    } else if (frame.type === 'page') {
      if (frame.after !== this.device.cursor.seq) throw new Error('A page does not start where the last one ended.');
      this.device.cursor = frame.end;
      this.#owedBytes += totalBytes(frame.entries);
      if (this.#owedBytes >= SOCKET_WINDOW_BYTES / 2) {
        this.#send({ type: 'credit', bytes: this.#owedBytes });
        this.#owedBytes = 0;
      }
    }
    this.#events.emit('frame');
  }
}
