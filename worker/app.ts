import { OpenAPIHono } from '@hono/zod-openapi';
import type { MiddlewareHandler } from 'hono';
import { HTTPException } from 'hono/http-exception';
import { matchedRoutes } from 'hono/route';
import * as z from 'zod';
import { TidemarkError } from '../protocol/errors.ts';
import { PROTOCOL_VERSION } from '../protocol/limits.ts';
import { refusalResponse } from '../protocol/refusal.ts';
import { discardBody } from './body.ts';
import { consoleRoutes } from './console/routes.ts';
import type { App } from './env.ts';
import { log, logFailure } from './log.ts';
import { accountRoutes, anyKey } from './routes/accounts.ts';
import { createStoreRoute } from './routes/create-store.ts';
import { deviceRoutes } from './routes/devices.ts';
import { route } from './routes/route.ts';

const OVERLOAD_RETRY_MS = 5000;
const STORE_IN_PATH = /\/stores\/([0-9a-f]{32})\b/;

const stampAndLog: MiddlewareHandler<App> = async (c, next) => {
  const requestId = crypto.randomUUID();
  c.set('requestId', requestId);
  await next();
  await discardBody(c.req.raw);
  const { headers, status } = c.res;
  // Devices clamp their clocks by this header, and workerd does not send one by itself.
  headers.set('Date', new Date().toUTCString());
  headers.set('X-Request-Id', requestId);
  headers.set('Cache-Control', 'no-store');
  // The route's pattern stands in for the path, into which a mistaken caller could have pasted a secret.
  log('request', {
    requestId,
    method: c.req.raw.method,
    route: matchedRoutes(c).find(({ method }) => method !== 'ALL')?.path,
    store: STORE_IN_PATH.exec(c.req.path)?.[1],
    status,
    kind: c.error instanceof TidemarkError ? c.error.kind : undefined,
  });
};

const requireAdminKeySet: MiddlewareHandler<App> = (c, next) => {
  if (!c.env.TIDEMARK_ADMIN_KEY) {
    throw new TidemarkError('unauthorized', 'This relay has no admin key yet, and refuses every request.', {
      hint: 'Its operator sets one with `wrangler secret put TIDEMARK_ADMIN_KEY`.',
    });
  }
  c.set('adminKey', c.env.TIDEMARK_ADMIN_KEY);
  return next();
};

export const app = new OpenAPIHono<App>();

app.use(stampAndLog);
app.get('/health', (c) => c.json({ ok: true, service: 'tidemark', protocol: PROTOCOL_VERSION }));
app.use(requireAdminKeySet);

deviceRoutes(app);
createStoreRoute(app);
accountRoutes(app);
consoleRoutes(app);

app.openAPIRegistry.registerComponent('securitySchemes', 'apiKey', { type: 'http', scheme: 'bearer' });
app.openAPIRegistry.registerComponent('securitySchemes', 'device', {
  type: 'apiKey',
  in: 'header',
  name: 'Authorization',
  description: 'Tidemark <signer id>.<time in ms>.<Ed25519 signature in hex>',
});
route(
  app,
  anyKey,
  { method: 'get', path: '/v1/openapi.json', summary: 'This document', response: z.looseObject({}) },
  async () =>
    Response.json(
      app.getOpenAPI31Document({ openapi: '3.1.0', info: { title: 'Tidemark relay', version: `${PROTOCOL_VERSION}` } }),
    ),
);

app.notFound(() => refusalResponse(new TidemarkError('not-found', 'The relay has no such route.')));

app.onError((error, c) => {
  if (error instanceof TidemarkError) return refusalResponse(error);
  if (error instanceof HTTPException) return error.getResponse();
  const { requestId } = c.var;
  logFailure('request', error, { requestId });
  const retryAfterMs = 'overloaded' in error && error.overloaded ? OVERLOAD_RETRY_MS : undefined;
  return refusalResponse(
    new TidemarkError('relay-error', `The relay failed on request ${requestId}.`, { retryAfterMs }),
  );
});
