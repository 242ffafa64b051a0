// The console: read-only pages, rendered here, with no script at all. Signing in trades the API key for a signed cookie
// that holds only the key's id, so the browser never keeps the key, and revoking the key ends the visit.
import { type Context, Hono } from 'hono';
import { deleteCookie, getSignedCookie, setSignedCookie } from 'hono/cookie';
import { csrf } from 'hono/csrf';
import { secureHeaders } from 'hono/secure-headers';
import { TidemarkError } from '../../protocol/errors.ts';
import { STORE_ID_PATTERN } from '../../protocol/ids.ts';
import { refusalResponse } from '../../protocol/refusal.ts';
import { sha256 } from '../../protocol/signing.ts';
import { limitAddress, requireCaller } from '../account-auth.ts';
import { readBody } from '../body.ts';
import { getAccount } from '../directory/accounts.ts';
import { openDirectory } from '../directory/directory.ts';
import { type Caller, callerOfKeyId, isAdmin } from '../directory/keys.ts';
import { listStores } from '../directory/stores.ts';
import type { App } from '../env.ts';
import type { Router } from '../routes/route.ts';
import { storeDetail } from '../store-detail.ts';
import { errorPage, signInPage, storePage, storesPage } from './pages.ts';
import { STYLE_SOURCE } from './style.ts';

const COOKIE = 'tidemark_console';
const VISIT_SECONDS = 8 * 3600;
const STORES_PER_PAGE = 100;
const MAX_FORM_BYTES = 4096;

const cookieSecret = (c: Context<App>) => sha256('tidemark console ', c.var.adminKey);

async function visitor(c: Context<App>): Promise<Caller> {
  await limitAddress(c);
  const [key, expiresAtMs] = ((await getSignedCookie(c, cookieSecret(c), COOKIE)) || '').split(':');
  const caller = Number(expiresAtMs) > Date.now() && (await callerOfKeyId(openDirectory(c.env), key));
  if (!caller) throw new TidemarkError('unauthorized', 'Sign in first.');
  return caller;
}

export function consoleRoutes(router: Router): void {
  const pages = new Hono<App>();
  pages.use(
    secureHeaders({
      // With no referrer at all, a browser sends its forms with `Origin: null`, which the next check refuses.
      referrerPolicy: 'same-origin',
      contentSecurityPolicy: {
        defaultSrc: ["'none'"],
        styleSrc: [STYLE_SOURCE],
        formAction: ["'self'"],
        baseUri: ["'none'"],
        frameAncestors: ["'none'"],
      },
    }),
    csrf(),
  );

  pages.post('/sign-in', async (c) => {
    const form = new URLSearchParams(new TextDecoder().decode(await readBody(c.req.raw, MAX_FORM_BYTES)));
    const { key } = await requireCaller(c, form.get('key')?.trim() ?? '');
    await setSignedCookie(c, COOKIE, `${key}:${Date.now() + VISIT_SECONDS * 1000}`, cookieSecret(c), {
      path: '/console',
      httpOnly: true,
      sameSite: 'Strict',
      secure: !c.env.LOCAL,
      maxAge: VISIT_SECONDS,
    });
    return c.redirect('/console', 303);
  });

  pages.post('/sign-out', (c) => {
    deleteCookie(c, COOKIE, { path: '/console' });
    return c.redirect('/console', 303);
  });

  pages.get('/', async (c) => {
    const caller = await visitor(c);
    const db = openDirectory(c.env);
    const paging = { after: c.req.query('after') ?? '', limit: STORES_PER_PAGE + 1 };
    const stores = await listStores(db, isAdmin(caller) ? undefined : caller.account, paging);
    const shown = stores.slice(0, STORES_PER_PAGE);
    const next = stores.length > shown.length ? shown.at(-1)?.id : undefined;
    return c.html(storesPage(await getAccount(db, caller.account), shown, next));
  });

  pages.get('/stores/:store', async (c) => {
    const caller = await visitor(c);
    const id = c.req.param('store');
    if (!STORE_ID_PATTERN.test(id)) throw new TidemarkError('no-such-store', 'That is not the id of a store.');
    return c.html(storePage(await storeDetail(c.env, caller, id), Date.now()));
  });

  pages.onError(async (error, c) => {
    if (!(error instanceof TidemarkError)) throw error;
    const { status, headers } = refusalResponse(error);
    headers.set('Content-Type', 'text/html; charset=UTF-8');
    const page = status === 401 ? signInPage(c.req.method === 'POST' ? error.message : undefined) : errorPage(error);
    return new Response(String(await page), { status, headers });
  });

  router.route('/console', pages);
}
