import { applyD1Migrations } from 'cloudflare:test';
import { env } from './worker.ts';

await applyD1Migrations(env.DIRECTORY, env.MIGRATIONS);
