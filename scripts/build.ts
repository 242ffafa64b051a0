/** Builds dist/: the library and the CLI as ES modules with types. */
import { execSync } from 'node:child_process';
import { chmodSync, rmSync } from 'node:fs';
import { build } from 'esbuild';

rmSync('dist', { recursive: true, force: true });
execSync('tsc --project tsconfig.build.json', { stdio: 'inherit' });
// Loading two hundred modules one by one is a third of a command's start-up. The shared chunks land in dist/ itself,
// which is where the local relay looks for its runtime and its Worker.
await build({
  entryPoints: [
    ...['client/index', 'client/testing', 'client/admin', 'client/cli/bin'].map((out) => ({ in: `${out}.ts`, out })),
    { in: 'client/relay/runtime.ts', out: 'runtime' },
  ],
  outdir: 'dist',
  bundle: true,
  splitting: true,
  format: 'esm',
  platform: 'node',
  packages: 'external',
});
chmodSync('dist/client/cli/bin.js', 0o755);
