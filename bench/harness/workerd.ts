// Runs a Worker as Tidemark's local relay runs: the same workerd, storage on disk, and no front Worker in between.
import { createRequire } from 'node:module';
import { fileURLToPath } from 'node:url';
import { build } from 'esbuild';
import type * as Runtime from 'miniflare';

export interface Server extends AsyncDisposable {
  url: string;
  apiKey?: string;
}

type Options = Parameters<typeof Runtime.convertV4MiniflareOptions>[0];

export async function startWorker(
  entry: URL,
  data: string,
  bindings: Record<string, unknown>,
): Promise<Server & { miniflare: Runtime.Miniflare }> {
  const { outputFiles } = await build({
    entryPoints: [fileURLToPath(entry)],
    bundle: true,
    write: false,
    format: 'esm',
    conditions: ['workerd', 'worker', 'browser'],
    external: ['cloudflare:*', 'node:*'],
    loader: { '.sql': 'text' },
    logLevel: 'error',
  });
  const wrangler = import.meta.resolve('wrangler/package.json');
  const { Miniflare, convertV4MiniflareOptions }: typeof Runtime = createRequire(wrangler)('miniflare');
  const options = {
    compatibilityDate: '2026-08-15',
    compatibilityFlags: ['nodejs_compat'],
    ...bindings,
    modules: true,
    script: outputFiles[0].text,
    host: '127.0.0.1',
    cf: false,
    unsafeDirectSockets: [{ host: '127.0.0.1' }],
    resourcePersistencePath: data,
    handleStructuredLogs: () => {},
  };
  const miniflare = new Miniflare(convertV4MiniflareOptions(options as Options));
  const { origin } = await miniflare.unsafeGetDirectURL();
  return { url: origin, miniflare, [Symbol.asyncDispose]: () => miniflare.dispose() };
}
