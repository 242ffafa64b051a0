/** Installs the package as users do, in folders outside the checkout, and syncs two databases with what arrives. */
import assert from 'node:assert/strict';
import { type SpawnSyncReturns, spawnSync } from 'node:child_process';
import { cpSync, existsSync, mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { DatabaseSync } from 'node:sqlite';
import { pathToFileURL } from 'node:url';
import { buildSync } from 'esbuild';
import { startRelay } from '../client/testing.ts';

const INSTALL = ['install', '--no-audit', '--no-fund', '--prefer-offline'];
const BIN = 'node_modules/.bin/tidemark';
const ESM_BANNER = "import { createRequire } from 'node:module'; const require = createRequire(import.meta.url);";

const checkout = process.cwd();
const { devDependencies } = JSON.parse(readFileSync('package.json', 'utf8'));
const scratch = mkdtempSync(join(tmpdir(), 'tidemark-package-'));
process.on('exit', () => rmSync(scratch, { recursive: true, force: true }));
await using relay = await startRelay();

function attempt(cwd: string, command: string, ...args: string[]): SpawnSyncReturns<string> {
  // npm passes its project's settings on to scripts, and they must not reach a user's project.
  const inherited = Object.entries(process.env).filter(
    ([name]) => !/^npm_(package|config_(local_prefix|allow))/.test(name),
  );
  const env = { TIDEMARK_HOME: join(scratch, 'keys'), TIDEMARK_RELAY: relay.url, TIDEMARK_API_KEY: relay.apiKey };
  return spawnSync(command, args, { cwd, encoding: 'utf8', env: { ...Object.fromEntries(inherited), ...env } });
}

function run(cwd: string, command: string, ...args: string[]): string {
  const { status, stdout, stderr, error } = attempt(cwd, command, ...args);
  assert.equal(status, 0, `${command} ${args.join(' ')} failed:\n${error ?? ''}${stdout}${stderr}`);
  return stdout.trim();
}

function check(name: string, body: () => void): void {
  body();
  console.log(`ok  ${name}`);
}

function newProject(name: string, source: string): string {
  const project = join(scratch, name);
  cpSync('test/package', project, { recursive: true });
  writeFileSync(join(project, 'package.json'), '{ "private": true }');
  run(project, 'npm', ...INSTALL, source);
  return project;
}

function syncWithCli(project: string): void {
  const open = (name: string) => new DatabaseSync(join(project, name));
  using first = open('a.db');
  first.exec('CREATE TABLE note (text TEXT PRIMARY KEY)');
  run(project, BIN, 'init', 'a.db');
  run(project, BIN, 'join', 'b.db', run(project, BIN, 'invite', 'a.db'));
  first.exec("INSERT INTO note VALUES ('synced')");
  for (const name of ['a.db', 'b.db']) run(project, BIN, 'sync', name);
  using second = open('b.db');
  assert.equal(second.prepare('SELECT text FROM note').get()?.text, 'synced');
}

const syncWithLibrary = (folder: string, program: string) => assert.equal(run(folder, 'node', program), 'once, live');

run(checkout, 'npm', 'pack', '--pack-destination', scratch);
const tarball = join(scratch, readdirSync(scratch).find((name) => name.endsWith('.tgz')) ?? '');
const project = newProject('from tarball', tarball);

check('publint passes the tarball', () => run(checkout, 'publint', 'run', '--strict', tarball));
check('it brings neither workerd nor a native build', () => {
  const files = readdirSync(join(project, 'node_modules'), { recursive: true, encoding: 'utf8' });
  assert.deepEqual(
    files.filter((file) => /workerd|\.node$|binding\.gyp$/.test(file)),
    [],
  );
});
check('the library syncs through import', () => syncWithLibrary(project, 'import.mjs'));
check('the library syncs through require()', () => syncWithLibrary(project, 'require.cjs'));
for (const [format, file, js] of [
  ['cjs', 'app.cjs', ''],
  ['esm', 'app.mjs', ESM_BANNER],
] as const) {
  check(`the library syncs inside an esbuild bundle in ${format} format`, () => {
    const outfile = join(scratch, 'bundles', file);
    const entryPoints = [join(project, 'import.mjs')];
    const { warnings } = buildSync({ entryPoints, outfile, format, bundle: true, platform: 'node', banner: { js } });
    assert.deepEqual(warnings, []);
    syncWithLibrary(scratch, outfile);
  });
}
check('its types compile', () => {
  const types = ['--types', 'node', '--typeRoots', resolve('node_modules/@types')];
  run(project, 'tsc', '--noEmit', '--strict', '--module', 'nodenext', '--target', 'es2024', ...types, 'types.mts');
});
check('the CLI syncs', () => syncWithCli(project));
check('the CLI says which Node it needs', () => {
  const pretend = `data:text/javascript,Object.defineProperty(process.versions, 'node', { value: '20.11.0' })`;
  const { status, stderr } = attempt(project, 'node', '--import', pretend, BIN, 'status', 'a.db');
  assert.deepEqual([status, /needs Node 24 or later/.test(stderr)], [1, true]);
});
check('the local relay says that it needs a recent wrangler, and runs with it', () => {
  assert.ok(!existsSync(join(project, 'node_modules/wrangler')));
  assert.match(attempt(project, BIN, 'relay').stderr, /npm i -D wrangler/);
  assert.match(attempt(project, 'node', 'local-relay.mjs').stderr, /npm i -D wrangler/);
  const old = { 'wrangler/package.json': '{ "version": "4.0.0" }', 'wrangler/node_modules/miniflare.js': '' };
  mkdirSync(join(project, 'node_modules/wrangler/node_modules'), { recursive: true });
  for (const [file, text] of Object.entries(old)) writeFileSync(join(project, 'node_modules', file), text);
  assert.match(attempt(project, BIN, 'relay').stderr, /4\.0\.0 is too old.*wrangler@latest/s);
  rmSync(join(project, 'node_modules/wrangler'), { recursive: true });
  run(project, 'npm', ...INSTALL, '--save-dev', `wrangler@${devDependencies.wrangler}`);
  assert.equal(run(project, 'node', 'local-relay.mjs'), '200');
});
check('the library and the CLI sync when installed from a git URL', () => {
  const fromGit = newProject('from git', `git+${pathToFileURL(checkout)}`);
  syncWithLibrary(fromGit, 'import.mjs');
  syncWithCli(fromGit);
});
