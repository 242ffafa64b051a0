/** Sends what is worked out in a mirror. That goes under replica ids which no file has, and which the relay would list for good. */
import { readState } from '../replica/state.ts';
import { nextToSend } from '../seal/outbox.ts';
import type { Mirror } from './mirror.ts';

export class Courier {
  readonly #mirror: Mirror;
  readonly #replicas = new Set<string>();

  constructor(mirror: Mirror) {
    this.#mirror = mirror;
  }

  /** Sends the mirror's own segment, if it has one. */
  async sendOwn(): Promise<void> {
    const { db } = this.#mirror;
    const segment = nextToSend(db, 0);
    if (segment) await this.send(readState(db).replica, segment.bytes);
  }

  /** The relay takes it only if the stream still ends where the mirror does. */
  async send(replica: string, bytes: Uint8Array): Promise<void> {
    const { transport, signal } = this.#mirror.link;
    const { seq } = this.#mirror.cursor;
    const { refusal } = await transport.append([bytes], { ifHead: seq, signal });
    if (refusal) throw refusal;
    this.#replicas.add(replica);
    await this.#mirror.follow(seq + 1);
  }

  /** Takes the ids that it has used off the relay's list. */
  async retire(): Promise<void> {
    const { member, link } = this.#mirror;
    for (const replica of this.#replicas) await member.retireReplica(replica, { signal: link.signal });
  }
}
