/** Builds dist/: the library and the CLI as ES modules with types. */
import { execSync } from 'node:child_process';
import { chmodSync, rmSync } from 'node:fs';

rmSync('dist', { recursive: true, force: true });
execSync('tsc --project tsconfig.build.json', { stdio: 'inherit' });
chmodSync('dist/client/cli/bin.js', 0o755);
