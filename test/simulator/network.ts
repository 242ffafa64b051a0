import { advance } from '../../protocol/cursor.ts';
import { TidemarkError } from '../../protocol/errors.ts';
import { delimit, splitFrames } from '../../protocol/frame-stream.ts';
import { decodeDown, encodeDown } from '../../protocol/frames.ts';
import { refusalResponse } from '../../protocol/refusal.ts';

/** One device's way to the relay. Faults go by the kind of request, so an extra request for the time moves none. */
export class Network {
  /**
   * `append` is 'lost', 'unanswered', 'repeated', 'delayed' or 'refused'. A read gives pages of at most `pageSize`
   * entries, and fails after `pages` of them. `beforePage` runs while a read is under way.
   */
  faults = {};
  /** Appends that the relay has yet to get. */
  delayed = [];
  #relay;

  constructor(relay) {
    this.#relay = relay;
  }

  fetch = (url, init) => {
    if (!new URL(url).pathname.endsWith('/entries')) return this.#relay.fetch(url, init);
    return init.method === 'POST' ? this.#append(url, init) : this.#read(url, init);
  };

  async #append(url, init) {
    const { append } = this.faults;
    const deliver = () => this.#relay.fetch(url, { ...init, signal: undefined });
    // Unlike a lost request, this lets the round go on to its pull.
    if (append === 'refused') return refusalResponse(new TidemarkError('quota', 'The store is full.'));
    if (append === 'delayed') this.delayed.push(deliver);
    if (append === 'unanswered' || append === 'repeated') await deliver();
    if (append && append !== 'repeated') throw new Error('lost');
    return deliver();
  }

  async #read(url, init) {
    const { faults } = this;
    if (faults.pages !== undefined && faults.pages-- <= 0) throw new Error('lost');
    faults.beforePage?.();
    const response = await this.#relay.fetch(url, init);
    if (!faults.pageSize || !response.ok) return response;
    const [frame] = await Array.fromAsync(splitFrames([await response.bytes()]));
    const page = decodeDown(frame);
    const entries = page.entries.slice(0, faults.pageSize);
    const end = this.#relay
      .entries()
      .slice(page.after, page.after + entries.length)
      .reduce((cursor, { hash }) => advance(cursor, hash), {
        seq: page.after,
        hash: new URL(url).searchParams.get('hash'),
      });
    return new Response(delimit(encodeDown({ ...page, entries, end })), response);
  }
}
