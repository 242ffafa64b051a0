import type { Cursor } from '../../protocol/cursor.ts';
import { TidemarkError } from '../../protocol/errors.ts';
import type { Page } from '../../protocol/frames.ts';
import { appendPacked } from './append.ts';
import { requireNextPage } from './page-order.ts';
import type { StoreClient } from './store-client.ts';
import type { Abortable, Appended, AppendOptions, Transport } from './transport.ts';

export class HttpTransport implements Transport {
  readonly #client: StoreClient;
  readonly #replica: string | undefined;

  constructor(client: StoreClient, replica?: string) {
    this.#client = client;
    this.#replica = replica;
  }

  async time(options: Abortable = {}): Promise<number> {
    // The cheapest call that proves the answer to be the store's: the members after the end of the stream.
    return (await this.#client.members(2 ** 48, 0, options)).nowMs;
  }

  append(packed: readonly Uint8Array[], options: AppendOptions = {}): Promise<Appended> {
    return appendPacked(this.#client, (entries, each) => this.#client.append(entries, each), packed, options);
  }

  async *read(cursor: Cursor, options: Abortable = {}): AsyncGenerator<Page> {
    let at = cursor;
    // The head that the first page names is the goal, or a busy store would keep a slow reader here for ever.
    let goal: number | undefined;
    do {
      const asked = at;
      for await (const page of this.#client.read(asked, this.#replica, options)) {
        requireNextPage(page, at.seq);
        goal = Math.min(goal ?? page.head, page.head);
        at = page.end;
        yield page;
      }
      if (at === asked) throw new TidemarkError('malformed', "The relay's answer has no page.");
    } while (goal !== undefined && at.seq < goal);
  }
}
