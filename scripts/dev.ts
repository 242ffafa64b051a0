/** Runs `wrangler dev` on loopback with the migrations applied and an admin key. Arguments go to wrangler. */
import { randomBytes } from 'node:crypto';
import { existsSync, writeFileSync } from 'node:fs';
import { migrateDirectory, wrangler } from './wrangler.ts';

const given = process.env.TIDEMARK_ADMIN_KEY;
if (given || !existsSync('.dev.vars')) {
  const adminKey = given || `tma_${randomBytes(32).toString('hex')}`;
  writeFileSync('.dev.vars', `TIDEMARK_ADMIN_KEY='${adminKey}'\n`, { mode: 0o600 });
}
migrateDirectory('--local');
console.log('The admin key, which also serves as TIDEMARK_API_KEY, is in .dev.vars.');
wrangler(['dev', '--ip', '127.0.0.1', '--var', 'LOCAL:true', ...process.argv.slice(2)]);
