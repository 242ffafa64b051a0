// The conversation on a store's sockets, with no Workers API in it. A socket's whole state is its Subscription, which
// the object keeps in the socket's attachment so that it outlives hibernation.
import { totalBytes } from '../protocol/codec.ts';
import { TidemarkError } from '../protocol/errors.ts';
import { CLOSE_REFUSED, type Down, decodeUp, encodeDown, type Up } from '../protocol/frames.ts';
import { MAX_FRAME_BYTES, MAX_SOCKETS, SOCKET_WINDOW_BYTES } from '../protocol/limits.ts';
import { toRefusal } from '../protocol/refusal.ts';
import type { Store } from './store.ts';

export interface Subscription {
  readonly device: string;
  replica: string | null;
  /** The last entry sent, or `null` before `subscribe`. */
  sentSeq: number | null;
  creditBytes: number;
}

export interface Socket {
  send(frame: Uint8Array): void;
  close(code: number, reason: string): void;
  serializeAttachment(subscription: Subscription): void;
}

export interface SocketEvents {
  /** Before each frame that asks for work. It may throw a refusal. */
  request(device: string): void;
  append(device: string, frame: Up<'append'>): Down<'appended'>;
  sent(subscription: Subscription, bytes: number): void;
}

/** Pages encoded during one push, by the `seq` that they follow. Sockets at the head all share one. */
type Pages = Map<number, { frame: Uint8Array; endSeq: number; entryBytes: number }>;

export class Sockets {
  readonly subscriptions = new Map<Socket, Subscription>();
  readonly #store: Store;
  readonly #events: SocketEvents;
  readonly #now: () => number;
  #checkedRosterSeq: number;

  constructor(store: Store, events: SocketEvents, now: () => number) {
    this.#store = store;
    this.#events = events;
    this.#now = now;
    this.#checkedRosterSeq = store.roster.seq;
  }

  /** The subscription that a new socket of this device starts with. */
  admit(device: string): Subscription {
    this.#store.requireDevice(device);
    if (this.subscriptions.size >= MAX_SOCKETS) {
      throw new TidemarkError('limit', `The store has reached its limit of ${MAX_SOCKETS} sockets.`, {
        retryAfterMs: 30_000,
      });
    }
    return { device, replica: null, sentSeq: null, creditBytes: 0 };
  }

  receive(socket: Socket, message: Uint8Array | string): void {
    const subscription = this.subscriptions.get(socket);
    if (!subscription) return;
    this.#refusing(socket, () => {
      this.#store.requireDevice(subscription.device);
      if (typeof message === 'string') throw new TidemarkError('malformed', 'Frames are binary messages.');
      if (message.length > MAX_FRAME_BYTES) {
        throw new TidemarkError('too-large', `A frame has at most ${MAX_FRAME_BYTES} bytes.`);
      }
      const frame = decodeUp(message);
      this.#events.request(subscription.device);
      switch (frame.type) {
        case 'append':
          return this.#append(socket, subscription.device, frame);
        case 'subscribe':
          this.#store.requireCursor(frame.cursor);
          Object.assign(subscription, {
            replica: frame.replica,
            sentSeq: frame.cursor.seq,
            creditBytes: SOCKET_WINDOW_BYTES,
          });
          this.#sendPage(socket, subscription, frame.cursor.seq, new Map());
          break;
        case 'credit':
          subscription.creditBytes = Math.min(SOCKET_WINDOW_BYTES, subscription.creditBytes + frame.bytes);
          break;
        case 'time':
          return socket.send(encodeDown({ type: 'time', nowMs: this.#now() }));
      }
      socket.serializeAttachment(subscription);
      this.#catchUp(socket, subscription, new Map());
    });
  }

  /** Sends every socket what it lacks. One whose device has lost its place is closed first, and gets nothing more. */
  push(): void {
    this.#push(new Map());
  }

  /** Closes the sockets of devices that are no longer let in. */
  enforce(): void {
    this.#checkedRosterSeq = this.#store.roster.seq;
    for (const [socket, { device }] of this.subscriptions)
      this.#refusing(socket, () => this.#store.requireDevice(device));
  }

  refuse(socket: Socket, error: TidemarkError): void {
    this.subscriptions.delete(socket);
    socket.send(encodeDown({ type: 'refused', nowMs: this.#now(), refusal: toRefusal(error) }));
    socket.close(CLOSE_REFUSED, error.kind);
  }

  #append(author: Socket, device: string, frame: Up<'append'>): void {
    const answer = this.#events.append(device, frame);
    const pages: Pages = new Map();
    // The other replicas are the ones waiting to see the write, so they go first, unless the members changed.
    if (this.#checkedRosterSeq === this.#store.roster.seq) this.#push(pages, author);
    author.send(encodeDown(answer));
    this.#push(pages);
  }

  #push(pages: Pages, except?: Socket): void {
    if (this.#checkedRosterSeq !== this.#store.roster.seq) this.enforce();
    for (const [socket, subscription] of this.subscriptions) {
      if (socket !== except) this.#refusing(socket, () => this.#catchUp(socket, subscription, pages));
    }
  }

  #catchUp(socket: Socket, subscription: Subscription, pages: Pages): void {
    while (subscription.sentSeq !== null && subscription.sentSeq < this.#store.head && subscription.creditBytes > 0) {
      this.#sendPage(socket, subscription, subscription.sentSeq, pages);
    }
  }

  #sendPage(socket: Socket, subscription: Subscription, after: number, pages: Pages): void {
    let encoded = pages.get(after);
    if (!encoded) {
      const page = this.#store.page(after);
      encoded = { frame: encodeDown(page), endSeq: page.end.seq, entryBytes: totalBytes(page.entries) };
      pages.set(after, encoded);
    }
    socket.send(encoded.frame);
    subscription.sentSeq = encoded.endSeq;
    subscription.creditBytes -= encoded.entryBytes;
    socket.serializeAttachment(subscription);
    this.#events.sent(subscription, encoded.frame.length);
  }

  #refusing(socket: Socket, work: () => void): void {
    try {
      work();
    } catch (error) {
      if (!(error instanceof TidemarkError)) throw error;
      this.refuse(socket, error);
    }
  }
}
