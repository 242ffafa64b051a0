// Declares a route once: its zod schemas check the request, and describe it in the OpenAPI document.
import type { OpenAPIHono, RouteConfig } from '@hono/zod-openapi';
import type { Context } from 'hono';
import * as z from 'zod';
import { errorBody } from '../../protocol/accounts-api.ts';
import { TidemarkError } from '../../protocol/errors.ts';
import { BINARY } from '../../protocol/routes.ts';
import { readBody } from '../body.ts';
import type { App } from '../env.ts';

const MAX_JSON_BYTES = 16 * 1024;

export type Router = OpenAPIHono<App>;

/** `body` and `response` are a schema of JSON, or words that describe bytes. */
export interface Spec {
  readonly method: 'get' | 'put' | 'post' | 'patch' | 'delete';
  readonly path: string;
  readonly summary: string;
  readonly params?: z.ZodObject;
  readonly query?: z.ZodObject;
  readonly body?: z.ZodType | string;
  readonly response?: z.ZodType | string;
  readonly status?: 101;
}

type Parsed<S, K extends string> = S extends Record<K, infer T extends z.ZodType> ? z.output<T> : unknown;
/** The path's parameters, the query and the JSON body in one object. */
export type Input<S> = Parsed<S, 'params'> & Parsed<S, 'query'> & Parsed<S, 'body'>;

type Content = NonNullable<NonNullable<RouteConfig['request']>['body']> & { description: string };

function content(shape: z.ZodType | string): Content {
  return typeof shape === 'string'
    ? { description: shape, content: { [BINARY]: { schema: { type: 'string', format: 'binary' } as const } } }
    : { description: 'JSON', content: { 'application/json': { schema: shape } } };
}

function documented(
  { method, path, summary, params, query, body, response, status }: Spec,
  scheme: string,
): RouteConfig {
  const success: RouteConfig['responses'] = response
    ? { 200: content(response) }
    : { [status ?? 204]: { description: 'Done' } };
  return {
    method,
    path,
    summary,
    security: [{ [scheme]: [] }],
    request: { params, query, body: body ? content(body) : undefined },
    responses: { ...success, default: { ...content(errorBody), description: 'A refusal' } },
  };
}

function check(schema: z.ZodType | undefined, value: () => unknown): object {
  if (!schema) return {};
  const result = schema.safeParse(value());
  if (result.success) return result.data as object;
  const [{ path, message }] = result.error.issues;
  throw new TidemarkError('bad-request', `${path.join('.') || 'The request'}: ${message}`.slice(0, 300));
}

function parseJson(bytes: Uint8Array): unknown {
  try {
    return bytes.length === 0 ? {} : JSON.parse(new TextDecoder().decode(bytes));
  } catch {
    throw new TidemarkError('bad-request', 'The body is not JSON.');
  }
}

/** A way of proving who calls. It runs first, so a caller without credentials learns nothing of a route. */
export interface Guard<Who> {
  readonly scheme: 'apiKey' | 'device';
  identify(c: Context<App>): Who | Promise<Who>;
}

export function route<const S extends Spec, Who>(
  router: Router,
  guard: Guard<Who>,
  spec: S,
  handle: (c: Context<App>, input: Input<S>, who: Who) => Promise<Response>,
): void {
  router.openAPIRegistry.registerPath(documented(spec, guard.scheme));
  router.on(spec.method, spec.path.replaceAll(/\{(\w+)\}/g, ':$1'), async (c) => {
    const who = await guard.identify(c);
    const json = spec.body instanceof z.ZodType ? spec.body : undefined;
    const bytes = json ? await readBody(c.req.raw, MAX_JSON_BYTES) : new Uint8Array();
    const input = {
      ...check(json, () => parseJson(bytes)),
      ...check(spec.query, () => c.req.query()),
      ...check(spec.params, () => c.req.param()),
    };
    return handle(c, input as Input<S>, who);
  });
}
