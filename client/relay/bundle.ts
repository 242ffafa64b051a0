// The relay as the local runtime takes it. A published package carries it ready-made; a checkout builds it from source,
// so that what runs is never stale.
import { existsSync, globSync, readFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { fileURLToPath } from 'node:url';

export const PREBUILT_NAME = 'worker.json';

export interface Bundle {
  script: string;
  /** The bindings of wrangler.toml, as Miniflare's options. */
  options: { bindings?: Record<string, unknown> } & Record<string, unknown>;
  migrations: { name: string; statements: string[] }[];
}

export async function buildBundle(root: string): Promise<Bundle> {
  const [esbuild, wrangler] = await Promise.all([import('esbuild'), import('wrangler')]);
  const config = wrangler.unstable_readConfig({ config: join(root, 'wrangler.toml') });
  const { outputFiles } = await esbuild.build({
    absWorkingDir: root,
    entryPoints: ['worker/local.ts'],
    bundle: true,
    write: false,
    minify: true,
    keepNames: true,
    format: 'esm',
    conditions: ['workerd', 'worker'],
    external: ['cloudflare:*', 'node:*'],
    loader: { '.sql': 'text' },
  });
  const byName = <T>(list: T[], entry: (item: T) => [string, unknown]) => Object.fromEntries(list.map(entry));
  const options = {
    name: config.name,
    compatibilityDate: config.compatibility_date,
    compatibilityFlags: config.compatibility_flags,
    bindings: config.vars,
    durableObjects: byName(config.durable_objects.bindings, (object) => [
      object.name,
      { className: object.class_name, useSQLite: true },
    ]),
    d1Databases: config.d1_databases.map(({ binding }) => binding),
    r2Buckets: config.r2_buckets.map(({ binding }) => binding),
    ratelimits: byName(config.ratelimits, ({ name, ...limit }) => [name, limit]),
  };
  const migrations = globSync('migrations/directory/*.sql', { cwd: root })
    .sort()
    .map((path) => ({
      name: basename(path),
      statements: wrangler.unstable_splitSqlQuery(readFileSync(join(root, path), 'utf8')),
    }));
  return { script: outputFiles[0].text, options, migrations };
}

let built: Promise<Bundle> | undefined;

export async function loadBundle(): Promise<Bundle> {
  const prebuilt = new URL(PREBUILT_NAME, import.meta.url);
  if (existsSync(prebuilt)) return JSON.parse(readFileSync(prebuilt, 'utf8'));
  built ??= buildBundle(fileURLToPath(new URL('../..', import.meta.url)));
  return built;
}
