import { TidemarkError } from '../../protocol/errors.ts';
import type { Page } from '../../protocol/frames.ts';

/** Throws unless the page starts after `seq`, and makes progress when the stream has more. */
export function requireNextPage(page: Page, seq: number): void {
  if (page.head < seq) {
    throw new TidemarkError('relay-rolled-back', `The replica is at ${seq}, but the stream ends at ${page.head}.`);
  }
  if (page.after !== seq) {
    const kind = page.after < seq ? 'replica-replay' : 'replica-gap';
    throw new TidemarkError(kind, `The relay sent the entries after ${page.after} in place of those after ${seq}.`);
  }
  if (page.end.seq <= seq && page.head > seq) {
    throw new TidemarkError('replica-gap', `The relay withholds the entries from ${seq + 1} to ${page.head}.`);
  }
}
