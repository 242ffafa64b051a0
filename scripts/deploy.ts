/** Provisions, migrates and deploys the relay. `--dry-run` does what can be done without an account at Cloudflare. */
import { randomBytes } from 'node:crypto';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { migrateDirectory, tryWrangler, wrangler } from './wrangler.ts';

const SECRET = 'TIDEMARK_ADMIN_KEY';
const MIN_KEY_LENGTH = 24;

function dryRun(): void {
  const scratch = mkdtempSync(join(tmpdir(), 'tidemark-deploy-'));
  process.on('exit', () => rmSync(scratch, { recursive: true, force: true }));
  migrateDirectory('--local', '--persist-to', scratch);
  wrangler(['deploy', '--dry-run', '--outdir', join(scratch, 'worker')]);
}

function deploy(): void {
  const given = process.env[SECRET];
  if (given && given.length < MIN_KEY_LENGTH) {
    console.error(`${SECRET} must have at least ${MIN_KEY_LENGTH} characters.`);
    process.exit(2);
  }
  // New code must not meet old tables, so an existing directory is migrated first. The first deploy is what makes the
  // directory, and it serves nothing before the admin key is set, which comes last.
  const hasDirectory = tryWrangler(['d1', 'info', 'DIRECTORY'], { stdio: 'ignore' }).status === 0;
  if (hasDirectory) migrateDirectory('--remote');
  wrangler(['deploy']);
  if (!hasDirectory) migrateDirectory('--remote');

  const secrets = wrangler(['secret', 'list', '--format', 'json'], { stdio: ['ignore', 'pipe', 'inherit'] });
  if (secrets.includes(`"${SECRET}"`)) return;
  const adminKey = given || `tma_${randomBytes(32).toString('hex')}`;
  wrangler(['secret', 'put', SECRET], { input: adminKey, stdio: ['pipe', 'inherit', 'inherit'] });
  if (!given) console.log(`\nThe relay's admin key, shown only now:\n\n  ${adminKey}\n`);
}

if (parseArgs({ options: { 'dry-run': { type: 'boolean' } } }).values['dry-run']) dryRun();
else deploy();
