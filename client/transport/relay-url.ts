import { TidemarkError } from '../../protocol/errors.ts';

/** `URL` has by then rewritten every other spelling of a loopback address to one of these. */
const LOOPBACK = /^(localhost|127\.\d+\.\d+\.\d+|\[::1\])$/;

/** The relay's address with no trailing slash. Plain http would show API keys to the network, so it stays on loopback. */
export function relayUrl(address: string): string {
  const url = URL.parse(address);
  if (url?.protocol !== 'https:' && url?.protocol !== 'http:') {
    throw new TidemarkError('settings', "The relay's address is not an http or https URL.", {
      hint: 'Give it as https://relay.example.com, or as http://127.0.0.1:8787 for a local relay.',
    });
  }
  if (url.username || url.password || url.search || url.hash) {
    throw new TidemarkError('settings', "The relay's address may have no user name, password, query or fragment.");
  }
  if (url.protocol === 'http:' && !LOOPBACK.test(url.hostname)) {
    throw new TidemarkError('insecure-relay', `${url.origin} is plain http to another machine.`);
  }
  return url.origin + url.pathname.replace(/\/+$/, '');
}
