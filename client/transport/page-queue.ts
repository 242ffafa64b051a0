// The pages that a socket has received and its consumer has not taken. Pages that wait together are joined, so a replica
// that falls behind catches up with one commit for many.
import { totalBytes } from '../../protocol/codec.ts';
import { TidemarkError } from '../../protocol/errors.ts';
import type { Page } from '../../protocol/frames.ts';
import { MAX_PAGE_ENTRIES, PAGE_BYTES, SOCKET_WINDOW_BYTES } from '../../protocol/limits.ts';
import { abortedBy } from './backoff.ts';
import { requireNextPage } from './page-order.ts';

/** An honest relay stops at one window, plus the page that crossed it and what an earlier subscription left. */
const MAX_HELD_BYTES = 4 * SOCKET_WINDOW_BYTES;

export class PageQueue {
  readonly #held: { page: Page; bytes: number }[] = [];
  readonly #mayOverlap: boolean;
  #heldBytes = 0;
  #seq: number;
  #started = false;
  #end: { error?: TidemarkError } | undefined;
  #wake = () => {};

  /** `mayOverlap` says that pages of an earlier subscription can still be on their way. Nothing marks them as such. */
  constructor(seq: number, mayOverlap: boolean) {
    this.#seq = seq;
    this.#mayOverlap = mayOverlap;
  }

  /** Throws if the relay breaks the order or the window. */
  push(page: Page): void {
    if (this.#end) return;
    if (!this.#mayOverlap) requireNextPage(page, this.#seq);
    else if (!this.#advances(page)) return;
    const bytes = totalBytes(page.entries);
    this.#heldBytes += bytes;
    if (this.#heldBytes > MAX_HELD_BYTES || this.#held.length > MAX_PAGE_ENTRIES) {
      throw new TidemarkError('too-large', 'The relay sends more than this replica has asked for.');
    }
    const last = this.#held.at(-1);
    const fits = last && last.bytes < PAGE_BYTES && last.page.entries.length + page.entries.length <= MAX_PAGE_ENTRIES;
    if (fits && page.after === this.#seq) {
      last.page = { ...page, after: last.page.after, entries: last.page.entries.concat(page.entries) };
      last.bytes += bytes;
    } else {
      this.#held.push({ page, bytes });
    }
    this.#seq = page.end.seq;
    this.#started = true;
    this.#wake();
  }

  /** With an error, the pages that are held are still handed out first. */
  end(error?: TidemarkError): void {
    if (!error) this.#held.length = 0;
    this.#end ??= { error };
    this.#wake();
  }

  /** The next page, or `undefined` after `end()`. */
  async take(signal?: AbortSignal): Promise<{ page: Page; bytes: number } | undefined> {
    for (;;) {
      if (signal?.aborted) throw abortedBy(signal);
      const next = this.#held.shift();
      this.#heldBytes -= next?.bytes ?? 0;
      if (!next && this.#end?.error) throw this.#end.error;
      if (next || this.#end) return next;
      const { promise, resolve } = Promise.withResolvers<void>();
      const wake = () => resolve();
      this.#wake = wake;
      signal?.addEventListener('abort', wake);
      await promise;
      signal?.removeEventListener('abort', wake);
    }
  }

  #advances({ after, end }: Page): boolean {
    return after <= this.#seq && (end.seq > this.#seq || (!this.#started && after === this.#seq));
  }
}
