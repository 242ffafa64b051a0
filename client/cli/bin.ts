#!/usr/bin/env node
// Nothing is imported before the check, since an old Node would fail on the import and say nothing useful.
const OLDEST_NODE = 24;

if (Number.parseInt(process.versions.node, 10) < OLDEST_NODE) {
  const message = `Tidemark needs Node ${OLDEST_NODE} or later, and this is Node ${process.versions.node}.`;
  const hint = `Install a newer Node, or add one to your project with \`npm i -D node@${OLDEST_NODE}\` and use npx.`;
  if (process.argv.includes('--json')) console.log(JSON.stringify({ error: { kind: 'old-node', message, hint } }));
  else console.error(`${message}\n${hint}`);
  process.exitCode = 1;
} else {
  import('./main.ts').then(({ main }) => {
    // On a long job V8 would grow its young generation to 128 MB, and let the old one grow fourfold, all of it garbage.
    process.getBuiltinModule('node:v8').setFlagsFromString('--semi-space-growth-factor=1 --heap-growing-percent=100');
    return main(process.argv.slice(2));
  });
}
