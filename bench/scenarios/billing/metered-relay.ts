import { randomBytes } from 'node:crypto';
import { loadBundle } from '../../../client/relay/bundle.ts';
import { startWorker } from '../../harness/workerd.ts';
import { RELAY_VARS } from '../rig.ts';
import type { Usage } from './worker.ts';

export async function startMeteredRelay(data: string) {
  const { options, migrations } = await loadBundle();
  const apiKey = `tma_${randomBytes(32).toString('hex')}`;
  const bindings = { ...options.bindings, ...RELAY_VARS, TIDEMARK_ADMIN_KEY: apiKey, LOCAL: 'true' };
  const server = await startWorker(new URL('worker.ts', import.meta.url), data, { ...options, bindings });
  const directory = await server.miniflare.getD1Database('DIRECTORY');
  await directory.batch(migrations.flatMap(({ statements }) => statements.map((sql) => directory.prepare(sql))));
  /** What has been used since the last call. */
  const takeUsage = async () => (await (await fetch(`${server.url}/usage`)).json()) as Usage;
  return { ...server, apiKey, takeUsage };
}
