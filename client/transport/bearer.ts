import { TidemarkError } from '../../protocol/errors.ts';

/** The `Authorization` of an API key or a ticket. It is checked here, since a `fetch` would quote a bad one in its error. */
export function bearer(credential: string | undefined): () => string {
  const hint =
    'Set TIDEMARK_API_KEY, or pass the `apiKey` option. `tidemark relay` says where a local relay keeps its key.';
  const token = credential?.trim();
  if (!token) throw new TidemarkError('unauthorized', 'No API key was given.', { hint });
  if (!/^[ -~]+$/.test(token)) throw new TidemarkError('unauthorized', 'The API key has stray characters.', { hint });
  return () => `Bearer ${token}`;
}
