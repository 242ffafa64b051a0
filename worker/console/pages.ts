// The console's pages. `html` escapes every value, so names that users chose stay text.
import { html, raw } from 'hono/html';
import type { Account, StoreDetail, StoreSummary } from '../../protocol/accounts-api.ts';
import type { TidemarkError } from '../../protocol/errors.ts';
import { CHART_HOURS, trafficChart } from './chart.ts';
import { STYLE } from './style.ts';
import { formatAgo, formatBytes, formatCount, formatTime } from './units.ts';

type Html = ReturnType<typeof html>;

const signOut = html`<form method="post" action="/console/sign-out"><button>Sign out</button></form>`;

function layout(title: string, body: Html, action: Html | '' = signOut): Html {
  return html`<!doctype html><html lang="en"><head><meta charset="utf-8">
    <meta name="viewport" content="width=device-width, initial-scale=1">
    <title>${title} · Tidemark</title><style>${raw(STYLE)}</style></head>
    <body><header><a href="/console">Tidemark</a>${action}</header><main>${body}</main></body></html>`;
}

function table(headings: string[], rows: (Html | string)[][], whenEmpty: string): Html {
  if (rows.length === 0) return html`<div class="card"><p>${whenEmpty}</p></div>`;
  return html`<div class="card"><table>
    <thead><tr>${headings.map((heading) => html`<th scope="col">${heading}</th>`)}</tr></thead>
    <tbody>${rows.map((cells) => html`<tr>${cells.map((cell) => html`<td>${cell}</td>`)}</tr>`)}</tbody></table></div>`;
}

const code = (id: string) => html`<code>${id}</code>`;
const warning = (text: string) => html`<span class="bad">${text}</span>`;
const state = ({ suspended }: StoreSummary) => (suspended ? warning('suspended') : 'active');

function size({ bytes, maxBytes }: StoreSummary): Html {
  const used = `${formatBytes(bytes)} of ${formatBytes(maxBytes)}`;
  return html`<meter value="${bytes}" max="${maxBytes}" high="${0.9 * maxBytes}" aria-label="${used}"></meter>${used}`;
}

export function signInPage(problem: string | undefined): Html {
  const form = html`<form class="card sign-in" method="post" action="/console/sign-in"><h1>Sign in</h1>
    <label for="key">API key</label><input id="key" name="key" type="password" autocomplete="off" required autofocus>
    ${problem && html`<p class="bad" role="alert">${problem}</p>`}<button>Sign in</button></form>`;
  return layout('Sign in', form, '');
}

export function errorPage({ message }: TidemarkError): Html {
  return layout('Not shown', html`<h1>This page can't be shown</h1><p>${message}</p><a href="/console">All stores</a>`);
}

export function storesPage(account: Account, stores: StoreSummary[], next: string | undefined): Html {
  const rows = stores.map((store) => [
    html`<a href="/console/stores/${store.id}">${store.name ?? code(store.id)}</a>`,
    formatCount(store.head),
    size(store),
    state(store),
    formatTime(store.createdAtMs),
  ]);
  return layout(
    'Stores',
    html`<h1>Stores</h1>
      <p><bdi>${account.name}</bdi> · ${formatCount(account.stores)} of ${formatCount(account.maxStores)} stores ·
        ${formatBytes(account.bytes)} of ${formatBytes(account.maxAccountBytes)} · as of each store's last report</p>
      ${table(['Store', 'Head', 'Size', 'State', 'Created'], rows, 'No stores yet. `tidemark init` makes one.')}
      ${next && html`<p><a href="/console?after=${next}">Next page</a></p>`}`,
  );
}

export function storePage(store: StoreDetail, nowMs: number): Html {
  const { checkpoint } = store;
  const ago = (atMs: number) => html`<time title="${formatTime(atMs)}">${formatAgo(nowMs - atMs)}</time>`;
  const replicas = store.replicas.map(({ id, device, lag, live, lastContactMs }) => [
    code(id),
    code(device),
    lag === 0 ? 'up to date' : `${formatCount(lag)} behind`,
    live ? 'connected' : ago(lastContactMs),
  ]);
  const devices = store.devices.map(({ id, role, ephemeral, status, blocked }) => [
    code(id),
    ephemeral ? `${role}, ephemeral` : role,
    blocked || status === 'revoked' ? warning(blocked ? 'blocked' : status) : status,
  ]);
  const title = store.name ?? store.id;
  return layout(
    title,
    html`<h1>${title}</h1>
      <p>${code(store.id)} · ${state(store)}${store.jurisdiction && ` · pinned to ${store.jurisdiction}`}</p>
      <dl>
        <div><dt>Head</dt><dd>${formatCount(store.head)}</dd></div>
        <div><dt>Size</dt><dd>${size(store)}</dd></div>
        <div><dt>Last checkpoint</dt><dd>${
          checkpoint
            ? html`at ${formatCount(checkpoint.seq)}, ${formatBytes(checkpoint.bytes)}, ${ago(checkpoint.atMs)}`
            : 'none yet'
        }</dd></div>
      </dl>
      <h2>Traffic in the last ${CHART_HOURS} hours</h2><div class="card">${trafficChart(store.traffic, nowMs)}</div>
      <h2>Replicas</h2>${table(['Replica', 'Device', 'Lag', 'Last contact'], replicas, 'No replica has synced yet.')}
      <h2>Devices</h2>${table(['Device', 'Role', 'State'], devices, 'No devices.')}`,
  );
}
